import ProxyProtocol

/// An event, with its line if that has more to say about the stream: a cursor, or why it is stale.
package struct Delivery {
    var event: Event
    var line: Line?

    var cursor: String? {
        switch event {
        case .update(let update): update.cursor
        case .message(let message): message.cursor
        default: line?["cursor"]?.string
        }
    }

    /// Whether it is the last of a stream that was read `until` some time.
    var isEnd: Bool { if case .other("end", _) = event { true } else { false } }
}

extension Delivery {
    /// Nil for a line that is no event.
    package init?(reading view: JSONView) {
        guard case .event(let event, let line) = try? Incoming(view) else { return nil }
        self.init(event: event, line: line)
    }
}

/// Sorts a line from the daemon.
enum Incoming {
    case event(Event, Line? = nil)
    case subscriptionFailed(ClientError)
    case answer(Answer)

    struct Answer {
        var id: Int?
        var isLast: Bool
        var isFailure: Bool
        var line: Line
    }

    /// Throws if the line lacks a key that its kind must have.
    init(_ view: JSONView) throws {
        var line: Line { Line(bytes: Array(view.source)) }
        func text(_ key: StaticString) throws -> String { try required(view[key]?.string) }

        guard let name = view["event"] else {
            guard view.kind == .object else { throw JSONScanner.Invalid() }
            let (isLast, isFailure) = (view["more"]?.bool != true, view["ok"]?.bool == false)
            self = .answer(Answer(id: view["id"]?.int, isLast: isLast, isFailure: isFailure, line: line))
            return
        }
        switch name.text {
        case "update": self = .event(.update(try Update(view)))
        case "message":
            let message = try Message(
                channel: text("channel"), name: view["name"]?.string, time: required(view["time"]?.int),
                messageID: view["messageId"]?.string, cursor: view["cursor"]?.string, line: line)
            self = .event(.message(message))
        case "snapshot-end": self = .event(.snapshotEnd(item: try text("item")), line)
        case "snapshot-clear" where view["channel"] != nil:
            self = .event(.presenceClear(channel: try text("channel")), line)
        case "snapshot-clear": self = .event(.snapshotClear(item: try text("item")), line)
        case "gap": self = .event(.gap(lost: view["lost"]?.int, reason: GapReason(rawValue: try text("reason"))), line)
        case "call":
            let (number, data) = (try required(view["call"]?.int), view["data"]?.string ?? "")
            self = .event(.call(Call(number: number, function: try text("function"), data: data)))
        case "subscription":
            let state = try required(SubscriptionState(rawValue: text("state")))
            self = state == .failed ? .subscriptionFailed(ClientError(in: line)) : .event(.subscription(state), line)
        case "presence":
            let action = try required(PresenceAction(rawValue: text("action")))
            let presence = try Presence(channel: text("channel"), action: action, member: text("member"), line: line)
            self = .event(.presence(presence), presence.line)
        case "state":
            let state = try required(ConnectionState(rawValue: text("state")))
            self = .event(.state(server: try text("server"), state, line))
        case "property":
            self = .event(try .property(server: text("server"), name: text("name"), value: line["value"] ?? .null))
        case let other: self = .event(.other(name: other, line), line)
        }
    }
}

extension Update {
    fileprivate init(_ view: JSONView) throws {
        item = try required(view["item"]?.string)
        time = try required(view["time"]?.int)
        snapshot = view["snapshot"]?.bool ?? true
        (key, command, cursor) = (view["key"]?.string, view["command"]?.string, view["cursor"]?.string)
        let members = try required(view["fields"]).members
        fields = Dictionary(minimumCapacity: members.count { _ in true })
        for (name, value) in members { fields.updateValue(value.string, forKey: name.text) }
        changed = view["changed"]?.elements.map(\.text) ?? []
    }
}

private func required<Value>(_ value: Value?) throws -> Value {
    guard let value else { throw JSONScanner.Invalid() }
    return value
}
