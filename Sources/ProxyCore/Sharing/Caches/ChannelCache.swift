import ProxyProtocol
import UpstreamAPI

/// A channel: its latest messages and who is present.
public final class ChannelCache: StreamCache {
    public struct Member: Codable {
        public let change: PresenceChange
        public let time: Int
        fileprivate let number: Int
    }

    struct State: Codable {
        fileprivate let openedAt: Instant
        fileprivate var members: [Member]
        fileprivate var areMembersOrphaned: Bool
    }

    private(set) var openedAt: Instant
    /// The upstream that reported the members has been replaced, and the new one will not say who has left.
    var areMembersOrphaned = false
    private var members: [ExactString: Member] = [:]
    private var membersSize = 0
    private let hasHistory: Bool

    override init(name: String, feed: Feed) {
        openedAt = feed.environment.now
        hasHistory = feed.hub.historyLifetime != nil
        super.init(name: name, feed: feed)
        isReady = true
    }

    /// Those who came first come first.
    public var roster: [Member] { members.values.sorted { $0.number < $1.number } }

    public override func cursor(after number: Int) -> Cursor {
        var cursor = cursor(number)
        guard hasHistory else { return cursor }
        if let last = events.last(where: { $0.number <= number }) {
            // What was sent before a gap has been told as lost, and the app may have had it from history since.
            cursor.mark = last.isData ? last.message?.cursor.mark : HistoryMark(time: last.time)
        } else if !hasDroppedEvents {
            cursor.mark = HistoryMark(time: environment.wallTime - (environment.now - openedAt).milliseconds)
        }
        return cursor
    }

    func event(for message: ChannelMessage, number: Int, time: Int) -> KeptEvent {
        var cursor = cursor(number)
        if hasHistory { cursor.mark = HistoryMark(message, time: time) }
        return KeptEvent(number: number, time: time, content: .message(KeptMessage(message, on: name, at: cursor)))
    }

    func receive(_ message: ChannelMessage) {
        let arrival = noteArrival()
        let event = event(for: message, number: environment.nextNumber(), time: message.time ?? arrival)
        keep(event)
        if let kept = event.message { publish(.message(kept, time: event.time)) }
    }

    /// Returns false if the set has outgrown its limit.
    func apply(_ change: PresenceChange) -> Bool {
        let time = noteArrival()
        // Every change takes a number, so that a cursor can name the place just before it.
        let fresh = environment.nextNumber()
        let number = members[change.key]?.number ?? fresh
        store(change.action == .leave ? nil : Member(change: change, time: time, number: number), as: change.key)
        publish(.presence(change, time: time))
        return members.count <= environment.limits.cacheEntries && membersSize <= environment.limits.cacheSize
    }

    func dropOrphanedMembers() {
        guard exchange(&areMembersOrphaned, with: false), !members.isEmpty else { return }
        (members, membersSize) = ([:], 0)
        clear()
    }

    private func store(_ member: Member?, as key: ExactString) {
        let size = { (member: Member?) in member.map { 256 + JSON.object($0.change.body).bytes.count } ?? 0 }
        membersSize += size(member) - size(members[key])
        members[key] = member
    }

    override var saved: Saved {
        var saved = super.saved
        saved.channel = State(openedAt: openedAt, members: roster, areMembersOrphaned: areMembersOrphaned)
        return saved
    }

    override func restore(_ saved: Saved) {
        super.restore(saved)
        guard let state = saved.channel else { return }
        (openedAt, areMembersOrphaned) = (state.openedAt, state.areMembersOrphaned)
        for member in state.members { store(member, as: member.change.key) }
    }
}
