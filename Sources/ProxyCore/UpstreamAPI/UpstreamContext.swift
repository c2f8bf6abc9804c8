import ProxyProtocol

/// An upstream's whole view of the world. Nothing here calls back into the upstream.
public protocol UpstreamContext: AnyObject {
    var now: Instant { get }
    /// Unix time in milliseconds. It may jump, so never measure with it.
    var wallTime: Int { get }
    var hostName: String { get }
    /// Good enough for nonces and initialisation vectors.
    func random() -> UInt64
    /// A number above zero that no other call, for any server, returns.
    func uniqueNumber() -> Int

    /// Opens a link with the server's `caFile` and `proxy`.
    func open(_ request: LinkRequest) -> LinkID
    /// Sends one message on a WebSocket that has opened.
    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID)
    /// No event of the link follows. What was sent on a WebSocket still goes out.
    func close(_ link: LinkID)

    /// Ask before opening a streaming session; asking again for the slot that one holds is always granted.
    /// The slot is kept until `releaseSlot`, or the state `closed` or `failed`.
    func claimSlot(_ claim: SlotClaim) -> SlotAnswer
    /// The session has turned to polling for good, or to a stream that the limit does not count.
    func releaseSlot()
    /// The upstream needs a place under its feed limit for something of its own. If a feed that no app uses is
    /// lingering, returns true, and its `unsubscribe` follows.
    func releaseLingeringFeed() -> Bool

    func report(_ event: UpstreamEvent)
    /// In place of `UpstreamEvent.reply`, for a list that grows with what the server holds.
    func reply(to operation: OperationID, with list: LongList)
    func report(_ event: FeedEvent, of feed: FeedID)
    /// The hot path. Keep one row per feed and item, change it in place with `beginUpdate` and `set`, and pass it.
    /// The core may keep it as the item's cache, so a new subscription starts with new rows.
    func update(_ feed: FeedID, item: Int, row: FieldRow)
    /// What is reported from now on first arrived, elsewhere, at that Unix time. Set nil again before returning.
    func setArrivalTime(_ time: Int?)
    /// Whether an app is keeping up. After false, wait for `clientCaughtUp` before streaming more parts.
    func hasRoom(_ client: ClientID) -> Bool
    /// The subscriptions that read this server's feeds, and when the latest one came.
    var readers: (count: Int, latestArrival: Instant?) { get }
    /// Whether all of them are keeping up. To wait for that, ask it in `deadline`, which is read after each turn's writes.
    func readersHaveRoom() -> Bool
    /// The requests that the app has open at this server, for `FairShare`. One that is being run is among them.
    func openRequests(of client: ClientID) -> (count: Int, size: Int)
    /// How many bytes the upstream holds for its feeds besides their rows, if that can be much.
    func noteHeldMemory(_ bytes: Int)
    /// For what is kept for one app, which takes a place among its user's subscriptions too, or for nil for all apps.
    func makeHolding(for client: ClientID?) -> any Holding
    /// Runs `step` until it returns false, in turns with everything else. It runs as the upstream's methods do.
    func keepDoing(_ step: @escaping () -> Bool)
    /// Whether the `protocol` category logs at `debug`, where requests and lines go. Cheap enough to ask per frame.
    var logsTraffic: Bool { get }
    /// Never log a secret, a session id or a URL that holds one, at any level.
    func log(_ level: LogLevel, _ category: LogCategory, _ message: @autoclosure () -> String)
}

extension UpstreamContext {
    public func releaseLingeringFeed() -> Bool { false }
    public func setArrivalTime(_ time: Int?) {}

    /// A random number in 0..<1.
    public func randomFraction() -> Double { Double(random() >> 11) / 0x1p53 }

    public func randomBytes(_ count: Int) -> [UInt8] {
        var bytes = [UInt8](repeating: 0, count: count)
        var bits: UInt64 = 0
        for index in bytes.indices {
            bits = index.isMultiple(of: 8) ? random() : bits >> 8
            bytes[index] = UInt8(truncatingIfNeeded: bits)
        }
        return bytes
    }

    public func send(_ text: String, on link: LinkID) { send(Array(text.utf8), as: .text, on: link) }
}

public enum UpstreamEvent: Equatable, Sendable {
    /// Repeating the current status is harmless.
    case status(UpstreamStatus)
    /// For watchers. If it names a channel or the like, only for those who may use that.
    case property(name: String, value: JSON, about: AccessNames? = nil)
    /// The last reply: `ok` unless there is an error, with `members` beside it either way.
    case reply(OperationID, members: JSONObject = [:], error: ProxyError? = nil)
    /// A `"more":true` line before the last reply; `members` holds `data`.
    case part(OperationID, members: JSONObject)
    /// An event for one app, such as a `call`; the core adds `server`.
    case clientEvent(ClientID, name: String, members: JSONObject)
    /// What would end the current session after a crash, or nil when there is no session. It may be a secret.
    case crashNote(String?)
}

public struct UpstreamStatus: Equatable, Sendable, Codable {
    public var state: ConnectionState
    /// The vendor's own word for the state.
    public var detail: String?
    public var error: ProxyError?
    public var retryAt: Instant?
    /// The upstream has given up, but the core is to call `connect` once at this time, as an operator would.
    public var secondTryAt: Instant?
    /// Connected, but silent for too long.
    public var isStalled: Bool

    public init(
        _ state: ConnectionState, detail: String? = nil, error: ProxyError? = nil, retryAt: Instant? = nil,
        isStalled: Bool = false
    ) {
        self.state = state
        self.detail = detail
        self.error = error
        self.retryAt = retryAt
        self.isStalled = isStalled
    }

    /// Whether data can be taken as current.
    public var isFlowing: Bool { state == .connected && !isStalled }
}

public struct SlotClaim: Equatable, Sendable, Codable {
    /// Lower-case host and port, and the application where the vendor has one. It is never shown.
    public var key: String
    /// Host and port, for messages.
    public var host: String
    public var isHTTPStream: Bool
    public var canPoll: Bool

    public init(host: String, application: String? = nil, isHTTPStream: Bool = false, canPoll: Bool = false) {
        key = host.lowercased() + "/" + (application ?? "")
        self.host = host
        self.isHTTPStream = isHTTPStream
        self.canPoll = canPoll
    }
}

public enum SlotAnswer: Equatable, Sendable {
    case granted
    /// Use HTTP polling, with idle timeout 0 and an interval of at least one second.
    case usePolling
    /// Open nothing (or end the session) and report `failed` with this error. `connect` comes once a slot is free.
    case blocked(ProxyError)
}
