import ProxyProtocol
import UpstreamAPI

/// Reads one line of a recording, as far as it can be played, and says what of it cannot.
struct RecordedEvent {
    private static let kinds = [
        "update", "snapshot-end", "snapshot-clear", "gap", "subscription", "message", "presence", "row-error",
    ]
    /// The members that the daemon writes afresh when it plays an event.
    private static let ownKeys: Set = ["at", "event", "sub", "cursor", "time", "channel", "snapshot", "rewind"]

    private(set) var time = Duration.zero
    private(set) var entry = Recording.Entry.ignored
    /// The first thing that is wrong with the line.
    private(set) var problem: String?
    private let event: JSONObject
    private let recording: Recording

    init(_ event: JSONObject, in recording: Recording) {
        self.event = event
        self.recording = recording
        entry = readEntry()
        if let milliseconds = event["at"]?.double, milliseconds >= 0 {
            time = Duration(clampingMilliseconds: Int(min(milliseconds, 1e15)))
        } else if event["at"] != nil {
            note("\"at\" must be a number of milliseconds, so the line is played without a pause")
        } else {
            noteSlip(for: "at")
        }
    }

    private mutating func readEntry() -> Recording.Entry {
        guard let kind = word("event") else { return damaged("\"event\" must be a string") }
        switch kind {
        case "update": return readUpdate()
        case "snapshot-end": return .snapshotEnd
        case "snapshot-clear":
            guard case .table = recording.subject else { return .presenceClear }
            guard let item = readItem() else { return damaged("snapshot-clear needs \"item\", a string") }
            return .snapshotClear(item: item)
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
        guard let item = readItem() else { return damaged("an update needs \"item\", a string") }
        guard let fields = event["fields"]?.object else { return damaged("an update needs \"fields\", an object") }
        guard case .table(let mode, _, let known) = recording.subject else {
            note("the recording is of a channel, so its updates are skipped")
            return .ignored
        }
        let tableFields: [ExactString] = mode == .command ? ["key", "command"] : []
        if let stray = fields.members.lazy.map({ ExactString($0.key) }).first(where: {
            !recording.fields.contains($0) && !tableFields.contains($0)
        }) {
            noteUnlisted(stray, "field", among: known)
        }
        if let snapshot = event["snapshot"], snapshot.bool == nil {
            note("\"snapshot\" must be true or false, so the update counts as live")
        } else {
            noteSlip(for: "snapshot")
        }
        let members = fields.members + event.members.filter { $0.key == "key" || $0.key == "command" }
        let pairs = members.map { (ExactString($0.key), $0.value.isNull ? nil : $0.value.string ?? $0.value.text) }
        var values = Dictionary(pairs) { $1 }
        if mode == .command {
            let command = (values["command"] ?? nil)?.trimmed.uppercased()
            if let command { values["command"] = command }
            if !["ADD", "UPDATE", "DELETE"].contains(command) { note("\"command\" must be ADD, UPDATE or DELETE") }
            if values["key"] ?? nil == nil { note("an update in COMMAND needs \"key\"") }
        }
        return .update(item: item, values: values, isSnapshot: event["snapshot"] == true)
    }

    private mutating func readItem() -> ExactString? {
        guard let item = event["item"]?.string.map({ ExactString($0) }) else { return nil }
        if case .table(_, let known, _) = recording.subject, !recording.items.contains(item) {
            noteUnlisted(item, "item", among: known)
        }
        return item
    }

    private mutating func readMessage() -> Recording.Entry {
        noteUnlessChannel()
        for key in ["name", "messageId"] where event[key] != nil && event[key]?.string == nil {
            note("\(key.quoted) must be a string, so it is left out")
        }
        var body = body(without: "name", "messageId")
        if !body.members.contains(where: { $0.key == "data" }) {
            note("a message needs \"data\", so it is played as null")
            body["data"] = .null
        }
        let (name, id) = (event["name"]?.string, event["messageId"]?.string)
        return .message(ChannelMessage(channel: event["channel"]?.string, name: name, messageID: id, body: body))
    }

    private mutating func readPresence() -> Recording.Entry {
        noteUnlessChannel()
        guard let member = event["member"]?.string else { return damaged("presence needs \"member\", a string") }
        guard let action: PresenceAction = choice("action") else { return .damaged }
        let key = JSON.array([.string(member), event["connectionId"] ?? event["sessionId"] ?? .null]).text
        let rest = body(without: "action", "member")
        return .presence(PresenceChange(action: action, key: ExactString(key), member: member, body: rest))
    }

    private func body(without keys: String...) -> JSONObject {
        JSONObject(members: event.members.filter { !Self.ownKeys.contains($0.key) && !keys.contains($0.key) })
    }

    private func word(_ key: String) -> String? { event[key]?.string?.trimmed.lowercased() }

    private mutating func choice<Choice: RawRepresentable<String> & CaseIterable>(_ key: String) -> Choice? {
        if let choice = word(key).flatMap(Choice.init) { return choice }
        note("\(key.quoted) must be one of: \(Choice.allCases.map(\.rawValue).joined(separator: ", "))")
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

    private mutating func noteUnlisted(_ name: ExactString, _ kind: String, among known: [ExactString]) {
        let advice = { Suggestion.advice(for: name.text, among: known.prefix(20).map(\.text)) }
        note("the \(kind) \(name.text.quoted) is not in the first line, so no app gets it; \(advice())")
    }

    /// Notes a key that differs only in letter case, which would otherwise be ignored in silence.
    private mutating func noteSlip(for key: String) {
        guard event[key] == nil, let slip = event.members.first(where: { $0.key != key && $0.key.lowercased() == key })
        else { return }
        note("the key \(slip.key.quoted) is ignored; write it as \(key.quoted)")
    }
}
