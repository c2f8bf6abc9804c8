import ProxyProtocol
import UpstreamAPI

/// Makes a two-level table from a COMMAND table and a MERGE item for each of its keys. Both levels are ordinary
/// demands, so they are shared with other apps and count against the vendor's limit like any other.
final class TwoLevelJoin: DemandListener {
    private let feed: Feed
    private var firstLevel: Demand?
    /// By item, then key.
    private var details: [Int: [ExactString: RowDetail]] = [:]

    init(feed: Feed) {
        self.feed = feed
        feed.environment.later { [self] in
            guard !feed.isReleased else { return }
            var scope = feed.scope
            scope.secondLevel = nil
            let demand = Demand(server: feed.server, request: Self.atFullRate(feed.request), scope: scope)
            demand.joinedFeed = feed
            firstLevel = demand
            feed.server.feeds.place(demand)
            demand.open(for: self)
        }
    }

    func end() {
        firstLevel.take()?.end()
        for item in details.keys.sorted() { dropDetails(of: item) }
    }

    /// The feed's frequency changes as apps come and go, and each app's own is applied locally anyway.
    private static func atFullRate(_ request: FeedRequest) -> FeedRequest {
        guard case .table(var table) = request, table.frequency != .unfiltered else { return request }
        table.frequency = .unlimited
        return .table(table)
    }

    func demandChanged() {
        guard let firstLevel else { return }
        if let error = firstLevel.refusal, error != feed.error { feed.handle(.delayed(error)) }
        guard feed.phase == .confirmed else { return }
        // A stall or a recovery of the whole session shows by itself.
        if firstLevel.uses.contains(where: { $0.feed.phase != .confirmed }) { feed.handle(.suspended) }
    }

    func begin(_ bindings: [Binding], isResuming: Bool) {
        guard let firstLevel, let first = bindings.first, let source = first.source as? CommandSource else { return }
        let all = firstLevel.bindings
        let shape = TableShape(
            itemCount: feed.table?.items.list?.count ?? all.count,
            fieldCount: first.map.count + (feed.scope.secondLevel?.fields.count ?? 0),
            keyField: first.map.firstIndex(of: source.keyField),
            commandField: first.map.firstIndex(of: source.commandField))
        feed.handle(.confirmed(shape: shape))
        if firstLevel.uses.contains(where: { $0.feed.phase != .confirmed }) { feed.handle(.suspended) }
        for binding in all where !feed.isReleased {
            binding.source.listen(binding)
            if binding.source.isReady { sourceBecameReady(binding) }
        }
    }

    func sourceBecameReady(_ binding: Binding) {
        guard let source = binding.source as? CommandSource, let joined = joined(binding.rank) else { return }
        let previous = details.removeValue(forKey: binding.rank) ?? [:]
        for row in source.snapshot where !feed.isReleased { put(row, through: binding) }
        // Only now, and after the new ones are placed, so that keys which stay keep their subscriptions.
        feed.environment.later { for detail in previous.sortedValues { detail.end() } }
        for detail in previous.values { detail.isMuted = true }
        feed.environment.later { joined.endSnapshot() }
    }

    func observe(_ event: SourceEvent, through binding: Binding) {
        guard let joined = joined(binding.rank) else { return }
        switch event {
        case .row(let change) where change.command == .delete:
            details[binding.rank]?.removeValue(forKey: change.row.key)?.end()
            joined.delete(change.row.key)
        case .row(let change): put(change.row, through: binding)
        case .cleared:
            dropDetails(of: binding.rank)
            joined.clear()
        case .gap(let gap): joined.noteGap(gap)
        case .merged, .kept, .presence, .snapshotGrew, .notice: break
        }
    }

    func announce(_ gap: Gap) {
        if feed.phase == .away {
            feed.outage = gap.reason
        } else {
            feed.handle(.gap(gap.reason, lost: gap.lost, item: nil))
        }
    }

