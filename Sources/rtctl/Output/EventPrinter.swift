import ProxyProtocol

/// Prints events in the chosen format. None of the formats leaves out a gap or a stale spell.
final class EventPrinter {
    private let output: Output
    private let format: Invocation.Format
    private let columns: CSVColumns
    private var wasTroubled = false

    init(_ invocation: Invocation, columns: CSVColumns) {
        (output, format) = (invocation.output, invocation.format)
        self.columns = columns
        if format == .csv { output.print(data: CSV.row(columns.headings)) }
    }

    func print(_ line: SocketLine) throws {
        if format == .json { output.print(json: line.bytes) } else { print(event: try line.parsed()) }
    }

    /// `kind` is for entries of a reply, which do not name theirs.
    func print(event: JSON, as kind: String? = nil) {
        let kind = kind ?? event.string("event")
        let time = event["time"]?.int ?? Units.unixMilliseconds
        guard format == .csv else {
            return output.print([Styled(Units.clock(time) + "  ", dim: true)] + Self.words(for: event, kind))
        }
        // A sheet needs no row to say that all is well, unless an earlier one said otherwise.
        if kind == "snapshot-end" { return }
        if kind == "subscription" {
            let isTroubled = event["state"] == "stale" || event["error"] != nil
            defer { wasTroubled = isTroubled }
            guard wasTroubled || isTroubled || event["warning"] != nil else { return }
        }
        output.print(data: CSV.row([Units.iso8601(time)] + columns.cells(of: event, kind)))
    }

    /// What a gap or a subscription's state means.
    static func note(on event: JSON) -> String {
        switch event.string("event") {
        case "gap":
            let amount = event["lost"]?.int.map { Units.count($0, "event") } ?? "an unknown number of events"
            return "\(amount) lost (\(event.string("reason")))"
        case "subscription" where event["reason"] == "quiet": return "no event has come for too long (quiet)"
        case "subscription" where event["state"] == "stale":
            return event["error"].map { "values are old: \($0.string("message"))" }
                ?? "the server is stalled or away, so values are old"
        case "state": return (event["error"]?.string("message") ?? "") + Inspection.retry(of: event)
        case "row-error": return "row \(event.string("key")): \(event["error"]?.string("message") ?? "")"
        default: return event["error"]?.string("message") ?? event.string("warning")
        }
    }

    private static func words(for event: JSON, _ kind: String) -> [Styled] {
        let subject = Styled(event.subject, .cyan)
        var words: [Styled]
        switch kind {
        case "update":
            words =
                [subject]
                + ["command", "key"].compactMap { event["fields"]?[$0] == nil ? event[$0] : nil }.map {
                    Styled($0.plain)
                }
            let changed = Set(event.list("changed").map(\.plain))
            words += (event["fields"]?.object?.members ?? []).map {
                Styled("\($0.key)=\(value($0.value))", bold: changed.contains($0.key))
            }
            if event["snapshot"] == true { words.append(Styled("(snapshot)", dim: true)) }
        case "message":
            words = [subject, Styled(event.string("name"), bold: true), Styled(event.string("data"))]
            if let encoding = event["encoding"] { words.append(Styled("(\(encoding.plain))", dim: true)) }
            if event["rewind"] == true { words.append(Styled("(rewind)", dim: true)) }
        case "presence":
            words = [subject, Styled(event.string("action"), bold: true)]
            words += [Styled(event.string("member")), Styled(event.string("data"))]
        case "subscription": words = ["--", Styled(state: event.string("state")), Styled(note(on: event))]
        case "membership":
            words = ["--", Styled(state: event.string("state")), subject, Styled(event.string("member"))]
            words.append(Styled(note(on: event)))
        case "gap", "row-error": words = ["--", Styled(kind, .red, bold: true), subject, Styled(note(on: event), .red)]
        case "snapshot-end", "snapshot-clear": words = ["--", Styled(kind, dim: true), subject]
        case "state":
            words = [Styled(event.string("server"), .cyan), Styled(state: event.string("state"))]
            words += [Styled(event.string("detail")), Styled(note(on: event).trimmed, .red)]
        case "property":
            let assignment = "\(event.string("name"))=\(value(event["value"] ?? .null))"
            words = [Styled(event.string("server"), .cyan), Styled(assignment)]
        case "call":
            words = [Styled("call \(event.string("call"))", .cyan), Styled(event.string("function"), bold: true)]
            words.append(Styled(event.string("data")))
        default: words = [Styled(event.text)]
        }
        return Array(words.filter { !$0.text.isEmpty }.flatMap { ["  ", $0] }.dropFirst())
    }

    /// Quoted only where it could be misread.
    private static func value(_ value: JSON) -> String {
        guard let text = value.string, !text.isEmpty, text != "null" else { return value.text }
        return text.utf8.contains { $0 <= UInt8(ascii: " ") || $0 == UInt8(ascii: "\"") } ? value.text : text
    }
}
