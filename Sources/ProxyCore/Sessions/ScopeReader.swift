import ProxyProtocol
import UpstreamAPI

/// Has an upstream check the names of a `subscribe` or `get`, and read its own keys.
public struct ScopeReader {
    let tables: (any TableUpstream)?
    let channels: (any ChannelUpstream)?
    let settings: ServerSettings

    public func scope(for feed: FeedRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        switch feed {
        case .table(let table):
            guard let tables else { throw settings.lacking("items", advice: "; subscribe with \"channel\"") }
            return try tables.scope(for: table, options: &options)
        case .channel(let channel):
            guard let channels else { throw settings.lacking("channels", advice: "; subscribe with items and fields") }
            return try channels.scope(for: channel, options: &options)
        }
    }
}

extension ScopeReader {
    /// For a server that does not run: it asks an upstream that is never connected.
    public init(trying settings: ServerSettings) {
        let upstream = settings.vendor.makeUpstream(context: InertContext())
        self.init(
            tables: upstream as? any TableUpstream, channels: upstream as? any ChannelUpstream, settings: settings)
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
