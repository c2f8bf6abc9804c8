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
    /// From then on it may not be written again.
    var expiresAt: Instant?

    var action: Frame.Action { isPresence ? .presence : .message }

    func frame(serial: Int) -> [UInt8] {
        var frame = JSONWriter(expecting: size)
        frame.put(#"{"action":"#)
        frame.put(action.rawValue)
        frame.put(#","channel":"#)
        frame.put(string: channel.text)
        frame.put(#","msgSerial":"#)
        frame.put(serial)
        frame.put(isPresence ? #","presence":["# : #","messages":["#)
        frame.put(json: .object(item))
        frame.put("]}")
        return frame.bytes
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
        messageID = try options.string("messageId") ?? Self.newMessageID(environment.context)
        guard (1...256).contains(messageID.utf8.count) else {
            throw options.error("messageId", "must be 1 to 256 bytes")
        }
        waitsForConnection = try options.bool("queue")
        deadline = try options.positiveDuration("timeout").map { environment.now + $0 }
        // Sends are always kept in order, which satisfies any sequence.
        _ = try options.string("sequence")
        try options.finish()

        var item = JSONObject("id", .string(messageID))
        item.members += payload.fields.members
        if let name { item = item.adding("name", .string(name)) }
        if let clientID { item = item.adding("clientId", .string(clientID)) }
        if let extras { item = item.adding("extras", extras) }
        let size = payload.size + (name?.utf8.count ?? 0) + (clientID?.utf8.count ?? 0) + (extras?.bytes.count ?? 0)
        outgoing = Outgoing(channel: channel, item: item, size: size, expiresAt: operation.isDurable ? deadline : nil)
    }

    /// Sixteen random letters of base64, and the message's place in its frame.
    private static func newMessageID(_ context: any UpstreamContext) -> String {
        let letters: StaticString = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
        return String(unsafeUninitializedCapacity: 18) { id in
            let bits = UInt128(context.random()) << 64 | UInt128(context.random())
            for index in 0..<16 { id[index] = letters.utf8Start[Int(bits >> (6 * index) & 63)] }
            (id[16], id[17]) = (UInt8(ascii: ":"), UInt8(ascii: "0"))
            return 18
        }
    }
}
