import CoreSupport
import ProxyProtocol
import UpstreamAPI

public enum RowCommand: String {
    case add = "ADD"
    case update = "UPDATE"
    case delete = "DELETE"

    /// Never changed.
    nonisolated(unsafe) private static let words = FieldRow([add, update, delete].map(\.rawValue))

    fileprivate var value: FieldRow.Value { Self.words.value(self == .add ? 0 : self == .update ? 1 : 2) }
}

/// One version of a row. It never changes, so a snapshot that is still being read can hold on to it.
public final class TableRow {
    public let key: ExactString
    /// The changes are marked against the row's previous version.
    public let values: FieldRow
    public let time: Int
    /// The numbers that the row's first version and this one got.
    public let firstVersion: Int
    public let version: Int

    /// With its place in the table.
    public let footprint: Int

    init(key: ExactString, values: FieldRow, time: Int, firstVersion: Int, version: Int) {
        self.key = key
        self.values = values
        self.time = time
        self.firstVersion = firstVersion
        self.version = version
        footprint = values.footprint + key.text.footprint + Footprint.tableRow
    }
}

public struct RowChange {
    public let command: RowCommand
    public let row: TableRow
    public let previous: TableRow?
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
    public private(set) var rows = OrderedTable<TableRow>()
    /// While the server's snapshot arrives: how many changes it has brought, and those that are yet to be handed out.
    public private(set) var arrivedCount = 0
    public private(set) var arriving: [RowChange] = []
    /// Why the second level of a row has failed, for apps that come later.
    public private(set) var rowErrors: [ExactString: ProxyError] = [:]
    /// What `maxCacheSize` counts.
    private var size = 0
    /// Of the latest line, which a deletion takes.
    private var recordedTime: Int?
    private var footprint = 0 { didSet { charge.bytes += footprint - oldValue } }

    init(name: String, feed: Feed, shape: TableShape) {
        (fieldCount, keyField, commandField) = (shape.fieldCount, shape.keyField ?? 0, shape.commandField ?? 0)
        firstLevelCount = fieldCount - (feed.scope.secondLevel?.fields.count ?? 0)
        super.init(name: name, feed: feed)
    }

    public override func currentUpdates(last count: Int?) -> AnySequence<Update> {
        AnySequence(rows.values.lazy.map { self.addition(of: $0, isSnapshot: true) })
    }

    override func awaitSnapshot() {
        super.awaitSnapshot()
        dropRows()
    }

    override func endSnapshot() {
        if !isReady { becomeReady() }
        (arriving, arrivedCount) = ([], 0)
    }

    override func publishSnapshotPart() {
        super.publishSnapshotPart()
        arriving = []
    }

    override func clear() {
        dropRows()
        super.clear()
    }

    override func feedWasReleased() { dropRows() }

    private func dropRows() {
        noteDropped(size: footprint, number: nil)
        environment.discard(exchange(&rows, with: OrderedTable()))
        (rowErrors, arriving, arrivedCount, size, footprint) = ([:], [], 0, 0, 0)
    }

    override func update(_ line: FieldRow) -> Bool {
        guard let bytes = line.bytes(keyField) else { return true }
        recordedTime = line.recordedTime
        let key = String(decoding: bytes, as: UTF8.self)
        guard line.slot(keyField).pointee.form == .plain || key.utf8.elementsEqual(bytes) else {
            let mended = FieldRow(copying: line)
            mended.set(keyField, to: Self.spellOut(bytes))
            return update(mended)
        }
        let initial = line.bytes(commandField)?.first
        if initial == UInt8(ascii: "D") || initial == UInt8(ascii: "d"),
            line.text(commandField)?.uppercased() == RowCommand.delete.rawValue
        {
            delete(ExactString(key))
            return true
        }
        return put(ExactString(key), fields: 0..<fieldCount, from: line, map: nil)
    }

    /// Keys that are not UTF-8 must stay apart for apps too, so each U+FFFD is followed by the byte that it stands for.
    private static func spellOut(_ key: UnsafeBufferPointer<UInt8>) -> String {
        key.map { $0 < 0x80 ? String(Unicode.Scalar($0)) : "\u{FFFD}" + String($0, radix: 16, uppercase: true) }
            .joined()
    }

