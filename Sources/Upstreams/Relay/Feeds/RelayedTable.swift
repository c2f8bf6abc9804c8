import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The rows of a confirmed table, which the hub's `update` events change.
final class RelayedTable {
    struct Saved: Codable {
        fileprivate var shape: TableShape
        fileprivate var rows: [Int]
        fileprivate var itemsInSnapshot: [Int]
    }

    /// Far beyond any limit of the core, which has the last word.
    private static let mostNames = 1 << 20

    let shape: TableShape
    private let id: FeedID
    private let context: any UpstreamContext
    private let items: NameIndex
    private let fields: NameIndex
    private var rows: [FieldRow?]
    private var itemsInSnapshot: Set<Int>
    /// The items of a stream whose next event is all new.
    private var interrupted: Set<Int> = []
    private let isStream: Bool
    private var likelyItem = 0

    /// The members of the `subscribe` for a table.
    static func request(_ table: TableRequest) -> JSONObject {
        func names(_ names: TableRequest.Names, _ key: String, or expandedKey: String) -> JSONObject {
            switch names {
            case .list(let list): JSONObject(key, JSON(list.map(\.text)))
            case .expandedByServer(let name): JSONObject(expandedKey, .string(name.text))
            }
        }
        var members = names(table.items, "items", or: "group") + names(table.fields, "fields", or: "schema")
        members =
            members + ["mode": .string(table.mode.rawValue), "snapshot": .bool(table.hasSnapshot)] + table.options
        // Only here does a snapshot let one subscription take over from another unnoticed.
        let hasOneState = table.mode == .merge && table.hasSnapshot
        if hasOneState || table.mode == .distinct || table.mode == .raw { members["changedOnly"] = true }
        switch table.frequency {
        case .unfiltered: members["maxFrequency"] = "unfiltered"
        case .atMost(let rate) where hasOneState && table.options["bufferSize"] == nil:
            members["maxFrequency"] = JSON(rate)
        case .atMost, .unlimited, .unfilteredIfAllowed: break
        }
        return members
    }

    /// Nil unless the request or the hub's `shape` tells all that is needed.
    convenience init?(_ id: FeedID, _ table: TableRequest, shape: JSON?, context: any UpstreamContext) {
        func position(of name: String) -> Int? {
            guard table.mode == .command else { return nil }
            return shape?[name]?.int.map { $0 &- 1 } ?? table.fields.list?.firstIndex { $0.text.lowercased() == name }
        }
        guard let itemCount = table.items.list?.count ?? shape?["items"]?.int,
            let fieldCount = table.fields.list?.count ?? shape?["fields"]?.int
        else { return nil }
        let shape = TableShape(
            itemCount: itemCount, fieldCount: fieldCount, keyField: position(of: "key"),
            commandField: position(of: "command"))
        self.init(id, table, shape, context: context)
    }

    convenience init(_ id: FeedID, _ table: TableRequest, saved: Saved, rows: SavedRows, context: any UpstreamContext)
        throws
    {
        let restored = saved.rows.map { rows[$0] }
        guard Self.isPlausible(saved.shape), restored.count == saved.shape.itemCount,
            restored.allSatisfy({ $0?.fieldCount ?? saved.shape.fieldCount == saved.shape.fieldCount }),
            table.items.list?.count ?? restored.count == restored.count,
            table.fields.list?.count ?? saved.shape.fieldCount == saved.shape.fieldCount
        else { throw ProxyError(.unsupported, "a saved table is damaged") }
        self.init(id, table, checked: saved.shape, context: context)
        (self.rows, itemsInSnapshot) = (restored, Set(saved.itemsInSnapshot))
    }

    private convenience init?(_ id: FeedID, _ table: TableRequest, _ shape: TableShape, context: any UpstreamContext) {
        guard Self.isPlausible(shape) else { return nil }
        self.init(id, table, checked: shape, context: context)
    }

    private init(_ id: FeedID, _ table: TableRequest, checked shape: TableShape, context: any UpstreamContext) {
        (self.id, self.shape, self.context) = (id, shape, context)
        items = NameIndex(table.items.labels(count: shape.itemCount).map { ExactString($0) })
        fields = NameIndex(table.fields.labels(count: shape.fieldCount).map { ExactString($0) })
        rows = Array(repeating: nil, count: shape.itemCount)
        isStream = table.mode == .distinct || table.mode == .raw
        itemsInSnapshot = table.mode == .distinct ? Set(rows.indices) : []
    }

    private static func isPlausible(_ shape: TableShape) -> Bool {
        [shape.itemCount, shape.fieldCount].allSatisfy((1...mostNames).contains)
    }

    func save(rows saved: SavedRows) -> Saved {
        Saved(shape: shape, rows: rows.map(saved.number), itemsInSnapshot: itemsInSnapshot.sorted())
    }

    /// Whether a DISTINCT item has yet to get the end of its snapshot.
    var isInSnapshot: Bool { !itemsInSnapshot.isEmpty }

    func position(of item: String) -> Int? { items.position(of: ExactString(item)) }

    @inline(__always) func update(_ name: JSONNode.Bytes, from event: UpdateReader) {
        guard let item = items.position(of: name, likely: likelyItem) else { return }
        likelyItem = item + 1 == rows.count ? 0 : item + 1
        rows[item]?.beginUpdate()
        let row = rows[item] ?? makeRow(of: item)
        if !interrupted.isEmpty, interrupted.remove(item) != nil { markAll(of: row) }
        row.recordedTime = event.recordedTime
        var likely = 0
        for (name, value) in event.values {
            guard let field = fields.position(of: name, likely: likely) else { continue }
            if let value { row.set(field, to: value) } else { row.setNull(field) }
            likely = field + 1
        }
        context.update(id, item: item, row: row)
    }

    /// After a gap of the whole stream, all of each item's next event is new.
    func forgetEvents() {
        if isStream { interrupted = Set(rows.indices.filter { rows[$0] != nil }) }
    }

    func snapshotEnded(of name: String) {
        guard let item = position(of: name) else { return }
        itemsInSnapshot.remove(item)
        context.report(.snapshotEnded(item: item), of: id)
    }

    func snapshotCleared(of name: String) {
        if let item = position(of: name) { context.report(.snapshotCleared(item: item), of: id) }
    }

    private func makeRow(of item: Int) -> FieldRow {
        let row = FieldRow(fieldCount: shape.fieldCount)
        if isStream { markAll(of: row) }
        rows[item] = row
        return row
    }

    private func markAll(of row: FieldRow) {
        for field in 0..<shape.fieldCount { row.mark(field) }
    }
}
