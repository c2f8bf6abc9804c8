import CoreSupport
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

    /// A member is parsed JSON, and its upstream has it too.
    private static let memoryForEachByte = 4

    private(set) var openedAt: Instant
    /// The upstream that reported the members has been replaced, and the new one will not say who has left.
    var areMembersOrphaned = false
    private var members = OrderedTable<Member>()
    private var membersSize = 0 { didSet { charge.bytes += (membersSize - oldValue) * Self.memoryForEachByte } }
    private let hasHistory: Bool

    override init(name: String, feed: Feed) {
        openedAt = feed.environment.now
        hasHistory = feed.hub.historyLifetime != nil
        super.init(name: name, feed: feed)
        isReady = true
    }

    /// Those who came first come first.
    public var roster: OrderedTable<Member>.Snapshot { members.values }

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
        let number = environment.nextNumber()
        store(change.action == .leave ? nil : Member(change: change, time: time, number: number), as: change.key)
        publish(.presence(change, time: time))
        return members.count <= environment.limits.cacheEntries && membersSize <= environment.limits.cacheSize
    }

    func dropOrphanedMembers() {
        guard exchange(&areMembersOrphaned, with: false), members.count > 0 else { return }
        dropMembers()
        clear()
    }

    override func feedWasReleased() { dropMembers() }

    private func dropMembers() {
        noteDropped(size: exchange(&membersSize, with: 0), number: nil)
        environment.discard(exchange(&members, with: OrderedTable()))
    }

    private func store(_ member: Member?, as key: ExactString) {
        let size = { (member: Member?) in member.map { 256 + JSON.object($0.change.body).bytes.count } ?? 0 }
        let previous = members[key]
        if let previous { noteDropped(size: size(previous), number: previous.number) }
        membersSize += size(member) - size(previous)
        members[key] = member
    }

    var state: State { State(openedAt: openedAt, members: Array(roster), areMembersOrphaned: areMembersOrphaned) }

    func restore(_ state: State) {
        (openedAt, areMembersOrphaned) = (state.openedAt, state.areMembersOrphaned)
        for member in state.members { store(member, as: member.change.key) }
    }
}
