import CoreSupport
import UpstreamAPI

/// What is known of one item of a feed, or of a channel, and who observes it.
public class ItemCache {
    /// Each kind of cache fills in its own parts.
    struct Saved: Codable {
        fileprivate var isReady: Bool
        fileprivate var received: Int
        fileprivate var lastTime: Int?
        var row: FieldRow?
        var rows: [TableRow]?
        var stream: StreamCache.State?
        var snapshot: EventCache.State?
        var channel: ChannelCache.State?

        fileprivate var allRows: [FieldRow] {
            let events = Array(stream?.events ?? Deque()) + (snapshot?.arriving ?? []) + (snapshot?.unnumbered ?? [])
            return [row].compactMap { $0 } + (rows ?? []).map(\.values) + events.compactMap(\.row)
        }
    }

    public let environment: Environment
    public let totals: Totals
    public let feed: FeedID
    public let name: String
    /// Whether the cache holds the whole snapshot of the latest subscription.
    public internal(set) var isReady = false
    public private(set) var received = 0
    public private(set) var lastTime: Int?
    /// Observers that each stand for many. They hear first, so that an observer which joins a group on hearing an
    /// event does not get that event twice.
    private var groups: [CacheObserver] = []
    private var singles: [CacheObserver] = []
    private var isSnapshotPartDue = false

    init(name: String, feed: Feed) {
        environment = feed.environment
        totals = feed.hub.totals
        self.feed = feed.id
        self.name = name
    }

    /// The item's present state: its row, its rows, or its last `count` events (by default, as many as in a snapshot).
    public func currentUpdates(last count: Int?) -> AnySequence<Update> { AnySequence([]) }

    // MARK: Events from the feed

    /// A new upstream subscription begins, and will bring its own snapshot.
    func awaitSnapshot() { isReady = false }
    /// Returns false if the cache has outgrown its limit.
    func update(_ row: FieldRow) -> Bool { true }
    func endSnapshot() {}
    func clear() { publish(.cleared) }
    func noteGap(_ gap: Gap) { publish(.gap(gap)) }

    @inline(__always) final func noteArrival(at earlier: Int? = nil) -> Int {
        let time = earlier ?? environment.wallTime
        received &+= 1
        totals.received &+= 1
        lastTime = time
        return time
    }

    final func becomeReady() {
        isReady = true
        publish(.ready)
    }

    /// A snapshot that takes more than a turn to arrive is passed on in parts, one for each turn.
    final func noteSnapshotGrew() {
        guard !exchange(&isSnapshotPartDue, with: true) else { return }
        environment.after(.zero) { [self] in
            isSnapshotPartDue = false
            if !isReady { publishSnapshotPart() }
        }
    }

    func publishSnapshotPart() { publish(.snapshotGrew) }

    // MARK: Observers

    public final func add(_ observer: CacheObserver, asGroup: Bool = false) {
        observer.observed?.remove(observer)
        (observer.observed, observer.isGroup) = (self, asGroup)
        observer.position = Int32(asGroup ? groups.count : singles.count)
        if asGroup { groups.append(observer) } else { singles.append(observer) }
    }

    final func remove(_ observer: CacheObserver) {
        guard observer.observed === self else { return }
        observer.observed = nil
        func remove(from list: inout [CacheObserver]) {
            list.last?.position = observer.position
            list.removeBySwapping(at: Int(observer.position))
        }
        if observer.isGroup { remove(from: &groups) } else { remove(from: &singles) }
    }

    final func publish(_ event: CacheEvent) { tellObservers { $0.observe(event) } }

    @inline(__always) final func tellObservers(_ tell: (CacheObserver) -> Void) {
        for group in groups { tell(group) }
        guard !singles.isEmpty else { return }
        for single in singles where single.observed != nil { tell(single) }
    }

    // MARK: Restarts

    var saved: Saved { Saved(isReady: isReady, received: received, lastTime: lastTime) }

    func restore(_ saved: Saved) { (isReady, received, lastTime) = (saved.isReady, saved.received, saved.lastTime) }

    final func restore(_ saved: Saved, fieldCount: Int?) throws(UnreadableState) {
        try UnreadableState.check(
            saved.allRows.allSatisfy { $0.fieldCount == fieldCount }, "a row has the wrong length")
        restore(saved)
    }
}
