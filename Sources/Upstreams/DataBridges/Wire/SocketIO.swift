import Codecs
import ProxyProtocol
import UpstreamAPI

enum EngineRevision: Int {
    /// The client pings, the router opens the namespace unasked, and binary messages start with a type byte.
    case three = 3
    case four = 4
}

/// Engine.IO and Socket.IO on one WebSocket: the handshake, the heartbeat, and events with their attachments.
struct SocketIO {
    enum Action: Equatable {
        case send(String)
        case deliver(Arrival)
        /// An event that had to be dropped, whichever channel it was for.
        case unreadable
        indirect case end(Ending)
    }

    enum Ending: Equatable {
        case dismissed, closed, silent
        case refused(String)
        case violation(String)
    }

    private enum Heartbeat {
        case unopened
        case listening(until: Instant)
        case resting(pingAt: Instant)
    }

    /// An event whose attachments are still on their way.
    private struct Assembly {
        /// Nil for an event that is not ours.
        var event: Arrival?
        var isReadable = true
        let expected: Int
        var received = 0
        var size = 0
    }

    private typealias Bytes = UnsafeBufferPointer<UInt8>

    static let farewell = "41"
    static let defaultMaxPayload = 1_000_000
    private static let mostAttachments = 16
    private static let binaryMark: UInt8 = 4

    let revision: EngineRevision
    private(set) var maxPayload = defaultMaxPayload
    private let maxEventSize: Int
    private var pingInterval = Duration.seconds(25)
    private var pingTimeout = Duration.seconds(20)
    private var heartbeat = Heartbeat.unopened
    private var lastHeard: Instant?
    private var assembly: Assembly?

    init(revision: EngineRevision, maxEventSize: Int) {
        self.revision = revision
        self.maxEventSize = maxEventSize
    }

    var deadline: Instant? {
        switch heartbeat {
        case .unopened: nil
        case .listening(let time), .resting(let time): time
        }
    }

    func attachment(of message: Message) -> [UInt8] {
        revision == .three ? [Self.binaryMark] + message.payload : message.payload
    }

    mutating func wake(now: Instant) -> Action? {
        switch heartbeat {
        case .listening(let until) where until <= now: return .end(.silent)
        case .resting(let pingAt) where pingAt <= now:
            heartbeat = .listening(until: now + pingTimeout)
            return .send("2")
        default: return nil
        }
    }

    mutating func received(_ bytes: Span<UInt8>, as kind: PayloadKind, now: Instant) -> Action? {
        bytes.withUnsafeBufferPointer { received($0, as: kind, now: now) }
    }

    private mutating func received(_ bytes: Bytes, as kind: PayloadKind, now: Instant) -> Action? {
        // Any traffic shows that the link is alive; a ping or a pong may be stuck behind it.
        if case .listening = heartbeat, exchange(&lastHeard, with: now) != now { listen(now: now) }
        guard kind == .text else { return attachmentArrived(bytes) }
        let rest = bytes.dropFirst()
        switch bytes.first.map(Unicode.Scalar.init) {
        case "0": return opened(rest, now: now)
        case "1": return .end(.closed)
        case "2": return .send("3" + String(decoding: rest, as: UTF8.self))
        case "3" where revision == .three:
            heartbeat = .resting(pingAt: now + pingInterval)
            return nil
        case "4": return packetArrived(rest)
        default: return nil
        }
    }

    private mutating func listen(now: Instant) {
        heartbeat = .listening(until: now + (revision == .four ? pingInterval + pingTimeout : pingTimeout))
    }

    private mutating func opened(_ text: Slice<Bytes>, now: Instant) -> Action? {
        guard case .unopened = heartbeat else { return nil }
        guard let terms = Self.json(text)?.object else { return .end(.violation("its handshake is not a JSON object")) }
        func duration(_ key: String) -> Duration? {
            terms[key]?.int.map { Duration(clampingMilliseconds: max($0, 10)) }
        }
        pingInterval = duration("pingInterval") ?? pingInterval
        pingTimeout = duration("pingTimeout") ?? pingTimeout
        if let size = terms["maxPayload"]?.int, size > 0 { maxPayload = size }
        listen(now: now)
        return .send(revision == .four ? "40" : "2")
    }

    private mutating func packetArrived(_ packet: Slice<Bytes>) -> Action? {
        guard assembly == nil else { return .end(.violation("a packet came between an event and its attachment")) }
        var rest = packet.dropFirst()
        switch packet.first.map(Unicode.Scalar.init) {
        case "1" where rest.first != UInt8(ascii: "/"): return .end(.dismissed)
        case "4":
            let reason = Self.json(rest)
            return .end(.refused(reason?["message"]?.string ?? reason?.string ?? ""))
        case "2": return eventArrived(rest, attachments: 0)
        case "5":
            let digits = rest.prefix(while: Self.isDigit)
            rest = rest.dropFirst(digits.count)
            guard rest.popFirst() == UInt8(ascii: "-"), let count = Int(String(decoding: digits, as: UTF8.self)),
                count <= Self.mostAttachments
            else { return .end(.violation("an event has a bad count of attachments")) }
            return eventArrived(rest, attachments: count)
        default: return nil
        }
    }

    private mutating func eventArrived(_ text: Slice<Bytes>, attachments: Int) -> Action? {
        var new = Assembly(expected: attachments)
        if text.first != UInt8(ascii: "/") {
            let arguments = Bytes(rebasing: text.drop(while: Self.isDigit))
            let isList = try? JSONReader.read(arguments.span, replacingLoneSurrogates: true) {
                new.event = $0.elements.flatMap(Arrival.init)
                return $0.elements != nil
            }
            new.isReadable = isList == true
        }
        assembly = new
        return finishedEvent()
    }

    private mutating func attachmentArrived(_ bytes: Bytes) -> Action? {
        guard let open = assembly else { return nil }
        guard open.size + bytes.count <= maxEventSize else { return .end(.violation("an event is too large")) }
        open.event?.attach(Bytes(rebasing: bytes.dropFirst(revision == .three ? 1 : 0)), number: open.received)
        assembly?.size += bytes.count
        assembly?.received += 1
        return finishedEvent()
    }

    private mutating func finishedEvent() -> Action? {
        guard let whole = assembly, whole.received == whole.expected else { return nil }
        assembly = nil
        guard whole.isReadable else { return .unreadable }
        return whole.event.flatMap { $0.hasPayload ? .deliver($0) : nil }
    }

    private static func isDigit(_ byte: UInt8) -> Bool { (0x30...0x39).contains(byte) }

    private static func json(_ text: Slice<Bytes>) -> JSON? {
        try? JSONReader.parse(Array(text), replacingLoneSurrogates: true)
    }
}
