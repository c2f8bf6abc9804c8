import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// One upstream object and everything that it has open. A reload may retire it while its server lives on.
final class UpstreamSession: UpstreamContext {
    unowned let server: Server
    let operations: OpenOperations
    let deliveries: DeliveryMeter
    private(set) var state = ConnectionState.initialized
    private(set) var crashNote: String?
    /// The apps that have asked for an operation, and may own something upstream.
    var operators: Set<ClientID> = []
    /// Operations that came while the server was about to connect, and that its upstream would have refused.
    var postponed: [(operation: Operation, prepared: PreparedOperation)] = []
    /// False once the upstream hands over, since what it then says of itself is no news for apps.
    var reportsStatus = true

    /// The upstream in each of the roles that it has, until the session ends.
    private var vendor: (any Upstream)?
    private(set) var network: (any NetworkUpstream)?
    private(set) var tables: (any TableUpstream)?
    private(set) var channels: (any ChannelUpstream)?
    private(set) var history: (any HistoryUpstream)?
    private(set) var operating: (any OperatingUpstream)?

    private let services: SessionServices
    private let environment: Environment
    private let pool: SubscriptionPool
    /// A retired session still closes and answers its operations, but no longer speaks for the server.
    private var isRetired = false
    private var links: Set<LinkID> = []
    private var clientsWithoutRoom: Set<ClientID> = []

    init(server: Server) {
        (self.server, services, environment, pool) = (server, server.services, server.environment, server.hub.pool)
        operations = OpenOperations(serverName: server.name, environment: environment)
        deliveries = server.hub.deliveries
        adopt(server.settings.vendor.makeUpstream(context: self))
    }

    private func adopt(_ upstream: (any Upstream)?) {
        vendor = upstream
        network = upstream as? any NetworkUpstream
        tables = upstream as? any TableUpstream
        channels = upstream as? any ChannelUpstream
        history = upstream as? any HistoryUpstream
        operating = upstream as? any OperatingUpstream
    }

    var upstream: any Upstream {
        guard let vendor else { preconditionFailure("a session was used after its end") }
        return vendor
    }

    var hasEnded: Bool { vendor == nil }
    var isAtRest: Bool { state == .closed || state == .failed || state == .initialized }

    /// Runs `action` once the current event has been handled, unless the session has ended by then.
    func call(_ action: @escaping (UpstreamSession) -> Void) {
        environment.later { [self] in if !hasEnded { action(self) } }
    }

    func callNetwork(_ action: @escaping (any NetworkUpstream) -> Void) { call { $0.network.map(action) } }

    func retire() {
        runPostponed()
        isRetired = true
        call { $0.upstream.disconnect() }
    }

    /// Closes whatever is still open, and lets go of the upstream.
    func end() {
        isRetired = true
        for link in links.sorted() { close(link) }
        operations.abandonAll()
        adopt(nil)
    }

    // MARK: Apps

    func run(_ prepared: PreparedOperation, as id: OperationID) {
        do {
            try prepared.run(server.settings.connect == .onDemand && server.isMakingFirstAttempt)
        } catch {
            operations.finish(id, error: error)
        }
    }

    func runPostponed() {
        for (operation, prepared) in exchange(&postponed, with: []) { run(prepared, as: operation.id) }
    }

    /// Returns whether the app had asked for an operation here.
    func clientLeft(_ client: ClientID) -> Bool {
        clientsWithoutRoom.remove(client)
        guard operators.remove(client) != nil else { return false }
        call { session in
            // Nothing of the app's may begin after the upstream has heard that it left.
            let own = session.postponed.filter { $0.operation.client == client }
            session.postponed.removeAll { $0.operation.client == client }
            for (operation, prepared) in own { session.run(prepared, as: operation.id) }
            session.operating?.clientLeft(client)
        }
        return true
    }

    func hasRoom(_ client: ClientID) -> Bool {
        guard services.observer?.hasRoom(client) == false else { return true }
        clientsWithoutRoom.insert(client)
        return false
    }

    var readers: (count: Int, latestArrival: Instant?) {
        isRetired ? (0, nil) : (server.hub.subscriptionCount, server.hub.latestSubscriptionAt)
    }

