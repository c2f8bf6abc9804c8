import ProxyProtocol

enum CSV {
    static func row(_ cells: [String]) -> String { cells.map(cell).joined(separator: ",") }

    /// What a spreadsheet would run as a formula gets a leading apostrophe. A number such as -3.5 is no formula.
    static func cell(_ value: String) -> String {
        let startsFormula = value.utf8.first { $0 != UInt8(ascii: " ") }.map("=+-@\t\r\n".utf8.contains) == true
        let text = startsFormula && !value.isNumber ? "'" + value : value
        // Spreadsheets in some countries split at semicolons and tabs too.
        guard text.utf8.contains(where: ",\"\r\n;\t".utf8.contains) else { return text }
        let doubled = text.utf8.flatMap { $0 == UInt8(ascii: "\"") ? [$0, $0] : [$0] }
        return "\"" + String(decoding: doubled, as: UTF8.self) + "\""
    }
}

/// The columns for one kind of stream: the time, the kind of event, its own, and a note.
enum CSVColumns {
    case items(FieldColumns)
    case channel, servers

    init(_ request: JSONObject) { self = request["channel"] == nil ? .items(FieldColumns(request)) : .channel }

    var headings: [String] {
        switch self {
        case .items(let fields): fields.headings(after: ["time", "event", "item"], before: ["note"])
        case .channel: ["time", "event", "channel", "name", "data", "note"]
        case .servers: ["time", "event", "server", "name", "value", "note"]
        }
    }

    /// Every cell but the time.
    func cells(of event: JSON, _ kind: String) -> [String] {
        let label = kind == "subscription" ? event.string("state") : event["snapshot"] == true ? "snapshot" : kind
        let note = event["encoding"]?.plain ?? EventPrinter.note(on: event).trimmed
        switch (self, kind) {
        case (.items(let fields), _):
            var values = fields.names.map { _ in "" }
            for (column, value) in fields.values(in: event) { values[column] = value ?? "" }
            return [label, event.subject] + values + [note]
        case (.channel, "presence"):
            return [event.string("action")] + ["channel", "member", "data"].map(event.string) + [note]
        case (.channel, _): return [label] + ["channel", "name", "data"].map(event.string) + [note]
        case (.servers, "state"): return [label] + ["server", "state", "detail"].map(event.string) + [note]
        case (.servers, _): return [label] + ["server", "name", "value"].map(event.string) + [note]
        }
    }
}

/// Puts an update's values in the order of the fields that were asked for.
struct FieldColumns {
    let names: [String]
    private let positions: [ExactString: Int]

    init(_ request: JSONObject) {
        let first = request["fields"]?.array?.map(\.plain) ?? []
        // As in the daemon's lines, a second-level field whose name is taken gets a `$`.
        let second = ["secondLevelFields", "commandSecondLevelFields"].flatMap { request[$0]?.array ?? [] }.map(\.plain)
        let lists = first + second.map { first.contains($0) ? "$" + $0 : $0 }
        let implied = request["mode"] == "COMMAND" ? ["key", "command"].filter { !lists.contains($0) } : []
        var seen: Set<ExactString> = []
        names = (implied + lists).filter { seen.insert(ExactString($0)).inserted }
        positions = Dictionary(uniqueKeysWithValues: names.enumerated().map { (ExactString($1), $0) })
    }

    /// The fields between columns of rtctl's own, which keep their names: a field called `time` becomes `fields.time`.
    func headings(after leading: [String], before trailing: [String]) -> [String] {
        let own = leading + trailing
        let renamed = names.map { name in
            guard own.contains(name) else { return name }
            var heading = "fields." + name
            while positions[ExactString(heading)] != nil { heading = "fields." + heading }
            return heading
        }
        return leading + renamed + trailing
    }

    func values(in update: JSON) -> [(column: Int, value: String?)] {
        let own = ["key", "command"].compactMap { key in update[key].map { JSONObject.Member(key: key, value: $0) } }
        return (own + (update["fields"]?.object?.members ?? [])).compactMap { member in
            positions[ExactString(member.key)].map { ($0, member.value.string) }
        }
    }
}
