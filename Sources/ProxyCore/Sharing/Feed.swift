import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// One subscription as the core sees it: a table or channel with its caches, and the demands that it serves.
/// An `UpstreamSubscription` stands for it at the server, or a `TwoLevelJoin` makes it from other feeds.
public final class Feed {
    public enum Phase: String, Codable { case unconfirmed, confirmed, away }

    public struct State: Codable {
        public let id: FeedID
        public fileprivate(set) var request: FeedRequest
        public let scope: FeedScope
        public let createdAt: Instant
        public fileprivate(set) var phase = Phase.unconfirmed
        /// Why events will be missing when the feed is next confirmed.
        var outage: GapReason?
        /// What the server said against the feed since it was last confirmed.
        public fileprivate(set) var error: ProxyError?
        public fileprivate(set) var shape: TableShape?
        /// The rate to which the server holds the feed, if that is less than was asked for.
        public fileprivate(set) var ceiling: Double?
        public fileprivate(set) var isFiltered: Bool?
        /// The positions of MERGE items that nobody wanted any more, and that are no longer kept current.
        public var givenUpItems: Set<Int> = []
        /// The user whose request made the feed, if a rule limits that user.
        var opener: Principal?
    }

    struct Saved: Codable {
        fileprivate var state: State
        fileprivate var caches: Range<Int>
        fileprivate var channel: ChannelCache.State?
        fileprivate var retry: FeedRetry.State?
    }

    public let hub: FeedHub
    public let environment: Environment
    /// All that the feed takes but its kept events.
    public let charge: Charge
    /// Of the last app that has left, which is answerable for the feed while it lingers.
    public private(set) var lastAccount: Account?
    let fieldPositions: [ExactString: Int]
    let space: FeedIndex.Space
    let signature: Int
    /// What the rows of a two-level table count against.
    var quota: Quota?
    public internal(set) var state: State
    public private(set) var caches: [ItemCache] = []
    /// The map of a demand that has exactly the feed's fields.
    private(set) var allFields: [Int] = []
    public private(set) var uses: [Int: [FeedUse]] = [:]
    private var frequencies: [Frequency: Int] = [:]
    /// Made at the first refusal.
    var retry: FeedRetry?
    /// For a channel, until it is released.
    public internal(set) var recall: ChannelRecall?
    public internal(set) var subscription: UpstreamSubscription?
    var join: TwoLevelJoin?
    var lingerTimer: Timer?
    var narrowingTimer: Timer?
    var isReleased = false
    /// Whether an older MERGE feed had one of its items.
    var isOverlapping = false
    /// Only feeds with the same tag are packed together; a refused pack splits its feeds into new tags.
    var packTag = 0
    /// Its pack took too much memory.
    var staysAlone = false

    convenience init(hub: FeedHub, request: FeedRequest, scope: FeedScope) {
        let id = FeedID(hub.environment.nextNumber())
        self.init(State(id: id, request: request, scope: scope, createdAt: hub.environment.now), hub: hub)
    }

    private init(_ state: State, hub: FeedHub) {
        self.state = state
        self.hub = hub
        environment = hub.environment
        fieldPositions = state.request.table?.fields.positions ?? [:]
        (space, signature) = (FeedIndex.Space(state.request, state.scope), state.request.signature(in: state.scope))
        charge = Charge(Footprint.feed(state.request), sharedIn: environment.ledger)
        if table == nil { recall = ChannelRecall(feed: self) }
    }

    convenience init(_ saved: Saved, from reader: StateReader, hub: FeedHub) throws(UnreadableState) {
        self.init(saved.state, hub: hub)
        retry = saved.retry.map { FeedRetry(feed: self, state: $0) }
        try UnreadableState.check(scope.secondLevel == nil, "a feed is inconsistent")
        guard phase != .unconfirmed else { return }
        try UnreadableState.check(problem(with: state.shape) == nil, "a table has the wrong shape")
        makeCaches(for: state.shape)
        try reader.open(saved.caches)
        for cache in caches { try cache.restore(from: reader, fieldCount: state.shape?.fieldCount ?? 0) }
        saved.channel.map { channel?.restore($0) }
    }

    func save(to writer: StateWriter) -> Saved {
        for case let stream as StreamCache in caches {
            stream.noteTwinEnded(at: hub.directory.twins(of: stream).lastEndedAt)
        }
        let section = writer.section { for cache in caches { cache.save(to: writer) } }
        return Saved(state: state, caches: section, channel: channel?.state, retry: retry?.state)
    }

