import ProxyProtocol
import UpstreamAPI

/// One server's feeds. It finds those that cover a demand, makes new ones for the rest, and lets unused ones go.
///
/// Each item of a demand is served by one feed, the oldest that suits it. Feeds never grow: an overlap of
/// an old and a wider subscription would repeat events, and one app's bad field would endanger the others.
public final class FeedDirectory {
    private struct Key: Hashable {
        enum Kind { case item, group, channel }

        let kind: Kind
        let namespace: ExactString
        let name: ExactString
    }

    private struct Entry {
        let feed: Feed
        let position: Int
    }

    private unowned(unsafe) let hub: FeedHub
    public private(set) var feeds: [FeedID: Feed] = [:]
    private var index: [Key: [Entry]] = [:]
    private var lingering: [FeedID: Feed] = [:]

    init(hub: FeedHub) { self.hub = hub }

    var longestLingering: Feed? { lingering.min { $0.key < $1.key }?.value }

    // MARK: Placing demands

    /// Finds feeds for the items at `ranks` of the demand's request, or for all of it. It may fail the demand.
    func place(_ demand: Demand, ranks: [Int]? = nil, asBefore assignments: [FeedAssignment] = []) {
        do {
            let keys = Self.keys(of: demand.request, demand.scope)
            let ranks = ranks ?? Array(keys.indices)
            for rank in ranks { try clearConflicts(with: demand, at: keys[rank]) }
            var earlier: [Int: FeedID] = [:]
            for assignment in assignments { for rank in assignment.ranks ?? ranks { earlier[rank] = assignment.feed } }
            var candidates: [FeedID: FeedUse?] = [:]
            var chosen: [FeedUse] = []
            var uncovered: [Int] = []
            for rank in ranks {
                let kept = earlier[rank].flatMap { feeds[$0] }
                let found = index[keys[rank]]?.lazy.compactMap { entry -> (FeedUse, Int)? in
                    guard kept.map({ $0 === entry.feed }) ?? Self.suitsSnapshotWish(of: demand, entry) else {
                        return nil
                    }
                    let use =
                        candidates[entry.feed.id]
                        ?? Self.use(of: entry.feed, by: demand).flatMap {
                            kept != nil || Self.isSafe($0, ranks: ranks) ? $0 : nil
                        }
                    candidates[entry.feed.id] = use
                    return use.map { ($0, entry.position) }
                }.first { _ in true }
                guard let (use, position) = found else {
                    uncovered.append(rank)
                    continue
                }
                if use.items?.isEmpty ?? true { chosen.append(use) }
                use.items?.append((position, rank))
            }
            let fresh = try newFeeds(for: demand, ranks: uncovered)
            for use in chosen + fresh { demand.add(use) }
            for use in fresh { register(use.feed) }
            for use in fresh where !use.feed.isReleased { start(use.feed) }
        } catch {
            demand.fail(error)
        }
    }

    func register(_ feed: Feed) {
        feeds[feed.id] = feed
        for (position, key) in Self.keys(of: feed.request, feed.scope).enumerated()
        where !feed.state.givenUpItems.contains(position) {
            index[key, default: []].append(Entry(feed: feed, position: position))
        }
    }

    /// Whether another feed has the same item in the same mode, and so the same events under other numbers.
    public func hasTwin(_ cache: ItemCache) -> Bool {
        feeds[cache.feed].map { feed in
            !twins(
                of: feed,
                at: Key(kind: .item, namespace: ExactString(feed.scope.namespace), name: ExactString(cache.name))
            ).isEmpty
        } ?? false
    }

    private func start(_ feed: Feed) {
        if feed.scope.secondLevel == nil { hub.admission.add(feed) } else { feed.join = TwoLevelJoin(feed: feed) }
    }

    private static func keys(of request: FeedRequest, _ scope: FeedScope) -> [Key] {
        let namespace = ExactString(scope.namespace)
        switch request {
        case .channel(let channel): return [Key(kind: .channel, namespace: namespace, name: ExactString(channel.name))]
        case .table(let table):
            switch table.items {
            case .list(let names): return names.map { Key(kind: .item, namespace: namespace, name: $0) }
            case .expandedByServer(let group): return [Key(kind: .group, namespace: namespace, name: group)]
            }
        }
    }

