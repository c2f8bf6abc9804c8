import ProxyProtocol
import UpstreamAPI

/// One server's feeds. It finds those that cover a demand, makes new ones for the rest, and lets unused ones go.
///
/// Each item of a demand is served by one feed, the oldest that suits it. Feeds never grow: an overlap of
/// an old and a wider stream would repeat events, and one app's bad field would endanger the others.
public final class FeedDirectory {
    /// How a feed has the fields of a request.
    private struct Cover {
        /// Nil if they are exactly the feed's.
        let map: [Int]?
    }

    private unowned(unsafe) let hub: FeedHub
    public private(set) var feeds: [FeedID: Feed] = [:]
    private var lingering: [FeedID: Feed] = [:]

    init(hub: FeedHub) { self.hub = hub }

    var longestLingering: Feed? { lingering.min { $0.key < $1.key }?.value }

    // MARK: Placing demands

    /// Finds feeds for the items at `ranks` of the demand's request, or for all of it. It may fail the demand.
    func place(_ demand: Demand, ranks: [Int]? = nil, asBefore assignments: [FeedAssignment] = []) {
        do {
            let (names, signature) = (demand.request.names, demand.request.signature(in: demand.scope))
            let ranks = ranks ?? Array(names.indices)
            try hub.rivalry.check(demand, names: ranks.count == names.count ? names : ranks.map { names[$0] })
            let shelf = hub.index[FeedIndex.Space(demand.request, demand.scope)]
            var earlier: [Int: FeedID] = [:]
            for assignment in assignments where feeds[assignment.feed] != nil {
                for rank in assignment.ranks ?? ranks { earlier[rank] = assignment.feed }
            }
            var candidates: [FeedID: FeedUse?] = [:]
            func offer(of entry: FeedIndex.Entry, isKept: Bool) -> (FeedUse, Int)? {
                guard isKept || Self.suits(snapshotWish: demand.table?.hasSnapshot, entry) else { return nil }
                let use =
                    candidates[entry.feed.id]
                    ?? Self.use(of: entry.feed, by: demand).flatMap {
                        isKept || Self.isSafe($0, ranks: ranks) ? $0 : nil
                    }
                candidates[entry.feed.id] = use
                return use.map { ($0, entry.position) }
            }
            var chosen: [FeedUse] = []
            var uncovered: [Int] = []
            for rank in ranks {
                let found =
                    if let kept = earlier[rank] {
                        shelf?.entry(names[rank], of: kept).flatMap { offer(of: $0, isKept: true) }
                    } else {
                        shelf?.first(names[rank], signature: signature) { offer(of: $0, isKept: false) }
                    }
                guard let (use, position) = found else {
                    uncovered.append(rank)
                    continue
                }
                if use.items?.isEmpty ?? true { chosen.append(use) }
                use.items?.append((position, rank))
            }
            let fresh = try newFeeds(for: demand, ranks: uncovered)
            if let quota = demand.quota, fresh.first?.feed.state.opener != nil, !demand.hasStarted, assignments.isEmpty
            {
                let inTheWay = try hub.places.feedsInTheWay(of: fresh.count, under: quota)
                inTheWay.forEach(release)
                // The demand may have counted on one of them.
                guard inTheWay.isEmpty else { return place(demand, ranks: ranks) }
            }
            for use in chosen + fresh { demand.add(use) }
            for use in fresh { register(use.feed) }
            for use in fresh where !use.feed.isReleased { start(use.feed) }
        } catch {
            demand.fail(error)
        }
    }

