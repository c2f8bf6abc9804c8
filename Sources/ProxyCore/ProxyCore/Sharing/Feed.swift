import ProxyProtocol
import UpstreamAPI

/// One subscription as the core sees it: a table or channel with its caches, and the demands that it serves.
/// A `Carrier` stands for it upstream, or a `TwoLevelJoin` makes it from other feeds.
final class Feed {
    enum Phase: String, Codable { case unconfirmed, confirmed, away }

    let id: FeedID
    let server: Server
    let environment: Environment
    private(set) var request: FeedRequest
    let scope: FeedScope
    let fieldPositions: [ExactString: Int]
    var createdAt: Instant

    var phase = Phase.unconfirmed
    /// Why events will be missing when the feed is next confirmed.
    var outage: GapReason?
    /// What the server said against the feed since it was last confirmed.
    var error: ProxyError?
    /// Made at the first refusal.
    var retry: FeedRetry?
    private(set) var shape: TableShape?
    private(set) var sources: [Source] = []
    /// The rate to which the server holds the feed, if that is less than was asked for.
    var ceiling: Double?
    var isFiltered: Bool?

    private(set) var uses: [Int: [FeedUse]] = [:]
    private var frequencies: [Frequency: Int] = [:]
    var lingerTimer: Timer?
    var narrowingTimer: Timer?
    /// The positions of MERGE items that nobody wanted any more, and that are no longer kept current.
    var givenUpItems: Set<Int> = []
    var isReleased = false
    var carrier: Carrier?
    var join: TwoLevelJoin?
    /// Only feeds with the same tag are packed together; a refused pack splits its feeds into new tags.
    var packTag = 0
    /// The callbacks of those who wait for `Upstream.fetchBacklog`, by ticket.
    var backlogRequests: [Int: (_ messages: [ChannelMessage], _ isComplete: Bool) -> Void] = [:]

    init(id: FeedID, server: Server, request: FeedRequest, scope: FeedScope) {
        self.id = id
        self.server = server
        environment = server.environment
        self.request = request
        self.scope = scope
        createdAt = environment.now
        fieldPositions = request.table?.fields.positions ?? [:]
    }

    var table: TableRequest? { request.table }
    var isStream: Bool { table.map { $0.mode == .distinct || $0.mode == .raw } ?? true }
    var wantedItems: [ExactString] {
        (table?.items.list ?? []).enumerated().filter { !givenUpItems.contains($0.offset) }.map(\.element)
    }
    /// One capped item makes the server filter all, so such a feed serves only demands that need all its items.
    var isFilteredStream: Bool { isFiltered == true && table?.mode == .distinct }
    /// Also true of a new feed that stands in for part of one that has worked.
    var hasWorked: Bool { phase != .unconfirmed || uses.values.contains { $0[0].demand.hasWorked } }
    var allUses: [FeedUse] { uses.sortedValues.flatMap { $0 } }

    // MARK: Demands

    func add(_ use: FeedUse) {
        uses[use.demand.number, default: []].append(use)
        server.feeds.stopLingering(self)
        count(use.demand.table?.frequency, by: 1)
    }

    func remove(_ use: FeedUse) {
        uses[use.demand.number]?.removeAll { $0 === use }
        if uses[use.demand.number]?.isEmpty == true { uses[use.demand.number] = nil }
        count(use.demand.table?.frequency, by: -1)
        if uses.isEmpty { server.feeds.noteUnused(self) } else if !isReleased { server.carriers.narrowLater(self) }
    }

    /// The upstream is asked for the highest frequency that anyone wants.
    private func count(_ frequency: Frequency?, by step: Int) {
        guard let frequency, var table, !isStream, table.frequency != .unfiltered, !isReleased else { return }
        let count = frequencies[frequency, default: 0] + step
        frequencies[frequency] = count > 0 ? count : nil
        guard count <= 1, let highest = frequencies.keys.max(by: { $0.rate < $1.rate }), highest != table.frequency
        else { return }
        table.frequency = highest
        request = .table(table)
        server.carriers.frequencyChanged(self)
    }

