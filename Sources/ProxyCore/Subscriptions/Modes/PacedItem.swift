import CoreSupport
import Delivery
import Sharing
import UpstreamAPI

/// A MERGE item under the app's own `maxFrequency`: what the app has seen, and the updates that wait for their turn.
final class PacedItem {
    private static let sizeWithTimer = 480

    /// In the order of the app's own fields, as are the waiting rows.
    let seen: FieldRow
    /// When the item's next turn comes, while it is resting.
    var nextTurn: Instant?
    private(set) var waiting = Deque<(row: FieldRow, time: Int)>()
    private let flow: Flow
    private let environment: Environment
    private let worker: Worker
    private let charge: Charge
    private var timer: Timer?
    private var seenSize = 0 { didSet { charge.bytes += seenSize - oldValue } }
    /// The waiting rows count as the app's backlog.
    private var size = 0 { didSet { flow.queue.heldBytes += size - oldValue } }

    init(fieldCount: Int, for subscription: Subscription) {
        seen = FieldRow(fieldCount: fieldCount)
        (flow, environment) = (subscription.flow, subscription.environment)
        (worker, charge) = (subscription.app.account.worker, subscription.demand.charge)
        measure()
    }

    deinit {
        timer?.cancel()
        charge.bytes -= seenSize
        if size > 0 { flow.queue.heldBytes -= size }
    }

    /// Takes the row as what the app has seen, and returns whether that is a change.
    @discardableResult func see(_ row: FieldRow, through map: [Int]) -> Bool {
        defer { measure() }
        return seen.absorb(row, through: map)
    }

    private func measure() { seenSize = Self.sizeWithTimer + seen.footprint }

    /// Queues the update, or merges it into the last one once `capacity` are waiting. Returns false if the app's
    /// buffer has no room for it.
    func enqueue(_ update: Update, through map: [Int], capacity: Int) -> Bool {
        let row = FieldRow(fieldCount: map.count)
        row.absorb(update.row, through: map)
        if waiting.count >= capacity, let last = waiting.popLast() {
            size -= last.row.footprint
        } else if !flow.mayHold(row.footprint) {
            return false
        }
        waiting.append((row, update.time))
        size += row.footprint
        return true
    }

    func dequeue() -> (row: FieldRow, time: Int)? {
        guard let first = waiting.popFirst() else { return nil }
        size -= first.row.footprint
        return first
    }

    /// Returns how many updates were waiting.
    func discardWaiting() -> Int {
        guard !waiting.isEmpty else { return 0 }
        size = 0
        return exchange(&waiting, with: Deque()).count
    }

    /// Calls `onTurn` after `interval`. A turn that was taken late shortens the next wait a little, or else a server
    /// that sends at the same rate would pull further and further ahead.
    func rest(for interval: Duration, then onTurn: @escaping () -> Void) {
        let now = environment.now
        let due = nextTurn.map { max($0 + interval, now + interval * 0.9) } ?? now + interval
        nextTurn = due
        timer = worker.after(due - now) { [weak self] in
            guard let self else { return }
            timer = nil
            onTurn()
            if timer == nil { nextTurn = nil }
        }
    }
}
