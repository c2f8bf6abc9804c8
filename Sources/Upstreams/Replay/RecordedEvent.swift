import Codecs
import ProxyProtocol
import UpstreamAPI

/// Reads one line of a recording, as far as it can be played, and says what of it cannot.
struct RecordedEvent {
    private static let kinds = [
        "update", "snapshot-end", "snapshot-clear", "gap", "subscription", "message", "presence", "row-error",
    ]

    private var problem: String?
    private let event: JSONNode
    private let members: JSONNode.Members
    private let recording: Recording
    /// The members that most lines have.
    private var at, kind, item, fields, snapshot, key, command: JSONNode?

    /// Nil unless it is an object. `problem` is the first thing that is wrong with the line.
    static func read(_ event: JSONNode, in recording: Recording)
        -> (time: Duration, entry: Recording.Entry, problem: String?)?
    {
        guard let members = event.members else { return nil }
        var reader = RecordedEvent(event, members: members, in: recording)
        let (entry, time) = (reader.readEntry(), reader.readTime())
        if case .ignored = entry { return (.zero, entry, reader.problem) }
        return (time, entry, reader.problem)
    }

    private init(_ event: JSONNode, members: JSONNode.Members, in recording: Recording) {
        (self.event, self.members, self.recording) = (event, members, recording)
        for (name, value) in members {
            switch name {
            case "at": at = value.unlessNull
            case "event": kind = value
            case "item": item = value
            case "fields": fields = value
            case "snapshot": snapshot = value.unlessNull
            case "key": key = value
            case "command": command = value
            default: break
            }
        }
    }

    private mutating func readTime() -> Duration {
        if let milliseconds = at?.double, milliseconds >= 0 {
            return Duration(clampingMilliseconds: Int(min(milliseconds, 1e15)))
        } else if at != nil {
            note("\"at\" must be a number of milliseconds, so the line is played without a pause")
        } else {
            noteSlip(for: "at")
        }
        return .zero
    }

    private mutating func readEntry() -> Recording.Entry {
        guard let written = kind?.string else { return damaged("\"event\" must be a string") }
        let kind = written == "update" ? written : written.trimmed.lowercased()
        switch kind {
        case "update": return readUpdate()
        case "snapshot-end": return .snapshotEnd
        case "snapshot-clear":
            guard case .table = recording.subject else { return .presenceClear }
            guard let name = item?.string else { return damaged("snapshot-clear needs \"item\", a string") }
            return .snapshotClear(item: position(ofItem: name))
        case "gap":
            let lost = event["lost"]?.int.flatMap { (0...1 << 40).contains($0) ? $0 : nil }
            if lost == nil, event["lost"] != nil { note("\"lost\" must be a count or null, so the gap has no count") }
            return .gap(lost: lost == 0 ? nil : lost)
        case "subscription":
            let state: SubscriptionState? = choice("state")
            return .flow(isStale: state == .stale || state == .failed)
        case "message": return readMessage()
        case "presence": return readPresence()
        // The daemon makes row errors itself, so recorded ones are skipped.
        case "row-error": return .ignored
        default:
            note(
                "the event \(kind.quoted) is unknown and is skipped; \(Suggestion.advice(for: kind, among: Self.kinds))"
            )
            return .ignored
        }
    }

    private mutating func readUpdate() -> Recording.Entry {
        guard let name = item?.string else { return damaged("an update needs \"item\", a string") }
        let item = position(ofItem: name)
        guard let fields = fields?.members else { return damaged("an update needs \"fields\", an object") }
        guard case .table(let mode, _, _) = recording.subject else {
            note("the recording is of a channel, so its updates are skipped")
            return .ignored
        }
        let values = FieldRow(fieldCount: recording.fields.count, spare: min(event.source.count, 600))
        @inline(__always) func set(_ field: Int?, to value: JSONNode?) {
            guard let field, let value else { return }
            if let text = value.utf8 {
                values.set(field, to: text)
            } else {
                values.set(field, to: value.unlessNull?.json.text)
            }
            values.mark(field)
        }
        var likely = 0
        for (name, value) in fields {
            let field = recording.fields.position(of: name.bytes, likely: likely)
            if let field { likely = field + 1 } else { noteUnlisted(name.text, "field", among: recording.fields) }
            set(field, to: value)
        }
        set(recording.keyField, to: key)
        set(recording.commandField, to: command)
        if snapshot == nil {
            noteSlip(for: "snapshot")
        } else if snapshot?.bool == nil {
            note("\"snapshot\" must be true or false, so the update counts as live")
        }
        if mode == .command { checkCommand(in: values) }
        return .update(item: item, values: values, isSnapshot: snapshot?.bool == true)
    }

