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
    /// A received frame has the members below as properties, and not here.
    var fields: JSONObject
    private(set) var channel: ChannelName?
    private(set) var channelSerial: String?
    /// These two are valid only within `read`.
    private(set) var messages: JSONNode.Elements?
    private(set) var defaults = ItemDefaults()
    /// With the fields that they inherit from the frame filled in.
    private(set) var presence: [JSONObject] = []

    /// A frame to be sent.
    init(_ action: Action, _ fields: JSONObject = [:]) {
        (self.action, self.fields) = (action, ["action": JSON(action.rawValue)] + fields)
    }

    /// Returns false, and does not call `use`, unless the bytes are a JSON object.
    static func read(_ bytes: Span<UInt8>, use: (Frame) -> Void) -> Bool {
        let wasUsed = try? JSONReader.read(bytes, maxDepth: maxDepth, replacingLoneSurrogates: true) { root in
            Frame(root).map(use) != nil
        }
        return wasUsed == true
    }

    private init?(_ root: JSONNode) {
        guard let members = root.members else { return nil }
        (action, fields) = (root["action"]?.int.flatMap(Action.init), JSONObject())
        var presenceList: JSONNode?
        for (key, value) in members {
            switch key {
            case "action": continue
            case "channel": channel = value.string.map(ChannelName.init(unchecked:))
            case "channelSerial": channelSerial = value.string
            case "messages": messages = value.elements
            case "presence": presenceList = value
            default:
                // A frame of messages has no other use for what they inherit.
                if defaults.take(key, value), action == .message { continue }
                fields.members.append(JSONObject.Member(key: key.text, value: value.json))
            }
        }
        if let items = presenceList?.elements {
            presence = items.enumerated().compactMap { [defaults] in defaults.fill($1.json.object, at: $0) }
        }
    }

    var connectionKey: String? { (fields["connectionDetails"]?["connectionKey"] ?? fields["connectionKey"])?.string }
    var flags: Flags { Flags(rawValue: fields["flags"]?.int ?? 0) }

    /// The action's name, for the log.
    var label: String { action.map { "\($0)".uppercased() } ?? "an unknown action" }
}
