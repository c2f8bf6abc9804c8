import Ably
import CoreSupport
import DataBridges
import Delivery
import JournalStore
import Lightstreamer
import ProxyCore
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The computer that the real daemon runs on: its loop, its sockets and its service manager.
final class Machine: Platform {
    enum Ending: CaseIterable { case handOver, stop, crash }

    let world: World
    var plan: Plan
    var journal: (disk: SimulatedDisk, streams: JSONObject)?
    let rules = AccessRules()
    let hostName = "simulated"
    private(set) var servers: [Server] = []
    private(set) var daemon: Daemon?
    private(set) var apps: [App] = []
    private(set) var processes = 0
    private var connections: [Connection] = []
    private var commands: Set<LinkID> = []
    private var lastClient = 0
    private var workTime: Int64 = 0
    private var crashNotes: [UInt8] = []
    private var deadline: Int?
    private var ending: (kind: Ending, latest: Int, thenStarts: Bool)?

    init(world: World, plan: Plan) {
        self.world = world
        self.plan = plan
        servers = plan.vendors.map { $0.makeServer(on: self) }
        for account in accounts where plan.hasAccessRules && world.dice.chance(60) {
            rules.rewrite(for: account, dice: world.dice)
        }
    }

    var accounts: [Account] { servers.flatMap(\.accounts) }
    var isRunning: Bool { daemon != nil && ending == nil }

    var openConnections: [Connection] {
        connections.removeAll { !$0.isOpenAtDaemon }
        return connections
    }

    // MARK: The loop

    func run(for duration: Int) {
        let end = world.now + duration
        var turnsAtOnce = 0
        while world.violation == nil {
            let time = min(world.nextAppointment ?? .max, deadline ?? .max, ending?.latest ?? .max)
            guard time <= end else { return world.advance(to: end) }
            turnsAtOnce = time > world.now ? 0 : turnsAtOnce + 1
            world.require(turnsAtOnce < 20000, .keepsTrying, "the loop spins")
            world.advance(to: time)
            deadline = daemon?.endTurn().map { Int(($0.microseconds - 1) / 1000 + 1) }
            for app in apps { app.turnEnded() }
            if let ending, daemon?.isFinished == true || world.now >= ending.latest { endProcess() }
        }
    }

    func start(inheriting inheritance: (state: [UInt8], clients: [ClientID])? = nil) {
        do {
            world.trace("the daemon starts with \(JSON.object(configuration).text)")
            let daemon = Daemon(settings: try reloadSettings(), platform: self, ownUser: 0)
            self.daemon = daemon
            processes += 1
            if let inheritance {
                for app in apps { app.processChanged(keepingSocket: inheritance.clients.contains(app.id)) }
                try daemon.takeOver(from: StateReader(inheritance.state), clients: inheritance.clients)
            } else if !crashNotes.isEmpty {
                daemon.endAbandonedSessions(crashNotes: crashNotes)
            }
            daemon.start()
            deadline = world.now
        } catch {
            world.fail(.socketProtocol, "the daemon does not start: \(error)")
        }
    }

    func end(by kind: Ending, thenStarts: Bool = true) {
        guard isRunning else { return }
        world.trace("the daemon ends by \(kind)")
        ending = (kind, world.now + (kind == .crash ? 0 : 5000), thenStarts)
        switch kind {
        case .handOver: daemon?.prepareHandOver()
        case .stop: daemon?.stop()
        case .crash: endProcess()
        }
    }

    private func endProcess() {
        guard let (kind, _, thenStarts) = ending else { return }
        var state: [UInt8] = []
        let clients = kind == .handOver ? daemon?.handOver { state += $0 } : nil
        let inheritance = clients.map { (state: state, clients: $0) }
        (daemon, ending, deadline, commands) = (nil, nil, nil, [])
        journal?.disk.processEnded()
        if kind == .stop { crashNotes = [] }
        for connection in openConnections { connection.daemonClosed() }
        if inheritance == nil { for app in apps { app.processChanged(keepingSocket: false) } }
        for account in accounts { account.daemonRestarted(keepingState: inheritance != nil) }
        if thenStarts { world.after(world.dice.pick([5, 50, 400])) { [self] in start(inheriting: inheritance) } }
    }

