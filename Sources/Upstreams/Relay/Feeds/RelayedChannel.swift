import Codecs
import ProxyProtocol
import UpstreamAPI

/// A channel's messages, members and history, as the hub's events bring them.
final class RelayedChannel {
    struct State: Codable {
        fileprivate var members: [ExactString: PresenceChange] = [:]
        /// While the hub tells its members again: those that it has yet to name.
        fileprivate var unseen: Set<ExactString>?
        /// The hub's cursor and time of the first message that was passed on.
        fileprivate var first: String?
        fileprivate var firstTime = Int.max
        /// The time of the latest message that the core has been given, live or from the past.
        fileprivate var latestTime: Int?
        /// The hub may be sending, from the vendor's history, what has followed a cursor that it could not place.
        fileprivate var mayRepeat: Bool?
        fileprivate var recalls: [Int: Recall] = [:]
    }

    /// A `fetchBacklog` that the hub has yet to answer.
    fileprivate struct Recall: Codable {
        /// Nil for an age.
        let wanted: Int?
        var asked: Rewind
        /// The messages that have come since. The hub counts back from the latest, so they take places in its answer.
        var arrivals = 0
        var attempts = 1
    }

    private static let mostAttempts = 4
    private static let longestAttachedRewind = 100
    private static let keysOfPresence = ["event", "sub", "channel", "action", "member", "time", "snapshot"]

    var state = State()
    private let id: FeedID
    private let channel: ChannelRequest
    private unowned let feeds: RelayedFeeds
    private var context: any UpstreamContext { feeds.connection.context }

    init(_ id: FeedID, _ channel: ChannelRequest, in feeds: RelayedFeeds) {
        (self.id, self.channel, self.feeds) = (id, channel, feeds)
    }

    var request: JSONObject { ["channel": .string(channel.name), "presence": true] + channel.options }

    func started(isFirstTime: Bool) {
        if !isFirstTime { expectRoster() }
    }

    func connectionClosed() {
        for ticket in exchange(&state.recalls, with: [:]).keys.sorted() {
            context.report(.backlog(ticket: ticket, [], isComplete: false), of: id)
        }
    }

    // MARK: Messages

    func receive(_ event: JSONNode) {
        var message = read(event)
        guard state.mayRepeat != true || message.time ?? .max > state.latestTime ?? 0 else { return }
        (state.mayRepeat, state.latestTime) = (nil, message.time)
        if state.first == nil { (state.first, state.firstTime) = (event["cursor"]?.string, message.time ?? .max) }
        message.origin = feeds.echoes.origin(of: message, data: event["data"], on: channel.name, now: context.now)
        for ticket in state.recalls.keys { state.recalls[ticket]?.arrivals += 1 }
        context.report(.message(message), of: id)
    }

    /// A cursor that no message has carried holds only a time, by a clock that is not the vendor's.
    func cursorExpired() { state.mayRepeat = state.first == nil }

    /// A vendor may give an attachment earlier messages that it refuses as history, and the hub then keeps them for
    /// `fetchBacklog`. A `subscribe` with `rewind` would mix them into the live ones.
    func attachWithRewind() {
        if let rewind = channel.rewind, feeds.server.vendor.historyLifetime > .zero { get(rewind, for: nil) }
    }

    func fetchBacklog(_ rewind: Rewind, ticket: Int) {
        let wanted: Int? = if case .count(let count) = rewind { count } else { nil }
        state.recalls[ticket] = Recall(wanted: wanted, asked: rewind)
        get(rewind, for: .backlog(id, ticket: ticket))
        if feeds.connection.phase == .closed { connectionClosed() }
    }

    private func get(_ rewind: Rewind, for purpose: HubConnection.Purpose?) {
        let reach: JSON =
            switch rewind {
            case .count(let count): JSON(purpose == nil ? min(count, Self.longestAttachedRewind) : count)
            case .age(let age): "\(age.milliseconds)ms"
            }
        let members: JSONObject = [
            "channel": .string(channel.name), "rewind": reach, "allowStale": true, "timeout": 30,
        ]
        feeds.connection.ask("get", members + channel.options, for: purpose)
    }

