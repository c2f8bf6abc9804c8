import ProxyProtocol
import UpstreamAPI

/// A server's upstream that is never connected, and only reads requests.
public struct IdleUpstream {
    public let scopes: ScopeReader
    private let upstream: any Upstream
    private let operating: (any OperatingUpstream)?

    public init(_ settings: ServerSettings) {
        upstream = settings.vendor.makeUpstream(context: InertContext())
        operating = upstream as? any OperatingUpstream
        scopes = ScopeReader(
            tables: upstream as? any TableUpstream, channels: upstream as? any ChannelUpstream, settings: settings)
    }

    public var probeURL: String? { (upstream as? any NetworkUpstream)?.probeURL }

    /// The result must not be run.
    public func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        try scopes.settings.prepare(operation, by: operating)
    }
}

private final class InertContext: UpstreamContext, Holding {
    let now = Instant(microseconds: 0)
    let wallTime = 0
    let hostName = ""
    let logsTraffic = false
    let readers: (count: Int, latestArrival: Instant?) = (0, nil)
    var bytes = 0

    func random() -> UInt64 { 0 }
    func uniqueNumber() -> Int { 1 }
    func open(_ request: LinkRequest) -> LinkID { LinkID(0) }
    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {}
    func close(_ link: LinkID) {}
    func claimSlot(_ claim: SlotClaim) -> SlotAnswer { .granted }
    func releaseSlot() {}
    func report(_ event: UpstreamEvent) {}
    func reply(to operation: OperationID, with list: LongList) {}
    func report(_ event: FeedEvent, of feed: FeedID) {}
    func update(_ feed: FeedID, item: Int, row: FieldRow) {}
    func hasRoom(_ client: ClientID) -> Bool { true }
    func readersHaveRoom() -> Bool { true }
    func openRequests(of client: ClientID) -> (count: Int, size: Int) { (0, 0) }
    func noteHeldMemory(_ bytes: Int) {}
    func makeHolding(for client: ClientID?) -> any Holding { self }
    func keepDoing(_ step: @escaping () -> Bool) {}
    func log(_ level: LogLevel, _ category: LogCategory, _ message: @autoclosure () -> String) {}
}
