import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// A table as one app knows it, which has declined the snapshot or has a frequency of its own. It holds only what
/// differs from the cache, so its size follows the changes and not the table.
final class KnownTable {
    /// A key that has had its turn.
    private struct Rest {
        /// The version that the app has, if the row has changed since; nil inside if it has none.
        var outdated: TableRow??
    }

    private static let sizeOfRest = 160
    private static let sizeOfException = 50

    /// Hears each update that the app is to get.
    var send: (Update) -> Void = { _ in }
    private let cache: CommandCache
    private let interval: Duration?
    private let worker: Worker
    private let charge: Charge
    private let hasHadSnapshot: Bool
    /// The number of the last change from before the app joined.
    private let joinedAt: Int
    /// The keys that the app knows from an ADD though the last change was an UPDATE, or the other way round.
    private var exceptions: Set<ExactString> = []
    private var resting: [ExactString: Rest] = [:]
    private var turns = Deque<(key: ExactString, due: Instant)>()
    private var timer: Timer?
    private var outdatedSize = 0
    private var size = 0 { didSet { charge.bytes += size - oldValue } }

    init(_ cache: CommandCache, hasHadSnapshot: Bool, for subscription: Subscription) {
        (self.cache, self.hasHadSnapshot, joinedAt) = (cache, hasHadSnapshot, cache.environment.lastNumber)
        (interval, worker, charge) = (
            subscription.interval, subscription.app.account.worker, subscription.demand.charge
        )
    }

    deinit {
        timer?.cancel()
        charge.bytes -= size
    }

    func apply(_ change: RowChange) {
        let key = change.row.key
        let seen = change.previous.flatMap { hasHadSnapshot || $0.version > joinedAt ? $0 : nil }
        if let rest = resting[key] {
            guard rest.outdated == nil else { return }
            resting[key]?.outdated = .some(seen)
            outdatedSize += seen?.footprint ?? 0
        } else {
            bring(key, from: seen, to: change.command == .delete ? nil : change.row, as: change)
        }
        measure()
    }

    func clear() {
        (exceptions, outdatedSize) = ([], 0)
        resting = resting.mapValues { _ in Rest() }
        measure()
    }

    /// Sends whatever takes the app from the row that it knows to the current one.
    private func bring(_ key: ExactString, from seen: TableRow?, to current: TableRow?, as change: RowChange?) {
        let isException = !exceptions.isEmpty && exceptions.remove(key) != nil
        var update: Update
        switch (seen, current) {
        case (nil, nil) where change == nil: return
        case (_, nil):
            let values = cache.deletion(of: key, isKnown: seen != nil)
            update = Update(row: values, time: change?.row.time ?? cache.lastTime ?? 0, detail: .row(.delete, key: key))
        case (nil, let current?): update = cache.addition(of: current, isSnapshot: false)
        case (let seen?, let current?):
            let values = FieldRow(copying: seen.values)
            values.absorb(current.values, through: Array(0..<cache.fieldCount))
            values.set(cache.commandField, to: RowCommand.update.rawValue)
            values.mark(cache.commandField, isChanged: cameAsAddition(seen) != isException)
            update = Update(row: values, time: current.time, detail: .row(.update, key: key))
        }
        if let current, cameAsAddition(current) != (seen == nil) { exceptions.insert(key) }
        update.isSnapshot = change?.isSnapshot ?? false
        send(update)
        guard let interval else { return }
        resting[key] = Rest()
        turns.append((key, cache.environment.now + interval))
        if timer == nil { awaitTurn() }
    }

    private func cameAsAddition(_ row: TableRow) -> Bool { row.version <= joinedAt || row.version == row.firstVersion }

    private func awaitTurn() {
        timer = turns.first.map { worker.after($0.due - cache.environment.now) { [weak self] in self?.takeTurns() } }
    }

    private func takeTurns() {
        for _ in 0..<64 {
            guard let (key, due) = turns.first, due <= cache.environment.now else { break }
            turns.popFirst()
            guard let seen = resting.removeValue(forKey: key)?.outdated else { continue }
            outdatedSize -= seen?.footprint ?? 0
            bring(key, from: seen, to: cache.rows[key], as: nil)
        }
        if resting.isEmpty { resting = [:] }
        measure()
        awaitTurn()
    }

    private func measure() {
        size = resting.count * Self.sizeOfRest + exceptions.count * Self.sizeOfException + outdatedSize
    }
}
