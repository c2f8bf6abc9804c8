import ProxyProtocol
import UpstreamAPI

/// A channel: its latest messages and who is present.
final class ChannelSource: StreamSource {
    struct Member: Codable {
        let change: PresenceChange
        let time: Int
        let number: Int
    }

    var openedAt: Instant
    private(set) var members: [ExactString: Member] = [:]
    private var membersSize = 0
    private let hasHistory: Bool
    /// The upstream that reported the members has been replaced, and the new one will not say who has left.
    var areMembersOrphaned = false

    override init(name: String, feed: Feed) {
        openedAt = feed.environment.now
        hasHistory = feed.server.historyLifetime != nil
        super.init(name: name, feed: feed)
        isReady = true
    }

    /// Those who came first come first.
    var roster: [Member] { members.values.sorted { $0.number < $1.number } }

    override func cursor(after number: Int) -> Cursor {
        var cursor = cursor(number)
        guard hasHistory else { return cursor }
        if let last = events.last(where: { $0.number <= number }) {
            // What was sent before a gap has been told as lost, and the app may have had it from history since.
            cursor.mark = last.isData ? HistoryMark(last) : HistoryMark(time: last.time)
        } else if !hasDroppedEvents {
            cursor.mark = HistoryMark(time: environment.platform.wallTime - (environment.now - openedAt).milliseconds)
        }
        return cursor
    }

    func event(for message: ChannelMessage, number: Int, time: Int) -> KeptEvent {
        let encoded = describe(message, number: number, time: time).continuation
        // The encoded form has the body; only what filters look at is needed beside it.
        var envelope = ChannelMessage(
            name: message.name, messageID: message.messageID, body: [:], origin: message.origin)
        envelope.isEditable = message.isEditable
        return KeptEvent(number: number, time: time, content: .message(envelope, encoded: encoded))
    }

    func receive(_ message: ChannelMessage) {
        let arrival = noteArrival()
        let event = event(for: message, number: environment.nextNumber(), time: message.time ?? arrival)
        keep(event)
        guard case .message(_, let encoded) = event.content else { return }
        publish("message", encoded) { $0.wants(message) }
        tellListeners(.kept(event))
    }

    /// Returns false if the set has outgrown its limit.
    func apply(_ change: PresenceChange) -> Bool {
        let time = noteArrival()
        // Every change takes a number, so that a cursor can name the place just before it.
        let fresh = environment.nextNumber()
        let number = members[change.key]?.number ?? fresh
        store(change.action == .leave ? nil : Member(change: change, time: time, number: number), as: change.key)
        publish("presence", describe(change, time: time).continuation) { $0.options.wantsPresence }
        tellListeners(.presence(change, time: time))
        return members.count <= environment.limits.cacheEntries && membersSize <= environment.limits.cacheSize
    }

    func dropOrphanedMembers() {
        guard exchange(&areMembersOrphaned, with: false), !members.isEmpty else { return }
        (members, membersSize) = ([:], 0)
        clear()
    }

    func store(_ member: Member?, as key: ExactString) {
        let size = { (member: Member?) in member.map { 256 + JSON.object($0.change.body).bytes.count } ?? 0 }
        membersSize += size(member) - size(members[key])
        members[key] = member
    }

    func describe(_ change: PresenceChange, time: Int) -> JSONObject {
        let common: JSONObject = [
            "channel": .string(name), "action": .string(change.action.rawValue), "member": .string(change.member),
            "time": JSON(time),
        ]
        return common.followed(by: change.body)
    }

    static func line(_ event: String, sub: Int, _ members: [UInt8]) -> [UInt8] {
        Array(#"{"event":"\#(event)","sub":\#(sub)"#.utf8) + members + "}\n".utf8
    }

    private func describe(_ message: ChannelMessage, number: Int, time: Int) -> JSONObject {
        var common: JSONObject = [
            "channel": .string(message.channel ?? name), "name": JSON(message.name), "time": JSON(time),
        ]
        common["messageId"] = JSON(message.messageID)
        var cursor = cursor(number)
        if hasHistory { cursor.mark = HistoryMark(message, time: time) }
        common["cursor"] = .string(cursor.description)
        return common.followed(by: message.body)
    }

    private func publish(_ event: String, _ members: [UInt8], to isWanted: (Subscription) -> Bool) {
        for tap in taps {
            let line = tap.store(Self.line(event, sub: tap.view.number, members), with: environment.delivery)
            for subscription in tap.subscriptions where isWanted(subscription) {
                totals.offered += 1
                subscription.offer(line)
            }
        }
    }
}

extension JSONObject {
    /// These members, then those of `others` whose keys are new.
    func followed(by others: JSONObject) -> JSONObject {
        JSONObject(members: members + others.members.filter { other in !members.contains { $0.key == other.key } })
    }
}
