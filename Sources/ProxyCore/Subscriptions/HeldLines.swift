import Delivery
import Sharing
import UpstreamAPI

/// Events that wait for a subscription's own reasons: its `maxFrequency` in DISTINCT, or the history of a `rewind`.
/// They leave in order, so that cursors only grow.
final class HeldLines {
    enum Entry {
        /// Data with an item waits for that item's turn.
        indirect case data([UInt8], pacedBy: StreamItem?, Cursor?)
        indirect case event(SubscriptionEvent)
        indirect case gap(Gap, Cursor?)
        case backfill(Backfill)

        fileprivate var size: Int { if case .data(let bytes, _, _) = self { bytes.count + 64 } else { 0 } }
    }

    var isAwaitingHistory = false
    /// The cursor that goes with the last event that has left, if it had one.
    var lastReleased: Cursor?
    private var entries = Deque<Entry>()
    private let flow: Flow
    private let view: View

    init(flow: Flow, view: View) { (self.flow, self.view) = (flow, view) }

    var isEmpty: Bool { entries.isEmpty }

    /// Counts the event as lost if the app's buffer has no room for it.
    func hold(_ bytes: [UInt8], pacedBy item: StreamItem?, at cursor: Cursor?) {
        let entry = Entry.data(bytes, pacedBy: item, cursor)
        guard isEmpty || flow.queue.mayHold(entry.size) else { return flow.lose(1) }
        if flow.admits(entry.size) { append(entry) }
    }

    func append(_ entry: Entry) {
        guard !isEmpty || isAwaitingHistory || entry.size > 0 else { return release(entry) }
        flow.queue.heldBytes += entry.size
        entries.append(entry)
        releaseDue()
    }

    func releaseDue(ignoringPace: Bool = false) {
        while let entry = entries.first, !isAwaitingHistory || ignoringPace {
            if case .data(_, let item?, _) = entry, item.isAttached, !ignoringPace {
                guard !exchange(&item.isResting, with: true) else { return }
                // The timer runs even if a new session replaces the item meanwhile, since its events still wait.
                item.stream.environment.after(item.subscription.interval ?? .zero) { [weak self, weak item] in
                    item?.isResting = false
                    self?.releaseDue()
                }
            }
            entries.popFirst()
            flow.queue.heldBytes -= entry.size
            release(entry)
        }
    }

    /// Queues the entry ahead of all that are held.
    func release(_ entry: Entry) {
        switch entry {
        case .event(let event): notify(event, at: nil)
        case .gap(let gap, let cursor):
            lastReleased = cursor
            notify(.gap(gap), at: cursor)
        case .backfill(let backfill):
            // A channel keeps its place: its members have no cursors, and its earlier messages leave nothing held.
            if view.key.mode != nil { lastReleased = nil }
            flow.queue.send(backfill)
        case .data(let bytes, _, let cursor):
            lastReleased = cursor
            flow.append(copying: bytes)
        }
    }

    /// Queues the event ahead of all that are held. Its cursor is taken out again if data before it is dropped.
    func notify(_ event: SubscriptionEvent, at cursor: Cursor?) {
        let bytes = view.bytes(of: event)
        guard let cursor else { return flow.queue.notify(bytes) }
        flow.queue.notify(bytes, with: view.encoder.insertion(of: cursor, into: bytes), of: flow)
    }

    /// Counts the held data as lost. `afterShedding` says that queued data has gone too.
    func dropData(afterShedding: Bool) {
        let data = entries.filter { $0.size > 0 }
        guard !data.isEmpty || afterShedding else { return }
        // A gap that stays must not lead the app past events whose loss it has yet to hear of.
        entries = Deque(
            entries.filter { $0.size == 0 }.map { if case .gap(let gap, _) = $0 { .gap(gap, nil) } else { $0 } })
        if afterShedding { lastReleased = nil }
        flow.queue.heldBytes -= data.reduce(0) { $0 + $1.size }
        flow.lose(data.count)
        releaseDue()
    }

    func discard() { flow.queue.heldBytes -= exchange(&entries, with: Deque()).reduce(0) { $0 + $1.size } }
}
