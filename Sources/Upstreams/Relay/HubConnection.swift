import Glibc
import ProxyProtocol
import UpstreamAPI

/// The relay as an app of its hub: it numbers requests, cuts what comes back into lines, and notices silence.
final class HubConnection {
    /// Why the relay has asked something of its own.
    enum Purpose: Codable {
        case status, watch, wakeUp
        case subscribe(FeedID)
        case roster(FeedID, sub: Int)
        case backlog(FeedID, ticket: Int)
        case restore(HeldName)
        case registerDevice(String)
        case listDevice(String)
    }

    enum Phase { case closed, open, interrupted }
    enum Silence { case none, stalled, lost }

    struct State: Codable {
        fileprivate var lastID = 0
        fileprivate var purposes: [Int: Purpose] = [:]
        /// Of the unanswered requests that a hub could find too long.
        fileprivate var sizes: [Int: Int] = [:]
        fileprivate var partialLine: [UInt8] = []
    }

    private static let timeUntilPing = Duration.seconds(1)
    /// From the ping, so that a pause of this process is not held against the hub.
    private static let timeUntilStalled = Duration.seconds(2)
    private static let timeUntilLost = Duration.seconds(5)
    private static let leastRequestLimit = 256

    let line: any HubLine
    let context: any UpstreamContext
    /// The hub's name for the server.
    let server: String
    var state = State()
    private(set) var phase = Phase.closed
    private(set) var isStalled = false
    private var lastHeard = Instant(microseconds: 0)
    private var pingedAt: Instant?

    init(line: any HubLine, server: String, context: any UpstreamContext) {
        (self.line, self.server, self.context) = (line, server, context)
    }

    func enter(_ new: Phase) {
        (phase, lastHeard, pingedAt, isStalled) = (new, context.now, nil, false)
        if new == .closed { state = State(lastID: state.lastID) }
    }

    // MARK: Requests

    /// Returns the request's id.
    @discardableResult func ask(
        _ op: String, _ members: JSONObject = [:], namingServer: Bool = true, for purpose: Purpose? = nil
    )
        -> Int
    {
        state.lastID += 1
        guard phase != .closed else { return state.lastID }
        state.purposes[state.lastID] = purpose
        var request = JSONWriter()
        request.put(#"{"id":"#)
        request.put(state.lastID)
        request.put(#","op":"#)
        request.put(string: op)
        request.put(",")
        if namingServer {
            request.put(#""server":"#)
            request.put(string: server)
            request.put(",")
        }
        request.put(members: members)
        request.close(with: "}")
        request.put("\n")
        if context.logsTraffic { context.log(.debug, .protocol, "> \(op) (\(state.lastID))") }
        if request.count > Self.leastRequestLimit { state.sizes[state.lastID] = request.count }
        line.send(request.bytes)
        return state.lastID
    }

    func takePurpose(of id: Int) -> Purpose? {
        state.sizes[id] = nil
        return state.purposes.removeValue(forKey: id)
    }

    /// The hub skips a request that is too long without reading its id. The longest is sure to be such a one.
    var longestRequest: Int? { state.sizes.max { ($0.value, $1.key) < ($1.value, $0.key) }?.key }

    // MARK: Lines

    /// Stops if `handle` closes the connection. False if a line is longer than `limit`.
    @inline(__always) func split(_ bytes: Span<UInt8>, limit: Int, handle: (Span<UInt8>) -> Void) -> Bool {
        var start = 0
        while phase != .closed, let end = Self.newline(in: bytes, from: start) {
            let piece = bytes.extracting(start..<end)
            start = end + 1
            if state.partialLine.isEmpty {
                if !piece.isEmpty { handle(piece) }
            } else {
                var whole = exchange(&state.partialLine, with: [])
                piece.withUnsafeBufferPointer { whole += $0 }
                handle(whole.span)
            }
        }
        guard phase != .closed, start < bytes.count else { return true }
        bytes.extracting(droppingFirst: start).withUnsafeBufferPointer { state.partialLine += $0 }
        return state.partialLine.count <= limit
    }

    @inline(__always) private static func newline(in bytes: Span<UInt8>, from start: Int) -> Int? {
        bytes.withUnsafeBytes { buffer in
            guard let base = buffer.baseAddress else { return nil }
            return memchr(base + start, 0x0A, buffer.count - start).map { UnsafeRawPointer($0) - base }
        }
    }

    // MARK: Silence

    /// Returns whether that ends a stall.
    @inline(__always) func noteHeard() -> Bool {
        (lastHeard, pingedAt) = (context.now, nil)
        return exchange(&isStalled, with: false)
    }

    var deadline: Instant? {
        guard phase == .open else { return nil }
        guard let pingedAt else { return lastHeard + Self.timeUntilPing }
        return pingedAt + (isStalled ? Self.timeUntilLost : Self.timeUntilStalled)
    }

    func wake() -> Silence {
        guard let deadline, deadline <= context.now else { return .none }
        guard pingedAt == nil else { return exchange(&isStalled, with: true) ? .lost : .stalled }
        pingedAt = context.now
        ask("ping", namingServer: false)
        return .none
    }
}
