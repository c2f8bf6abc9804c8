import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// All that the records so far add up to. An update stores only what it changes, so even a stream of events has one.
final class StreamState {
    final class Row {
        let key: ExactString?
        fileprivate(set) var values: FieldRow
        fileprivate(set) var time = 0

        fileprivate init(key: ExactString?, width: Int) { (self.key, values) = (key, FieldRow(fieldCount: width)) }
    }

    /// What an update record has done.
    struct Change {
        let item: Int
        let row: Row
        let flags: UpdateFlags
        /// The row had no values before.
        let isFirst: Bool
        let hasChangedAny: Bool
    }

    struct Table {
        var rows = OrderedTable<Row>()
        var hasWholeSnapshot = false
    }

    private static let sizeOfRow = 120

    /// For each of the layout's fields, its place in a row here, or -1 if it is left out.
    private var columns: [Int]
    private(set) var width: Int
    /// Nil for all items.
    private let wantedItems: [Bool]?
    private let layout: StreamLayout
    /// By item, outside COMMAND.
    private(set) var rows: [Row?] = []
    private(set) var tables: [Table] = []
    private(set) var members = OrderedTable<Notice>()
    private(set) var status: (value: SubscriptionStatus, time: Int)?
    private(set) var epoch = ""
    /// The feeds that have served the stream in this epoch.
    private(set) var feeds: Set<Int> = []
    /// The ordinary cursor of the last event, unless a `source` record has come since.
    private(set) var lastEvent: EventSource?
    private var lastCursor: Cursor?
    private(set) var footprint = 0

    /// `fields` and `items` are positions in the layout; nil stands for all.
    init(_ layout: StreamLayout, fields: [Int]? = nil, items: [Int]? = nil) {
        let fields = fields ?? Array(layout.fields.all.indices)
        var columns = [Int](repeating: -1, count: layout.fields.all.count)
        for (column, field) in fields.enumerated() { columns[field] = column }
        (self.layout, self.columns, width) = (layout, columns, fields.count)
        wantedItems = items.map { items in
            items.reduce(into: [Bool](repeating: false, count: layout.items.all.count)) { $0[$1] = true }
        }
    }

    /// Where an ordinary subscription would stand that had had all these events.
    var source: Cursor? { lastEvent?.cursor(in: epoch) ?? lastCursor }

    func column(of field: Int?) -> Int? {
        field.flatMap { columns.indices.contains($0) && columns[$0] >= 0 ? columns[$0] : nil }
    }

    @inline(__always) func wants(item: Int) -> Bool {
        guard let wantedItems else { return item < layout.items.all.count }
        return item < wantedItems.count && wantedItems[item]
    }

    /// For a state of all fields, when the layout has gained some.
    func widen() {
        guard width < layout.fields.all.count else { return }
        let known = Array(0..<width)
        width = layout.fields.all.count
        columns = Array(0..<width)
        for row in rows.compactMap({ $0 }) + tables.flatMap(\.rows.values) {
            let wider = FieldRow(fieldCount: width)
            wider.absorb(row.values, through: known)
            footprint += wider.footprint - exchange(&row.values, with: wider).footprint
        }
    }

    // MARK: Applying records

    func apply(_ record: Record) {
        var body = record.body
        switch record.kind {
        case .update: _ = apply(update: record)
        case .message: note(StoredMessage(record).source)
        case .notice: Notice(record).map(apply)
        case .source:
            (lastEvent, lastCursor) = (nil, body.text().flatMap(Cursor.init))
            if let lastCursor, lastCursor.epoch == epoch { feeds.insert(lastCursor.feed) }
        case .epoch:
            lastCursor = source
            (lastEvent, feeds, epoch) = (nil, [], body.text() ?? "")
        case .feeds: while !body.isAtEnd { feeds.insert(body.number()) }
        }
    }

    /// Nil for an item that is left out.
    @inline(__always) func apply(update record: Record) -> Change? {
        var body = record.body
        let (time, flags, item) = (body.number(), UpdateFlags(rawValue: body.number()), body.number())
        if flags.contains(.hasSource) { note(EventSource(feed: body.number(), number: body.number())) }
        guard wants(item: item) else { return nil }
        let (row, isFirst) = flags.contains(.hasKey) ? tableRow(body.text() ?? "", of: item, flags) : row(of: item)
        let values = row.values
        let (size, marksAll) = (values.storageSize, !flags.isDisjoint(with: [.adds, .deletes]))
        var hasChangedAny = false
        values.beginUpdate()
        columns.withUnsafeBufferPointer { columns in
            while !body.isAtEnd {
                let (field, value) = (body.number(), body.value())
                guard field < columns.count, case let column = columns[field], column >= 0 else { continue }
                if let value { values.set(column, to: value) } else { values.setNull(column) }
                if marksAll { values.mark(column) }
                if values.isChanged(column) { hasChangedAny = true }
            }
        }
        if !flags.contains(.deletes) { footprint &+= values.storageSize &- size }
        if hasChangedAny || isFirst || !flags.contains(.snapshot) { row.time = time }
        return Change(item: item, row: row, flags: flags, isFirst: isFirst, hasChangedAny: hasChangedAny)
    }

