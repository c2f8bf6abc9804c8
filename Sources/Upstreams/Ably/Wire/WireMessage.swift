import Codecs
import ProxyProtocol

/// A message as it came. It points into its frame or page, and is valid only while that is being read.
struct WireMessage {
    let id: String?
    private(set) var timestamp: Int?
    private(set) var name, extras, serial, version: JSONNode?
    private var data, encoding, action, clientID, connectionID, annotations, ownTimestamp: JSONNode?

    private static let changes = [1: "update", 2: "delete", 3: "meta", 4: "summary", 5: "append"]

    /// `index` is its place in the frame.
    init?(_ item: JSONNode, at index: Int = 0, defaults: ItemDefaults = ItemDefaults()) {
        guard let members = item.members else { return nil }
        var ownID: JSONNode?
        for (key, value) in members {
            switch key {
            case "id": ownID = value.unlessNull
            case "name": name = value
            case "data": data = value
            case "encoding": encoding = value
            case "action": action = value
            case "clientId": clientID = value.unlessNull
            case "connectionId": connectionID = value.unlessNull
            case "timestamp": ownTimestamp = value.unlessNull
            case "extras": extras = value.unlessNull
            case "serial": serial = value.unlessNull
            case "version": version = value.unlessNull
            case "annotations": annotations = value.unlessNull
            default: break
            }
        }
        id = ownID == nil ? defaults.id(at: index) : ownID?.string
        timestamp = ownTimestamp == nil ? defaults.timestamp : ownTimestamp?.int
        connectionID = connectionID ?? defaults.connectionID
    }

    var payload: Payload { Payload(data: data, encoding: encoding?.string) }

    /// What has happened to an earlier message; nil for a new one.
    var change: String? { action?.int.flatMap { $0 == 0 ? nil : Self.changes[$0] ?? String($0) } }

    /// Writes the members that apps get besides the payload.
    func writeDetails(to out: inout JSONWriter) {
        @inline(__always) func put(_ head: StaticString, _ value: JSONNode?) {
            guard let value else { return }
            out.put(head)
            out.put(node: value)
            out.put(",")
        }
        put(#""clientId":"#, clientID)
        put(#""connectionId":"#, connectionID)
        put(#""timestamp":"#, ownTimestamp)
        if ownTimestamp == nil, let timestamp {
            out.put(#""timestamp":"#)
            out.put(timestamp)
            out.put(",")
        }
        put(#""extras":"#, extras)
        put(#""serial":"#, serial)
        put(#""version":"#, version)
        put(#""annotations":"#, annotations)
        if let change { out.put(members: ["action": .string(change)] as JSONObject) }
    }
}