    func backlogArrived(_ reply: JSONNode, ticket: Int) {
        guard var recall = state.recalls.removeValue(forKey: ticket) else { return }
        let isAnswer = reply["ok"]?.bool == true
        let nodes = isAnswer ? reply["messages"]?.elements.map(Array.init) ?? [] : []
        var isComplete = isAnswer && reply["complete"]?.bool != false
        if let wanted = recall.wanted, case .count(let asked) = recall.asked, isAnswer {
            let hasEnough = nodes.count - recall.arrivals >= wanted
            if !hasEnough, nodes.count >= asked, recall.attempts < Self.mostAttempts {
                (recall.asked, recall.attempts) = (.count(wanted + 2 * recall.arrivals), recall.attempts + 1)
                state.recalls[ticket] = recall
                return get(recall.asked, for: .backlog(id, ticket: ticket))
            }
            isComplete = hasEnough || (isComplete && nodes.count < asked)
        }
        var all = nodes.map(read)
        // What the hub has yet to send after a cut will come live.
        if feeds[id]?.state.isResuming == true, let latest = state.latestTime, all.last?.time ?? 0 > latest {
            (all, isComplete) = (Array(all.prefix { $0.time ?? 0 <= latest }), false)
        }
        if state.first == nil { state.latestTime = all.last?.time ?? state.latestTime }
        let firstOwn =
            nodes.firstIndex { $0["cursor"]?.string == state.first }
            ?? all.firstIndex { $0.time ?? 0 >= state.firstTime }
        // The core knows the messages that it has kept only by their ids.
        let messages = all.enumerated().filter { $1.messageID != nil || $0 < firstOwn ?? .max }.map(\.element)
        context.report(.backlog(ticket: ticket, messages, isComplete: isComplete), of: id)
    }

    private func read(_ event: JSONNode) -> ChannelMessage {
        var (name, messageID, realChannel, time, isEditable) = (
            String?.none, String?.none, String?.none, Int?.none, false
        )
        let body = WrittenObject(expecting: event.source.count) { body in
            guard let members = event.members else { return }
            for (key, value) in members {
                switch key {
                case "event", "sub", "cursor", "rewind": continue
                case "name": name = value.string
                case "messageId": messageID = value.string
                case "channel": realChannel = value.string
                case "time": time = value.unixTime
                default:
                    if "serial" ~= key { isEditable = true }
                    body.put(string: key.bytes)
                    body.put(":")
                    body.put(node: value)
                    body.put(",")
                }
            }
        }
        var message = ChannelMessage(channel: realChannel, name: name, messageID: messageID, time: time, body: body)
        message.isEditable = isEditable
        return message
    }

    // MARK: Presence

    func presenceChanged(_ event: JSON) {
        guard let action = event["action"]?.string.flatMap(PresenceAction.init), let member = event["member"]?.string,
            let all = event.object?.members
        else { return }
        let parts = [.string(member), event["connectionId"] ?? event["sessionId"], event["sourceChannel"]]
        let key = ExactString(JSON.array(parts.map { $0 ?? .null }).text)
        let body = JSONObject(members: all.filter { !Self.keysOfPresence.contains($0.key) })
        var change = PresenceChange(action: action, key: key, member: member, body: body)
        let known = exchange(&state.members[key], with: action == .leave ? nil : change)
        state.unseen?.remove(key)
        if action == .present, state.unseen != nil {
            guard known?.body != body else { return }
            change.action = known == nil ? .enter : .update
        }
        context.report(.presence(change), of: id)
    }

    /// The hub is about to name all members. It does not say who has left meanwhile.
    func expectRoster() {
        state.unseen = Set(state.members.keys)
        feeds.checkRostersSoon()
    }

    var awaitsRoster: Bool { state.unseen != nil }

    func rosterEnded() {
        for key in state.unseen.take()?.sorted() ?? [] {
            guard var change = state.members.removeValue(forKey: key) else { continue }
            change.action = .leave
            context.report(.presence(change), of: id)
        }
    }
}

extension JSONNode {
    /// Milliseconds that are safe to reckon with.
    @inline(__always) var unixTime: Int? { int.flatMap { (0..<1 << 50).contains($0) ? $0 : nil } }
}
