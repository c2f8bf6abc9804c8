import ProxyProtocol
import RTProxyClient

/// The latest values of each item, each row of a COMMAND table, or each event name of a channel.
struct BoardRows {
    private struct Key: Hashable {
        var item: ExactString
        var row: ExactString?
    }

    private struct Cell {
        var value: String?
        var previous: String?
        var changedAt: Deadline?

        /// Worked out only for the cells that are drawn.
        var direction: FloatingPointSign? {
            let step = BoardRows.number(value).flatMap { new in BoardRows.number(previous).map { new - $0 } }
            return step == 0 ? nil : step?.sign
        }

        mutating func set(_ new: String?, at time: Deadline?) {
            guard value.map({ ExactString($0) }) != new.map({ ExactString($0) }) else { return }
            self = Cell(value: new, previous: value, changedAt: time)
        }
    }

    private struct Row {
        var order: Int
        var cells: [Cell]
        var time: Int?
    }

    private static let markLasts = Duration.seconds(1)
    /// A channel may have endless event names.
    private static let mostNames = 10_000

    private let columns: FieldColumns
    private let isChannel: Bool
    private var rows: [Key: Row] = [:]
    private var added = 0

    init(_ request: JSONObject) {
        isChannel = request["channel"] != nil
        columns = FieldColumns(isChannel ? ["fields": ["data"]] : request)
        guard request["mode"] != "COMMAND" else { return }
        for item in request["items"]?.array ?? [] { rows[Key(item: ExactString(item.plain))] = newRow() }
    }

    var count: Int { rows.count }

    /// Takes an update or a message in place of the one before.
    mutating func apply(_ event: JSONView, now: Deadline? = nil) {
        let name = (isChannel ? event["name"] : event.subject)?.text ?? ""
        let key = Key(item: ExactString(name), row: event["key"].map { ExactString($0.text) })
        guard event["command"]?.equals("DELETE") != true else {
            rows[key] = nil
            return
        }
        if isChannel, rows.count >= Self.mostNames { rows = [:] }
        // Taken out, so that its cells are changed in place and not copied.
        var row = rows.removeValue(forKey: key) ?? newRow()
        let changedAt = row.time == nil ? nil : now
        if isChannel {
            row.cells[0].set(event["data"]?.withShownText { String(decoding: $0, as: UTF8.self) } ?? "", at: changedAt)
        } else {
            columns.forEachValue(in: event) { row.cells[$0].set($1?.text, at: changedAt) }
        }
        row.time = event["time"]?.int
        rows[key] = row
    }

    /// Takes an entry of a `get`, where a DISTINCT item may have several.
    mutating func add(_ update: JSONView) {
        let key = Key(item: ExactString(update.subject?.text ?? ""))
        if let earlier = rows[key], earlier.time != nil {
            rows[Key(item: key.item, row: ExactString(String(earlier.order)))] = rows.removeValue(forKey: key)
        }
        apply(update)
    }

    mutating func clear(item: String) {
        for (key, row) in rows where key.item == ExactString(item) {
            rows[key] = key.row == nil ? Row(order: row.order, cells: row.cells.map { _ in Cell() }) : nil
        }
    }

    func table(rows range: Range<Int>, isStale: Bool, now: Deadline? = nil) -> Table {
        let shown = rows.sorted { $0.value.order < $1.value.order }[range]
        let numeric = columns.names.indices.filter { column in
            shown.allSatisfy { $0.value.cells[column].value?.isNumber ?? true }
        }
        // A live board keeps a place for the mark after each value.
        let place = now == nil ? "" : " "
        var headings = columns.headings(after: [isChannel ? "NAME" : "ITEM"], before: ["AGE"])
        for column in columns.names.indices { headings[column + 1] += place }
        var table = Table(
            headings: headings,
            rightAligned: Set(numeric.map { $0 + 1 } + [columns.names.count + 1]))
        table.rows = shown.map { key, row in
            let cells = row.cells.map { cell -> Styled in
                let text = cell.value ?? "-"
                guard !isStale, let now, let changedAt = cell.changedAt, now - changedAt < Self.markLasts else {
                    return Styled(text + place, dim: isStale || cell.value == nil)
                }
                switch cell.direction {
                case .plus: return Styled(text + "▲", .green, bold: true)
                case .minus: return Styled(text + "▼", .red, bold: true)
                case nil: return Styled(text + "•", bold: true)
                }
            }
            let age = row.time.map { Styled(Units.age(since: $0), dim: isStale) } ?? Styled("no data", .yellow)
            return [Styled(key.item.text, isStale ? nil : .cyan, dim: isStale)] + cells + [age]
        }
        return table
    }

    private mutating func newRow() -> Row {
        added += 1
        return Row(order: added, cells: columns.names.map { _ in Cell() })
    }

    private static func number(_ text: String?) -> Double? { text.flatMap { $0.isNumber ? Double($0) : nil } }
}
