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
        let placeholder: JSON = ["_placeholder": true, "num": 0]
        let flags: [JSON] = [isLast, isTracked].map { $0.map(JSON.bool) ?? .null }
        let times: [JSON] = [time, latency].map { $0.map { JSON($0) } ?? .null }
        let arguments: [JSON] = [
            "db", JSON(kind.rawValue), JSON(subject), JSON(rsub), JSON(sid), placeholder, JSON(fence), flags[0],
            flags[1], .null, times[0], times[1], 0, JSON(source), JSON(sourceDetail), .null, JSON(sequence),
        ]
        var output = Array("451-".utf8)
        JSON.array(arguments).write(to: &output)
        return output
    }
}

extension Message {
    /// Nil for another event or an unknown type. Null, "" and a missing argument mean the same, and a number may
    /// come as a string or the other way round.
    init?(event: [JSON], attachments: [[UInt8]]) {
        func text(_ position: Int) -> String? {
            guard position + 1 < event.count, !event[position + 1].isNull else { return nil }
            let text = event[position + 1].string ?? event[position + 1].text
            return text.isEmpty ? nil : text
        }
        func number(_ position: Int) -> Int? { text(position).flatMap { Int($0) ?? event[position + 1].int } }
        func flag(_ position: Int) -> Bool? { position + 1 < event.count ? event[position + 1].bool : nil }

        guard event.first?.string == "db", let kind = number(0).flatMap(Kind.init) else { return nil }
        self.init(
            kind: kind, subject: text(1), rsub: text(2), sid: text(3), fence: text(5), isLast: flag(6),
            isTracked: flag(7), time: number(9), latency: number(10), source: text(12), sourceDetail: text(13),
            sequence: text(15))
        if event.count > 5, event[5]["_placeholder"] != nil {
            guard let index = event[5]["num"]?.int, attachments.indices.contains(index) else { return nil }
            payload = attachments[index]
        } else {
            payload = Array((text(4) ?? "").utf8)
        }
    }
}
