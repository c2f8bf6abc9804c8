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
        fileprivate var tickets: [Int] = []
    }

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
        for ticket in exchange(&state.tickets, with: []) {
            context.report(.backlog(ticket: ticket, [], isComplete: false), of: id)
        }
    }

    // MARK: Messages

    func receive(_ event: JSONNode) {
        var message = read(event)
        if state.first == nil { (state.first, state.firstTime) = (event["cursor"]?.string, message.time ?? .max) }
        message.origin = feeds.echoes.origin(of: message, data: event["data"], on: channel.name, now: context.now)
        context.report(.message(message), of: id)
    }

    func fetchBacklog(_ rewind: Rewind, ticket: Int) {
        let reach: JSON =
            switch rewind {
            case .count(let count): JSON(count)
            case .age(let age): "\(age.milliseconds)ms"
            }
        state.tickets.append(ticket)
        let members: JSONObject = [
            "channel": .string(channel.name), "rewind": reach, "allowStale": true, "timeout": 30,
        ]
        feeds.connection.ask("get", members + channel.options, for: .backlog(id, ticket: ticket))
        if feeds.connection.phase == .closed { connectionClosed() }
    }

    func backlogArrived(_ reply: JSONNode, ticket: Int) {
        guard state.tickets.contains(ticket) else { return }
        state.tickets.removeAll { $0 == ticket }
        let isAnswer = reply["ok"]?.bool == true
        var messages: [ChannelMessage] = []
        var hasReachedOwn = false
        for node in isAnswer ? reply["messages"]?.elements.map(Array.init) ?? [] : [] {
            let message = read(node)
            hasReachedOwn =
                hasReachedOwn || node["cursor"]?.string == state.first || message.time ?? 0 > state.firstTime
            // The core knows the messages that it has kept only by their ids.
            if message.messageID != nil || !hasReachedOwn { messages.append(message) }
        }
        let isComplete = isAnswer && reply["complete"]?.bool != false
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
