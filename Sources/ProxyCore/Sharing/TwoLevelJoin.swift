import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// Makes a two-level table from a COMMAND table and a MERGE item for each of its keys. Both levels are ordinary
/// demands, so they are shared with other apps and count against the vendor's limit like any other.
final class TwoLevelJoin: DemandListener {
    /// Each row costs a subscription, so a large table is joined and taken apart in steps of this many.
    fileprivate static let rowsInAStep = 32

    private let feed: Feed
    private var firstLevel: Demand?
    private var watches = ObserversByRank<ItemWatch>()
    /// By item.
    private var details: [Int: RowDetails] = [:]

    init(feed: Feed) {
        self.feed = feed
        feed.environment.later { [self] in
            guard !feed.isReleased else { return }
            var scope = feed.scope
            scope.secondLevel = nil
            let demand = Demand(hub: feed.hub, request: Self.atFullRate(feed.request), scope: scope)
            demand.joinedFeed = feed
            firstLevel = demand
            demand.place()
            demand.open(for: self)
        }
    }

    func end() {
        firstLevel.take()?.end()
        for item in exchange(&details, with: [:]).sortedValues { item.end(in: feed.environment) }
    }

    /// The feed's frequency changes as apps come and go, and each app's own is applied locally anyway.
    private static func atFullRate(_ request: FeedRequest) -> FeedRequest {
        guard case .table(var table) = request, table.frequency != .unfiltered else { return request }
        table.frequency = .unlimited
        return .table(table)
    }

    func demandChanged() {
        if let error = firstLevel?.refusal, error != feed.state.error { feed.handle(.delayed(error)) }
        if feed.phase == .confirmed { suspendIfIncomplete() }
    }

    func begin(_ items: [CachedItem], isResuming: Bool) {
        guard firstLevel != nil, let first = items.first, let cache = first.cache as? CommandCache else { return }
        for item in items { watches.add(ItemWatch(item) { [self] in observe($0, of: item) }, at: item.rank) }
        let all = watches.all.map(\.item)
        let shape = TableShape(
            itemCount: feed.table?.items.list?.count ?? all.count,
            fieldCount: first.map.count + (feed.scope.secondLevel?.fields.count ?? 0),
            keyField: first.map.firstIndex(of: cache.keyField),
            commandField: first.map.firstIndex(of: cache.commandField))
        feed.handle(.confirmed(shape: shape))
        suspendIfIncomplete()
        for item in all where item.cache.isReady { observe(.ready, of: item) }
    }

    func release(_ ranks: [Int]?) { watches.remove(ranks) }

    func feedResumed() {
        if isComplete { feed.handle(.resumed) }
    }

    func announce(_ gap: Gap) {
        if feed.phase == .away {
            feed.state.outage = gap.reason
        } else {
            feed.handle(.gap(gap.reason, lost: gap.lost, item: nil))
        }
    }

    func demandFailed(_ error: ProxyError) { feed.fail(error) }

    /// A stall of the whole session needs nothing here, since every demand sees the server's status.
    private func suspendIfIncomplete() {
        if !isComplete { feed.handle(.suspended) }
    }

    private var isComplete: Bool { firstLevel?.uses.allSatisfy { $0.feed.phase == .confirmed } != false }

    private func observe(_ event: CacheEvent, of item: CachedItem) {
        guard !feed.isReleased, let joined = feed.cache(item.rank) as? CommandCache else { return }
        switch event {
        case .ready:
            let current = RowDetails(replacing: details[item.rank])
            details[item.rank] = current
            join((item.cache as? CommandCache)?.rows.values ?? .init(), of: item, into: joined, as: current)
        case .row(let change) where change.command == .delete:
            details[item.rank]?.rows[change.row.key].take()?.end()
            if joined.isReady || joined.rows[change.row.key] != nil { joined.delete(change.row.key) }
        case .row(let change): put(change.row, of: item, into: joined)
        case .cleared:
            details[item.rank]?.clear(in: feed.environment)
            joined.clear()
        case .gap(let gap): joined.noteGap(gap)
        case .event, .message, .presence, .snapshotGrew, .rowFailed: break
        }
    }

    /// Rows that have changed since the snapshot was taken have been joined already, or are gone.
    private func join(
        _ snapshot: OrderedTable<TableRow>.Snapshot, of item: CachedItem, into joined: CommandCache,
        as current: RowDetails
    ) {
        var rest = snapshot
        for _ in 0..<Self.rowsInAStep where details[item.rank] === current {
            guard let row = rest.next(), (item.cache as? CommandCache)?.rows[row.key] === row else { continue }
            put(row, of: item, into: joined)
        }
        let environment = feed.environment
        guard details[item.rank] === current, item.cache.isReady else { return }
        guard rest.count == 0 else {
            return environment.chores.later { [self] in join(rest, of: item, into: joined, as: current) }
        }
        // The old details end after the new ones are placed, so that keys which stay keep their subscriptions.
        environment.later {
            current.replaced.take()?.end(in: environment)
            joined.endSnapshot()
        }
    }

