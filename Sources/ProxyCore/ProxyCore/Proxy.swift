import ProxyProtocol
import UpstreamAPI

/// The whole daemon, short of I/O and of reading JSON. Each public method is one event from outside.
public final class Proxy {
    /// How long sessions get to close, or to come to rest before a hand-over.
    static let gracePeriod = Duration.seconds(3)
    /// How long operations get to end before that.
    private static let operationsPatience = Duration.seconds(1.5)

    let environment: Environment
    let links = LinkRouter()
    private(set) var settings: ProxySettings
    private(set) var servers: [Server] = []
    var slots: SessionSlots
    var watchers: [ClientID: Client] = [:]
    let startedAt: Instant
    /// Hears of each app that has gone.
    public var onClientClosed: (ClientID) -> Void = { _ in }
    /// Hears the latest `UpstreamEvent.crashNote` of each server that has one.
    public var onCrashNotes: ([CrashNote]) -> Void = { _ in }

    private enum Phase { case running, stopping, finishingOperations, handingOver }

    private var phase = Phase.running
    private var isGraceOver = false
    /// A removed server lives for as long as its session is here.
    private var retiring: [(session: UpstreamSession, server: Server)] = []
    private var connectionsByUser: [UInt32: Int] = [:]
    private var administrators: (user: UInt32, group: UInt32?)

    public init(settings: ProxySettings, platform: any Platform, ownUser: UInt32) {
        environment = Environment(platform: platform, limits: settings.limits, logLevel: settings.logLevel)
        self.settings = settings
        slots = SessionSlots(limit: settings.sessionLimit)
        startedAt = platform.now
        administrators = (ownUser, nil)
        findAdministrators()
        servers = settings.servers.map { Server(settings: $0, proxy: self) }
        environment.delivery.onClose = { [unowned self] in clientClosed($0, because: $1) }
        environment.delivery.onRoom = { client in
            for session in exchange(&client.waitingForRoom, with: []) {
                session.call { ($0 as? any OperatingUpstream)?.clientCaughtUp(client.id) }
            }
        }
        environment.delivery.trimKeptEvents = { [unowned self] in
            for case let stream as StreamSource in servers.flatMap(\.feeds.feeds.values).flatMap(\.sources) {
                stream.dropOldestQuarter()
            }
        }
    }

    public var limits: Limits { environment.limits }
    var isStopping: Bool { phase == .stopping }
    var clients: [ClientID: Client] { environment.delivery.clients }

    public func start() {
        // One after another, so that session slots go in the order of the file.
        for server in servers {
            server.start()
            environment.settle()
        }
    }

    // MARK: Apps

    public func clientConnected(_ id: ClientID, peer: Peer) {
        let isOverLimit =
            clients.count >= limits.connections || connectionsByUser[peer.user, default: 0] >= limits.connectionsPerUser
        let client = addClient(id, peer: peer)
        client.updateInterest()
        guard isOverLimit else { return }
        let error = ProxyError(
            .limit, "there are too many connections (maxConnections, maxConnectionsPerUser); close some")
        Responder(client: client, id: nil).fail(error)
        client.write(makingBackfill: false)
        client.close(because: error.message)
        environment.settle()
    }

    /// Whether the app's next request may be handled now; nil if the app is gone.
    public func takesRequests(from id: ClientID) -> Bool? {
        clients[id].flatMap { $0.isClosed ? nil : !$0.isBehindOnReplies && phase == .running }
    }

    /// The app will send no more. `hasSaidAll` is true once its last request has been handled.
    public func clientFinishedWriting(_ id: ClientID, hasSaidAll: Bool) {
        guard let client = clients[id] else { return }
        (client.hasFinishedWriting, client.hasSaidAll) = (true, hasSaidAll)
        client.updateInterest()
        client.didQueue()
    }

    public func clientHungUp(_ id: ClientID) {
        clients[id]?.close(because: nil)
        environment.settle()
    }

    public func clientBecameWritable(_ id: ClientID) { clients[id]?.becameWritable() }

    func addClient(_ id: ClientID, peer: Peer) -> Client {
        let client = Client(id: id, peer: peer, delivery: environment.delivery)
        client.isAdministrator = isAdministrator(peer)
        environment.delivery.clients[id] = client
        connectionsByUser[peer.user, default: 0] += 1
        environment.log(.debug, .actions, "\(client.label) connected")
        return client
    }

    private func clientClosed(_ client: Client, because reason: String?) {
        environment.log(
            reason == nil ? .debug : .warning, .actions,
            "\(client.label) " + (reason.map { "was disconnected: \($0)" } ?? "left"))
        environment.later { [self] in
            environment.platform.close(client.id)
            environment.delivery.clients[client.id] = nil
            watchers[client.id] = nil
            connectionsByUser[client.peer.user] = connectionsByUser[client.peer.user].flatMap { $0 > 1 ? $0 - 1 : nil }
            for subscription in client.subscriptions.sortedValues { subscription.end() }
            for lookup in client.lookups.sortedValues { lookup.end() }
            (client.lagging, client.waitingForRoom) = ([], [])
            for server in servers where server.session.operators.remove(client.id) != nil {
                server.callUpstream { ($0 as? any OperatingUpstream)?.clientLeft(client.id) }
                server.noteLessDemand()
            }
            onClientClosed(client.id)
        }
    }

    private func isAdministrator(_ peer: Peer) -> Bool {
        peer.user == 0 || peer.user == administrators.user || administrators.group.map(peer.groups.contains) == true
    }