    func readersHaveRoom() -> Bool { !isRetired && server.hub.listenersHaveRoom() }

    func clientHasRoom(_ client: ClientID) {
        if clientsWithoutRoom.remove(client) != nil { call { $0.operating?.clientCaughtUp(client) } }
    }

    // MARK: Links

    func open(_ request: LinkRequest) -> LinkID {
        let link = LinkID(environment.nextNumber())
        links.insert(link)
        services.links.add(link, owner: .session(self))
        services.platform.open(link, request, network: server.settings.network)
        return link
    }

    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {
        if links.contains(link) { services.platform.send(payload, as: kind, on: link) }
    }

    func close(_ link: LinkID) {
        guard links.contains(link) else { return }
        linkEnded(link)
        services.platform.close(link)
    }

    func linkEnded(_ link: LinkID) {
        links.remove(link)
        services.links.remove(link)
    }

    // MARK: The rest of the context

    var now: Instant { environment.now }
    var wallTime: Int { environment.wallTime }
    var hostName: String { services.platform.hostName }
    var logsTraffic: Bool { environment.log.logsTraffic }

    func random() -> UInt64 { environment.clock.random() }
    func uniqueNumber() -> Int { environment.nextNumber() }

    func claimSlot(_ claim: SlotClaim) -> SlotAnswer {
        isRetired ? .blocked(ProxyError(.sessionLimit, "the server is being replaced")) : server.claimSlot(claim)
    }

    func releaseSlot() {
        if !isRetired { server.releaseSlot() }
    }

    func openRequests(of client: ClientID) -> (count: Int, size: Int) { operations.load(of: client) }

    func noteHeldMemory(_ bytes: Int) {
        if !isRetired { server.hub.upstreamCharge.bytes = bytes }
    }

    func makeHolding(for client: ClientID?) -> any Holding {
        guard let client, let account = services.observer?.account(of: client) else {
            return Charge(sharedIn: environment.ledger)
        }
        return HeldPlace(of: account, among: server.hub.places)
    }

    func keepDoing(_ step: @escaping () -> Bool) {
        environment.chores.later { [self] in environment.chores.keepDoing { [self] in !hasEnded && step() } }
    }

    func releaseLingeringFeed() -> Bool { !isRetired && server.hub.releaseLingeringFeed() }

    func reply(to operation: OperationID, with list: LongList) {
        pool.releaseConfirmation()
        operations.finish(operation, with: .list(list))
    }

    func report(_ event: UpstreamEvent) {
        pool.releaseConfirmation()
        switch event {
        case .status(let status):
            state = status.state
            if isRetired { services.retiring.endIfAtRest(self) } else if reportsStatus { server.setStatus(status) }
            guard state != .closing, !postponed.isEmpty else { return }
            call { if !$0.server.isAskingForSlot { $0.runPostponed() } }
        case .property(let name, let value, let names):
            guard !isRetired else { return }
            services.observer?.server(
                server, announces: "property", ["name": .string(name), "value": value], about: names ?? .these([]))
        case .reply(let id, let members, let error): operations.finish(id, members: members, error: error)
        case .part(let id, let members): operations.pass(part: members, to: id)
        case .clientEvent(let client, let name, let members):
            services.observer?.server(server, tells: client, name, members)
        case .crashNote(let note): if exchange(&crashNote, with: note) != note { services.crashNotesChanged() }
        }
    }

    func report(_ event: FeedEvent, of feed: FeedID) {
        guard !isRetired else { return }
        pool.handle(event, of: feed)
        environment.ledger.makeRoomIfNeeded()
    }

    func update(_ feed: FeedID, item: Int, row: FieldRow) {
        guard !isRetired else { return }
        pool.update(feed, item: item, row: row)
        environment.ledger.makeRoomIfNeeded()
    }

    func setArrivalTime(_ time: Int?) { environment.earlierArrival = time }

    func log(_ level: LogLevel, _ category: LogCategory, _ message: @autoclosure () -> String) {
        environment.log(level, category, server: server.name, message())
    }
}
