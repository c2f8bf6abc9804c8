import Delivery
import Sharing

/// Past events of some streams, which an app gets in the order of their arrival and as fast as it reads.
struct Replay {
    enum Kind { case snapshot, afterCursor, rewind }

    struct Entry {
        let item: StreamItem
        var event: KeptEvent

        init(_ item: StreamItem, _ event: KeptEvent) { (self.item, self.event) = (item, event) }
    }

    var events: [Entry]
    var kind: Kind
    /// The items of which the app has had events already.
    var continuing: [StreamItem] = []
    /// The items that get a `snapshot-end` once their snapshots are through.
    var ending: [StreamItem] = []

    /// Nil if there is nothing to send. The items count as being in step from this call on.
    func backfill() -> Backfill? {
        guard let subscription = (events.first?.item ?? ending.first)?.subscription else { return nil }
        var remaining = events.sorted { $0.event.number < $1.event.number }[...]
        for entry in remaining where entry.event.isData {
            entry.item.isFresh = entry.item.stream.events.last?.number != entry.event.number
        }
        // An app that has read whole snapshots has missed nothing up to now, however old their last event is.
        if kind == .snapshot, let last = remaining.indices.last, events.allSatisfy(\.item.stream.isReady) {
            remaining[last].event.number = subscription.environment.lastNumber
        }
        var ending = ending[...]
        var unended = Set(ending.map(ObjectIdentifier.init))
        var started = Set(continuing.map(ObjectIdentifier.init))
        return Backfill(weight: 64 * events.count) { [kind, view = subscription.view] in
            while let (item, event) = remaining.first.map({ ($0.item, $0.event) }) {
                if kind != .snapshot, !event.isOld, unended.remove(ObjectIdentifier(item)) != nil {
                    return view.bytes(of: .snapshotEnd(item: item.name))
                }
                remaining.removeFirst()
                switch event.content {
                case .gap(let gap):
                    // A gap that was announced once for all items is kept by each of them.
                    if gap.item == nil, case .gap(gap)? = remaining.first?.event.content { continue }
                    started = []
                    return view.bytes(of: .gap(gap, at: item.stream.cursor(after: event.number)))
                case .cleared: return view.bytes(of: .snapshotClear(item: item.name))
                case .row, .message:
                    let isFirst = started.insert(ObjectIdentifier(item)).inserted
                    if let bytes = item.bytes(of: event, isFirst: isFirst, in: kind) { return bytes }
                }
            }
            while let item = ending.popFirst() {
                if unended.contains(ObjectIdentifier(item)) { return view.bytes(of: .snapshotEnd(item: item.name)) }
            }
            return nil
        }
    }
}
