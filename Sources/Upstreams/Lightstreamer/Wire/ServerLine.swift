/// A code and a text from the server, or one of the client's own codes (61 for an unusable line).
struct ServerFault: Error, Equatable, Codable {
    var code: Int
    var text: String

    static func unusable(_ text: String) -> ServerFault { ServerFault(code: 61, text: text) }
}

/// Every line that a server sends, except `U`, which `UpdateDecoder` reads in place.
enum ServerLine: Equatable {
    struct Greeting: Equatable {
        var session: String
        var requestLimit: Int
        /// The keepalive interval of a stream, or the idle time of a poll.
        var patience: Duration
        var controlLink: String?
    }

    /// What concerns one subscription.
    enum SubscriptionNotice: Equatable {
        /// Positions count from 1, as on the wire.
        case started(items: Int, fields: Int, keyPosition: Int?, commandPosition: Int?)
        /// A nil frequency is unlimited.
        case granted(frequency: Double?, filtered: Bool)
        case snapshotEnded(item: Int)
        case snapshotCleared(item: Int)
        case overflowed(item: Int, lost: Int)
        case ended
    }

    enum PushNotice: Equatable {
        case registered(device: String, adapter: String)
        case activated(subscription: Int, id: String)
        case modified(id: String)
        case deactivated(id: String)
        case badgeReset(device: String)
    }

    case bound(Greeting)
    case bindRefused(ServerFault)
    case sessionEnded(ServerFault)
    case loop(delay: Duration)
    case progress(Int)
    case sync(seconds: Int)
    case webSocketWorks
    /// The answer to a heartbeat over HTTP has no request id.
    case accepted(request: Int?)
    case refused(request: Int, ServerFault)
    case unparsableRequest(ServerFault)
    case serverName(String)
    case clientAddress(String)
    case bandwidth(String)
    case subscription(Int, SubscriptionNotice)
    case messageDone(sequence: String, number: Int, response: String)
    case messageFailed(sequence: String, number: Int, ServerFault)
    case push(PushNotice)
    /// PROBE or NOOP.
    case keepalive
    /// A blank line, a tag of a later protocol version, or not TLCP at all.
    case unknown

    /// Whether the line counts toward `LS_recovery_from`.
    var isCounted: Bool {
        switch self {
        case .subscription, .messageDone, .messageFailed, .push: true
        default: false
        }
    }
}

extension ServerLine {
    init(_ line: Span<UInt8>) throws(ServerFault) {
        var reader = ArgumentReader(line)
        switch reader.tag {
        case "CONOK":
            let session = try reader.text()
            let limit = try reader.count()
            let patience = try reader.milliseconds()
            let link = try reader.rest()
            guard !session.isEmpty else { throw reader.malformed }
            self = .bound(
                Greeting(
                    session: session, requestLimit: limit, patience: patience, controlLink: link == "*" ? nil : link))
        case "CONERR": self = .bindRefused(try reader.fault())
        case "END": self = .sessionEnded(try reader.fault())
        case "ERROR": self = .unparsableRequest(try reader.fault())
        case "LOOP": self = .loop(delay: try reader.milliseconds())
        case "PROG": self = .progress(try reader.count())
        case "SYNC": self = .sync(seconds: try reader.count())
        case "WSOK": self = .webSocketWorks
        case "REQOK": self = .accepted(request: reader.isAtEnd ? nil : try reader.count())
        case "REQERR": self = .refused(request: try reader.count(), try reader.fault())
        case "SERVNAME": self = .serverName(try reader.rest())
        case "CLIENTIP": self = .clientAddress(try reader.rest())
        case "CONS": self = .bandwidth(try reader.rest())
        case "SUBOK", "SUBCMD", "CONF", "EOS", "CS", "OV", "UNSUB":
            self = .subscription(try reader.count(), try Self.subscriptionNotice(&reader))
        case "MSGDONE":
            self = .messageDone(
                sequence: try reader.text(), number: try reader.count(),
                response: reader.isAtEnd ? "" : try reader.rest())
        case "MSGFAIL":
            self = .messageFailed(sequence: try reader.text(), number: try reader.count(), try reader.fault())
        case "MPNREG": self = .push(.registered(device: try reader.text(), adapter: try reader.rest()))
        case "MPNOK": self = .push(.activated(subscription: try reader.count(), id: try reader.rest()))
        case "MPNCONF": self = .push(.modified(id: try reader.rest()))
        case "MPNDEL": self = .push(.deactivated(id: try reader.rest()))
        case "MPNZERO": self = .push(.badgeReset(device: try reader.rest()))
        case "PROBE", "NOOP": self = .keepalive
        default: self = .unknown
        }
    }

    private static func subscriptionNotice(_ reader: inout ArgumentReader) throws(ServerFault) -> SubscriptionNotice {
        switch reader.tag {
        case "SUBOK":
            return .started(
                items: try reader.count(), fields: try reader.count(), keyPosition: nil, commandPosition: nil)
        case "SUBCMD":
            return .started(
                items: try reader.count(), fields: try reader.count(), keyPosition: try reader.count(),
                commandPosition: try reader.count())
        case "CONF":
            let frequency = Double(try reader.text()).flatMap { $0.isFinite && $0 >= 0 ? $0 : nil }
            return .granted(frequency: frequency, filtered: try reader.text() != "unfiltered")
        case "EOS": return .snapshotEnded(item: try reader.count())
        case "CS": return .snapshotCleared(item: try reader.count())
        case "OV": return .overflowed(item: try reader.count(), lost: try reader.count())
        default: return .ended
        }
    }
}

/// Walks the comma-separated arguments of a line: split first, then percent-decode.
private struct ArgumentReader {
    /// Far beyond any real count or time, and small enough that sums of them cannot overflow.
    private static let largestNumber = 1 << 48

    private var bytes: [UInt8] = []
    private var position: Int
    let tag: String

    init(_ line: Span<UInt8>) {
        bytes.append(span: line)
        let end = bytes.firstIndex(of: .comma) ?? bytes.count
        tag = String(decoding: bytes[..<min(end, 16)], as: UTF8.self)
        position = end + 1
    }

    var isAtEnd: Bool { position > bytes.count }

    /// Names only the tag, since the arguments may hold the session id.
    var malformed: ServerFault { .unusable("malformed \(tag) line") }

    mutating func text() throws(ServerFault) -> String {
        guard !isAtEnd else { throw malformed }
        return take(upTo: bytes[position...].firstIndex(of: .comma) ?? bytes.count)
    }

    /// The last argument, which may hold commas.
    mutating func rest() throws(ServerFault) -> String {
        guard !isAtEnd else { throw malformed }
        return take(upTo: bytes.count)
    }

    mutating func count() throws(ServerFault) -> Int {
        guard let number = Int(try text()), (0...Self.largestNumber).contains(number) else { throw malformed }
        return number
    }

    mutating func milliseconds() throws(ServerFault) -> Duration {
        min(.milliseconds(try count()), .seconds(86_400))
    }

    mutating func fault() throws(ServerFault) -> ServerFault {
        guard let code = Int(try text()) else { throw malformed }
        return ServerFault(code: code, text: isAtEnd ? "" : try rest())
    }

    private mutating func take(upTo end: Int) -> String {
        let start = exchange(&position, with: end + 1)
        guard bytes[start..<end].contains(UInt8(ascii: "%")) else {
            return String(decoding: bytes[start..<end], as: UTF8.self)
        }
        var decoded: [UInt8] = []
        decoded.append(percentEncoded: bytes.span.extracting(start..<end))
        return String(decoding: decoded, as: UTF8.self)
    }
}
