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
        var frame = Frame(
            isPresence ? .presence : .message, ["channel": JSON(channel.text), "msgSerial": JSON(serial)])
        frame.fields[isPresence ? "presence" : "messages"] = [.object(item)]
        return frame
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

        var item: JSONObject = ["id": JSON(messageID)] + payload.fields
        item["name"] = name.map(JSON.string)
        item["clientId"] = clientID.map(JSON.string)
        item["extras"] = extras
        let size = payload.size + (name?.utf8.count ?? 0) + (clientID?.utf8.count ?? 0) + (extras?.bytes.count ?? 0)
        outgoing = Outgoing(channel: channel, item: item, size: size)
    }
}
