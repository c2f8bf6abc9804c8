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
    /// Among them `end`, the last event of a stream that is read `until` some time.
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
        guard line["encoding"] == "base64", let text = data.string else { return nil }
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
