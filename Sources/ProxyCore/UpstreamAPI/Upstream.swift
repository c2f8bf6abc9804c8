import ProxyProtocol

/// One protocol's session with one server. It does no I/O and reads no clock: events come in through these methods,
/// and everything goes out through its `UpstreamContext`, which never calls back in before the method has returned.
///
/// A kind of upstream also adopts whichever of `TableUpstream`, `ChannelUpstream`, `HistoryUpstream`,
/// `NetworkUpstream` and `OperatingUpstream` describe it.
///
/// Feeds outlive sessions: the upstream subscribes them again by itself, also after `disconnect` and `connect`.
public protocol Upstream: AnyObject {
    associatedtype Settings: Equatable

    /// The value of `protocol` in the configuration.
    static var protocolName: String { get }
    /// Reads the protocol's own keys of a server's table; the core reads the common ones, and calls `finish`.
    static func settings(from options: inout OptionReader, common: CommonSettings) throws(ProxyError) -> Settings
    /// The slot that the first session will claim, for `--check`; nil if it needs none or its address is not yet known.
    static func plannedSlot(for settings: Settings) -> SlotClaim?
    /// The server's `linger` where the configuration gives none; nil for the usual one.
    static func defaultLinger(for settings: Settings) -> Duration?

    /// Starts in `initialized`. Hold the context strongly; it does not keep the upstream alive for ever.
    init(settings: Settings, context: any UpstreamContext)

    /// Opens a session and keeps trying. While waiting to retry, tries at once; otherwise does nothing if under way.
    func connect()
    /// Ends the session in good order, answers all open operations, and reaches `closed` within about two seconds.
    func disconnect()
    /// Applies changed settings to the running session. If that needs a new session, change nothing and return false:
    /// the core then disconnects this upstream and gives its feeds to a new one.
    func reconfigure(_ settings: Settings) -> Bool
    /// The protocol's own members of this server's entry in `status`. They name only what the app `mayKnow`.
    func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject

    /// When `wake` is next due. The core reads it once per turn of the loop, not per frame.
    var deadline: Instant? { get }
    /// Does what is due, leaving `deadline` in the future. It may be called early.
    func wake()

    /// The most feeds at a time, counting those not yet `released`.
    var feedLimit: Int? { get }
    /// Whether it sends events only while `UpstreamContext.readersHaveRoom`. None is then dropped for a slow app.
    var waitsForReaders: Bool { get }
    func unsubscribe(_ feed: FeedID)
}

extension Upstream {
    public static func plannedSlot(for settings: Settings) -> SlotClaim? { nil }
    public func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject { [:] }
    public static func defaultLinger(for settings: Settings) -> Duration? { nil }
    public var feedLimit: Int? { nil }
    public var waitsForReaders: Bool { false }
}

