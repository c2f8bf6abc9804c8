import ProxyProtocol
import RTProxyClient

/// The columns for one kind of stream: the time, the kind of event, its own, a note, and any sender and cursor.
enum CSVColumns {
    case items(FieldColumns, hasCursors: Bool)
    case channel, servers

    /// A stream of the journal has cursors in every mode.
    init(_ request: JSONObject, isJournal: Bool = false) {
        self =
            request["channel"] == nil
            ? .items(FieldColumns(request), hasCursors: isJournal || request.asksForEvents) : .channel
    }

    var headings: [String] {
        switch self {
        case .items(let fields, let hasCursors):
            fields.headings(after: ["time", "event", "item"], before: hasCursors ? ["note", "cursor"] : ["note"])
        case .channel: ["time", "event", "channel", "name", "data", "note", "sender", "cursor"]
        case .servers: ["time", "event", "server", "name", "value", "note"]
        }
    }
}

extension JSONObject {
    /// Whether this subscription gives events that each count, and not a state that they change.
    var asksForEvents: Bool { self["channel"] != nil || self["mode"] == "DISTINCT" || self["mode"] == "RAW" }
}

/// Puts an event as a row of CSV.
struct EventCSV {
    private let columns: CSVColumns
    private var times = TimeColumn.iso8601
    private var wasTroubled = false
    /// By column, and all nil between rows.
    private var values: [JSONView?] = []

    init(_ columns: CSVColumns) {
        self.columns = columns
        if case .items(let fields, _) = columns { values = fields.names.map { _ in nil } }
    }

    /// A sheet needs no row to say that all is well, unless an earlier one said otherwise.
    mutating func wantsRow(for event: JSONView, _ kind: String) -> Bool {
        guard kind == "subscription" else { return kind != "snapshot-end" && kind != "end" }
        let isTroubled = event["state"]?.string == "stale" || event["error"] != nil
        defer { wasTroubled = isTroubled || (wasTroubled && event["state"]?.string != "live") }
        return wasTroubled || isTroubled || event["warning"] != nil
    }

    mutating func write(_ event: JSONView, _ kind: String, at time: Int, to row: inout TextBuffer) {
        func put(_ value: JSONView?) {
            row.put(",")
            value?.withShownText { CSV.write(cell: $0, to: &row) }
        }
        func put(text: String) {
            row.put(",")
            CSV.write(cell: text, to: &row)
        }
        times.write(time, to: &row)
        switch (columns, kind) {
        case (_, "subscription"): put(event["state"])
        case (.channel, "presence"): put(event["action"])
        default: put(text: event["snapshot"]?.bool == true ? "snapshot" : kind)
        }
        switch columns {
        case .items(let fields, _):
            put(event.subject)
            fields.forEachValue(in: event) { values[$0] = $1 }
            for column in values.indices { put(values[column].take()) }
        case .channel:
            put(event["channel"])
            put(kind == "presence" ? event["member"] : event["name"])
            put(event["data"])
        case .servers:
            put(event["server"])
            put(kind == "state" ? event["state"] : event["name"])
            put(kind == "state" ? event["detail"] : event["value"])
        }
        let isData = kind == "update" || kind == "message"
        put(text: event["encoding"]?.text ?? (isData ? "" : EventPrinter.note(on: event.json).trimmed))
        switch columns {
        case .items(_, let hasCursors): if hasCursors { put(event["cursor"]) }
        case .channel:
            put(event.sender)
            put(event["cursor"])
        case .servers: break
        }
    }
}
