import ProxyProtocol
import UpstreamAPI

/// A COMMAND table as one app knows it, where that differs from the source's: the app has declined the snapshot,
/// or has a frequency of its own.
final class PersonalTable {
    fileprivate var rows: [ExactString: TableRow]
    /// Rows that the app knows from an UPDATE; it knows the others from an ADD.
    fileprivate var updated: Set<ExactString> = []
    /// Keys that have had their turn, and whether they have changed since.
    fileprivate var resting: [ExactString: Bool] = [:]

    fileprivate init(rows: [ExactString: TableRow]) { self.rows = rows }

    func clear() {
        (rows, updated) = ([:], [])
        resting = resting.mapValues { _ in false }
    }
}

extension Subscription {
    func startTable(_ binding: Binding) {
        guard let source = binding.source as? CommandSource else { return }
        let sendsRows = binding.owesSnapshot
        sendTable(through: binding)
        for members in source.rowErrors.sortedValues { send(.control(line("row-error", members))) }
        (binding.owesSnapshot, binding.isCatchingUp, binding.isFresh) = (false, false, false)
        binding.joinedAt = environment.lastNumber
        binding.personal = interval == nil && sendsRows ? nil : PersonalTable(rows: sendsRows ? source.rows : [:])
        if binding.personal == nil { source.share(binding, of: self) } else { source.listen(binding) }
    }

    func observe(_ change: RowChange, through binding: Binding) {
        guard let table = binding.personal as? PersonalTable else { return }
        let key = change.row.key
        if table.resting[key] != nil {
            table.resting[key] = true
        } else {
            sendRow(key, of: table, through: binding, change: change)
        }
    }

    /// Sends what is owed of the table's snapshot, as far as it has come.
    func sendTable(through binding: Binding) {
        guard binding.owesSnapshot, !isLagging, let source = binding.source as? CommandSource else { return }
        // The whole table at once has no need of the steps by which it arrived.
        let isWhole = source.isReady && binding.snapshotSent == 0
        var rows = isWhole ? source.snapshot[...] : []
        var steps = isWhole ? [] : Array(source.arriving.dropFirst(binding.snapshotSent))[...]
        guard source.isReady || !steps.isEmpty else { return }
        binding.snapshotSent = source.arriving.count
        var opening = exchange(&binding.isCatchingUp, with: false) ? line("snapshot-clear", about: source) : nil
        var closing = source.isReady ? line("snapshot-end", about: source) : nil
        let layout = Layout(view: view, item: source.name, map: binding.map)
        let backfill = Backfill(weight: 16 * (rows.count + steps.count)) { [environment] in
            if let line = opening.take() { return line }
            let update =
                rows.popFirst().map { source.addition(of: $0, isSnapshot: true) }
                ?? steps.popFirst().map(source.snapshotStep)
            return update.map { environment.delivery.encoder.bytes(of: $0, as: layout) } ?? closing.take()
        }
        send(.backfill(backfill))
    }

    /// Sends whatever takes the app from the row that it knows to the current one.
    private func sendRow(_ key: ExactString, of table: PersonalTable, through binding: Binding, change: RowChange?) {
        guard let source = binding.source as? CommandSource else { return }
        let (known, current) = (table.rows[key], source.rows[key])
        var update: Update
        switch (known, current) {
        case (nil, nil) where change == nil: return
        case (_, nil):
            let values = source.deletion(of: key, isKnown: known != nil)
            let time = change?.row.time ?? source.lastTime ?? 0
            update = Update(row: values, time: time, extra: CommandSource.members(.delete, key))
            table.updated.remove(key)
        case (nil, let current?): update = source.addition(of: current, isSnapshot: false)
        case (let known?, let current?):
            let values = FieldRow(copying: known.values)
            values.absorb(current.values, through: Array(0..<source.fieldCount))
            values.set(source.commandField, to: RowCommand.update.rawValue)
            values.mark(source.commandField, isChanged: table.updated.insert(key).inserted)
            update = Update(row: values, time: current.time, extra: CommandSource.members(.update, key))
        }
        update.isSnapshot = change?.isSnapshot ?? false
        table.rows[key] = current
        offer(own: encode(update, for: binding))
        guard interval != nil else { return }
        table.resting[key] = false
        afterInterval(binding) { subscription, binding in
            guard table.resting.removeValue(forKey: key) == true, binding.personal === table else { return }
            subscription.sendRow(key, of: table, through: binding, change: nil)
        }
    }
}
