import CoreSupport
import Delivery
import Sharing
import UpstreamAPI

/// Events that wait for a subscription's own reasons: its `maxFrequency` in DISTINCT, or the history of a `rewind`.
/// Only paced events of different items overtake each other.
final class HeldLines {
    enum Entry {
        case data([UInt8])
        indirect case paced(ItemLanes.Event)
        indirect case event(SubscriptionEvent)
        indirect case gap(Gap, Cursor?)
        case backfill(Backfill)

        fileprivate var size: Int {
            switch self {
            case .data(let bytes): bytes.count + 64
            case .paced(let event): event.size
            case .event, .gap, .backfill: 0
            }
        }
    }

    var isAwaitingHistory = false
    /// The cursor that goes with the last event that has left, if it had one.
    var lastReleased: Cursor?
    /// Only in DISTINCT under a `maxFrequency`.
    let lanes: ItemLanes?
    private var entries = Deque<Entry>()
    private let flow: Flow
    private let view: View

    init(flow: Flow, view: View, lanes: ItemLanes?) {
        (self.flow, self.view, self.lanes) = (flow, view, lanes)
        lanes?.onTurn = { [unowned self] in release($0, at: $1) }
        lanes?.onRest = { [unowned self] in releaseDue() }
    }

    var isEmpty: Bool { entries.isEmpty && lanes?.isEmpty != false }

    /// Counts the event as lost if the app's buffer has no room for it.
    func hold(_ entry: Entry) {
        guard isEmpty || flow.mayHold(entry.size) else { return flow.lose(1) }
        if flow.admits(entry.size) { append(entry) }
    }

    func append(_ entry: Entry) {
        guard !isEmpty || isAwaitingHistory || entry.size > 0 else { return release(entry) }
        flow.queue.heldBytes += entry.size
        entries.append(entry)
        releaseDue()
    }

    func releaseDue(ignoringPace: Bool = false) {
        if ignoringPace { lanes?.flush() }
        while let entry = entries.first, !isAwaitingHistory || ignoringPace {
            if case .paced(let event) = entry {
                guard lanes?.take(event, ignoringPace: ignoringPace) != false else { return }
                entries.popFirst()
            } else {
                guard lanes?.isEmpty != false else { return }
                entries.popFirst()
                flow.queue.heldBytes -= entry.size
                release(entry)
            }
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
        case .data(let bytes):
            lastReleased = nil
            flow.append(copying: bytes)
        case .paced(let event): release(event, at: event.update.cursor)
        }
    }

    private func release(_ event: ItemLanes.Event, at cursor: Cursor?) {
        flow.queue.heldBytes -= event.size
        lastReleased = cursor
        flow.append(copying: event.item.encoder().bytes(of: event.update.at(cursor)))
    }

    /// Queues the event ahead of all that are held. Its cursor is taken out again if data before it is dropped.
    func notify(_ event: SubscriptionEvent, at cursor: Cursor?) {
        let bytes = view.bytes(of: event)
        guard let cursor else { return flow.queue.notify(bytes) }
        flow.queue.notify(bytes, with: view.encoder.insertion(of: view.key.stamp(cursor), into: bytes), of: flow)
    }

    /// Counts the held data as lost. `afterShedding` says that queued data has gone too.
    func dropData(afterShedding: Bool) {
        let sizes = entries.map(\.size).filter { $0 > 0 } + (lanes?.removeAll().map(\.size) ?? [])
        guard !sizes.isEmpty || afterShedding else { return }
        // A gap that stays must not lead the app past events whose loss it has yet to hear of.
        entries = Deque(
            entries.filter { $0.size == 0 }.map { if case .gap(let gap, _) = $0 { .gap(gap, nil) } else { $0 } })
        if afterShedding { lastReleased = nil }
        flow.queue.heldBytes -= sizes.reduce(0, +)
        flow.lose(sizes.count)
        releaseDue()
    }

    func discard() {
        lanes?.end()
        let sizes = exchange(&entries, with: Deque()).map(\.size) + (lanes?.removeAll().map(\.size) ?? [])
        flow.queue.heldBytes -= sizes.reduce(0, +)
    }
}