    public var id: FeedID { state.id }
    public var request: FeedRequest { state.request }
    public var scope: FeedScope { state.scope }
    public var phase: Phase { state.phase }
    public var table: TableRequest? { request.table }
    public var channel: ChannelCache? { caches.first as? ChannelCache }
    public var isStream: Bool { table.map { $0.mode == .distinct || $0.mode == .raw } ?? true }
    var wantedItems: [ExactString] {
        guard !state.givenUpItems.isEmpty else { return table?.items.list ?? [] }
        return (table?.items.list ?? []).enumerated().filter { !state.givenUpItems.contains($0.offset) }.map(\.element)
    }
    /// One capped item makes the server filter all, so such a feed serves only demands that need all its items.
    public var isFilteredStream: Bool { state.isFiltered == true && table?.mode == .distinct }
    /// Also true of a new feed that stands in for part of one that has worked.
    var hasWorked: Bool { phase != .unconfirmed || uses.values.contains { $0[0].demand.hasWorked } }
    public var partOfPack: Int { subscription?.sizeForEachFeed ?? 0 }
    /// A few, in no order.
    var someUses: [FeedUse] { uses.values.prefix(4).map { $0[0] } }
    public var allUses: [FeedUse] { uses.sortedValues.flatMap { $0 } }

    public func cache(_ item: Int) -> ItemCache? { caches.indices.contains(item) ? caches[item] : nil }

    // MARK: Demands

    func add(_ use: FeedUse) {
        // Many apps ask alike, and then keep one copy of the list.
        if let items = use.items, let twin = someUses.first(where: { $0.items?.elementsEqual(items, by: ==) == true }) {
            use.items = twin.items
        }
        uses[use.demand.number, default: []].append(use)
        hub.directory.stopLingering(self)
        count(use.demand.table?.frequency, by: 1)
    }

    func remove(_ use: FeedUse) {
        uses[use.demand.number]?.removeAll { $0 === use }
        if uses[use.demand.number]?.isEmpty == true { uses[use.demand.number] = nil }
        count(use.demand.table?.frequency, by: -1)
        lastAccount = use.demand.account ?? lastAccount
        if uses.isEmpty { hub.directory.noteUnused(self) } else if !isReleased { hub.admission.narrowLater(self) }
    }

    /// The cause may be another app's item or field, so those who need only a part ask again for just that.
    func fail(_ error: ProxyError) {
        let uses = allUses
        hub.directory.release(self)
        for use in uses where !use.demand.isOver {
            if use.needsWholeFeed { use.demand.fail(error) } else { use.demand.replace(use) }
        }
    }

    func failOverLimit() {
        fail(ProxyError(.limit, "the server's table, snapshot or presence set is past maxCacheEntries or maxCacheSize"))
    }

    /// Has some demands ask again for their part of the feed, which must no longer cover them.
    func dismiss(where isDismissed: (FeedUse) -> Bool) {
        for use in allUses where !use.demand.isOver && isDismissed(use) { use.demand.replace(use) }
    }

    /// The upstream is asked for the highest frequency that anyone wants.
    private func count(_ frequency: Frequency?, by step: Int) {
        guard let frequency, var table, !isStream, table.frequency != .unfiltered, !isReleased else { return }
        let count = frequencies[frequency, default: 0] + step
        frequencies[frequency] = count > 0 ? count : nil
        guard count <= 1, let highest = frequencies.keys.max(by: { $0.rate < $1.rate }), highest != table.frequency
        else { return }
        table.frequency = highest
        state.request = .table(table)
        hub.pool.frequencyChanged(self)
    }

    // MARK: Events from upstream

    func handle(_ event: FeedEvent) {
        guard !isReleased else { return }
        switch event {
        case .confirmed(let shape): confirm(shape)
        case .suspended: goAway(losing: nil)
        case .resumed: resume()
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
        case .snapshotEnded(let item): cache(item)?.endSnapshot()
        case .snapshotCleared(let item): cache(item)?.clear()
        case .message(let message):
            recall?.note(message)
            channel?.receive(message)
        case .presence(let change): if channel?.apply(change) == false { failOverLimit() }
        case .backlog(let ticket, let messages, let isComplete):
            recall?.received(messages, ticket: ticket, isComplete: isComplete)
        case .released: break
        }
    }

    @inline(__always) func update(item: Int, row: FieldRow) {
        guard item >= 0, item < caches.count, row.fieldCount == state.shape?.fieldCount else { return }
        let cache = caches[item]
        cache.noteCurrent(row)
        if !cache.update(row) { failOverLimit() }
    }

    /// The upstream has forgotten the feed, and with it who was present and what was asked of its history.
    func loseSubscription(because reason: GapReason) {
        subscription = nil
        handle(.lost(reason))
        channel?.areMembersOrphaned = true
        recall?.giveUp()
    }

    func refuse(_ error: ProxyError, _ refusal: FeedRetry.Refusal) {
        environment.log(.info, .subscriptions, server: hub.name, "a subscription was refused: \(error.message)")
        retry = retry ?? FeedRetry(feed: self)
        retry?.feedWasRefused(error, refusal)
        if phase == .unconfirmed { hub.rivalry.feedWasAnswered() }
    }

