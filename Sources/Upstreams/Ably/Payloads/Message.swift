import ProxyProtocol
import UpstreamAPI

/// A message that has been received and decoded.
struct Message: Codable {
    var id: String?
    var name: String?
    /// On the server's clock.
    var timestamp: Int?
    /// Unique to this message, unlike `id`, which an update or deletion may share with its original.
    var identity: String?
    /// False for what history never holds, such as occupancy reports.
    var isStored: Bool
    var body: JSONObject
    /// Roughly the memory that it takes.
    var size: Int

    private static let actions = [1: "update", 2: "delete", 3: "meta", 4: "summary", 5: "append"]

    init(_ item: JSONObject, payload: Payload, cipherKey: [UInt8]?) {
        id = item["id"]?.string
        name = item["name"]?.string
        timestamp = item["timestamp"]?.int
        let action = item["action"]?.int.flatMap { $0 == 0 ? nil : Self.actions[$0] ?? String($0) }
        identity = id.map { action == nil ? $0 : "\($0) \(item["version"] ?? .null)" }
        isStored = action == nil && name?.hasPrefix("[meta]") != true && item["extras"]?["ephemeral"]?.bool != true
        body = payload.decoded(cipherKey: cipherKey).fields
        if body["data"] == nil { body["data"] = .null }
        size = 256 + payload.size + (id?.utf8.count ?? 0) + (name?.utf8.count ?? 0)
        for key in ["clientId", "connectionId", "timestamp", "extras", "serial", "version", "annotations"] {
            guard let value = item[key] else { continue }
            body.members.append(JSONObject.Member(key: key, value: value))
            size += Payload(.json(value)).size
        }
        body["action"] = action.map(JSON.string)
    }

    /// Only messages that can be edited have a serial.
    var isEditable: Bool { body["serial"] != nil }

    /// One part of a `history` reply.
    var json: JSON {
        .object(["name": JSON(name), "messageId": JSON(id), "time": timestamp.map { JSON($0) } ?? .null] + body)
    }

    func event(isPast: Bool, origin: ClientID?) -> ChannelMessage {
        var event = ChannelMessage(
            name: name, messageID: id, time: isPast ? timestamp : nil, body: body, origin: origin)
        event.isEditable = isEditable
        return event
    }
}

/// Decodes a channel's live messages, each of which may be a delta against the one before.
struct DeltaDecoder: Codable {
    private var baseID: String?
    private var base: Payload?

    /// Nil, and no change, if a delta does not apply. `limit` bounds what the whole frame may expand to.
    mutating func decode(_ items: [JSONObject], cipherKey: [UInt8]?, limit: Int) -> [Message]? {
        var (next, room) = (self, limit)
        var messages: [Message] = []
        for item in items {
            var payload = Payload(wire: item)
            if payload.steps.last == "vcdiff" {
                guard let from = item["extras"]?["delta"]?["from"]?.string, from == next.baseID,
                    let delta = payload.bytes, let source = next.base?.bytes,
                    let target = try? VCDIFF.apply(delta, to: source, limit: room)
                else { return nil }
                room -= target.count
                payload.content = .bytes(target)
                payload.steps.removeLast()
            } else if payload.steps.contains("vcdiff") {
                return nil
            }
            (next.baseID, next.base) = (item["id"]?.string, payload)
            messages.append(Message(item, payload: payload, cipherKey: cipherKey))
        }
        self = next
        return messages
    }
}
