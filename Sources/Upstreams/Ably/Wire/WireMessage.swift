import Codecs
import ProxyProtocol

/// A message as it came, before its payload is decoded.
struct WireMessage {
    private(set) var id: String?
    private(set) var name: String?
    private(set) var timestamp: Int?
    /// What has happened to an earlier message; nil for a new one.
    private(set) var action: String?
    /// As JSON, if there is an `action`.
    private(set) var version = "null"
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
        self.timestamp = timestamp == nil ? defaults.timestamp : timestamp?.int
        let change = action?.int.flatMap { $0 == 0 ? nil : Self.actions[$0] ?? String($0) }
        self.action = change
        if change != nil, let version { self.version = version.json.text }
        (isEditable, isEphemeral) = (serial != nil, extras?["ephemeral"]?.bool == true)
        (isDelta, deltaBase) = (extras?["delta"] != nil, extras?["delta"]?["from"]?.string)
        payload = Payload(data: data, encoding: encoding?.string)
        details = WrittenObject { out in
            func put(_ head: StaticString, _ value: JSONNode?, or inherited: JSON? = nil) {
                guard value != nil || inherited != nil else { return }
                out.put(head)
                if let value { out.put(node: value) } else if let inherited { out.put(json: inherited) }
                out.put(",")
            }
            put(#""clientId":"#, clientID)
            put(#""connectionId":"#, connectionID, or: defaults.connectionID.map(JSON.string))
            put(#""timestamp":"#, timestamp, or: defaults.timestamp.map { JSON($0) })
            put(#""extras":"#, extras)
            put(#""serial":"#, serial)
            put(#""version":"#, version)
            put(#""annotations":"#, annotations)
            put(#""action":"#, nil, or: change.map(JSON.string))
        }
    }
}
