import ProxyProtocol
import UpstreamAPI

/// The feeds of one server, and the state that the lines played to them add up to.
final class Audience {
    /// Playing waits rather than keep more than this for a feed that is still getting its snapshot.
    private static let mostOverdue = 10_000

    private(set) var feeds: [ReplayFeed] = []
    private let catalog: Catalog
    private var state: PlayedState
    /// By topic: the feeds that have it, and as which of their items.
    private var routes: [[(feed: ReplayFeed, item: Int)]]
    /// Those that are still getting their snapshots.
    private var behind: [ReplayFeed] = []
    /// The latest `recordedTime` so far, which bots use as their clock.
    private var clock = 0

    init(_ catalog: Catalog) {
        (self.catalog, state) = (catalog, PlayedState(catalog))
        routes = Array(repeating: [], count: catalog.topics.count)
    }

    var stateSize: Int { state.size }
    var isCatchingUp: Bool { !behind.isEmpty }
    /// Whether some feed is in step, and the others can keep what is played for later.
    var canTakeMore: Bool { behind.count < feeds.count && behind.allSatisfy { $0.overdueCount < Self.mostOverdue } }

    // MARK: Feeds

    func add(_ feed: ReplayFeed) {
        feeds.append(feed)
        for (item, topic) in feed.selection.topics.enumerated() { routes[topic].append((feed, item)) }
    }

    func remove(_ id: FeedID) {
        guard let position = feeds.firstIndex(where: { $0.id == id }) else { return }
        let feed = feeds.remove(at: position)
        behind.removeAll { $0 === feed }
        for topic in feed.selection.topics { routes[topic].removeAll { $0.feed === feed } }
    }

    func confirm(_ feed: ReplayFeed) {
        feed.confirm(with: state)
        if feed.isCatchingUp { behind.append(feed) }
    }

    func stopSnapshots() {
        for feed in exchange(&behind, with: []) { feed.stop() }
    }

    /// Two steps, so that a feed gains on the recording.
    func catchUp() {
        for _ in 0..<2 { for feed in behind { feed.catchUp() } }
        behind.removeAll { !$0.isCatchingUp }
    }

    // MARK: Lines

    /// Takes the track's line into the state, before any feed is confirmed.
    func load(from track: Track) {
        _ = track.beginsSnapshot()
        advanceClock(to: track)
        if let topic = track.topic { state.apply(track.entry, to: topic) }
    }

    func play(from track: Track) {
        advanceClock(to: track)
        let (entry, beginsSnapshot) = (redated(track.entry), track.beginsSnapshot())
        guard let topic = track.topic else {
            guard case .gap = entry else { return }
            for feed in feeds where feed.selection.parts.contains(track.part.number) { feed.play(entry, of: 0) }
            return
        }
        // A later file's snapshot replaces what an earlier one has left.
        if beginsSnapshot {
            if state.hasRows(topic) { clearTable(topic) }
            dismissMembers(of: topic)
            state.apply(.snapshotClear, to: topic)
        }
        if case .snapshotClear = entry { dismissMembers(of: topic) }
        state.apply(entry, to: topic)
        send(entry, to: topic)
    }

    /// Removes the rows and members of one round of a loop, before the next round adds them again.
    func endRound() {
        for topic in routes.indices where !routes[topic].isEmpty {
            clearTable(topic)
            dismissMembers(of: topic)
        }
    }

    /// Returns the old one, to be freed in steps.
    func replaceState() -> PlayedState {
        clock = 0
        return exchange(&state, with: PlayedState(catalog))
    }

    private func advanceClock(to track: Track) {
        switch track.entry {
        case .update, .message, .presence: clock = max(clock, track.recordedTime)
        default: break
        }
    }

    /// A snapshot's lines have the times of their last changes, which would set the clock back when played as news.
    private func redated(_ entry: Entry) -> Entry {
        switch entry {
        case .update(let values, isSnapshot: true): values.row.recordedTime = clock
        case .presence(let change) where entry.isSnapshot: return .presence(redated(change))
        default: break
        }
        return entry
    }

    private func redated(_ change: PresenceChange) -> PresenceChange {
        var change = change
        change.body["recordedTime"] = JSON(clock)
        return change
    }

    private func send(_ entry: Entry, to topic: Int) {
        for (feed, item) in routes[topic] { feed.play(entry, of: item) }
    }

    private func clearTable(_ topic: Int) {
        for (feed, item) in routes[topic] where feed.mode == .command { feed.play(.snapshotClear, of: item) }
    }

    private func dismissMembers(of topic: Int) {
        for var member in state.members(of: topic) {
            member.action = .leave
            send(.presence(redated(member)), to: topic)
        }
    }
}
