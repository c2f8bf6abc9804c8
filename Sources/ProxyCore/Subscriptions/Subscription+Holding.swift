/// Lines that wait for a subscription's own reasons: its `maxFrequency` in DISTINCT, or the history of a `rewind`.
/// They leave in order, so that cursors only grow.
struct HeldLines {
    enum Entry {
        /// Data with a binding waits for that item's turn.
        case data([UInt8], pacedBy: Binding?)
        case control([UInt8])
        case backfill(Backfill)

        fileprivate var size: Int { if case .data(let line, _) = self { line.count + 64 } else { 0 } }
    }

    fileprivate var entries = Deque<Entry>()
    var isAwaitingHistory = false

    var isEmpty: Bool { entries.isEmpty }
}

extension Subscription {
    /// Marks a binding whose item has just had its turn.
    private final class Resting {}

    func hold(_ line: [UInt8], pacedBy binding: Binding?) {
        demand.server.totals.offered += 1
        let entry = HeldLines.Entry.data(line, pacedBy: binding)
        // The rest of the buffer is for the app's other subscriptions.
        guard held.isEmpty || client.heldBytes + entry.size <= client.limit / 4 * 3 else { return lose(1) }
        if admits(entry.size) { sendInOrder(entry) }
    }

    func sendInOrder(_ entry: HeldLines.Entry) {
        client.heldBytes += entry.size
        held.entries.append(entry)
        releaseHeldLines()
    }

    func releaseHeldLines(ignoringPace: Bool = false) {
        while let entry = held.entries.first, !held.isAwaitingHistory || ignoringPace {
            if case .data(_, let binding?) = entry, binding.isAttached, !ignoringPace {
                guard binding.personal == nil else { return }
                binding.personal = Resting()
                // Also if a new session has replaced the binding meanwhile, since its lines still wait.
                _ = environment.after(interval ?? .zero) { [weak self] in
                    binding.personal = nil
                    self?.releaseHeldLines()
                }
            }
            held.entries.popFirst()
            client.heldBytes -= entry.size
            switch entry {
            case .control(let line): client.notify(line)
            case .backfill(let backfill): client.send(backfill)
            case .data(let line, _):
                guard !client.isClosed else { continue }
                client.outbox.append(copying: line.span, from: .data(self))
                client.didQueue()
            }
        }
    }

    func dropHeldEvents() {
        let data = held.entries.filter { $0.size > 0 }
        guard !data.isEmpty else { return }
        held.entries = Deque(held.entries.filter { $0.size == 0 })
        client.heldBytes -= data.reduce(0) { $0 + $1.size }
        lose(data.count)
        releaseHeldLines()
    }

    func discardHeldLines() {
        client.heldBytes -= exchange(&held.entries, with: Deque()).reduce(0) { $0 + $1.size }
    }
}
