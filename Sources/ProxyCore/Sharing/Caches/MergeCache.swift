import CoreSupport
import UpstreamAPI

/// An item whose updates merge into one current state.
public final class MergeCache: ItemCache {
    public internal(set) var row: FieldRow?
    /// While feeds are being packed: whether this item follows the new upstream subscription already.
    var hasSwitched = false
    private let hasSnapshot: Bool

    override init(name: String, feed: Feed) {
        hasSnapshot = feed.table?.hasSnapshot == true
        super.init(name: name, feed: feed)
    }

    /// Whether the next update may be a snapshot or a live one, so that no app may be spared it.
    public var awaitsSnapshot: Bool { hasSnapshot && !isReady }

    public override func currentUpdates(last count: Int?) -> AnySequence<Update> {
        // The row changes in place, so its time is taken when it is read.
        AnySequence { [self] in (row.map { [Update(row: $0, time: lastTime ?? 0)] } ?? []).makeIterator() }
    }

    override func update(_ incoming: FieldRow) -> Bool {
        if incoming === row, isReady { publish(incoming) } else { adopt(incoming) }
        return true
    }

    /// Takes the state from a row that carries other feeds' fields too.
    func absorb(_ wider: FieldRow, through map: [Int], arrivedAt time: Int) {
        guard isReady, let row else {
            let first = FieldRow(fieldCount: map.count)
            first.absorb(wider, through: map)
            noteCurrent(first)
            return adopt(first, arrivedAt: time)
        }
        guard row.absorb(wider, through: map) else { return }
        noteCurrent(row)
        publish(row, arrivedAt: time)
    }

    /// The row is the first of a subscription, or its upstream does not keep one row for the item.
    @inline(never) private func adopt(_ incoming: FieldRow, arrivedAt time: Int? = nil) {
        let previous = exchange(&row, with: incoming).flatMap { $0 === incoming ? nil : $0 }
        guard isReady, let previous else {
            let update = Update(row: incoming, time: noteArrival(at: time))
            // A snapshot's marks say what is new since the last subscription.
            previous?.absorb(incoming, through: Array(0..<incoming.fieldCount))
            for field in 0..<incoming.fieldCount {
                incoming.mark(field, isChanged: !hasSnapshot || previous?.isChanged(field) != false)
            }
            if !hasSnapshot {
                isReady = true
                publish(merged: update)
            }
            return becomeReady()
        }
        previous.absorb(incoming, through: Array(0..<incoming.fieldCount))
        publish(previous, arrivedAt: time)
    }

    @inline(__always) private func publish(_ row: FieldRow, arrivedAt time: Int? = nil) {
        let update = Update(row: row, time: noteArrival(at: time))
        publish(merged: update)
    }

    override func save(to writer: StateWriter) {
        super.save(to: writer)
        writer.put(writer.rows.number(of: row))
    }

    override func restore(from reader: StateReader, fieldCount: Int) throws(UnreadableState) {
        try super.restore(from: reader, fieldCount: fieldCount)
        row = reader.rows[try reader.number()]
        try UnreadableState.check(row?.fieldCount ?? fieldCount == fieldCount, "a row has the wrong length")
        row.map(noteCurrent)
    }
}