    // MARK: Events from upstream

    func handle(_ event: FeedEvent) {
        guard !isReleased else { return }
        switch event {
        case .confirmed(let shape): confirm(shape)
        case .suspended: goAway(losing: nil)
        case .lost(let reason): goAway(losing: reason)
        case .gap(let reason, let lost, let item): noteGap(Gap(reason: reason, lost: lost), item: item)
        case .delayed(let error): delay(because: error)
        case .refused(let error) where error.code == .tooLarge: splitLater(orFailWith: error)
        // The daemon's own cache limits are no refusal by the server.
        case .refused(let error) where error.code == .limit && error.upstream == nil: fail(error)
        case .refused(let error): refuse(error, .lasting)
        case .faulted(let error): refuse(error, .fault)
        case .refusedForNow(let error): refuse(error, .passing)
        case .granted(let frequency, let filtered): grant(frequency, isFiltered: filtered)
        case .snapshotEnded(let item): source(item)?.endSnapshot()
        case .snapshotCleared(let item): source(item)?.clear()
        case .message(let message): (sources.first as? ChannelSource)?.receive(message)
        case .presence(let change): if (sources.first as? ChannelSource)?.apply(change) == false { failOverLimit() }
        case .backlog(let ticket, let messages, let isComplete):
            backlogRequests.removeValue(forKey: ticket)?(messages, isComplete)
        case .released: break
        }
    }

    @inline(__always) func update(item: Int, row: FieldRow) {
        guard item >= 0, item < sources.count, row.fieldCount == shape?.fieldCount else { return }
        if !sources[item].update(row) { failOverLimit() }
    }

    func source(_ item: Int) -> Source? { sources.indices.contains(item) ? sources[item] : nil }

    /// The cause may be another app's item or field, so those who need only a part ask again for just that.
    func fail(_ error: ProxyError) {
        let uses = allUses
        server.feeds.release(self)
        for use in uses where !use.demand.isOver {
            if use.needsWholeFeed { use.demand.fail(error) } else { use.demand.replace(use) }
        }
    }

    /// Has some demands ask again for their part of the feed, which must no longer cover them.
    func dismiss(where isDismissed: (FeedUse) -> Bool) {
        for use in allUses where !use.demand.isOver && isDismissed(use) { use.demand.replace(use) }
    }

    /// The upstream has forgotten the feed, and with it who was present and what was asked of its history.
    func loseSubscription(because reason: GapReason) {
        carrier = nil
        handle(.lost(reason))
        (sources.first as? ChannelSource)?.areMembersOrphaned = true
        for answer in exchange(&backlogRequests, with: [:]).sortedValues { answer([], false) }
    }

    func failOverLimit() {
        fail(ProxyError(.limit, "the server's table, snapshot or presence set is past maxCacheEntries or maxCacheSize"))
    }

    /// Makes the sources for a shape, keeping those that it has if the shape is the same.
    func adopt(_ shape: TableShape?) {
        guard sources.isEmpty || shape != self.shape else { return }
        self.shape = shape
        switch request {
        case .channel(let channel): sources = [ChannelSource(name: channel.name, feed: self)]
        case .table(let table):
            guard let shape else { return }
            sources = table.items.labels(count: shape.itemCount).map { name in
                switch table.mode {
                case .merge: MergeSource(name: name, feed: self)
                case .distinct, .raw: EventSource(name: name, feed: self)
                case .command:
                    CommandSource(
                        name: name, feed: self, fieldCount: shape.fieldCount, keyField: shape.keyField ?? 0,
                        commandField: shape.commandField ?? 0)
                }
            }
        }
    }

