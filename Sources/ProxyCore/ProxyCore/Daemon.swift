import Apps
import Codecs
import CoreSupport
import DurableSends
import Fleet
import FrontDoor
import JSONLines
import Journal
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The whole daemon, short of I/O. A loop, real or simulated, tells it of each event from outside, and calls `endTurn`
/// after every batch of them.
public final class Daemon: SettingsControl {
    private enum Phase { case running, stopping, finishingOperations, handingOver }

    /// How long operations get to end before a hand-over.
    private static let operationsPatience = Duration.seconds(1.5)

    public private(set) var settings: ProxySettings
    private let platform: any Platform
    public let environment: Environment
    public let servers: ServerRegistry
    private let apps: AppRegistry
    private let report: StatusReport
    private let journal: Journal
    private let fleet: Fleet
    private lazy var sends = DurableSends(journal: journal, servers: servers, apps: apps, environment: environment)
    private lazy var socket = SocketConnections(report: report, journal: journal, sends: sends, control: self)
    private lazy var door = FrontDoor(
        settings: settings, apps: apps, connections: socket, sockets: platform, mounted: fleet.answer)
    private var phase = Phase.running
    private var isGraceOver = false

    public init(settings: ProxySettings, platform: some Platform, ownUser: UInt32) {
        (self.settings, self.platform) = (settings, platform)
        environment = Environment(platform: platform, limits: settings.limits, logLevel: settings.logLevel)
        fleet = Fleet(environment: environment, platform: platform) { Daemon(settings: $0, platform: $1, ownUser: 0) }
        servers = ServerRegistry(settings: fleet.adopt(settings), platform: platform, environment: environment)
        fleet.attach(to: servers)
        apps = AppRegistry(
            servers: servers, platform: platform, environment: environment, ownUser: ownUser,
            adminGroup: settings.adminGroup)
        report = StatusReport(servers: servers, apps: apps, environment: environment)
        journal = Journal(
            settings: settings, device: platform.disk, servers: servers, apps: apps, environment: environment)
        servers.onCrashNotes { [unowned self] in keepCrashNotes() }
        fleet.onCrashNotes { [unowned self] in keepCrashNotes() }
    }

    public var statusLine: String { report.line(refusal: settingsRefusal) }
    public var metricsText: String {
        let others = JournalReport(of: journal, for: nil).metrics + (fleetControl?.metrics(of: servers.all) ?? [])
        return Metrics(of: servers.all, in: report, adding: others).text
    }
    public var heldResources: [String: Int] { report.heldResources }

    public func start() {
        journal.start { [unowned self] in
            guard phase == .running else { return }
            fleet.start()
            servers.start()
            sends.start()
        }
        environment.settle()
    }

    /// Runs what is due and writes to apps. Returns when to call it again, which may be now.
    public func endTurn() -> Instant? {
        servers.wakeDueUpstreams()
        environment.timers.fire(at: environment.now)
        fleet.takeTurn()
        if phase == .finishingOperations, !servers.isBusy, apps.all.values.allSatisfy(\.gets.isEmpty) {
            bringSessionsToRest()
        }
        if phase != .running, areSessionsAtRest { door.leave(handingOver: phase == .handingOver) }
        environment.settle()
        if environment.hasWaitingWork {
            // What is ready does not wait for the work that has been put off.
            writeToApps()
            environment.settle()
            environment.runWorkers()
        }
        apps.keepWithinMemory()
        writeToApps()
        environment.settle()
        environment.beginTurn()
        if socket.resumePaused() || apps.output.hasWork || environment.hasWaitingWork { return environment.now }
        return Instant.earliest(environment.timers.deadline, servers.deadline, fleet.deadline)
    }

    private func writeToApps() {
        apps.output.finishTurn()
        for server in servers.all { server.hub.noteWrite() }
    }

    // MARK: Apps

    public func clientConnected(_ client: ClientID, peer: Peer) { socket.connected(client, peer: peer) }
    public func answer(_ request: WebRequest) -> WebAnswer { door.answer(request) }

    public func client(_ client: ClientID, sent bytes: Span<UInt8>) {
        door.has(client) ? door.received(bytes, from: client) : socket.received(bytes, from: client)
    }

    /// Over TCP, a client that has gone looks the same.
    public func clientFinishedWriting(_ client: ClientID) {
        door.has(client) ? clientHungUp(client) : socket.finishedWriting(client)
    }

    public func clientBecameWritable(_ client: ClientID) {
        if door.has(client) { door.becameWritable(client) } else { apps.all[client]?.queue.becameWritable() }
    }

    public func clientHungUp(_ client: ClientID) {
        door.has(client) ? door.hungUp(client) : socket.hungUp(client)
        environment.settle()
    }

    // MARK: Links

    public var appsAwaitingOutput: Int { apps.output.queuedCount }

