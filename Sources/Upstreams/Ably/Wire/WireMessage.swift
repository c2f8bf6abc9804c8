import Codecs
import ProxyProtocol

/// A message as it came, before its payload is decoded.
final class WireMessage {
    let id: String?
    let name: String?
    let timestamp: Int?
    /// Whether it tells of a change to an earlier message, and if so its `version` as JSON.
    let changeVersion: String?
    /// Only messages that can be edited have a serial.
    let isEditable: Bool
    let isEphemeral: Bool
    let isDelta: Bool
    let deltaBase: String?
    let payload: Payload
    /// What apps get besides the payload.
    let details: WrittenObject

    private static let actions = [1: "update", 2: "delete", 3: "meta", 4: "summary", 5: "append"]

    /// `index` is its place in the frame.
    init?(_ item: JSONNode, at index: Int, defaults: ItemDefaults) {
        guard let members = item.members else { return nil }
        var id: JSONNode?
        var name: JSONNode?
        var data: JSONNode?
        var encoding: JSONNode?
        var action: JSONNode?
        var clientID: JSONNode?
        var connectionID: JSONNode?
        var timestamp: JSONNode?
        var extras: JSONNode?
        var serial: JSONNode?
        var version: JSONNode?
        var annotations: JSONNode?
        for (key, value) in members {
            switch key {
            case "id": id = value.unlessNull
            case "name": name = value
            case "data": data = value
            case "encoding": encoding = value
            case "action": action = value
            case "clientId": clientID = value.unlessNull
            case "connectionId": connectionID = value.unlessNull
            case "timestamp": timestamp = value.unlessNull
            case "extras": extras = value.unlessNull
            case "serial": serial = value.unlessNull
            case "version": version = value.unlessNull
            case "annotations": annotations = value.unlessNull
            default: break
            }
        }
        self.id = id == nil ? defaults.id(at: index) : id?.string
        self.name = name?.string
        (timestamp, connectionID) = (timestamp ?? defaults.timestamp, connectionID ?? defaults.connectionID)
        self.timestamp = timestamp?.int
        let change = action?.int.flatMap { $0 == 0 ? nil : Self.actions[$0] ?? String($0) }
        changeVersion = change == nil ? nil : (version?.json ?? .null).text
        (isEditable, isEphemeral) = (serial != nil, extras?["ephemeral"]?.bool == true)
        (isDelta, deltaBase) = (extras?["delta"] != nil, extras?["delta"]?["from"]?.string)
        payload = Payload(data: data, encoding: encoding?.string)
        details = WrittenObject { out in
            @inline(__always) func put(_ head: StaticString, _ value: JSONNode?) {
                guard let value else { return }
                out.put(head)
                out.put(node: value)
                out.put(",")
            }
            put(#""clientId":"#, clientID)
            put(#""connectionId":"#, connectionID)
            put(#""timestamp":"#, timestamp)
            put(#""extras":"#, extras)
            put(#""serial":"#, serial)
            put(#""version":"#, version)
            put(#""annotations":"#, annotations)
            if let change { out.put(members: ["action": .string(change)] as JSONObject) }
        }
    }
}
