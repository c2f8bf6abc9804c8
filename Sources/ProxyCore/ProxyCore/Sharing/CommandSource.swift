import ProxyProtocol
import UpstreamAPI

enum RowCommand: String {
    case add = "ADD"
    case update = "UPDATE"
    case delete = "DELETE"
}

/// One version of a row. It never changes, so a snapshot that is still being read can hold on to it.
final class TableRow {
    let key: ExactString
    /// The changes are marked against the row's previous version.
    let values: FieldRow
    let time: Int
    /// The numbers that the row's first version and this one got.
    let firstVersion: Int
    let version: Int

    init(key: ExactString, values: FieldRow, time: Int, firstVersion: Int, version: Int) {
        self.key = key
        self.values = values
        self.time = time
        self.firstVersion = firstVersion
        self.version = version
    }
}

struct RowChange {
    let command: RowCommand
    let row: TableRow
    let isSnapshot: Bool
}

/// An item that is a table: rows come, change and go by their keys.
final class CommandSource: Source {
    let fieldCount: Int
    private let firstLevelCount: Int
    let keyField: Int
    let commandField: Int
    private(set) var rows: [ExactString: TableRow] = [:]
    /// The server's snapshot while it arrives and is handed out.
    private(set) var arriving: [RowChange] = []
    /// The `row-error` events of rows whose second level has failed, for apps that come later.
    private(set) var rowErrors: [ExactString: JSONObject] = [:]
    private var size = 0
    private var ordered: [TableRow]?

    init(name: String, feed: Feed, fieldCount: Int, keyField: Int, commandField: Int) {
        self.fieldCount = fieldCount
        firstLevelCount = fieldCount - (feed.scope.secondLevel?.fields.count ?? 0)
        self.keyField = keyField
        self.commandField = commandField
        super.init(name: name, feed: feed)
    }

    /// The rows, oldest first.
    var snapshot: [TableRow] {
        let rows = ordered ?? rows.values.sorted { $0.firstVersion < $1.firstVersion }
        ordered = rows
        return rows
    }

    override func awaitSnapshot() {
        super.awaitSnapshot()
        (rows, rowErrors, arriving, size, ordered) = ([:], [:], [], 0, nil)
    }

    override func endSnapshot() {
        if !isReady { becomeReady() }
        arriving = []
    }

    override func clear() {
        (rows, rowErrors, arriving, size, ordered) = ([:], [:], [], 0, nil)
        super.clear()
    }

    override func update(_ line: FieldRow) -> Bool {
        guard let key = line.text(keyField) else { return true }
        if line.text(commandField)?.uppercased() == RowCommand.delete.rawValue {
            delete(ExactString(key))
            return true
        }
        return put(ExactString(key), fields: 0..<fieldCount, from: line, map: nil)
    }

    /// Adds or changes a row, setting `fields` from `line`, where they stand at `map`. False if the table is too large.
    func put(
        _ key: ExactString, fields: Range<Int>, from line: FieldRow, map: [Int]?,
        isSnapshot: Bool = false, time: Int? = nil
    ) -> Bool {
        let previous = rows[key]
        let values = previous.map { FieldRow(copying: $0.values) } ?? FieldRow(fieldCount: fieldCount)
        values.beginUpdate()
        for (index, field) in fields.enumerated() where field != commandField {
            values.set(field, from: line, map?[index] ?? index)
            if previous == nil { values.mark(field) }
        }
        publish(previous == nil ? .add : .update, key, values, isSnapshot: isSnapshot, time: time)
        return max(rows.count, arriving.count) <= environment.limits.cacheEntries
            && size <= environment.limits.cacheSize
    }

    func noteError(_ error: ProxyError, ofRow key: ExactString) {
        let members: JSONObject = ["item": .string(name), "key": .string(key.text), "error": error.json]
        rowErrors[key] = members
        guard isReady else { return }
        for binding in bindings { binding.listener.observe(.notice(name: "row-error", members), through: binding) }
    }

    func forgetError(ofRow key: ExactString) { rowErrors[key] = nil }

    func delete(_ key: ExactString) {
        forgetError(ofRow: key)
        publish(.delete, key, deletion(of: key, isKnown: rows[key] != nil), isSnapshot: false, time: nil)
    }

    /// All is null but the key and the command, and all has changed but a key that was known.
    func deletion(of key: ExactString, isKnown: Bool) -> FieldRow {
        let values = FieldRow(fieldCount: fieldCount)
        values.set(keyField, to: key.text)
        values.set(commandField, to: RowCommand.delete.rawValue)
        for field in 0..<fieldCount { values.mark(field, isChanged: field != keyField || !isKnown) }
        return values
    }

    func restore(_ row: TableRow) {
        rows[row.key] = row
        size += row.values.footprint
        if !isReady { arriving.append(RowChange(command: .add, row: row, isSnapshot: true)) }
    }

    /// The row as an app sees it that has not seen it before.
    func addition(of row: TableRow, isSnapshot: Bool) -> Update {
        let values = FieldRow(copying: row.values)
        values.set(commandField, to: RowCommand.add.rawValue)
        // A second level that has yet to come is no change.
        for field in 0..<fieldCount {
            values.mark(field, isChanged: field < firstLevelCount || values.bytes(field) != nil)
        }
        return Update(row: values, time: row.time, isSnapshot: isSnapshot, extra: Self.members(.add, row.key))
    }

    func snapshotStep(_ change: RowChange) -> Update {
        guard change.command != .add else { return addition(of: change.row, isSnapshot: true) }
        return Update(
            row: change.row.values, time: change.row.time, isSnapshot: true,
            extra: Self.members(change.command, change.row.key))
    }

    static func members(_ command: RowCommand, _ key: ExactString) -> [UInt8] {
        (["key": .string(key.text), "command": .string(command.rawValue)] as JSONObject).continuation
    }

    private func publish(_ command: RowCommand, _ key: ExactString, _ values: FieldRow, isSnapshot: Bool, time: Int?) {
        values.set(commandField, to: command.rawValue)
        let (previous, version, arrival) = (rows[key], environment.nextNumber(), noteArrival())
        let row = TableRow(
            key: key, values: values, time: time ?? arrival, firstVersion: previous?.firstVersion ?? version,
            version: version)
        rows[key] = command == .delete ? nil : row
        size += (rows[key]?.values.footprint ?? 0) - (previous?.values.footprint ?? 0)
        ordered = nil
        let change = RowChange(command: command, row: row, isSnapshot: isSnapshot)
        guard isReady else {
            arriving.append(change)
            return noteSnapshotGrew()
        }
        let update = Update(row: values, time: row.time, isSnapshot: isSnapshot, extra: Self.members(command, key))
        for tap in taps { publish(update, replacing: previous, through: tap) }
        tellListeners(.row(change))
    }

    /// An app that got the previous version in its snapshot saw it as an ADD, so for that app `command` changes.
    private func publish(_ update: Update, replacing previous: TableRow?, through tap: Tap) {
        guard let previous, !update.row.isChanged(commandField),
            tap.bindings.contains(where: { $0.joinedAt >= previous.version })
        else { return tap.publish(update, from: self) }
        let marked = FieldRow(copying: update.row)
        marked.mark(commandField)
        let usual = tap.encode(update, with: environment.delivery)
        let first = tap.encode(
            Update(row: marked, time: update.time, isSnapshot: update.isSnapshot, extra: update.extra),
            with: environment.delivery)
        totals.offered += tap.bindings.count
        for (binding, subscription) in zip(tap.bindings, tap.subscriptions) {
            subscription.offer(binding.joinedAt >= previous.version ? first : usual)
        }
    }
}