    private func confirm(_ shape: TableShape?) {
        if let problem = problem(with: shape) { return fail(problem) }
        if phase == .unconfirmed, join == nil, hub.rivalry.voidsConfirmation(of: self) { return }
        // A demand that differs from the feed in wanting a snapshot could share it only while the state was known.
        // Under a vendor's limit it might find no place of its own, so it stays and gets the snapshot after its gap.
        let hasRoom = hub.admission.hasAmpleRoom
        dismiss { use in
            let wanted = use.demand.table?.hasSnapshot
            return wanted != table?.hasSnapshot && (hasRoom || wanted == true || !use.demand.hasStarted)
        }
        guard !isReleased else { return }
        // A table that is confirmed twice has been subscribed anew, whether or not the upstream said so.
        if table != nil, phase != .unconfirmed { noteOutage(.reconnect) }
        let outage = state.outage.take()
        let needsCaches = caches.isEmpty || shape != state.shape
        if needsCaches { makeCaches(for: shape) }
        (state.phase, state.error) = (.confirmed, nil)
        retry?.feedWasConfirmed()
        if isOverlapping { hub.merger.note(self) }
        if let outage { keepGap(Gap(reason: outage)) }
        for cache in caches where table != nil { cache.awaitSnapshot() }
        for use in allUses where !use.demand.isOver {
            use.demand.feedWasConfirmed(use, after: outage, hasSameCaches: table == nil || !needsCaches)
        }
        channel?.dropOrphanedMembers()
    }

    private func makeCaches(for shape: TableShape?) {
        state.shape = shape
        allFields = Array(0..<(shape?.fieldCount ?? 0))
        for cache in caches { cache.feedWasReleased() }
        charge.bytes = Footprint.feed(request) + Footprint.cache * (shape?.itemCount ?? 1)
        switch request {
        case .channel(let channel): caches = [ChannelCache(name: channel.name, feed: self)]
        case .table(let table):
            guard let shape else { return }
            caches = table.items.labels(count: shape.itemCount).map { name in
                switch table.mode {
                case .merge: MergeCache(name: name, feed: self)
                case .distinct, .raw: EventCache(name: name, feed: self)
                case .command: CommandCache(name: name, feed: self, shape: shape)
                }
            }
        }
    }

    private func problem(with shape: TableShape?) -> ProxyError? {
        guard let table else { return nil }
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
        state.phase = .away
        if let reason { noteOutage(reason) }
        for use in allUses where !use.demand.isOver { use.demand.feedWentAway(use) }
    }

    private func resume() {
        guard phase == .away, state.outage == nil else { return }
        (state.phase, state.error) = (.confirmed, nil)
        if isOverlapping { hub.merger.note(self) }
        for use in allUses where !use.demand.isOver { use.demand.feedResumed(use) }
    }

    /// The first reason holds until the feed is confirmed again.
    private func noteOutage(_ reason: GapReason) {
        guard state.outage == nil else { return }
        state.outage = reason
        countGap(reason)
    }

    /// A two-level table only passes on the losses of the feeds that it is made from.
    private func countGap(_ reason: GapReason) {
        if join == nil { hub.tally.countGap(reason) }
    }

    private func delay(because error: ProxyError) {
        state.error = error
        for use in allUses where !use.demand.isOver { use.demand.refresh() }
    }

    private func noteGap(_ gap: Gap, item: Int?) {
        countGap(gap.reason)
        if let item, table != nil {
            guard let cache = cache(item) else { return }
            return cache.noteGap(Gap(reason: gap.reason, lost: gap.lost, item: cache.name))
        }
        keepGap(gap)
        for demand in uses.sortedValues.map({ $0[0].demand }) where demand.hasStarted { demand.listener?.announce(gap) }
    }

    private func keepGap(_ gap: Gap) {
        let number = environment.nextNumber()
        for case let stream as StreamCache in caches { stream.keep(gap, number: number) }
    }

    /// The list of items was cut to size before this session had named its request limit, so it is cut again.
    private func splitLater(orFailWith error: ProxyError) {
        environment.later { [self] in
            guard let table, hub.itemsThatFit(in: table) < table.items.list?.count ?? 0 else { return fail(error) }
            hub.directory.release(self)
            dismiss { _ in true }
        }
    }

    private func grant(_ frequency: Double?, isFiltered: Bool) {
        // Servers round the rate that they grant, so one that is nearly the wanted rate is no ceiling.
        let ceiling = frequency.flatMap { $0 < 0.98 * (table?.frequency.rate ?? .infinity) ? $0 : nil }
        guard (ceiling, isFiltered) != (state.ceiling, state.isFiltered) else { return }
        (state.ceiling, state.isFiltered) = (ceiling, isFiltered)
        if isFilteredStream { dismiss { !$0.needsAllItems } }
        for use in allUses where phase == .confirmed { use.demand.refresh() }
    }
}
