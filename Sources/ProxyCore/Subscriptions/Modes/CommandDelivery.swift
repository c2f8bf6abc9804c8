import Delivery
import ProxyProtocol
import Sharing
import UpstreamAPI

/// COMMAND: each table's rows, and then their additions, changes and deletions.
struct CommandDelivery: ModeDelivery {
    func begin(_ cached: [CachedItem], as start: Start, for subscription: Subscription) {
        let items = cached.compactMap { CommandItem(table: $0, as: start, for: subscription) }
        for item in items where item.isFresh {
            if start == .resumed, item.item.cache.isReady { item.observe(.ready) } else { item.start() }
        }
    }
}

/// A table's rows, or some steps of a snapshot that is still arriving.
private final class TableSnapshot: PastEvents {
    var opening: [UInt8]?
    var rows = OrderedTable<TableRow>.Snapshot()
    var steps: ArraySlice<RowChange> = []
    var closing: [UInt8]?
    private let cache: CommandCache
    private let encoder: ItemEncoder

    init(of cache: CommandCache, encoder: ItemEncoder) { (self.cache, self.encoder) = (cache, encoder) }

    func next() -> [UInt8]? {
        if let line = opening.take() { return line }
        let update =
            rows.next().map { cache.addition(of: $0, isSnapshot: true) } ?? steps.popFirst().map(cache.snapshotStep)
        return update.map(encoder.bytes) ?? closing.take()
    }

    func abandon() -> Int {
        let count = rows.count + steps.count
        if count > 0 { (opening, rows, steps, closing) = (nil, .init(), [], nil) }
        return count
    }
}

private final class CommandItem: SubscribedItem {
    private let cache: CommandCache
    private var known: KnownTable?
    /// How much of a snapshot that is still arriving the app has been given.
    private var snapshotSent = 0
    /// The app has had the table before, so its snapshot is no sign of life.
    private let isRepeating: Bool
    private var numberAtJoining = 0

    override var joinedAt: Int {
        get { numberAtJoining }
        set { numberAtJoining = newValue }
    }

    init?(table item: CachedItem, as start: Start, for subscription: Subscription) {
        guard let cache = item.cache as? CommandCache else { return nil }
        (self.cache, isRepeating) = (cache, start != .new)
        super.init(item, as: start, for: subscription)
        owesSnapshot = options.wantsSnapshot || start == .resumed
        guard case .handedOver(let owing) = start else { return }
        // A table that was joined, or that only this app had seen, was not saved, so it is sent again.
        let wasSaved =
            subscription.interval == nil && options.wantsSnapshot && subscription.request.scope.secondLevel == nil
        owesSnapshot = owing.contains(item.rank) || (!wasSaved && cache.isReady)
        isCatchingUp = owesSnapshot
        guard !owesSnapshot, cache.isReady else { return }
        isFresh = false
        share()
    }

    override func detach() {
        super.detach()
        known = nil
    }

    override func observe(_ event: CacheEvent) {
        switch event {
        case .ready:
            if !isRepeating { subscription.noteEvent() }
            start()
        case .snapshotGrew:
            if owesSnapshot, !isRepeating { subscription.noteEvent() }
            sendSnapshot()
        case .row(let change):
            if !change.isSnapshot { subscription.noteEvent() }
            guard !subscription.flow.isLagging else {
                known = nil
                return subscription.miss()
            }
            if subscription.mayGrow() { known?.apply(change) }
        case .rowFailed(let key, let error): subscription.send(.event(.rowFailed(item: name, key: key, error)))
        case .cleared:
            snapshotSent = 0
            known?.clear()
            // An app that has fallen behind gets the whole table again when it catches up.
            if !subscription.flow.isLagging { super.observe(event) }
        default: super.observe(event)
        }
    }

    override func catchUp() {
        (owesSnapshot, isCatchingUp, snapshotSent, known) = (true, true, 0, nil)
        start()
    }

    func start() {
        guard cache.isReady else {
            listen()
            return sendSnapshot()
        }
        let sendsRows = owesSnapshot
        sendSnapshot()
        for (key, error) in cache.rowErrors.sorted(by: { $0.key < $1.key }) { observe(.rowFailed(key: key, error)) }
        (owesSnapshot, isCatchingUp, isFresh) = (false, false, false)
        guard subscription.interval != nil || !sendsRows else { return share() }
        known = KnownTable(cache, hasHadSnapshot: sendsRows, for: subscription)
        known?.send = { [subscription, encoder = encoder(), map = item.map] in
            subscription.offer(own: $0, map: map, encoder)
        }
        listen()
    }

    /// Sends what is owed of the table's snapshot, as far as it has come.
    private func sendSnapshot() {
        guard owesSnapshot, !subscription.flow.isLagging, cache.isReady || cache.arrivedCount > snapshotSent else {
            return
        }
        let (snapshot, charge) = (TableSnapshot(of: cache, encoder: encoder()), subscription.makePin())
        // An app that has had nothing yet does not need the steps by which the rows arrived.
        if snapshotSent == 0 {
            snapshot.rows = cache.rows.values
        } else {
            snapshot.steps = cache.arriving.suffix(cache.arrivedCount - snapshotSent)
            charge.bytes = 16 * snapshot.steps.count
        }
        snapshotSent = cache.arrivedCount
        cache.lend(to: charge)
        let view = subscription.view
        if exchange(&isCatchingUp, with: false) { snapshot.opening = view.bytes(of: .snapshotClear(item: name)) }
        if cache.isReady { snapshot.closing = view.bytes(of: .snapshotEnd(item: name)) }
        subscription.send(.backfill(subscription.backfill(of: snapshot, charge: charge)))
    }
}