/// An upstream that has items with fields.
public protocol TableUpstream: Upstream {
    /// Checks the names of a `subscribe` or `get` and reads the protocol's own keys; the core calls `finish`.
    /// `table` has no options yet.
    func scope(for table: TableRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope
    /// May come in any state.
    func subscribe(_ feed: FeedID, to table: TableRequest)
    /// Whether a name from a server, a key of a two-level table, can be subscribed to as an item.
    func isValidItem(_ name: String) -> Bool
    /// How many of the table's first items one feed can carry; the core splits the rest off. 0 is `too_large`.
    func itemsThatFit(in table: TableRequest) -> Int
    /// Only ever between `atMost` and `unlimited`. The core paces each app itself, so this only saves traffic.
    func setFrequency(_ frequency: Frequency, of feed: FeedID)
}

extension TableUpstream {
    public func isValidItem(_ name: String) -> Bool { true }
    public func itemsThatFit(in table: TableRequest) -> Int { .max }
    public func setFrequency(_ frequency: Frequency, of feed: FeedID) {}
}

/// An upstream that has channels of messages.
public protocol ChannelUpstream: Upstream {
    /// As for a table.
    func scope(for channel: ChannelRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope
    /// May come in any state.
    func subscribe(_ feed: FeedID, to channel: ChannelRequest)
}

/// An upstream whose server keeps its channels' earlier messages.
public protocol HistoryUpstream: ChannelUpstream {
    /// The least time for which `fetchBacklog` finds a message.
    var historyLifetime: Duration { get }
    /// Asks a confirmed channel for its messages up to the last one reported; those that the core has kept are dropped
    /// by their ids. Always answered by `FeedEvent.backlog`, unless the feed is given up.
    func fetchBacklog(of feed: FeedID, _ rewind: Rewind, ticket: Int)
}

/// An upstream that answers requests beyond the core's own, such as `send`.
public protocol OperatingUpstream: Upstream {
    /// With `send` and `ping`, if the protocol has them.
    static var operations: [OperationKind] { get }
    /// Reads and checks the request, and changes nothing: the core has yet to check the app's access.
    func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation
    /// Whether an operation that names no server, such as the answer to a call, is meant for this upstream.
    func owns(_ operation: Operation) -> Bool
    /// The rules no longer allow these operations. Ends with `error` those that are unsent or that go on reading.
    func withdraw(_ operations: Set<OperationID>, because error: ProxyError)
    /// The access behind all that the app holds or is about to hold here beyond a request's end, such as a registered
    /// function. When the rules change, an app that has lost any of it is disconnected.
    func lastingAccess(of client: ClientID) -> [AccessNeed]
    /// The count or bytes, by name, of everything held on behalf of apps and their operations. Each must return to zero
    /// once the apps have left and their sends have ended. It may be slow to compute.
    var heldResources: [String: Int] { get }
    /// The app has gone. Its sends still go out. Comes only for apps that have asked for an operation here.
    func clientLeft(_ client: ClientID)
    /// `UpstreamContext.hasRoom` was false for this app, and is true now.
    func clientCaughtUp(_ client: ClientID)
}

extension OperatingUpstream {
    public func owns(_ operation: Operation) -> Bool { false }
    public func clientCaughtUp(_ client: ClientID) {}
}

/// An upstream that logs in to a server over links, and whose session may outlast the process.
public protocol NetworkUpstream: Upstream {
    func link(_ link: LinkID, reported event: LinkEvent)
    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind)
    /// The machine has a new address or route: if waiting to retry after a network failure, try now.
    func networkChanged()
    /// The URL, free of secrets, that `rtctl doctor` tries DNS, TCP and TLS on.
    var probeURL: String? { get }
    /// The end of a pause after refused logins. `disconnect` forgets it; if it is then set, `connect` waits it out.
    var loginsPausedUntil: Instant? { get set }
    /// Comes before `connect` if another session of this daemon has just ended, which the server may still count.
    func expectLingeringSession()

    /// A hand-over is near and operations have had their moment: bring the session to rest where nothing is on its way.
    func prepareHandOver()
    /// The core waits a few seconds at most for this.
    var isReadyForHandOver: Bool { get }
    /// The process is about to be replaced. Answers every open operation truthfully, closes its links without ending
    /// the session, and returns what `takeOver` needs. A later release reads it, so fields may be added only as optionals.
    func handOver(rows: SavedRows) -> [UInt8]
    /// Called on a new upstream in place of `subscribe` for the feeds that the core still has, and before `connect`,
    /// which then recovers the session. Where that fails the feeds are `lost(.restart)`. If this throws, the core
    /// starts afresh with another new upstream.
    func takeOver(_ saved: [UInt8], rows: SavedRows) throws
    /// Called before a reload replaces this upstream. Gives up what apps hold, and returns what its successor may keep.
    func releaseHoldings() -> [UInt8]?
    /// Called on a new upstream with those bytes, or in place of `takeOver` if the session cannot be resumed. Keeps
    /// what apps hold, such as registered functions, or tells them that it is gone.
    func takeOverHoldings(_ saved: [UInt8]) throws
    /// Called before `connect` with the last `UpstreamEvent.crashNote` of an earlier process: end that session.
    /// If the settings have changed since, what the note holds may go only to the server that it came from.
    func endAbandonedSession(note: String, hasSameSettings: Bool)
}

extension NetworkUpstream {
    public var isReadyForHandOver: Bool { true }

    public func expectLingeringSession() {}
    public func prepareHandOver() {}
    public func releaseHoldings() -> [UInt8]? { nil }
    public func takeOverHoldings(_ saved: [UInt8]) {}
}
