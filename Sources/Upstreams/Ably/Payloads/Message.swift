import Codecs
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
    var isEditable: Bool?
    var body: WrittenObject
    /// Roughly the memory that it takes.
    var size: Int

    init(_ item: WireMessage, payload: Payload, cipherKey: [UInt8]?) {
        (id, name, timestamp) = (item.id, item.name?.string, item.timestamp)
        // Only messages that can be edited have a serial.
        isEditable = item.serial != nil
        let isChange = item.change != nil
        identity = isChange ? id.map { "\($0) \(item.version?.json ?? .null)" } : id
        isStored =
            !isChange && item.name?.utf8?.starts(with: "[meta]".utf8) != true
            && item.extras?["ephemeral"]?.bool != true
        let payload = payload.decoded(cipherKey: cipherKey)
        body = WrittenObject(expecting: payload.size) {
            payload.write(to: &$0)
            item.writeDetails(to: &$0)
        }
        size = 256 + body.bytes.count + (id?.utf8.count ?? 0) + (name?.utf8.count ?? 0)
    }

    /// One part of a `history` reply.
    var json: JSON {
        .object(["name": JSON(name), "messageId": JSON(id), "time": timestamp.map { JSON($0) } ?? .null] + body.object)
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
    mutating func decode(_ frame: Frame, cipherKey: [UInt8]?, limit: Int) -> (messages: [Message], hasDelta: Bool)? {
        guard let items = frame.messages else { return ([], false) }
        var (next, room, hasDelta) = (self, limit, false)
        var messages: [Message] = []
        for (index, node) in items.enumerated() {
            guard let item = WireMessage(node, at: index, defaults: frame.defaults) else { continue }
            if item.extras?["delta"] != nil { hasDelta = true }
            var payload = item.payload
            if payload.steps.contains("vcdiff") {
                payload = payload.withoutTransportEncoding
                guard payload.steps.last == "vcdiff", let from = item.extras?["delta"]?["from"]?.string,
                    from == next.baseID,
                    let delta = payload.bytes, let source = next.base?.withoutTransportEncoding.bytes,
                    let target = try? VCDIFF.apply(delta, to: source, limit: room)
                else { return nil }
                room -= target.count
                payload.content = .bytes(target)
                payload.steps.removeLast()
            }
            (next.baseID, next.base) = (item.id, payload)
            messages.append(Message(item, payload: payload, cipherKey: cipherKey))
        }
        self = next
        return (messages, hasDelta)
    }
}
