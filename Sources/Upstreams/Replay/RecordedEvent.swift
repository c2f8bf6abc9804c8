import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Reads one line of a recording, as far as it can be played, and says what of it cannot.
struct RecordedEvent {
    private static let kinds = [
        "update", "snapshot-end", "snapshot-clear", "gap", "subscription", "message", "presence", "row-error",
    ]

    /// The first thing that is wrong with the line.
    private(set) var problem: String?
    private(set) var topic: Int?
    /// The milliseconds since the recording began, and the Unix milliseconds that the line itself gives.
    private(set) var at: Double
    private(set) var time: Double?

    private let event: JSONNode
    private let members: JSONNode.Members
    private let part: Catalog.Part
    private let values: LineValues
    /// The members that most lines have.
    private var kind, item, fields, snapshot, key, command: JSONNode?

    /// Nil unless it is an object. An update is read into `values`.
    init?(_ event: JSONNode, of part: Catalog.Part, values: LineValues, notBefore earliest: Double) {
        guard let members = event.members else { return nil }
        (self.event, self.members, self.part, self.values, at) = (event, members, part, values, earliest)
        var written: JSONNode?
        for (name, value) in members {
            switch name {
            case "at": written = value.unlessNull
            case "event": kind = value
            case "item": item = value
            case "fields": fields = value
            case "snapshot": snapshot = value.unlessNull
            case "time": time = value.double.flatMap { Recording.times.contains($0) ? $0 : nil }
            case "key": key = value
            case "command": command = value
            default: break
            }
        }
        if let milliseconds = written?.double, milliseconds >= 0 {
            at = max(earliest, min(milliseconds, Recording.times.upperBound))
        } else if written != nil {
            note("\"at\" must be a number of milliseconds, so the line is played without a pause")
        } else {
            noteSlip(for: "at")
        }
    }

    private var recording: Recording { part.recording }
    var recordedTime: Int { Int(time ?? part.startedAt + at) }

    mutating func readEntry() -> Entry {
        guard let written = kind?.string else { return damaged("\"event\" must be a string") }
        let kind = written == "update" ? written : written.trimmed.lowercased()
        switch kind {
        case "update": return readUpdate()
        case "snapshot-end":
            topic = item?.utf8.flatMap { recording.names.position(of: $0, likely: 0) }.map { part.topics[$0] }
            return .snapshotEnd
        case "snapshot-clear":
            if recording.mode == nil {
                findChannel()
            } else {
                guard let name = item?.utf8 else { return damaged("snapshot-clear needs \"item\", a string") }
                findTopic(named: name)
            }
            return .snapshotClear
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

    private mutating func readUpdate() -> Entry {
        guard let name = item?.utf8 else { return damaged("an update needs \"item\", a string") }
        guard let fields = fields?.members else { return damaged("an update needs \"fields\", an object") }
        guard let mode = recording.mode else {
            note("the recording is of a channel, so its updates are skipped")
            return .ignored
        }
        findTopic(named: name)
        let (values, row, known, numbers) = (values, values.row, recording.fields, part.fields)
        values.begin(recordedTime: recordedTime)
        @inline(__always) func set(_ field: Int?, to value: JSONNode?) {
            guard let field, let value else { return }
            values.give(field)
            if let text = value.utf8 {
                row.set(field, to: text)
            } else {
                row.set(field, to: value.unlessNull?.json.text)
            }
        }
        var likely = 0
        for (name, value) in fields {
            guard let field = known.position(of: name.bytes, likely: likely) else {
                noteUnlisted(name.text, "field", among: known)
                continue
            }
            likely = field + 1
            set(numbers[field], to: value)
        }
        set(part.keyField, to: key)
        set(part.commandField, to: command)
        if snapshot == nil {
            noteSlip(for: "snapshot")
        } else if snapshot?.bool == nil {
            note("\"snapshot\" must be true or false, so the update counts as live")
        }
        if mode == .command { checkCommand() }
        return .update(values, isSnapshot: snapshot?.bool == true)
    }

    private mutating func checkCommand() {
        let command = values.text(part.commandField)?.trimmed.uppercased()
        if let command, let field = part.commandField { values.row.set(field, to: command) }
        if !["ADD", "UPDATE", "DELETE"].contains(command) { note("\"command\" must be ADD, UPDATE or DELETE") }
        if values.text(part.keyField) == nil { note("an update in COMMAND needs \"key\"") }
    }

    private mutating func findTopic(named name: JSONNode.Bytes) {
        topic = recording.names.position(of: name, likely: 0).map { part.topics[$0] }
        if topic == nil { noteUnlisted(String(decoding: name, as: UTF8.self), "item", among: recording.names) }
    }

    private mutating func findChannel() {
        guard recording.mode == nil else { return note("the recording is of items, so its channel events are skipped") }
        topic = part.topics[0]
    }

    private mutating func readMessage() -> Entry {
        findChannel()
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
            out.put(#""recordedTime":"#)
            out.put(recordedTime)
            out.put(",")
        }
        if !hasData { note("a message needs \"data\", so it is played as null") }
        return .message(
            ChannelMessage(channel: event["channel"]?.string, name: name?.string, messageID: id?.string, body: body))
    }

    private mutating func readPresence() -> Entry {
        guard let member = event["member"]?.string else { return damaged("presence needs \"member\", a string") }
        guard let action: PresenceAction = choice("action") else { return .gap(lost: nil) }
        findChannel()
        let key = JSON.array([.string(member), (event["connectionId"] ?? event["sessionId"])?.json ?? .null]).text
        let rest = members.filter { !Self.isWrittenAfresh($0.key) && !("action" ~= $0.key || "member" ~= $0.key) }
        let body = JSONObject(rest.map { ($0.text, $1.json) } + [("recordedTime", JSON(recordedTime))])
        return .presence(PresenceChange(action: action, key: ExactString(key), member: member, body: body))
    }

    /// Whether the daemon makes that member itself when it plays an event.
    private static func isWrittenAfresh(_ key: JSONNode.Key) -> Bool {
        switch key {
        case "at", "event", "sub", "cursor", "time", "recordedTime", "channel", "snapshot", "rewind": true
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

    private mutating func damaged(_ cause: String) -> Entry {
        problem = "\(cause), so the line is played as a gap"
        return .gap(lost: nil)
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
