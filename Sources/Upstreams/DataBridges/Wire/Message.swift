import ProxyProtocol

/// The `db` event, which carries all traffic in sixteen arguments.
struct Message: Equatable {
    enum Kind: Int {
        case system = 0
        case subscribe = 11
        case connect = 12
        case leave = 13
        case publish = 16
        case joined = 17
        case left = 18
        case functionCall = 44
        case functionReply = 46
        case functionTracker = 48
        /// From the router: too many calls are unanswered. To the router: drop the unanswered calls.
        case functionQueue = 50
        case rpcConnect = 53
        case rpcCall = 54
        case channelCall = 55
        case rpcReply = 56
        case rpcTimeout = 59

        /// A request that may carry a token, or its result.
        var isJoin: Bool { self == .subscribe || self == .connect || self == .rpcConnect }
    }

    var kind: Kind
    var subject: String?
    /// A reply id, or an error tag.
    var rsub: String?
    /// Names a subscription or a call, not the session.
    var sid: String?
    var payload: [UInt8] = []
    /// A channel or an RPC server.
    var fence: String?
    var isLast: Bool?
    var isTracked: Bool?
    /// Unix milliseconds.
    var time: Int?
    var latency: Int?
    var source: String?
    /// The sender's session id on a message, and the member's `sysinfo` on a join or a leave.
    var sourceDetail: String?
    var sequence: String?

    var text: String { String(decoding: payload, as: UTF8.self) }

    /// The Socket.IO packet that announces the payload, which follows as an attachment even if it is empty.
    var header: [UInt8] {
        var packet = JSONWriter()
        func put(_ text: String?) {
            packet.put(string: text)
            packet.put(",")
        }
        func put(_ value: JSON?) {
            packet.put(json: value ?? .null)
            packet.put(",")
        }
        packet.put(#"451-["db","#)
        packet.put(kind.rawValue)
        packet.put(",")
        put(subject)
        put(rsub)
        put(sid)
        packet.put(#"{"_placeholder":true,"num":0},"#)
        put(fence)
        put(isLast.map(JSON.bool))
        put(isTracked.map(JSON.bool))
        packet.put("null,")
        put(time.map { JSON($0) })
        put(latency.map { JSON($0) })
        packet.put("0,")
        put(source)
        put(sourceDetail)
        packet.put("null,")
        put(sequence)
        packet.close(with: "]")
        return packet.bytes
    }

    /// Whether `header` has at least so many bytes. It is made only if its texts, all escaped, could come to that.
    func headerReaches(_ size: Int) -> Bool {
        func count(_ text: String?) -> Int { text?.utf8.count ?? 0 }
        let texts =
            count(subject) + count(rsub) + count(sid) + count(fence) + count(source) + count(sourceDetail)
            + count(sequence)
        return 200 + 6 * texts >= size && header.count >= size
    }
}
