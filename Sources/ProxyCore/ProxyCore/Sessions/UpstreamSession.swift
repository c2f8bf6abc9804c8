import ProxyProtocol
import UpstreamAPI

/// One upstream object and everything that it has open. A reload may retire it while its server lives on.
final class UpstreamSession: UpstreamContext {
    private struct OpenOperation {
        let responder: Responder
        /// The size of the request, if it is a send.
        let sendSize: Int?
    }

    unowned let server: Server
    private let environment: Environment
    private let platform: any Platform
    private let carriers: CarrierPool
    private let router: LinkRouter
    private var vendor: (any Upstream)?
    private(set) var state = ConnectionState.initialized
    /// A retired session still closes and answers its operations, but no longer speaks for the server.
    private(set) var isRetired = false
    private var reportsStatus = true
    var crashNote: String?
    /// The apps that have asked for an operation, and may own something upstream.
    var operators: Set<ClientID> = []

    private var links: Set<LinkID> = []
    private var operations: [OperationID: OpenOperation] = [:]
    private var sends = SendBudget()

    init(server: Server) {
        self.server = server
        environment = server.environment
        platform = environment.platform
        carriers = server.carriers
        router = server.proxy.links
        vendor = server.settings.vendor.makeUpstream(context: self)
    }

    var upstream: any Upstream {
        guard let vendor else { preconditionFailure("a session was used after its end") }
        return vendor
    }

    var network: (any NetworkUpstream)? { vendor as? any NetworkUpstream }
    var waitingSends: Int { sends.count }
    var hasEnded: Bool { vendor == nil }
    var hasOpenOperations: Bool { !operations.isEmpty }
    var isAtRest: Bool { state == .closed || state == .failed || state == .initialized }

    func call(_ action: @escaping (any Upstream) -> Void) {
        environment.later { [self] in vendor.map(action) }
    }

    /// What an upstream says of itself while it hands over is no news for apps.
    func stopReportingStatus() { reportsStatus = false }

    func retire() {
        isRetired = true
        call { $0.disconnect() }
    }

    /// Closes whatever is still open, and lets go of the upstream.
    func end() {
        isRetired = true
        for link in links.sorted() { close(link) }
        abandonOperations()
        vendor = nil
    }

    func abandonOperations() {
        let error = ProxyError(.outcomeUnknown, "the session with \(server.name.quoted) ended before the answer came")
        for id in operations.keys.sorted() { finish(id, members: [:], error: error) }
    }

    // MARK: Operations

    func perform(_ operation: Operation, as prepared: PreparedOperation, size: Int, responder: Responder)
        throws(ProxyError)
    {
        let limits = environment.limits
        let sendSize = prepared.isSend ? size : nil
        guard
            sendSize == nil || sends.admits(size, from: operation.client, limits: limits)
        else {
            throw ProxyError(
                .limit,
                "too many sends are waiting for \(server.name.quoted) (maxWaitingSends, maxWaitingSendSize); this one was not sent"
            )
        }
        guard sendSize != nil || operations.count - waitingSends < limits.waitingSends else {
            throw ProxyError(.limit, "too many requests are waiting for \(server.name.quoted) (maxWaitingSends)")
        }
        operations[operation.id] = OpenOperation(responder: responder, sendSize: sendSize)
        if let sendSize { sends.add(sendSize, from: operation.client) }
        responder.client.openOperations += 1
        operators.insert(operation.client)
        do {
            try prepared.run(server.settings.connect == .onDemand && server.isMakingFirstAttempt)
        } catch {
            finish(operation.id, members: [:], error: error)
        }
    }

    private func finish(_ id: OperationID, members: JSONObject, error: ProxyError?) {
        guard let operation = operations.removeValue(forKey: id) else { return }
        if let size = operation.sendSize { sends.remove(size, from: operation.responder.client.id) }
        operation.responder.client.openOperations -= 1
        operation.responder.reply(members, error: error)
    }

    // MARK: Links

    func linkEnded(_ link: LinkID) {
        links.remove(link)
        router.remove(link)
    }

    func open(_ request: LinkRequest) -> LinkID {
        let link = LinkID(environment.nextNumber())
        links.insert(link)
        router.add(link, owner: .session(self))
        platform.open(link, request, network: server.settings.network)
        return link
    }

    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {
        if links.contains(link) { platform.send(payload, as: kind, on: link) }
    }

    func close(_ link: LinkID) {
        guard links.contains(link) else { return }
        linkEnded(link)
        platform.close(link)
    }

    // MARK: The rest of the context

    var now: Instant { platform.now }
    var wallTime: Int { platform.wallTime }
    var hostName: String { platform.hostName }

    func random() -> UInt64 { platform.random() }
    func uniqueNumber() -> Int { environment.nextNumber() }

    func claimSlot(_ claim: SlotClaim) -> SlotAnswer {
        isRetired ? .blocked(ProxyError(.sessionLimit, "the server is being replaced")) : server.claimSlot(claim)
    }

    func releaseSlot() {
        if !isRetired { server.releaseSlot() }
    }

    func releaseLingeringFeed() -> Bool {
        guard !isRetired, let unused = server.feeds.longestLingering else { return false }
        server.feeds.release(unused)
        return true
    }

    func report(_ event: UpstreamEvent) {
        carriers.announce()
        switch event {
        case .status(let status):
            state = status.state
            if isRetired { server.proxy.retirementMayBeOver(self) } else if reportsStatus { server.setStatus(status) }
        case .property(let name, let value):
            if !isRetired { server.tellWatchers("property", ["name": .string(name), "value": value]) }
        case .reply(let id, let members, let error): finish(id, members: members, error: error)
        case .part(let id, let members): operations[id]?.responder.part(members)
        case .clientEvent(let client, let name, let members):
            let head: JSONObject = ["event": .string(name), "server": .string(server.name)]
            environment.delivery.clients[client]?.notify(head.followed(by: members).line)
        case .crashNote(let note):
            guard note != crashNote else { return }
            crashNote = note
            server.proxy.crashNotesChanged()
        }
    }

    func report(_ event: FeedEvent, of feed: FeedID) {
        guard !isRetired else { return }
        carriers.handle(event, of: feed)
        environment.delivery.relieve()
    }

    func update(_ feed: FeedID, item: Int, row: FieldRow) {
        guard !isRetired else { return }
        carriers.update(feed, item: item, row: row)
        environment.delivery.relieve()
    }

    func hasRoom(_ id: ClientID) -> Bool {
        guard let client = environment.delivery.clients[id], !client.hasSpareRoom else { return true }
        if !client.waitingForRoom.contains(where: { $0 === self }) { client.waitingForRoom.append(self) }
        return false
    }

    var logsTraffic: Bool { environment.log.logsTraffic }

    func log(_ level: LogLevel, _ category: LogCategory, _ message: @autoclosure () -> String) {
        environment.log(level, category, server: server.name, message())
    }
}
