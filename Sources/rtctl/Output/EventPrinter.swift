import ProxyProtocol
import RTProxyClient

/// Prints events in the chosen format. None of the formats leaves out a gap or a stale spell.
final class EventPrinter {
    private let output: Output
    private let format: Invocation.Format
    private var scanner = JSONScanner()
    private var csv: EventCSV
    private var text: EventText

    convenience init(_ invocation: Invocation, columns: CSVColumns) {
        self.init(to: invocation.output, format: invocation.format, columns: columns)
    }

    init(to output: Output, format: Invocation.Format, columns: CSVColumns) {
        (self.output, self.format) = (output, format)
        csv = EventCSV(columns)
        text = EventText(usesColours: output.usesColours)
        if format == .csv { output.print(data: CSV.row(columns.headings)) }
    }

    func print(_ line: SocketLine) throws {
        guard format != .json else { return output.print(json: line.bytes) }
        try line.scan(with: &scanner) { print($0, kind: $0["event"]?.text ?? "") }
    }

    /// `kind` is for entries of a reply, which do not name theirs.
    func print(event: JSON, as kind: String? = nil) throws {
        try JSONView.of(event.bytes) { print($0, kind: kind ?? event.string("event")) }
    }

    private func print(_ event: JSONView, kind: String) {
        let time = event["time"]?.int ?? Units.unixMilliseconds
        guard format == .csv else { return output.print { text.write(event, kind, at: time, to: &$0) } }
        if csv.wantsRow(for: event, kind) { output.printData { csv.write(event, kind, at: time, to: &$0) } }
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
}
