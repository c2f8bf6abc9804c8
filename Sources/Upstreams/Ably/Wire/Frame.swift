import Codecs
import ProxyProtocol

/// One ProtocolMessage.
struct Frame: Codable {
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

    var fields: JSONObject

    init(_ action: Action, _ fields: JSONObject = [:]) { self.fields = ["action": JSON(action.rawValue)] + fields }

    init?(parsing bytes: Span<UInt8>) {
        let value = try? JSONReader.parse(bytes, maxDepth: Self.maxDepth, replacingLoneSurrogates: true)
        guard let object = value?.object else { return nil }
        fields = object
    }

    /// Nil for an action that a later version of the protocol added.
    var action: Action? { fields["action"]?.int.flatMap(Action.init) }
    var channel: ChannelName? { fields["channel"]?.string.map(ChannelName.init(unchecked:)) }
    var channelSerial: String? { fields["channelSerial"]?.string }
    var connectionKey: String? { (fields["connectionDetails"]?["connectionKey"] ?? fields["connectionKey"])?.string }
    var flags: Flags { Flags(rawValue: fields["flags"]?.int ?? 0) }

    /// The action's name, for the log.
    var label: String { action.map { "\($0)".uppercased() } ?? "an unknown action" }

    /// The frame's messages or presence messages, with the fields that they inherit from the frame filled in.
    func items(_ key: String) -> [JSONObject] {
        (fields[key]?.array ?? []).enumerated().compactMap { index, value in
            guard var item = value.object else { return nil }
            if item["id"] == nil, let id = inheritable("id") { item["id"] = .string("\(id):\(index)") }
            if item["connectionId"] == nil { item["connectionId"] = inheritable("connectionId").map(JSON.string) }
            if item["timestamp"] == nil { item["timestamp"] = timestamp }
            return item
        }
    }

    private var timestamp: JSON? { fields["timestamp"]?.int.map { JSON($0) } }

    /// Ignores a long value, since it would be copied into every item.
    private func inheritable(_ key: String) -> String? {
        fields[key]?.string.flatMap { $0.utf8.count <= 256 ? $0 : nil }
    }
}