    /// Adds or changes a row, setting `fields` from `line`, where they stand at `map`. False if the table is too large.
    func put(
        _ key: ExactString, fields: Range<Int>, from line: FieldRow, map: [Int]?,
        isSnapshot: Bool = false, time: Int? = nil, mayAdd: Bool = true
    ) -> Bool {
        let place = rows.place(of: key)
        guard place != nil || mayAdd else { return true }
        let (command, old) = (place == nil ? RowCommand.add : .update, place.map { rows[$0].values })
        let base = old ?? FieldRow(fieldCount: fieldCount)
        let values = withUnsafeTemporaryAllocation(of: FieldRow.Value.self, capacity: fieldCount) { list in
            for field in 0..<fieldCount {
                var value = base.value(field)
                value.isChanged = false
                if field == commandField || fields.contains(field) {
                    let index = field &- fields.lowerBound
                    var new = field == commandField ? command.value : line.value(map?[index] ?? index)
                    new.isChanged = old == nil || !new.isSame(as: value)
                    value = new
                }
                list.initializeElement(at: field, to: value)
            }
            return FieldRow(fieldCount: fieldCount) { list[$0] }
        }
        extendLifetime(base)
        values.recordedTime = line.recordedTime
        publish(command, key, values, at: place, isSnapshot: isSnapshot, time: time)
        return rows.count <= environment.limits.cacheEntries
            && size <= environment.limits.cacheSize
    }

    func noteError(_ error: ProxyError, ofRow key: ExactString) {
        rowErrors[key] = error
        if isReady { publish(.rowFailed(key: key, error)) }
    }

    func forgetError(ofRow key: ExactString) { rowErrors[key] = nil }

    func delete(_ key: ExactString) {
        forgetError(ofRow: key)
        let place = rows.place(of: key)
        publish(.delete, key, deletion(of: key, isKnown: place != nil), at: place, isSnapshot: false, time: nil)
    }

    /// The values of a DELETE: null but for the key and the command. All count as changed, except a key that was known.
    public func deletion(of key: ExactString, isKnown: Bool) -> FieldRow {
        let values = FieldRow(fieldCount: fieldCount)
        values.recordedTime = recordedTime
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

    private func publish(
        _ command: RowCommand, _ key: ExactString, _ values: FieldRow, at place: OrderedTable<TableRow>.Place?,
        isSnapshot: Bool, time: Int?
    ) {
        let previous = place.map { rows[$0] }
        let (version, arrival) = (environment.nextNumber(), noteArrival())
        let row = TableRow(
            key: key, values: values, time: time ?? arrival, firstVersion: previous?.firstVersion ?? version,
            version: version)
        if let place, command != .delete { rows[place] = row } else { rows[key] = command == .delete ? nil : row }
        account(for: command == .delete ? nil : row, replacing: previous)
        let change = RowChange(
            command: command, row: row, previous: previous, isSnapshot: isSnapshot,
            commandField: commandField)
        guard isReady else {
            arriving.append(change)
            arrivedCount += 1
            return noteSnapshotGrew()
        }
        publish(.row(change))
    }

    private func account(for row: TableRow?, replacing previous: TableRow?) {
        size += (row?.values.footprint ?? 0) - (previous?.values.footprint ?? 0)
        footprint += (row?.footprint ?? 0) - (previous?.footprint ?? 0)
        if let previous { noteDropped(size: previous.footprint, number: previous.version) }
    }

    override func save(to writer: StateWriter) {
        super.save(to: writer)
        writer.put(rows.count)
        for row in rows.values {
            writer.put(row.values)
            writer.put(row.time)
            writer.put(row.firstVersion)
            writer.put(row.version)
        }
    }

    override func restore(from reader: StateReader, fieldCount: Int) throws(UnreadableState) {
        try super.restore(from: reader, fieldCount: fieldCount)
        for _ in 0..<(try reader.count()) {
            let values = try reader.row(fieldCount: fieldCount)
            let row = TableRow(
                key: ExactString(values.text(keyField) ?? ""), values: values, time: try reader.number(),
                firstVersion: try reader.number(), version: try reader.number())
            rows[row.key] = row
            account(for: row, replacing: nil)
        }
        arrivedCount = isReady ? 0 : rows.count
    }
}
