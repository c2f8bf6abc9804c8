import CoreSupport
import Delivery
import ProxyProtocol
import Sessions
import UpstreamAPI

/// What the fleet needs of the daemon in which a leader runs a shared server.
public protocol InnerDaemon: LinkUser {
    var environment: Environment { get }
    var servers: ServerRegistry { get }
    var isFinished: Bool { get }

    func start()
    func endTurn() -> Instant?
    func clientConnected(_ client: ClientID, peer: Peer)
    func client(_ client: ClientID, sent bytes: Span<UInt8>)
    func clientBecameWritable(_ client: ClientID)
    func clientHungUp(_ client: ClientID)
    func networkChanged()
    func reload() throws(ProxyError)
    func stop()
    func prepareHandOver()
    func handOver(to sink: @escaping StateWriter.Sink) -> [ClientID]
    func takeOver(from reader: StateReader, clients: [ClientID]) throws
    func endAbandonedSessions(crashNotes: [UInt8])
    func dismantle()
}

/// That daemon's whole world. It reaches the vendor only through here, so this is where a leader without a lease is stopped.
public final class InnerPlatform: LoopClock, LogOutput, LinkIO, ClientIO, UserDirectory, LinkUser {
    var settings: ProxySettings
    /// Added to this machine's clock, so that time goes on as it did at the last leader.
    let clockShift: Duration
    /// Until `fence`.
    var daemon: (any InnerDaemon)?
    var streams: MemberStreams?
    var onCrashNotes: ([UInt8]) -> Void = { _ in }
    /// Whether the daemon has had an event since its last turn.
    var hasNews = true
    private let membership: Membership
    private let services: FleetServices
    private let clock: any LoopClock
    /// The two daemons each number their own links.
    private var outerLinks: [LinkID: LinkID] = [:]
    private var innerLinks: [LinkID: LinkID] = [:]
    private(set) var isFenced = false

    init(settings: ProxySettings, clockShift: Duration, membership: Membership, services: FleetServices) {
        (self.settings, self.clockShift, self.membership, self.services) = (settings, clockShift, membership, services)
        clock = services.environment.clock
    }

    /// Closes the links to the vendor without a word, and lets nothing out any more.
    func fence() {
        isFenced = true
        for link in exchange(&outerLinks, with: [:]).sortedValues { services.close(link) }
        (innerLinks, daemon, streams, onCrashNotes) = ([:], nil, nil, { _ in })
    }

    /// Once false, it stays so.
    var mayAct: Bool {
        if !isFenced, !membership.isValid { fence() }
        return !isFenced
    }

    // MARK: Links

    public func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings) {
        guard mayAct else { return }
        let outer = services.open(request, network: network, for: self)
        (outerLinks[link], innerLinks[outer]) = (outer, link)
    }

    public func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {
        if mayAct, let outer = outerLinks[link] { services.platform.send(payload, as: kind, on: outer) }
    }

    public func close(_ link: LinkID) {
        guard let outer = outerLinks.removeValue(forKey: link) else { return }
        innerLinks[outer] = nil
        services.close(outer)
    }

    public func link(_ outer: LinkID, reported event: LinkEvent) {
        guard let link = innerLinks[outer] else { return }
        if case .opened = event {} else { (outerLinks[link], innerLinks[outer]) = (nil, nil) }
        hasNews = true
        daemon?.link(link, reported: event)
    }

    public func link(_ outer: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        hasNews = true
        if let link = innerLinks[outer] { daemon?.link(link, received: bytes, as: kind) }
    }

    // MARK: Members

    public func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        isFenced ? 0 : streams?[client]?.write(pieces)
    }

    public func watch(_ client: ClientID, reading: Bool, writing: Bool) {
        streams?[client]?.wanted = (reading, writing)
    }
    public func close(_ client: ClientID) { streams?.remove(client) }

    // MARK: The rest

    public var now: Instant { clock.now + clockShift }
    public var preciseNow: Instant { clock.preciseNow }
    public var wallTime: Int { clock.wallTime }
    public var hostName: String { services.platform.hostName }

    public func random() -> UInt64 { clock.random() }
    public func userID(named name: String) -> UInt32? { nil }
    public func groupID(named name: String) -> UInt32? { nil }
    public func reloadSettings() -> ProxySettings { settings }
    public func keepCrashNotes(_ notes: [UInt8]) { onCrashNotes(notes) }

    /// The outer daemon logs its own apps' actions and its reloads.
    public func log(_ entry: LogEntry) {
        guard !isFenced, entry.category != .actions || entry.level >= .warning else { return }
        var entry = entry
        entry.message = "as leader: " + entry.message
        services.platform.log(entry)
    }
}
