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

/// A table as one app knows it, where that differs from the cache: the app has declined the snapshot, or has a
/// frequency of its own.
private final class KnownTable {
    var rows: [ExactString: TableRow]
    /// Rows that the app knows from an UPDATE; it knows the others from an ADD.
    var updated: Set<ExactString> = []
    /// Keys that have had their turn, and whether they have changed since.
    var resting: [ExactString: Bool] = [:]

    init(rows: [ExactString: TableRow]) { self.rows = rows }

    func clear() {
        (rows, updated) = ([:], [])
        resting = resting.mapValues { _ in false }
    }
}

private final class CommandItem: SubscribedItem {
    private let cache: CommandCache
    private var known: KnownTable?
    /// How much of a snapshot that is still arriving the app has been given.
    private var snapshotSent = 0
    /// The app has had the table before, so its snapshot is no sign of life.
    private let isRepeating: Bool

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
            let key = change.row.key
            if known?.resting[key] != nil { known?.resting[key] = true } else { sendRow(key, change: change) }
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
        (owesSnapshot, isCatchingUp, snapshotSent) = (true, true, 0)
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
        known = subscription.interval == nil && sendsRows ? nil : KnownTable(rows: sendsRows ? cache.rows : [:])
        if known == nil { share() } else { listen() }
    }

    /// Sends what is owed of the table's snapshot, as far as it has come.
    private func sendSnapshot() {
        guard owesSnapshot, !subscription.flow.isLagging else { return }
        // An app that gets the whole table at once does not need the steps by which it arrived.
        let isWhole = cache.isReady && snapshotSent == 0
        var rows = isWhole ? cache.snapshot[...] : []
        var steps = isWhole ? [] : Array(cache.arriving.dropFirst(snapshotSent))[...]
        guard cache.isReady || !steps.isEmpty else { return }
        snapshotSent = cache.arriving.count
        let view = subscription.view
        var opening = exchange(&isCatchingUp, with: false) ? view.bytes(of: .snapshotClear(item: name)) : nil
        var closing = cache.isReady ? view.bytes(of: .snapshotEnd(item: name)) : nil
        let backfill = Backfill(weight: 16 * (rows.count + steps.count)) { [cache, encoder = encoder()] in
            if let line = opening.take() { return line }
            let update =
                rows.popFirst().map { cache.addition(of: $0, isSnapshot: true) }
                ?? steps.popFirst().map(cache.snapshotStep)
            return update.map(encoder.bytes) ?? closing.take()
        }
        subscription.send(.backfill(backfill))
    }

    /// Sends whatever takes the app from the row that it knows to the current one.
    private func sendRow(_ key: ExactString, change: RowChange?) {
        guard let table = known else { return }
        let (seen, current) = (table.rows[key], cache.rows[key])
        var update: Update
        switch (seen, current) {
        case (nil, nil) where change == nil: return
        case (_, nil):
            let values = cache.deletion(of: key, isKnown: seen != nil)
            update = Update(row: values, time: change?.row.time ?? cache.lastTime ?? 0, detail: .row(.delete, key: key))
            table.updated.remove(key)
        case (nil, let current?): update = cache.addition(of: current, isSnapshot: false)
        case (let seen?, let current?):
            let values = FieldRow(copying: seen.values)
            values.absorb(current.values, through: Array(0..<cache.fieldCount))
            values.set(cache.commandField, to: RowCommand.update.rawValue)
            values.mark(cache.commandField, isChanged: table.updated.insert(key).inserted)
            update = Update(row: values, time: current.time, detail: .row(.update, key: key))
        }
        update.isSnapshot = change?.isSnapshot ?? false
        table.rows[key] = current
        subscription.offer(own: encoder().bytes(of: update))
        guard let interval = subscription.interval else { return }
        table.resting[key] = false
        cache.environment.after(interval) { [weak self, weak table] in
            guard let self, isAttached, table?.resting.removeValue(forKey: key) == true, known === table else { return }
            sendRow(key, change: nil)
        }
    }
}