    private func put(_ row: TableRow, of item: CachedItem, into joined: CommandCache) {
        guard joined.put(row.key, fields: item.map.indices, from: row.values, map: item.map, time: row.time) else {
            return feed.failOverLimit()
        }
        guard let details = details[item.rank], details.rows[row.key] == nil else { return }
        details.rows[row.key] = RowDetail(key: row.key, of: joined, in: feed, muting: details.muting)
    }
}

/// The second levels of one table's rows, from one snapshot on.
private final class RowDetails {
    /// Silences them all at once.
    final class Muting { var isOn = false }

    var rows = OrderedTable<RowDetail>()
    private(set) var muting = Muting()
    /// Those of the snapshot before, until these are all placed.
    var replaced: RowDetails?

    init(replacing old: RowDetails?) {
        old?.mute()
        replaced = old
    }

    func end(in environment: Environment) {
        replaced.take()?.end(in: environment)
        clear(in: environment)
    }

    func clear(in environment: Environment) {
        mute()
        muting = Muting()
        Self.end(rows.values, in: environment)
        environment.discard(exchange(&rows, with: OrderedTable()))
    }

    /// The rows take some turns to end, and must not keep their successors out meanwhile.
    private func mute() {
        muting.isOn = true
        for row in rows.values.lazy.prefix(while: \.takesPlace) { row.giveUpPlace() }
    }

    private static func end(_ details: OrderedTable<RowDetail>.Snapshot, in environment: Environment) {
        var rest = details
        for _ in 0..<TwoLevelJoin.rowsInAStep { rest.next()?.end() }
        if rest.count > 0 { environment.chores.later { end(rest, in: environment) } }
    }
}

/// The second level of one row.
private final class RowDetail: DemandListener {
    private let muting: RowDetails.Muting
    private let key: ExactString
    private let table: CommandCache
    private let feed: Feed
    private var demand: Demand?
    private var watch: ItemWatch?
    private var isOver = false
    /// Its cache was ready while its feed was away.
    private var isHeldBack = false
    private var reported: ProxyError?

    private var isMuted: Bool { isOver || muting.isOn }

    init(key: ExactString, of table: CommandCache, in feed: Feed, muting: RowDetails.Muting) {
        self.muting = muting
        self.key = key
        self.table = table
        self.feed = feed
        feed.environment.later { [self] in subscribe() }
    }

    func giveUpPlace() { demand?.holdPlace(false) }
    var takesPlace: Bool { feed.quota != nil }

    func end() {
        isOver = true
        demand.take()?.end()
    }

    private func subscribe() {
        guard !isMuted, let level = feed.scope.secondLevel else { return }
        guard feed.hub.supplier?.isValidItem(key.text) == true else {
            return demandFailed(ProxyError(.refused, "the key is no valid item name, so its row has no second level"))
        }
        let request = TableRequest(
            mode: .merge, items: .list([key]), fields: .list(level.fields),
            frequency: feed.table?.frequency == .unfiltered ? .unfiltered : .unlimited, options: level.options)
        demand = Demand(
            hub: feed.hub, request: .table(request),
            scope: FeedScope(options: level.options, namespace: level.namespace), quota: feed.quota)
        demand?.joinedFeed = feed
        demand?.place()
        demand?.open(for: self)
    }

    /// A second level that has worked is tried again, and meanwhile must not pass for current.
    func demandChanged() {
        guard let error = demand?.refusal, error != reported, demand?.hasStarted == true else { return }
        reported = error
        demandFailed(error)
    }

    func begin(_ items: [CachedItem], isResuming: Bool) {
        guard let item = items.first else { return }
        watch = ItemWatch(item) { [self] in
            if $0.row.hasChange(among: item.map) { put($0.row, of: item, isSnapshot: false) }
        } onEvent: { [self] in
            observe($0, of: item)
        }
        if item.cache.isReady { observe(.ready, of: item) }
    }

    func release(_ ranks: [Int]?) { watch.take()?.detach() }

    func feedResumed() {
        if isHeldBack, let item = watch?.item, item.cache.isReady { observe(.ready, of: item) }
    }

    /// The first level announces a new session.
    func announce(_ gap: Gap) {}

    func demandFailed(_ error: ProxyError) {
        if !isMuted { table.noteError(error, ofRow: key) }
    }

    private func observe(_ event: CacheEvent, of item: CachedItem) {
        if case .gap(let gap) = event, !isMuted {
            table.noteGap(Gap(reason: gap.reason, lost: gap.lost, item: table.name, key: key.text))
        }
        guard case .ready = event else { return }
        // The cache of a lost session must not pass for current in a table that is live again.
        isHeldBack = demand?.uses.first?.feed.phase != .confirmed && feed.phase != .away
        guard !isHeldBack else { return }
        if demand?.refusal == nil, reported.take() != nil, !isMuted { table.forgetError(ofRow: key) }
        if let row = (item.cache as? MergeCache)?.row { put(row, of: item, isSnapshot: true) }
    }

    private func put(_ row: FieldRow, of item: CachedItem, isSnapshot: Bool) {
        guard !isMuted else { return }
        let fields = table.fieldCount - item.map.count..<table.fieldCount
        let fits = table.put(key, fields: fields, from: row, map: item.map, isSnapshot: isSnapshot, mayAdd: false)
        if !fits { feed.failOverLimit() }
    }
}