    private func confirm(_ shape: TableShape?) {
        if let table, let problem = problem(with: shape, for: table) { return fail(problem) }
        // A demand that differs from the feed in wanting a snapshot could share it only while the state was known.
        // Under a vendor's limit it might find no place of its own, so it stays and gets the snapshot after its gap.
        let hasRoom = server.carriers.hasAmpleRoom
        dismiss { use in
            let wanted = use.demand.table?.hasSnapshot
            return wanted != table?.hasSnapshot && (hasRoom || wanted == true || !use.demand.hasStarted)
        }
        guard !isReleased else { return }
        // A table that is confirmed twice has been subscribed anew, whether or not the upstream said so.
        let outage = outage.take() ?? (table != nil && phase != .unconfirmed ? .reconnect : nil)
        adopt(shape)
        (phase, error) = (.confirmed, nil)
        retry?.feedWasConfirmed()
        if let outage { keepGap(Gap(reason: outage)) }
        for source in sources where table != nil { source.awaitSnapshot() }
        for use in allUses where !use.demand.isOver {
            use.demand.feedWasConfirmed(use, after: outage, keepsBindings: table == nil)
        }
        (sources.first as? ChannelSource)?.dropOrphanedMembers()
    }

    func problem(with shape: TableShape?, for table: TableRequest) -> ProxyError? {
        let extra = scope.secondLevel?.fields.count ?? 0
        guard let shape, shape.itemCount == table.items.list?.count ?? shape.itemCount,
            shape.fieldCount == table.fields.list.map({ $0.count + extra }) ?? shape.fieldCount,
            shape.itemCount > 0, shape.fieldCount > extra,
            table.mode != .command
                || [shape.keyField, shape.commandField].allSatisfy({ (0..<shape.fieldCount).contains($0 ?? -1) })
        else { return ProxyError(.refused, "the server confirmed other items or fields than were asked for") }
        let limits = environment.limits
        guard
            shape.itemCount > limits.itemsPerSubscription && table.items.list == nil
                || shape.fieldCount - extra > limits.fieldsPerSubscription && table.fields.list == nil
        else { return nil }
        return ProxyError(.limit, "the group or schema is past maxItemsPerSubscription or maxFieldsPerSubscription")
    }

    private func goAway(losing reason: GapReason?) {
        guard phase != .unconfirmed else { return }
        outage = outage ?? reason
        phase = .away
        for use in allUses where !use.demand.isOver { use.demand.feedWentAway(use) }
    }

    private func delay(because error: ProxyError) {
        self.error = error
        for use in allUses where !use.demand.isOver { use.demand.refresh() }
    }

    private func noteGap(_ gap: Gap, item: Int?) {
        if let item, table != nil {
            guard let source = source(item) else { return }
            return source.noteGap(Gap(reason: gap.reason, lost: gap.lost, item: source.name))
        }
        keepGap(gap)
        for demand in uses.sortedValues.map({ $0[0].demand }) where demand.hasStarted { demand.listener?.announce(gap) }
    }

    private func keepGap(_ gap: Gap) {
        let number = environment.nextNumber()
        for case let stream as StreamSource in sources { stream.keep(gap, number: number) }
    }

    func refuse(_ error: ProxyError, _ refusal: FeedRetry.Refusal) {
        environment.log(.info, .subscriptions, server: server.name, "a subscription was refused: \(error.message)")
        retry = retry ?? FeedRetry(feed: self)
        retry?.feedWasRefused(error, refusal)
    }

    /// The list was cut to size before this session had named its request limit.
    private func splitLater(orFailWith error: ProxyError) {
        environment.later { [self] in
            guard let table, (server.tables?.itemsThatFit(in: table) ?? 0) < table.items.list?.count ?? 0 else {
                return fail(error)
            }
            server.feeds.release(self)
            dismiss { _ in true }
        }
    }

    private func grant(_ frequency: Double?, isFiltered: Bool) {
        // Servers round what they grant.
        let ceiling = frequency.flatMap { $0 < 0.98 * (table?.frequency.rate ?? .infinity) ? $0 : nil }
        guard (ceiling, isFiltered) != (self.ceiling, self.isFiltered) else { return }
        (self.ceiling, self.isFiltered) = (ceiling, isFiltered)
        if isFilteredStream { dismiss { !$0.needsAllItems } }
        for use in allUses where phase == .confirmed { use.demand.refresh() }
    }
}
