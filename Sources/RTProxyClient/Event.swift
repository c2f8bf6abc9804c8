import FoundationEssentials
import ProxyProtocol

/// What a stream delivers. A subscription that fails throws instead.
public enum Event: Sendable {
    case subscription(SubscriptionState)
    case update(Update)
    case snapshotEnd(item: String)
    /// Forget what is known about the item.
    case snapshotClear(item: String)
    case message(Message)
    case presence(Presence)
    /// Forget the channel's members. The current ones follow.
    case presenceClear(channel: String)
    /// Events are missing here: `lost` of them, or an unknown number. The reason is nil if this library is too old
    /// to know it.
    case gap(lost: Int?, reason: GapReason?)
    case state(server: String, ConnectionState, Line)
    case property(server: String, name: String, value: JSON)
    case call(Call)
    case other(name: String, Line)
}

public struct Update: Sendable, Decodable, Equatable {
    public var item: String
    public var fields: [String: String?]
    public var changed: [String]
    public var snapshot: Bool
    /// When the daemon received it, in Unix milliseconds.
    public var time: Int
    public var key: String?
    public var command: String?
    public var cursor: String?

    /// A field's value; nil if it is null or was not asked for.
    public subscript(field: String) -> String? { fields[field] ?? nil }

    private enum CodingKeys: CodingKey { case item, fields, changed, snapshot, time, key, command, cursor }

    public init(from decoder: any Decoder) throws {
        let keys = try decoder.container(keyedBy: CodingKeys.self)
        item = try keys.decode(String.self, forKey: .item)
        fields = try keys.decode([String: String?].self, forKey: .fields)
        time = try keys.decode(Int.self, forKey: .time)
        // The values that `get` gives are a snapshot, without saying so.
        changed = try keys.decodeIfPresent([String].self, forKey: .changed) ?? []
        snapshot = try keys.decodeIfPresent(Bool.self, forKey: .snapshot) ?? true
        key = try keys.decodeIfPresent(String.self, forKey: .key)
        command = try keys.decodeIfPresent(String.self, forKey: .command)
        cursor = try keys.decodeIfPresent(String.self, forKey: .cursor)
    }
}

public struct Message: Sendable {
    public var channel: String
    public var name: String?
    /// Unix milliseconds.
    public var time: Int
    public var messageID: String?
    public var cursor: String?
    /// Has the sender and whatever else the protocol adds, and `decodeData` for a type of your own.
    public var line: Line

    public var data: JSON { line["data"] ?? .null }

    /// The payload of a binary message.
    public var bytes: [UInt8]? {
        let json = line.json
        guard json["encoding"] == "base64", let text = json["data"]?.string else { return nil }
        return Data(base64Encoded: text).map(Array.init)
    }
}

public struct Presence: Sendable {
    public var channel: String
    public var action: PresenceAction
    public var member: String
    public var line: Line

    public var data: JSON { line["data"] ?? .null }
}

/// A call of a registered function. Answer it with `respond` on the stream that it came from.
public struct Call: Sendable {
    public var number: Int
    public var function: String
    public var data: String
}

/// An event, with its line if that has more to say about the stream: a cursor, or why it is stale.
struct Delivery {
    var event: Event
    var line: Line?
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

    init(_ line: Line) throws { self = try line.decode(Head.self).incoming(line) }
}

/// Decodes a line in one pass, reading only the keys that its kind has.
private struct Head: Decodable {
    private enum Key: String, CodingKey {
        case event, id, ok, more, state, item, channel, name, time, messageId, cursor, action, member, lost, reason
        case server, call, function, data
    }

    let incoming: (Line) -> Incoming

    init(from decoder: any Decoder) throws {
        let keys = try decoder.container(keyedBy: Key.self)
        func need<Value: Decodable>(_ key: Key) throws -> Value { try keys.decode(Value.self, forKey: key) }
        func maybe<Value: Decodable>(_ key: Key) throws -> Value? { try keys.decodeIfPresent(Value.self, forKey: key) }
        func plain(_ event: Event) -> (Line) -> Incoming { { _ in .event(event) } }
        func withLine(_ event: Event) -> (Line) -> Incoming { { .event(event, $0) } }

        guard let name: String = try maybe(.event) else {
            let (id, ok, more): (Int?, Bool?, Bool?) = try (maybe(.id), maybe(.ok), maybe(.more))
            incoming = { .answer(.init(id: id, isLast: more != true, isFailure: ok == false, line: $0)) }
            return
        }
        switch name {
        case "update": incoming = plain(.update(try Update(from: decoder)))
        case "snapshot-end": incoming = plain(.snapshotEnd(item: try need(.item)))
        case "snapshot-clear" where keys.contains(.channel):
            incoming = plain(.presenceClear(channel: try need(.channel)))
        case "snapshot-clear": incoming = plain(.snapshotClear(item: try need(.item)))
        case "gap": incoming = withLine(.gap(lost: try maybe(.lost), reason: GapReason(rawValue: try need(.reason))))
        case "call":
            incoming = plain(.call(try Call(number: need(.call), function: need(.function), data: maybe(.data) ?? "")))
        case "subscription":
            let state: SubscriptionState = try need(.state)
            incoming = state == .failed ? { .subscriptionFailed(ClientError(in: $0)) } : withLine(.subscription(state))
        case "message":
            let (channel, time): (String, Int) = try (need(.channel), need(.time))
            let (name, id, cursor): (String?, String?, String?) = try (maybe(.name), maybe(.messageId), maybe(.cursor))
            incoming = {
                .event(
                    .message(.init(channel: channel, name: name, time: time, messageID: id, cursor: cursor, line: $0)))
            }
        case "presence":
            let (channel, member): (String, String) = try (need(.channel), need(.member))
            let action: PresenceAction = try need(.action)
            incoming = { .event(.presence(Presence(channel: channel, action: action, member: member, line: $0))) }
        case "state":
            let (server, state): (String, ConnectionState) = try (need(.server), need(.state))
            incoming = { .event(.state(server: server, state, $0)) }
        case "property":
            let (server, name): (String, String) = try (need(.server), need(.name))
            incoming = { .event(.property(server: server, name: name, value: $0["value"] ?? .null)) }
        default: incoming = { .event(.other(name: name, $0)) }
        }
    }
}