    /// The items that `place` would find for a list in MERGE, if all of them are live and have their values.
    public func liveItems(for table: TableRequest, in scope: FeedScope) -> [CachedItem]? {
        let request = FeedRequest.table(table)
        guard table.mode == .merge, let names = table.items.list, hub.status.isFlowing,
            let shelf = hub.index[FeedIndex.Space(request, scope)]
        else { return nil }
        var items: [CachedItem] = []
        for name in names {
            let found = shelf.first(name, signature: request.signature(in: scope)) { entry in
                Self.suits(snapshotWish: table.hasSnapshot, entry)
                    ? Self.cover(of: table, in: scope, by: entry.feed).map { (entry, $0.map) } : nil
            }
            guard let (entry, map) = found, entry.feed.phase == .confirmed, entry.feed.retry?.state.isSuspect != true,
                let cache = entry.feed.cache(entry.position), cache.isReady
            else { return nil }
            items.append(CachedItem(cache: cache, map: map ?? entry.feed.allFields, rank: items.count))
        }
        return items
    }

    /// A few demands that may well be for the same as this request.
    public func demands(resembling request: FeedRequest, in scope: FeedScope) -> [Demand] {
        let shelf = hub.index[FeedIndex.Space(request, scope)]
        return request.names.first.flatMap { shelf?.entries($0).first }?.feed.someUses.map(\.demand) ?? []
    }

    func register(_ feed: Feed) {
        feeds[feed.id] = feed
        hub.places.note(feed)
        feed.isOverlapping = hub.index.add(feed) && feed.table?.mode == .merge
        if feed.isOverlapping, feed.phase != .unconfirmed { hub.merger.note(feed) }
    }

    /// Whether other feeds have the cache's item in the same mode, and so the same events under other numbers, and
    /// when one of them last ended.
    public func twins(of cache: StreamCache) -> (exist: Bool, lastEndedAt: Int) {
        guard let feed = feeds[cache.feed], let shelf = hub.index[feed.space] else { return (false, 0) }
        let name = feed.space.kind == .item ? ExactString(cache.name) : feed.request.names[0]
        return (
            feed.table != nil && shelf.entries(name).count > 1, max(shelf.twinEndedAt(name), cache.kept.twinEndedAt)
        )
    }

    private func start(_ feed: Feed) {
        if feed.scope.secondLevel == nil { hub.admission.add(feed) } else { feed.join = TwoLevelJoin(feed: feed) }
    }

    /// An empty use of the feed, if it is of the demand's kind and has its fields.
    private static func use(of feed: Feed, by demand: Demand) -> FeedUse? {
        // The rows of a two-level table take places, which count for one user.
        guard feed.scope.secondLevel == nil || feed.quota == demand.quota?.ifLimited,
            let cover = cover(of: demand.table, in: demand.scope, by: feed)
        else { return nil }
        return FeedUse(demand: demand, feed: feed, items: demand.table?.items.list == nil ? nil : [], map: cover.map)
    }

    /// Nil unless the feed is of the wanted kind and has the wanted fields. `wanted` is nil for a channel.
    private static func cover(of wanted: TableRequest?, in scope: FeedScope, by feed: Feed) -> Cover? {
        var map: [Int]?
        if let wanted, let offered = feed.table {
            // The test that rules out most feeds cheaply comes first.
            if offered.fields != wanted.fields {
                guard let need = wanted.fields.list, feed.join == nil else { return nil }
                map = []
                for name in need {
                    guard let position = feed.fieldPositions[name] else { return nil }
                    map?.append(position)
                }
            }
            guard (offered.frequency == .unfiltered) == (wanted.frequency == .unfiltered) || feed.isStream else {
                return nil
            }
        }
        return feed.scope.options == scope.options && feed.scope.secondLevel == scope.secondLevel
            ? Cover(map: map) : nil
    }

    /// In MERGE nothing tells a snapshot from a first live update, so apps that differ in wanting one share an item
    /// only once its state is known. One that wants it will need a place of its own in the next session.
    private static func suits(snapshotWish wanted: Bool?, _ entry: FeedIndex.Entry) -> Bool {
        let feed = entry.feed
        guard feed.table?.hasSnapshot != wanted else { return true }
        return feed.phase == .confirmed && feed.cache(entry.position)?.isReady == true
            && (wanted == false || feed.hub.feedLimit == nil)
    }

