import Codecs
import ProxyProtocol
import UpstreamAPI

/// One message or presence change on its way to Ably. Each gets a frame of its own, so that it fails alone.
struct Outgoing: Codable {
    var channel: ChannelName
    var isPresence = false
    var item: JSONObject
    /// The size that Ably counts against `maxMessageSize`.
    var size: Int
    var waitsForConnection = true

    func frame(serial: Int) -> Frame {
        let members: [JSONObject.Member] = [
            .init(key: "channel", value: .string(channel.text)),
            .init(key: "msgSerial", value: .number(String(serial))),
            .init(key: isPresence ? "presence" : "messages", value: .array([.object(item)])),
        ]
        return Frame(isPresence ? .presence : .message, JSONObject(members: members))
    }
}

/// A checked `send` operation.
struct SendRequest {
    let outgoing: Outgoing
    let messageID: String
    /// Nil if the request does not say.
    let waitsForConnection: Bool?
    let deadline: Instant?

    init(_ operation: Operation, in environment: Environment) throws(ProxyError) {
        var options = operation.arguments
        let channel = try ChannelName(options.requiredString("channel"))
        let payload = try options.payload(for: channel, in: environment)
        let (name, clientID) = (try options.string("name"), try options.string("clientId"))
        let extras = try options.extras()
        messageID = try options.string("messageId") ?? Base64.encode(environment.context.randomBytes(12)) + ":0"
        guard (1...256).contains(messageID.utf8.count) else {
            throw options.error("messageId", "must be 1 to 256 bytes")
        }
        waitsForConnection = try options.bool("queue")
        deadline = try options.positiveDuration("timeout").map { environment.now + $0 }
        // Sends are always kept in order, which satisfies any sequence.
        _ = try options.string("sequence")
        try options.finish()

        var item = JSONObject()
        item.members.reserveCapacity(4)
        item.members.append(.init(key: "id", value: .string(messageID)))
        item.members += payload.fields.members
        if let name { item["name"] = .string(name) }
        if let clientID { item["clientId"] = .string(clientID) }
        if let extras { item["extras"] = extras }
        let size = payload.size + (name?.utf8.count ?? 0) + (clientID?.utf8.count ?? 0) + (extras?.bytes.count ?? 0)
        outgoing = Outgoing(channel: channel, item: item, size: size)
    }
}
