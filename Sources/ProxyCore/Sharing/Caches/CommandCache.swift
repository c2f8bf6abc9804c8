import ProxyProtocol
import UpstreamAPI

public enum RowCommand: String {
    case add = "ADD"
    case update = "UPDATE"
    case delete = "DELETE"
}

/// One version of a row. It never changes, so a snapshot that is still being read can hold on to it.
public final class TableRow: Codable {
    public let key: ExactString
    /// The changes are marked against the row's previous version.
    public let values: FieldRow
    public let time: Int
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

public struct RowChange {
    public let command: RowCommand
    public let row: TableRow
    public let previousVersion: Int?
    public let isSnapshot: Bool
    fileprivate let commandField: Int

    /// The update for an app that knows the row as an ADD from its snapshot; nil if that is the same as `update`.
    public var updateAfterSnapshot: Update? {
        guard !row.values.isChanged(commandField) else { return nil }
        let marked = FieldRow(copying: row.values)
        marked.mark(commandField)
        return Update(row: marked, time: row.time, isSnapshot: isSnapshot, detail: .row(command, key: row.key))
    }

    public var update: Update {
        Update(row: row.values, time: row.time, isSnapshot: isSnapshot, detail: .row(command, key: row.key))
    }
}

/// An item that is a table: rows come, change and go by their keys.
public final class CommandCache: ItemCache {
    public let fieldCount: Int
    private let firstLevelCount: Int
    let keyField: Int
    public let commandField: Int
    public private(set) var rows: [ExactString: TableRow] = [:]
    /// The server's snapshot while it arrives and is handed out.
    public private(set) var arriving: [RowChange] = []
    /// Why the second level of a row has failed, for apps that come later.
    public private(set) var rowErrors: [ExactString: ProxyError] = [:]
    private var size = 0
    private var ordered: [TableRow]?

    init(name: String, feed: Feed, shape: TableShape) {
        (fieldCount, keyField, commandField) = (shape.fieldCount, shape.keyField ?? 0, shape.commandField ?? 0)
        firstLevelCount = fieldCount - (feed.scope.secondLevel?.fields.count ?? 0)
        super.init(name: name, feed: feed)
    }

    /// The rows, oldest first.
    public var snapshot: [TableRow] {
        let rows = ordered ?? rows.values.sorted { $0.firstVersion < $1.firstVersion }
        ordered = rows
        return rows
    }

    public override func currentUpdates(last count: Int?) -> AnySequence<Update> {
        AnySequence(snapshot.lazy.map { self.addition(of: $0, isSnapshot: true) })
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
        rowErrors[key] = error
        if isReady { publish(.rowFailed(key: key, error)) }
    }

    func forgetError(ofRow key: ExactString) { rowErrors[key] = nil }

    func delete(_ key: ExactString) {
        forgetError(ofRow: key)
        publish(.delete, key, deletion(of: key, isKnown: rows[key] != nil), isSnapshot: false, time: nil)
    }

    /// The values of a DELETE: null but for the key and the command. All count as changed, except a key that was known.
    public func deletion(of key: ExactString, isKnown: Bool) -> FieldRow {
        let values = FieldRow(fieldCount: fieldCount)
        values.set(keyField, to: key.text)
        values.set(commandField, to: RowCommand.delete.rawValue)
        for field in 0..<fieldCount { values.mark(field, isChanged: field != keyField || !isKnown) }
        return values
    }

    /// The row as an app sees it that has not seen it before.
    public func addition(of row: TableRow, isSnapshot: Bool) -> Update {
        let values = FieldRow(copying: row.values)
        values.set(commandField, to: RowCommand.add.rawValue)
        // A second level that has yet to come is no change.
        for field in 0..<fieldCount {
            values.mark(field, isChanged: field < firstLevelCount || values.bytes(field) != nil)
        }
        return Update(row: values, time: row.time, isSnapshot: isSnapshot, detail: .row(.add, key: row.key))
    }

    /// One of the changes by which a snapshot arrived.
    public func snapshotStep(_ change: RowChange) -> Update {
        var update = change.command == .add ? addition(of: change.row, isSnapshot: true) : change.update
        update.isSnapshot = true
        return update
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
        let change = RowChange(
            command: command, row: row, previousVersion: previous?.version, isSnapshot: isSnapshot,
            commandField: commandField)
        guard isReady else {
            arriving.append(change)
            return noteSnapshotGrew()
        }
        publish(.row(change))
    }

    override var saved: Saved {
        var saved = super.saved
        saved.rows = snapshot
        return saved
    }

    override func restore(_ saved: Saved) {
        super.restore(saved)
        for row in saved.rows ?? [] {
            rows[row.key] = row
            size += row.values.footprint
            if !isReady {
                arriving.append(
                    RowChange(
                        command: .add, row: row, previousVersion: nil, isSnapshot: true, commandField: commandField))
            }
        }
    }
}
