import UpstreamAPI

/// Lines that wait for a subscription's own reasons: its `maxFrequency` in DISTINCT, or the history of a `rewind`.
/// They leave in order, so that cursors only grow.
struct HeldLines {
    enum Entry {
        /// Data with a binding waits for that item's turn.
        case data([UInt8], pacedBy: Binding?, Cursor?)
        case control([UInt8])
        /// Its cursor is added as it leaves.
        case gap([UInt8], Cursor?)
        case backfill(Backfill)

        fileprivate var size: Int { if case .data(let line, _, _) = self { line.count + 64 } else { 0 } }
    }

    fileprivate var entries = Deque<Entry>()
    var isAwaitingHistory = false

    var isEmpty: Bool { entries.isEmpty }
}

extension Subscription {
    /// Marks a binding whose item has just had its turn.
    private final class Resting {}

    func hold(_ line: [UInt8], pacedBy binding: Binding?, at cursor: Cursor? = nil) {
        demand.server.totals.offered += 1
        let entry = HeldLines.Entry.data(line, pacedBy: binding, cursor)
        guard held.isEmpty || client.mayHold(entry.size) else { return lose(1) }
        if admits(entry.size) { sendInOrder(entry) }
    }

    func sendInOrder(_ entry: HeldLines.Entry) {
        client.heldBytes += entry.size
        held.entries.append(entry)
        releaseHeldLines()
    }

    func releaseHeldLines(ignoringPace: Bool = false) {
        while let entry = held.entries.first, !held.isAwaitingHistory || ignoringPace {
            if case .data(_, let binding?, _) = entry, binding.isAttached, !ignoringPace {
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
            release(entry)
        }
    }

    /// Queues the entry ahead of all that are held.
    func release(_ entry: HeldLines.Entry) {
        switch entry {
        case .control(let line): client.notify(line)
        case .gap(let line, let cursor):
            place.lastReleased = cursor
            client.notify(line, at: cursor, of: self)
        case .backfill(let backfill):
            // A channel's members have no cursors, and its earlier messages leave nothing held.
            if mode != nil { place.lastReleased = nil }
            client.send(backfill)
        case .data(let line, _, let cursor):
            guard !client.isClosed else { return }
            place.lastReleased = cursor
            client.outbox.append(copying: line.span, from: .data(self))
            client.didQueue()
        }
    }

    /// Drops what waits for the subscription's own reasons. `afterShedding` says that queued data has gone too.
    func dropHeldEvents(afterShedding: Bool = false) {
        discardBufferedUpdates()
        let data = held.entries.filter { $0.size > 0 }
        guard !data.isEmpty || afterShedding else { return }
        // A gap that stays must not lead the app past events whose loss it has yet to hear of.
        held.entries = Deque(
            held.entries.filter { $0.size == 0 }.map { if case .gap(let line, _) = $0 { .gap(line, nil) } else { $0 } })
        if afterShedding { place.lastReleased = nil }
        client.heldBytes -= data.reduce(0) { $0 + $1.size }
        lose(data.count)
        releaseHeldLines()
    }

    func discardHeldLines() {
        client.heldBytes -= exchange(&held.entries, with: Deque()).reduce(0) { $0 + $1.size }
    }
}
