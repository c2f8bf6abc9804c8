import Codecs
import ProxyProtocol

/// One ProtocolMessage.
struct Frame {
    enum Action: Int {
        case heartbeat = 0
        case ack, nack
        case connected = 4
        case disconnected = 6
        case close, closed, error, attach, attached, detach, detached, presence, message, sync, auth
    }

    struct Flags: OptionSet, Equatable, Codable {
        let rawValue: Int

        static let hasPresence = Flags(rawValue: 1 << 0)
        static let hasBacklog = Flags(rawValue: 1 << 1)
        static let resumed = Flags(rawValue: 1 << 2)
        static let presence = Flags(rawValue: 1 << 16)
        static let publish = Flags(rawValue: 1 << 17)
        static let subscribe = Flags(rawValue: 1 << 18)
        static let presenceSubscribe = Flags(rawValue: 1 << 19)
        static let modes: Flags = [.presence, .publish, .subscribe, .presenceSubscribe]

        /// If the server names no modes, all are granted.
        func grants(_ mode: Flags) -> Bool { isDisjoint(with: .modes) || contains(mode) }
    }

    /// Generous, since a publisher may nest anything in `extras`.
    static let maxDepth = 256

    /// Nil for an action that a later version of the protocol added.
    let action: Action?
    /// Without `messages`.
    var fields: JSONObject
    private(set) var messages: [WireMessage] = []

    init(_ action: Action, _ fields: JSONObject = [:]) {
        (self.action, self.fields) = (action, ["action": JSON(action.rawValue)] + fields)
    }

    init?(parsing bytes: Span<UInt8>) {
        let frame = try? JSONReader.read(bytes, maxDepth: Self.maxDepth, replacingLoneSurrogates: true, use: Frame.init)
        guard let frame else { return nil }
        self = frame
    }

    private init?(_ root: JSONNode) {
        guard let members = root.members else { return nil }
        var list: JSONNode?
        fields = JSONObject()
        fields.members.reserveCapacity(min(members.underestimatedCount, 16))
        for (key, value) in members {
            if "messages" ~= key {
                list = value
            } else {
                fields.members.append(.init(key: key.text, value: value.json))
            }
        }
        action = root["action"]?.int.flatMap(Action.init)
        guard let items = list?.elements else { return }
        let defaults = ItemDefaults(fields)
        messages = items.enumerated().compactMap { WireMessage($1, at: $0, defaults: defaults) }
    }

    var channel: ChannelName? { fields["channel"]?.string.map(ChannelName.init(unchecked:)) }
    var channelSerial: String? { fields["channelSerial"]?.string }
    var connectionKey: String? { (fields["connectionDetails"]?["connectionKey"] ?? fields["connectionKey"])?.string }
    var flags: Flags { Flags(rawValue: fields["flags"]?.int ?? 0) }

    /// The action's name, for the log.
    var label: String { action.map { "\($0)".uppercased() } ?? "an unknown action" }

    /// The frame's presence messages, with the fields that they inherit filled in.
    var presence: [JSONObject] {
        let defaults = ItemDefaults(fields)
        return (fields["presence"]?.array ?? []).enumerated().compactMap { index, value in
            guard var item = value.object else { return nil }
            if item["id"] == nil { item["id"] = defaults.id(at: index).map(JSON.string) }
            if item["connectionId"] == nil { item["connectionId"] = defaults.connectionID.map(JSON.string) }
            if item["timestamp"] == nil { item["timestamp"] = defaults.timestamp.map { JSON($0) } }
            return item
        }
    }
}

/// What a frame's messages and presence messages inherit from it.
struct ItemDefaults {
    let connectionID: String?
    let timestamp: Int?
    private let frameID: String?

    init(_ fields: JSONObject = [:]) {
        // A long value is ignored, since it would be copied into every item.
        func short(_ key: String) -> String? { fields[key]?.string.flatMap { $0.utf8.count <= 256 ? $0 : nil } }
        (frameID, connectionID, timestamp) = (short("id"), short("connectionId"), fields["timestamp"]?.int)
    }

    func id(at index: Int) -> String? {
        guard let frameID else { return nil }
        var id = JSONWriter()
        id.put(raw: frameID)
        id.put(":")
        id.put(index)
        return id.text
    }
}