    public func link(_ link: LinkID, reported event: LinkEvent) {
        servers.links.deliver(event, from: link)
        environment.settle()
    }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        servers.links.deliver(bytes, as: kind, from: link)
        environment.settle()
    }

    public func link(_ link: LinkID, isBehindSince arrival: Instant) {
        servers.links.noteBacklog(of: link, since: arrival)
    }

    public func networkChanged() {
        environment.log(.debug, .reachability, "the network has changed")
        servers.networkChanged()
        fleet.networkChanged()
        environment.settle()
    }

    // MARK: Reload

    public var settingsRefusal: ProxyError? { platform.settingsRefusal }
    public func checkSettings(credentials: JSONObject?) throws(ProxyError) -> ProxySettings {
        try platform.checkSettings(credentials: credentials)
    }

    public var fleetControl: (any FleetControl)? { fleet.control }

    public func renew(credentials: JSONObject) { platform.renew(credentials: credentials) }

    public func reload() throws(ProxyError) {
        var new: ProxySettings
        do {
            new = try platform.reloadSettings()
        } catch {
            environment.log(.error, .actions, "the old configuration stays: \(error.message)")
            throw error
        }
        new.shareUnchanged(with: settings)
        if new.logLevel != settings.logLevel { environment.log.setAll(to: new.logLevel) }
        (settings, environment.limits) = (new, new.limits)
        door.apply(new)
        apps.dismissHolders(at: new.servers.filter { servers[$0.name]?.settings.isShared == !$0.isShared }.map(\.name))
        servers.apply(fleet.adopt(new))
        apps.applyRules(adminGroup: new.adminGroup)
        // This may give the journal its folder, in which sends are waiting.
        journal.apply(new, device: platform.disk)
        sends.applyRules()
        environment.settle()
        environment.log(.info, .actions, "the configuration was reloaded")
    }

    // MARK: Ending

    public var isFinished: Bool { areSessionsAtRest && door.isAtRest }
    /// After `stop`: another member of the fleet may still come for a session.
    public var expectsRequests: Bool { phase == .stopping && !isGraceOver && fleet.holdsSessions }

    private var areSessionsAtRest: Bool {
        switch phase {
        case .running, .finishingOperations: false
        case .stopping: isGraceOver || (servers.areAllAtRest && sends.isIdle && journal.isAtRest && fleet.isAtRest)
        case .handingOver:
            isGraceOver || (servers.isReadyForHandOver && sends.isIdle && journal.isAtRest && fleet.isAtRest)
        }
    }

    /// Closes the sessions and answers open requests. Keep the loop going until `isFinished`.
    public func stop() {
        phase = .stopping
        apps.output.stopReadingRequests()
        startGracePeriod()
        sends.stop { [self] in
            servers.stop()
            fleet.stop()
            journal.stop()
        }
        environment.settle()
    }

    /// Stops reading requests, and gives open ones a moment. Keep the loop going until `isFinished`, then call `handOver`.
    public func prepareHandOver() {
        phase = .finishingOperations
        apps.output.stopReadingRequests()
        sends.stop()
        environment.after(Self.operationsPatience) { [unowned self] in bringSessionsToRest() }
    }

    private func bringSessionsToRest() {
        guard phase == .finishingOperations else { return }
        phase = .handingOver
        servers.prepareHandOver()
        fleet.prepareHandOver()
        journal.prepareHandOver()
        startGracePeriod()
    }

    private func startGracePeriod() {
        // A shared session has a grace period of its own, and another member must then come for it.
        let periods = phase == .stopping && fleet.holdsSessions ? 3 : 1
        environment.after(ServerRegistry.gracePeriod * periods) { [unowned self] in
            isGraceOver = true
            if phase == .stopping { servers.abandonOperations() }
        }
    }

    /// Frees what a daemon holds that ends within a process which goes on. It is of no use afterwards.
    public func dismantle() {
        for app in apps.all.sortedValues { app.queue.close(because: nil) }
        environment.settle()
        servers.dismantle()
        environment.settle()
        environment.timers.cancelAll()
    }

    // MARK: Restarts

    /// Writes the state for the next process, and returns the apps whose sockets that needs. This daemon is of no use
    /// afterwards.
    public func handOver(to sink: @escaping StateWriter.Sink) -> [ClientID] {
        sends.prepareToSave()
        var clients: [ClientID] = []
        StateFile.write(to: sink) { writer in
            let state = handOverSteps.save(to: writer)
            clients = state.clients
            return state
        }
        return clients
    }

    /// Call it before `start`, with the apps whose sockets came through. If it throws, close them and use a new daemon.
    public func takeOver(from reader: StateReader, clients: [ClientID]) throws {
        try takeOver(StateFile.state(in: reader), from: reader, clients: clients)
    }

    func takeOver(_ state: HandOver.State, from reader: StateReader, clients: [ClientID]) throws {
        try handOverSteps.restore(state, from: reader, clients: Set(clients))
        let restored = Set(state.clients)
        for id in clients.sorted() where !restored.contains(id) { platform.close(id) }
    }

    /// Call it before `start`, with what an earlier process had last given to `Platform.keepCrashNotes`.
    public func endAbandonedSessions(crashNotes: [UInt8]) {
        let notes = CrashNote.list(in: crashNotes)
        servers.endAbandonedSessions(notes)
        fleet.inherit(notes)
        environment.settle()
    }

    private func keepCrashNotes() { platform.keepCrashNotes(Saving.bytes(of: servers.crashNotes + fleet.crashNotes)) }

    private var handOverSteps: HandOver {
        HandOver(
            environment: environment, servers: servers, apps: apps, journal: journal, socket: socket, door: door,
            fleet: fleet)
    }
}

/// A fleet's leader runs a shared server's session in a daemon of its own, which can be saved and moved whole.
extension Daemon: InnerDaemon {}
extension InnerPlatform: Platform {}
