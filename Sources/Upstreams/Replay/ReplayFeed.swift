import ProxyProtocol
import UpstreamAPI

/// Plays the items and fields, or the channel, that one feed has asked for. Items count as in its request.
final class ReplayFeed {
    private enum Overdue {
        case row(SparseRow, item: Int)
        case entry(Entry, item: Int)
    }

    let id: FeedID
    let selection: Catalog.Selection
    let mode: SubscriptionMode?
    private let hasSnapshot: Bool
    private let catalog: Catalog
    private let context: any UpstreamContext
    /// Where kept rows are laid out on their way. All feeds share it.
    private let scratch: LineValues
    /// Each is made for its item's first update.
    private var rows: [FieldRow?] = []
    /// The snapshots that are still being sent, the next one last, and what has been played meanwhile.
    private var unsent: [(item: Int, rows: AnyIterator<SparseRow>)] = []
    private var overdue = Deque<Overdue>()

    init(_ id: FeedID, _ request: FeedRequest, of catalog: Catalog, scratch: LineValues, context: any UpstreamContext)
        throws(ProxyError)
    {
        (self.id, self.catalog, self.scratch, self.context) = (id, catalog, scratch, context)
        (mode, hasSnapshot) = (request.table?.mode, request.table?.hasSnapshot == true)
        selection = try catalog.select(request)
    }

    var isCatchingUp: Bool { !unsent.isEmpty || !overdue.isEmpty }
    /// How many entries wait for the snapshot.
    var overdueCount: Int { overdue.count }

    /// `catchUp` sends the snapshot.
    func confirm(with state: PlayedState) {
        stop()
        let (topics, fields) = (selection.topics, selection.fields)
        guard let mode else {
            context.report(.confirmed(shape: nil), of: id)
            for member in state.members(of: topics[0]) { context.report(.presence(member), of: id) }
            return
        }
        var shape = TableShape(itemCount: topics.count, fieldCount: fields.count)
        if mode == .command {
            shape.keyField = catalog.fields.position(of: "key").flatMap(fields.firstIndex)
            shape.commandField = catalog.fields.position(of: "command").flatMap(fields.firstIndex)
        }
        context.report(.confirmed(shape: shape), of: id)
        rows = Array(repeating: nil, count: topics.count)
        if mode != .raw { unsent = topics.enumerated().reversed().map { ($0, state.snapshot(of: $1)) } }
    }

    func stop() { (unsent, overdue) = ([], Deque()) }

    /// Sends one row of the snapshot or, after that, one entry that has had to wait for it.
    func catchUp() {
        guard let (item, snapshot) = unsent.last else {
            switch overdue.popFirst() {
            case .row(let row, let item): send(row, of: item)
            case .entry(let entry, let item): deliver(entry, of: item)
            case nil: break
            }
            return
        }
        // Without a snapshot the item still takes the state, so that its first update has all fields.
        if let row = snapshot.next() { return send(row, of: item, isSilent: !hasSnapshot) }
        unsent.removeLast()
        if mode != .merge { context.report(.snapshotEnded(item: item), of: id) }
    }

    /// A gap is for all items.
    func play(_ entry: Entry, of item: Int) {
        // The events of a DISTINCT snapshot are old, and must not be delivered as live ones.
        if mode == .distinct, case .update(_, isSnapshot: true) = entry { return }
        guard isCatchingUp else { return deliver(entry, of: item) }
        guard case .update(let values, _) = entry else { return overdue.append(.entry(entry, item: item)) }
        overdue.append(.row(SparseRow(values), item: item))
    }

    private func deliver(_ entry: Entry, of item: Int) {
        switch entry {
        case .update(let values, _): context.update(id, item: item, row: take(values, for: item))
        case .snapshotClear: if mode != nil { context.report(.snapshotCleared(item: item), of: id) }
        case .message(let message): context.report(.message(message), of: id)
        case .presence(let change): context.report(.presence(change), of: id)
        case .gap(let lost): context.report(.gap(.upstream, lost: lost, item: nil), of: id)
        case .snapshotEnd, .flow, .ignored: break
        }
    }

    private func send(_ kept: SparseRow, of item: Int, isSilent: Bool = false) {
        kept.show(in: scratch)
        let row = take(scratch, for: item)
        if !isSilent { context.update(id, item: item, row: row) }
    }

    private func take(_ values: LineValues, for item: Int) -> FieldRow {
        let (source, fields) = (values.row, selection.fields)
        let row = rows[item] ?? FieldRow(fieldCount: fields.count)
        rows[item] = row
        row.beginUpdate()
        row.recordedTime = source.recordedTime
        for position in fields.indices {
            if source.isChanged(fields[position]) {
                row.set(position, from: source, fields[position])
            } else if catalog.topics[selection.topics[item]].mode == .command {
                // The value that is there belongs to another key.
                row.setNull(position)
            }
        }
        return row
    }
}