    /// Whether the demand would be spared trouble that another app's item or field may have brought on the feed.
    private static func isSafe(_ use: FeedUse, ranks: [Int]) -> Bool {
        let isSuspect = use.feed.retry?.state.isSuspect == true
        guard isSuspect || use.feed.isFilteredStream else { return true }
        let wanted = use.demand.table?.items.list.map { names in ranks.map { names[$0] } } ?? []
        let offered = use.feed.table?.items.list ?? []
        return offered.count <= wanted.count && Set(wanted).isSuperset(of: offered)
            && (use.needsAllFields || !isSuspect)
    }

    private func newFeeds(for demand: Demand, ranks: [Int]) throws(ProxyError) -> [FeedUse] {
        func use(of request: FeedRequest, ranks: ArraySlice<Int>?) -> FeedUse {
            let feed = Feed(hub: hub, request: request, scope: demand.scope)
            feed.quota = demand.quota?.ifLimited
            // The rows of a two-level table come and go in steps, so they count only as subscriptions.
            if demand.joinedFeed == nil { feed.state.opener = feed.quota?.user }
            return FeedUse(demand: demand, feed: feed, items: ranks?.enumerated().map { ($0, $1) }, map: nil)
        }
        guard !ranks.isEmpty else { return [] }
        guard var table = demand.table else { return [use(of: demand.request, ranks: nil)] }
        // Filtering would drop events without notice; each app's own frequency is applied here instead.
        if table.mode == .distinct { table.frequency = .unfilteredIfAllowed }
        let names = table.items.list
        var remaining = ranks[...]
        var uses: [FeedUse] = []
        while !remaining.isEmpty {
            if let names { table.items = .list(remaining.map { names[$0] }) }
            let count = min(hub.itemsThatFit(in: table), remaining.count)
            guard count > 0 else {
                throw ProxyError(
                    .tooLarge, "the names of one item and its fields are more than the server takes in a request")
            }
            if let names { table.items = .list(remaining.prefix(count).map { names[$0] }) }
            uses.append(use(of: .table(table), ranks: names == nil ? nil : remaining.prefix(count)))
            remaining = remaining.dropFirst(count)
        }
        return uses
    }

    // MARK: Letting go

    func noteUnused(_ feed: Feed) {
        // A second timer would outlive `stopLingering`, and release the feed under its next app.
        guard !feed.isReleased, feed.lingerTimer == nil else { return }
        guard feed.isStream, feed.phase != .unconfirmed, feed.retry?.state.isSuspect != true,
            hub.linger > .zero
        else { return release(feed) }
        lingering[feed.id] = feed
        feed.lingerTimer = hub.environment.after(hub.linger) { [self] in release(feed) }
        hub.admission.admitLater()
    }

    func stopLingering(_ feed: Feed) {
        guard let timer = feed.lingerTimer.take() else { return }
        timer.cancel()
        lingering[feed.id] = nil
    }

    public func release(_ feed: Feed) {
        guard !feed.isReleased else { return }
        feed.isReleased = true
        stopLingering(feed)
        feed.narrowingTimer.take()?.cancel()
        feed.retry?.cancel()
        feeds[feed.id] = nil
        hub.places.note(feed)
        let hasCursors = feed.isStream && !feed.caches.isEmpty
        hub.index.remove(feed, from: feed.request.names, streamEndedAt: hasCursors ? hub.environment.nextNumber() : nil)
        if feed.phase == .unconfirmed { hub.rivalry.feedWasAnswered() }
        feed.charge.close()
        for cache in feed.caches { cache.feedWasReleased() }
        feed.recall = nil
        feed.join.take()?.end()
        hub.pool.remove(feed)
        hub.supplier?.demandDecreased()
    }

    func giveUp(_ positions: Set<Int>, of feed: Feed) {
        feed.state.givenUpItems = positions
        let names = feed.request.names
        hub.index.remove(feed, from: positions.map { names[$0] })
    }
}