    func connectApp(isPrompt: Bool, as user: User = .root, isGreedy: Bool = false) -> App? {
        guard isRunning else { return nil }
        lastClient += 1
        let app = App(id: ClientID(lastClient), isPrompt: isPrompt, user: user, isGreedy: isGreedy, machine: self)
        apps.append(app)
        daemon?.clientConnected(app.id, peer: Peer(pid: Int32(lastClient), user: user.id, groups: user.groups))
        return app
    }

    private var configuration: JSONObject {
        plan.settings + ["servers": .object(JSONObject(accounts.map { ($0.name, .object($0.settings)) }))]
            + (journal.map { ["stateDirectory": JSON($0.disk.folder), "streams": .object($0.streams)] } ?? [:])
    }

    // MARK: Platform

    var now: Instant { Instant(microseconds: Int64(world.now) * 1000) }
    var disk: (any DiskIO)? { journal?.disk }
    var wallTime: Int { world.wallTime }
    var preciseNow: Instant {
        workTime += plan.microsecondsForEachStep
        return Instant(microseconds: workTime)
    }

    func random() -> UInt64 { world.dice.next() }
    func userID(named name: String) -> UInt32? { User.numbersByName[name] }
    func groupID(named name: String) -> UInt32? { User.numbersByName[name] }
    func keepCrashNotes(_ notes: [UInt8]) { crashNotes = notes }

    func reloadSettings() throws(ProxyError) -> ProxySettings {
        let protocols: [any Upstream.Type] = [LightstreamerUpstream.self, AblyUpstream.self, DataBridgesUpstream.self]
        for account in accounts { account.settingsWereRead(byNewProcess: daemon == nil) }
        if rules.takeEffect() { for app in apps where app.isAlive { app.witness.rulesChanged() } }
        return try ProxySettings(reading: OptionReader(configuration), protocols: protocols, directory: "/")
    }

    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings) {
        switch request {
        case .webSocket(let http), .http(let http):
            world.trace("link \(link) > \(http.url) \(http.body?.text ?? "")")
            world.record(Array(http.url.utf8) + (http.body ?? []))
            guard let server = servers.first(where: { http.url.split(separator: "/")[1].hasPrefix($0.host) }) else {
                return world.fail(.vendorProtocol, "a request to \(http.url)")
            }
            let isWebSocket = request == .webSocket(http)
            connections.append(
                Connection(id: link, request: http, isWebSocket: isWebSocket, server: server, machine: self))
            server.dialled(connections[connections.count - 1])
        case .command(let command): run(command, as: link)
        case .probe: world.fail(.vendorProtocol, "a probe that nobody asked for")
        }
    }

    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {
        world.trace("link \(link) > \(payload.text)")
        world.record(payload)
        openConnections.first { $0.id == link }?.daemonSent(payload, as: kind)
    }

    func close(_ link: LinkID) {
        world.trace("link \(link) > close")
        commands.remove(link)
        openConnections.first { $0.id == link }?.daemonClosed()
    }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        var bytes: [UInt8] = []
        for piece in pieces { bytes += UnsafeBufferPointer(start: piece.start, count: piece.count) }
        let taken = app(client).take(bytes)
        world.record(bytes.prefix(taken ?? 0))
        return taken
    }

    func watch(_ client: ClientID, reading: Bool, writing: Bool) {
        app(client).watched(reading: reading, writing: writing)
    }

    func close(_ client: ClientID) { app(client).closedByDaemon() }

    func log(_ entry: LogEntry) {
        world.trace("log \(entry.server ?? "-"): \(entry.message)")
        world.requireNoSecret(in: Array(entry.message.utf8))
    }

    private func app(_ id: ClientID) -> App { apps[id.number - 1] }

    /// The only command is `login ACCOUNT`.
    private func run(_ command: Command, as link: LinkID) {
        world.requireNoSecret(in: Array(command.arguments.joined().utf8))
        commands.insert(link)
        world.after(world.dice.pick([5, 100, 1500])) { [self, processes] in
            guard processes == self.processes, commands.remove(link) != nil,
                let account = accounts.first(where: { $0.name == command.arguments[1] })
            else { return }
            guard !world.isTroubled || world.dice.chance(90) else {
                daemon?.link(link, reported: .failed(LinkFailure(.command, "it exited with status 1")))
                return
            }
            let output = JSON.object(account.issueCredentials()).bytes
            world.trace("link \(link) < \(output.text)")
            daemon?.link(link, received: output.span, as: .binary)
            daemon?.link(link, reported: .ended(closeCode: nil))
        }
    }
}
