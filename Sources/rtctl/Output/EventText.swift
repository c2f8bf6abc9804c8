import ProxyProtocol
import RTProxyClient

/// Puts an event as a line for people: its time, and then words with two spaces between them.
struct EventText {
    private let usesColours: Bool
    private var times = TimeColumn.local

    init(usesColours: Bool) { self.usesColours = usesColours }

    mutating func write(_ event: JSONView, _ kind: String, at time: Int, to line: inout TextBuffer) {
        line.put(in: Style(dim: true), if: usesColours) {
            times.write(time, to: &$0)
            $0.put("  ")
        }
        let words = Words(start: line.count, usesColours: usesColours)
        switch kind {
        case "update": words.addUpdate(event, to: &line)
        case "message": words.addMessage(event, to: &line)
        case "property": words.addProperty(event, to: &line)
        default: for word in Self.words(for: event.json, kind) { words.add(word, to: &line) }
        }
        words.add(aside: "cursor", event["cursor"], to: &line)
    }

    /// For the kinds that come too rarely for their cost to matter.
    private static func words(for event: JSON, _ kind: String) -> [Styled] {
        let (subject, note) = (Styled(event.subject, .cyan), EventPrinter.note(on: event))
        let (server, state) = (Styled(event.string("server"), .cyan), Styled(state: event.string("state")))
        let (member, data) = (Styled(event.string("member")), Styled(event.string("data")))
        switch kind {
        case "presence": return [subject, Styled(event.string("action"), bold: true), member, data]
        case "subscription": return ["--", state, Styled(note)]
        case "membership": return ["--", state, subject, member, Styled(note)]
        case "registration": return ["--", state, Styled(event.string("function"), bold: true), Styled(note)]
        case "gap", "row-error": return ["--", Styled(kind, .red, bold: true), subject, Styled(note, .red)]
        case "snapshot-end", "snapshot-clear", "end": return ["--", Styled(kind, dim: true), subject]
        case "state": return [server, state, Styled(event.string("detail")), Styled(note.trimmed, .red)]
        case "mpn":
            let about =
                event["subscriptionId"].map { "subscription \($0.plain)" } ?? "device \(event.string("deviceId"))"
            return [server, Styled(about), Styled(event.string("status"), bold: true)]
        case "call":
            return [Styled("call \(event.string("call"))", .cyan), Styled(event.string("function"), bold: true), data]
        default: return [Styled(event.text)]
        }
    }
}

private struct Words {
    /// Where in the line the first word begins.
    let start: Int
    let usesColours: Bool

    func addUpdate(_ update: JSONView, to line: inout TextBuffer) {
        let fields = update["fields"]
        add(update.subject, Style(colour: .cyan), to: &line)
        if let command = update["command"], fields?["command"] == nil { add(command, to: &line) }
        if let key = update["key"], fields?["key"] == nil { add(key, to: &line) }
        // Only colours show what has changed.
        let changed = usesColours ? update["changed"]?.elements : nil
        if let fields {
            for (name, value) in fields.members {
                let isChanged = changed?.contains { $0.plain.isSame(as: name.plain) } == true
                add(name, equalTo: value, Style(bold: isChanged), to: &line)
            }
        }
        if update["snapshot"]?.bool == true { add(Styled("(snapshot)", dim: true), to: &line) }
    }

    func addMessage(_ message: JSONView, to line: inout TextBuffer) {
        add(message.subject, Style(colour: .cyan), to: &line)
        add(message["name"], Style(bold: true), to: &line)
        add(message["data"], to: &line)
        if let encoding = message["encoding"] { add(Styled("(\(encoding.text))", dim: true), to: &line) }
        if message["rewind"]?.bool == true { add(Styled("(rewind)", dim: true), to: &line) }
        add(aside: "from", message.sender, to: &line)
    }

    /// In brackets, so that it does not pass for a field.
    func add(aside label: StaticString, _ value: JSONView?, to line: inout TextBuffer) {
        guard let value, !value.plain.isEmpty else { return }
        add(Style(dim: true), to: &line) { line in
            line.put("(")
            line.put(label)
            line.put(" ")
            line.put(visible: value.plain)
            line.put(")")
        }
    }

    func addProperty(_ property: JSONView, to line: inout TextBuffer) {
        add(property["server"], Style(colour: .cyan), to: &line)
        add(property["name"], equalTo: property["value"], to: &line)
    }

    func add(_ word: Styled, to line: inout TextBuffer) {
        if !word.text.isEmpty { add(word.style, to: &line) { $0.put(raw: word.text) } }
    }

    private func add(_ word: JSONView?, _ style: Style = Style(), to line: inout TextBuffer) {
        guard let word, !word.plain.isEmpty else { return }
        add(style, to: &line) { line in word.withShownText { line.put(visible: $0) } }
    }

    private func add(_ name: JSONView?, equalTo value: JSONView?, _ style: Style = Style(), to line: inout TextBuffer) {
        add(style, to: &line) { line in
            if let name { line.put(visible: name.plain) }
            line.put("=")
            guard let value else { return line.put("null") }
            line.put(visible: Self.couldBeMisread(value) ? value.source : value.plain)
        }
    }

    private func add(_ style: Style, to line: inout TextBuffer, _ write: (inout TextBuffer) -> Void) {
        if line.count > start { line.put("  ") }
        line.put(in: style, if: usesColours, write)
    }

    /// Whether a string needs its quotes.
    private static func couldBeMisread(_ value: JSONView) -> Bool {
        value.plain.isEmpty || value.equals("null")
            || value.plain.containsByte { $0.within("\0", " ") | $0.equal(to: "\"") }
    }
}
