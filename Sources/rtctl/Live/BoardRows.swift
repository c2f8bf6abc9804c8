import ProxyProtocol
import RTProxyClient

/// The latest values of each item or each row of a COMMAND table, or the events of a stream or a channel.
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
    private static let mostEvents = 1000

    private let columns: FieldColumns
    private let isChannel: Bool
    private let keepsEvents: Bool
    /// A live board has the newest event first, and forgets the oldest.
    private let isLive: Bool
    private var rows: [Key: Row] = [:]
    private var events: ArraySlice<(key: Key, value: Row)> = []
    private var added = 0

    init(_ request: JSONObject, isLive: Bool = true) {
        (isChannel, keepsEvents, self.isLive) = (request["channel"] != nil, request.asksForEvents, isLive)
        columns = FieldColumns(isChannel ? ["fields": ["sender", "data"]] : request)
        guard request["mode"] != "COMMAND" else { return }
        for item in request["items"]?.array ?? [] { rows[Key(item: ExactString(item.plain))] = newRow() }
    }

    var count: Int { keepsEvents ? events.count + rows.count { $0.value.time == nil } : rows.count }

    /// Takes an update or a message.
    mutating func apply(_ event: JSONView, now: Deadline? = nil) {
        let name = (isChannel ? event["name"] : event.subject)?.text ?? ""
        let key = Key(item: ExactString(name), row: event["key"].map { ExactString($0.text) })
        guard event["command"]?.equals("DELETE") != true else {
            rows[key] = nil
            return
        }
        // Taken out, so that its cells are changed in place and not copied.
        var row = rows.removeValue(forKey: key) ?? newRow()
        let changedAt = row.time == nil ? nil : now
        if isChannel {
            row.cells[0].set(event.sender?.text, at: nil)
            row.cells[1].set(event["data"]?.withShownText { String(decoding: $0, as: UTF8.self) } ?? "", at: nil)
        } else {
            // A mark says what this event has changed.
            if keepsEvents { for column in row.cells.indices { row.cells[column].changedAt = nil } }
            columns.forEachValue(in: event) { row.cells[$0].set($1?.text, at: changedAt) }
        }
        row.time = event["time"]?.int
        if !isChannel { rows[key] = row }
        guard keepsEvents else { return }
        events.append((key, row))
        if isLive, events.count > Self.mostEvents { events.removeFirst() }
    }

    mutating func clear(item: String) {
        events.removeAll { $0.key.item == ExactString(item) }
        for (key, row) in rows where key.item == ExactString(item) {
            rows[key] = key.row == nil ? Row(order: row.order, cells: row.cells.map { _ in Cell() }) : nil
        }
    }

    func table(rows range: Range<Int>, isStale: Bool, now: Deadline? = nil) -> Table {
        let states = rows.filter { !keepsEvents || $0.value.time == nil }.sorted { $0.value.order < $1.value.order }
        let shown = (states + (isLive ? Array(events.reversed()) : Array(events)))[range]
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