    private func findAdministrators() {
        administrators.group = settings.adminGroup.flatMap(environment.platform.groupID)
        if let name = settings.adminGroup, administrators.group == nil {
            environment.log(.warning, .actions, "there is no group \(name.quoted), so adminGroup adds nobody")
        }
    }

    // MARK: Upstreams and time

    public func link(_ link: LinkID, reported event: LinkEvent) {
        links.deliver(event, from: link)
        environment.settle()
    }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        links.deliver(bytes, as: kind, from: link)
        environment.settle()
    }

    public func networkChanged() {
        environment.log(.debug, .reachability, "the network has changed")
        for server in servers { server.callNetwork { $0.networkChanged() } }
        environment.settle()
    }

    /// Does what is due and writes to apps. Returns when it next has something to do.
    public func endTurn() -> Instant? {
        let now = environment.now
        for session in sessions where !session.hasEnded && session.upstream.deadline.map({ $0 <= now }) == true {
            session.upstream.wake()
            environment.settle()
        }
        environment.timers.fire(at: now)
        if phase == .finishingOperations, !hasOpenOperations { bringSessionsToRest() }
        environment.settle()
        environment.delivery.finishTurn()
        environment.settle()
        if environment.delivery.hasWork { return now }
        return sessions.reduce(environment.timers.deadline) { Instant.earliest($0, $1.upstream.deadline) }
    }

    var sessions: [UpstreamSession] { (servers.map(\.session) + retiring.map(\.session)).filter { !$0.hasEnded } }

    /// Lets the servers that wait for a session slot have any that is free, first in the file first.
    func offerSlots() {
        environment.later { [self] in
            if servers.contains(where: { $0.takeFreeSlot() }) { offerSlots() }
        }
    }

    // MARK: Reload

    public func reload() throws(ProxyError) {
        do {
            apply(try environment.platform.reloadSettings())
            environment.log(.info, .actions, "the configuration was reloaded")
        } catch {
            environment.log(.error, .actions, "the old configuration stays: \(error.message)")
            throw error
        }
    }

    private func apply(_ new: ProxySettings) {
        if new.logLevel != settings.logLevel { environment.log.setAll(to: new.logLevel) }
        settings = new
        environment.limits = new.limits
        slots.limit = new.sessionLimit
        findAdministrators()
        let kept = servers.filter { old in
            new.servers.contains { $0.name == old.name && $0.protocolName == old.settings.protocolName }
        }
        for server in servers where !kept.contains(where: { $0 === server }) { server.remove() }
        servers = new.servers.map { settings in
            kept.first { $0.name == settings.name } ?? Server(settings: settings, proxy: self)
        }
        for (server, settings) in zip(servers, new.servers) {
            if kept.contains(where: { $0 === server }) { server.apply(settings) } else { server.start() }
            environment.settle()
        }
        for client in clients.sortedValues {
            client.isAdministrator = isAdministrator(client.peer)
            revokeWhatIsNoLongerAllowed(to: client)
        }
        offerSlots()
        environment.settle()
    }

    func retire(_ session: UpstreamSession) {
        retiring.append((session, session.server))
        session.retire()
        retirementMayBeOver(session)
        _ = environment.after(Self.gracePeriod) { [weak self, weak session] in session.map { self?.endRetirement($0) } }
    }

    func isRetiring(_ name: String) -> Bool { retiring.contains { $0.server.name == name } }

    func retirementMayBeOver(_ session: UpstreamSession) {
        environment.later { [self] in
            if session.isAtRest { endRetirement(session) }
        }
    }

    private func endRetirement(_ session: UpstreamSession) {
        guard !session.hasEnded else { return }
        let server = session.server
        session.end()
        retiring.removeAll { $0.session === session }
        crashNotesChanged()
        guard !isRetiring(server.name) else { return }
        if let successor = servers.first(where: { $0.name == server.name }) {
            successor.predecessorClosed()
        } else {
            server.releaseSlot()
        }
    }

    // MARK: Ending

    public func stop() {
        begin(.stopping)
        startGracePeriod()
        for server in servers { server.disconnect() }
        environment.settle()
    }

    /// Takes no more requests, and gives those under way a moment to end.
    public func prepareHandOver() {
        begin(.finishingOperations)
        _ = environment.after(Self.operationsPatience) { [unowned self] in bringSessionsToRest() }
    }

    public var isFinished: Bool {
        switch phase {
        case .running, .finishingOperations: false
        case .stopping: isGraceOver || sessions.allSatisfy(\.isAtRest)
        case .handingOver: isGraceOver || servers.allSatisfy { $0.network?.isReadyForHandOver != false }
        }
    }

    private var hasOpenOperations: Bool {
        !retiring.isEmpty || sessions.contains(where: \.hasOpenOperations)
            || clients.values.contains { !$0.lookups.isEmpty }
    }

    private func bringSessionsToRest() {
        guard phase == .finishingOperations else { return }
        phase = .handingOver
        for server in servers { server.callNetwork { $0.prepareHandOver() } }
        startGracePeriod()
    }

    private func begin(_ ending: Phase) {
        phase = ending
        environment.delivery.readsRequests = false
        for client in clients.sortedValues { client.updateInterest() }
    }

    private func startGracePeriod() {
        _ = environment.after(Self.gracePeriod) { [unowned self] in
            isGraceOver = true
            for session in sessions where phase == .stopping { session.abandonOperations() }
        }
    }
}