    private mutating func checkCommand(in values: FieldRow) {
        guard let keyField = recording.keyField, let commandField = recording.commandField else { return }
        let command = values.text(commandField)?.trimmed.uppercased()
        values.set(commandField, to: command)
        if !["ADD", "UPDATE", "DELETE"].contains(command) { note("\"command\" must be ADD, UPDATE or DELETE") }
        if values.bytes(keyField) == nil { note("an update in COMMAND needs \"key\"") }
    }

    /// An item that the first line lacks gets a position that no feed has.
    private mutating func position(ofItem name: String) -> Int {
        if let position = recording.items.position(of: ExactString(name)) { return position }
        if case .table = recording.subject { noteUnlisted(name, "item", among: recording.items) }
        return -1
    }

    private mutating func readMessage() -> Recording.Entry {
        noteUnlessChannel()
        let (name, id) = (event["name"], event["messageId"])
        for (key, value) in [("name", name), ("messageId", id)] where value != nil && value?.utf8 == nil {
            note("\(key.quoted) must be a string, so it is left out")
        }
        var hasData = false
        let body = WrittenObject(expecting: event.source.count) { out in
            for (key, value) in members where !Self.isWrittenAfresh(key) && !("name" ~= key || "messageId" ~= key) {
                if "data" ~= key { hasData = true }
                out.put(string: key.bytes)
                out.put(":")
                out.put(node: value)
                out.put(",")
            }
            if !hasData { out.put(#""data":null,"#) }
        }
        if !hasData { note("a message needs \"data\", so it is played as null") }
        return .message(
            ChannelMessage(channel: event["channel"]?.string, name: name?.string, messageID: id?.string, body: body))
    }

    private mutating func readPresence() -> Recording.Entry {
        noteUnlessChannel()
        guard let member = event["member"]?.string else { return damaged("presence needs \"member\", a string") }
        guard let action: PresenceAction = choice("action") else { return .damaged }
        let key = JSON.array([.string(member), (event["connectionId"] ?? event["sessionId"])?.json ?? .null]).text
        let rest = members.filter { !Self.isWrittenAfresh($0.key) && !("action" ~= $0.key || "member" ~= $0.key) }
        let body = JSONObject(rest.map { ($0.text, $1.json) })
        return .presence(PresenceChange(action: action, key: ExactString(key), member: member, body: body))
    }

    /// Whether the daemon makes that member itself when it plays an event.
    private static func isWrittenAfresh(_ key: JSONNode.Key) -> Bool {
        switch key {
        case "at", "event", "sub", "cursor", "time", "channel", "snapshot", "rewind": true
        default: false
        }
    }

    private mutating func choice<Choice: RawRepresentable<String> & CaseIterable>(_ key: StaticString) -> Choice? {
        if let choice = (event[key]?.string?.trimmed.lowercased()).flatMap(Choice.init) { return choice }
        note("\(key.description.quoted) must be one of: \(Choice.allCases.map(\.rawValue).joined(separator: ", "))")
        return nil
    }

    // MARK: Problems

    private mutating func note(_ text: @autoclosure () -> String) { problem = problem ?? text() }

    private mutating func damaged(_ cause: String) -> Recording.Entry {
        problem = "\(cause), so the line is played as a gap"
        return .damaged
    }

    private mutating func noteUnlessChannel() {
        if case .table = recording.subject { note("the recording is of items, so its channel events are skipped") }
    }

    private mutating func noteUnlisted(_ name: String, _ kind: String, among known: NameIndex) {
        let advice = { Suggestion.advice(for: name, among: known.names.prefix(20).map(\.text)) }
        note("the \(kind) \(name.quoted) is not in the first line, so no app gets it; \(advice())")
    }

    /// Notes a key that differs only in letter case from an absent one, which would otherwise be ignored in silence.
    private mutating func noteSlip(for key: String) {
        let alike = members.lazy.filter { $0.key.bytes.count == key.utf8.count }.map(\.key.text)
        guard let slip = alike.first(where: { $0 != key && $0.lowercased() == key }) else { return }
        note("the key \(slip.quoted) is ignored; write it as \(key.quoted)")
    }
}