    func apply(_ notice: Notice) {
        let table = notice.item.flatMap(layout.items.position).flatMap { layout.subject.mode == .command ? $0 : nil }
        if let table, table >= tables.count { tables += repeatElement(Table(), count: table + 1 - tables.count) }
        switch (notice.event, table) {
        case (.status(let new), _): status = (new, notice.time)
        case (.snapshotEnd, let table?): tables[table].hasWholeSnapshot = true
        case (.snapshotClear(_, isChannel: true), _):
            footprint -= exchange(&members, with: OrderedTable()).values.reduce(0) { $0 + Self.size(of: $1) }
        case (.snapshotClear, let table?):
            footprint -= exchange(&tables[table].rows, with: OrderedTable()).values.reduce(0) { $0 + Self.size(of: $1) }
        case (.presence(var change, let channel, _, _), _):
            let hasLeft = exchange(&change.action, with: .present) == .leave
            let member = Notice(.presence(change, channel: channel, time: 0, isSnapshot: true), time: notice.time)
            footprint += (hasLeft ? 0 : Self.size(of: member)) - (members[change.key].map(Self.size) ?? 0)
            members[change.key] = hasLeft ? nil : member
        default: break
        }
    }

    @inline(__always) func note(_ source: EventSource) {
        if source.feed != lastEvent?.feed { feeds.insert(source.feed) }
        lastEvent = source
    }

    @inline(__always) private func row(of item: Int) -> (Row, isFirst: Bool) {
        if item < rows.count, let row = rows[item] { return (row, false) }
        if item >= rows.count { rows += repeatElement(nil, count: item + 1 - rows.count) }
        let row = makeRow(key: nil)
        rows[item] = row
        return (row, true)
    }

    private func tableRow(_ name: String, of item: Int, _ flags: UpdateFlags) -> (Row, isFirst: Bool) {
        if item >= tables.count { tables += repeatElement(Table(), count: item + 1 - tables.count) }
        let key = ExactString(name)
        let known = tables[item].rows[key]
        let row = known ?? makeRow(key: key)
        if flags.contains(.deletes) {
            footprint -= Self.size(of: row)
            tables[item].rows[key] = nil
        } else if known == nil {
            tables[item].rows[key] = row
        }
        if flags.isSuperset(of: [.adds, .snapshot]) { tables[item].hasWholeSnapshot = false }
        return (row, known == nil)
    }

    private func makeRow(key: ExactString?) -> Row {
        let row = Row(key: key, width: width)
        footprint += Self.size(of: row)
        return row
    }

    private static func size(of row: Row) -> Int { sizeOfRow + row.values.footprint }

    private static func size(of member: Notice) -> Int {
        if case .presence(let change, _, _, _) = member.event { 2 * sizeOfRow + change.body.footprint } else { 0 }
    }

    // MARK: Writing it down

    /// Gives the records that make a new state equal to this one, which must have all fields.
    func restate(_ emit: (Record.Bytes) -> Void) {
        func put(_ record: [UInt8]) { record.withUnsafeBufferPointer(emit) }
        var out = RecordWriter()
        func put(_ row: Row, of item: Int) {
            out.begin(.update)
            out.put(row.time)
            out.put(row.key == nil ? 0 : UpdateFlags.hasKey.rawValue)
            out.put(item)
            if let key = row.key { out.put(text: key.text) }
            for field in 0..<width {
                guard let value = row.values.bytes(field) else { continue }
                out.put(field)
                out.put(value)
            }
            withUnsafeTemporaryAllocation(of: UInt8.self, capacity: out.size) { buffer in
                emit(Record.Bytes(rebasing: buffer[..<out.finish(at: buffer.baseAddress.unsafelyUnwrapped)]))
            }
        }
        put(RecordWriter.record(.epoch) { $0.put(text: epoch) })
        put(RecordWriter.record(.feeds) { for feed in feeds.sorted() { $0.put(feed) } })
        if let source { put(RecordWriter.record(.source) { $0.put(text: source.description) }) }
        if let status { put(Notice(.status(status.value), time: status.time).record) }
        for case (let item, let row?) in rows.enumerated() { put(row, of: item) }
        for (item, table) in tables.enumerated() {
            for row in table.rows.values { put(row, of: item) }
            if table.hasWholeSnapshot { put(Notice(.snapshotEnd(item: layout.items.all[item].text), time: 0).record) }
        }
        for member in members.values { put(member.record) }
    }
}