    /// An empty use of the feed, if it is of the demand's kind and has its fields.
    private static func use(of feed: Feed, by demand: Demand) -> FeedUse? {
        // An item can have thousands of feeds, so the test that rules out most of them cheaply comes first.
        if let need = demand.table?.fields.list, !need.allSatisfy({ feed.fieldPositions[$0] != nil }) { return nil }
        guard feed.scope.options == demand.scope.options, feed.scope.secondLevel == demand.scope.secondLevel else {
            return nil
        }
        guard let offered = feed.table, let wanted = demand.table else {
            return FeedUse(demand: demand, feed: feed, items: nil, map: nil)
        }
        guard offered.mode == wanted.mode,
            feed.isStream || (offered.frequency == .unfiltered) == (wanted.frequency == .unfiltered)
        else { return nil }
        let items: [(position: Int, rank: Int)]? = wanted.items.list == nil ? nil : []
        if offered.fields == wanted.fields { return FeedUse(demand: demand, feed: feed, items: items, map: nil) }
        guard let need = wanted.fields.list, feed.join == nil else { return nil }
        return FeedUse(demand: demand, feed: feed, items: items, map: need.compactMap { feed.fieldPositions[$0] })
    }

    /// In MERGE nothing tells a snapshot from a first live update, so apps that differ in wanting one share an item
    /// only once its state is known. One that wants it will need a place of its own in the next session.
    private static func suitsSnapshotWish(of demand: Demand, _ entry: Entry) -> Bool {
        let (feed, wanted) = (entry.feed, demand.table?.hasSnapshot)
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

    /// Refuses an item in a second mode, which a server accepts and then leaves silent, and a channel with other
    /// options, since it has only one attachment. A feed that only lingers gives way.
    private func clearConflicts(with demand: Demand, at key: Key) throws(ProxyError) {
        for feed in index[key]?.map(\.feed) ?? [] {
            let problem: String
            if let mode = demand.table?.mode, let liveMode = feed.table?.mode {
                guard mode != liveMode, mode != .raw, liveMode != .raw else { continue }
                problem =
                    "is live in \(liveMode.rawValue) mode, and an item has only one mode besides RAW; "
                    + "ask for \(liveMode.rawValue) or RAW instead of \(mode.rawValue)"
            } else {
                guard feed.scope.options != demand.scope.options else { continue }
                problem = "is attached with other options, which all apps on a channel share"
            }
            guard feed.uses.isEmpty else { throw ProxyError(.badRequest, "\(key.name.text.quoted) \(problem)") }
            release(feed)
        }
    }

    private func newFeeds(for demand: Demand, ranks: [Int]) throws(ProxyError) -> [FeedUse] {
        func use(of request: FeedRequest, ranks: ArraySlice<Int>?) -> FeedUse {
            let feed = Feed(hub: hub, request: request, scope: demand.scope)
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

    func release(_ feed: Feed) {
        guard !feed.isReleased else { return }
        feed.isReleased = true
        stopLingering(feed)
        feed.narrowingTimer.take()?.cancel()
        feed.retry?.cancel()
        feeds[feed.id] = nil
        for key in Self.keys(of: feed.request, feed.scope) {
            unlist(feed, at: key)
            guard feed.isStream, !feed.caches.isEmpty else { continue }
            for twin in twins(of: feed, at: key) {
                (twin.feed.cache(twin.position) as? StreamCache)?.noteTwinEnded()
            }
        }
        feed.recall = nil
        feed.join.take()?.end()
        hub.pool.remove(feed)
        hub.supplier?.demandDecreased()
    }

    func giveUp(_ positions: Set<Int>, of feed: Feed) {
        feed.state.givenUpItems = positions
        let keys = Self.keys(of: feed.request, feed.scope)
        for position in positions { unlist(feed, at: keys[position]) }
    }

    private func unlist(_ feed: Feed, at key: Key) {
        index[key]?.removeAll { $0.feed === feed }
        if index[key]?.isEmpty == true { index[key] = nil }
    }

    private func twins(of feed: Feed, at key: Key) -> [Entry] {
        index[key]?.filter { $0.feed !== feed && $0.feed.table?.mode == feed.table?.mode } ?? []
    }
}