    func demandFailed(_ error: ProxyError) { feed.fail(error) }

    private func joined(_ item: Int) -> CommandSource? { feed.isReleased ? nil : feed.source(item) as? CommandSource }

    private func put(_ row: TableRow, through binding: Binding) {
        guard let joined = joined(binding.rank) else { return }
        guard joined.put(row.key, fields: binding.map.indices, from: row.values, map: binding.map, time: row.time)
        else {
            return feed.failOverLimit()
        }
        guard details[binding.rank]?[row.key] == nil else { return }
        details[binding.rank, default: [:]][row.key] = RowDetail(key: row.key, of: joined, in: feed)
    }

    private func dropDetails(of item: Int) {
        for detail in details.removeValue(forKey: item)?.sortedValues ?? [] { detail.end() }
    }
}

/// The second level of one row.
private final class RowDetail: DemandListener {
    var isMuted = false
    private let key: ExactString
    private let table: CommandSource
    private let feed: Feed
    private var demand: Demand?
    private var isOver = false
    private var reported: ProxyError?

    init(key: ExactString, of table: CommandSource, in feed: Feed) {
        self.key = key
        self.table = table
        self.feed = feed
        feed.environment.later { [self] in subscribe() }
    }

    func end() {
        (isOver, isMuted) = (true, true)
        demand.take()?.end()
    }

    private func subscribe() {
        guard !isOver, let level = feed.scope.secondLevel else { return }
        guard feed.server.tables?.isValidItem(key.text) == true else {
            return demandFailed(ProxyError(.refused, "the key is no valid item name, so its row has no second level"))
        }
        let request = TableRequest(
            mode: .merge, items: .list([key]), fields: .list(level.fields),
            frequency: feed.table?.frequency == .unfiltered ? .unfiltered : .unlimited, options: level.options)
        let demand = Demand(
            server: feed.server, request: .table(request),
            scope: FeedScope(options: level.options, namespace: level.namespace))
        self.demand = demand
        feed.server.feeds.place(demand)
        demand.open(for: self)
    }

    /// A second level that has worked is tried again, and meanwhile must not pass for current.
    func demandChanged() {
        guard let error = demand?.refusal, error != reported, demand?.hasStarted == true else { return }
        reported = error
        demandFailed(error)
    }

    func begin(_ bindings: [Binding], isResuming: Bool) {
        for binding in bindings {
            binding.source.listen(binding)
            if binding.source.isReady { sourceBecameReady(binding) }
        }
    }

    func sourceBecameReady(_ binding: Binding) {
        // The cache of a lost session must not pass for current in a table that is live again.
        guard demand?.uses.first?.feed.phase == .confirmed || feed.phase == .away else { return }
        if demand?.refusal == nil, reported.take() != nil, !isMuted { table.forgetError(ofRow: key) }
        if let row = (binding.source as? MergeSource)?.row { put(row, through: binding, isSnapshot: true) }
    }

    func observe(_ event: SourceEvent, through binding: Binding) {
        if case .merged(let update) = event, update.row.hasChange(among: binding.map) {
            put(update.row, through: binding, isSnapshot: false)
        } else if case .gap(let gap) = event, !isMuted {
            table.noteGap(Gap(reason: gap.reason, lost: gap.lost, item: table.name, key: key.text))
        }
    }

    /// The first level announces a new session.
    func announce(_ gap: Gap) {}

    func demandFailed(_ error: ProxyError) {
        if !isMuted { table.noteError(error, ofRow: key) }
    }

    private func put(_ row: FieldRow, through binding: Binding, isSnapshot: Bool) {
        guard !isMuted, table.rows[key] != nil else { return }
        let fields = table.fieldCount - binding.map.count..<table.fieldCount
        if !table.put(key, fields: fields, from: row, map: binding.map, isSnapshot: isSnapshot) { feed.failOverLimit() }
    }
}
