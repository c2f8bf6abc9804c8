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

/// The far end of a socket that the daemon has accepted.
protocol Client: AnyObject {
    var id: ClientID { get }

    /// Returns how many bytes fit, or nil if nobody is there.
    func take(_ bytes: [UInt8]) -> Int?
    func watched(reading: Bool, writing: Bool)
    func closedByDaemon()
    func processChanged(keepingSocket: Bool)
}

/// A computer that the real daemon runs on: its loop, its sockets and its service manager.
final class Machine: Platform {
    enum Ending { case handOver, stop, crash, powerCut }

    let world: World
    let site: Site
    let host: String
    var journal: (disk: SimulatedDisk, streams: JSONObject)?
    let hostName = "simulated"
    private(set) var clock: MachineClock
    private(set) var daemon: Daemon?
    private(set) var apps: [App] = []
    private(set) var processes = 0
    /// The process is frozen until then, or its successor has yet to take the sockets over.
    private(set) var asleepUntil = 0
    private(set) var isOff = false
    private var clients: [ClientID: any Client] = [:]
    private var connections: [Connection] = []
    private var commands: Set<LinkID> = []
    private var workTime: Int64 = 0
    private var crashNotes: [UInt8] = []
    private var deadline: Int?
    private var ending: (kind: Ending, latest: Int, thenStarts: Bool)?

    init(host: String, clock: MachineClock, site: Site) {
        (self.host, self.clock, self.site) = (host, clock, site)
        world = site.world
    }

    var plan: Plan { site.plan }
    var rules: AccessRules { site.rules }
    var isAsleep: Bool { asleepUntil > world.now }
    var isRunning: Bool { daemon != nil && ending == nil && !isAsleep }

    var openConnections: [Connection] {
        connections.removeAll { !$0.isOpenAtDaemon }
        return connections
    }

    /// When the newest session began that the daemon must know of.
    func sessionStart(of account: Account) -> Int {
        account.sessionStart(knownAt: site.fleet?.horizon(of: self, for: account) ?? world.now)
    }

    func trace(_ text: @autoclosure () -> String) { world.trace(plan.isFleet ? "\(host) \(text())" : text()) }

    // MARK: The loop

    var nextTurn: Int { max(min(deadline ?? .max, ending?.latest ?? .max), asleepUntil) }

    /// The daemon, for an event that a turn must follow.
    func wakeDaemon() -> Daemon? {
        if daemon != nil { deadline = world.now }
        return daemon
    }

    func endTurn() {
        deadline = daemon?.endTurn().map(clock.time)
        workTime = 0
        for app in apps { app.turnEnded() }
        if let ending, daemon?.isFinished == true || world.now >= ending.latest { endProcess() }
    }

    /// As by SIGSTOP: the kernel keeps the sockets, and the clocks run on.
    func freeze(until time: Int) {
        guard daemon != nil, !isAsleep else { return }
        trace("is frozen until \(time)")
        asleepUntil = time
    }

    func start(inheriting inheritance: (state: [UInt8], clients: [ClientID])? = nil) {
        do {
            trace("the daemon starts with \(JSON.object(configuration).text)")
            (asleepUntil, isOff) = (0, false)
            let daemon = Daemon(settings: try reloadSettings(), platform: self, ownUser: 0)
            self.daemon = daemon
            processes += 1
            if let inheritance {
                for client in clients.sortedValues {
                    client.processChanged(keepingSocket: inheritance.clients.contains(client.id))
                }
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
        trace("the daemon ends by \(kind)")
        ending = (kind, world.now + 5000, thenStarts)
        switch kind {
        case .handOver: wakeDaemon()?.prepareHandOver()
        case .stop: wakeDaemon()?.stop()
        case .crash, .powerCut: endProcess()
        }
    }

    private func endProcess() {
        guard let (kind, _, thenStarts) = ending else { return }
        var state: [UInt8] = []
        let kept = kind == .handOver ? daemon?.handOver { state += $0 } : nil
        let inheritance = kept.map { (state: state, clients: $0) }
        (daemon, ending, deadline, commands) = (nil, nil, nil, [])
        trace("the process has ended")
        journal?.disk.processEnded()
        if kind == .stop || kind == .powerCut { crashNotes = [] }
        if kind == .powerCut {
            (isOff, clock) = (true, plan.makeClock(with: world.dice))
            for connection in site.openConnections where connection.machine === self || connection.host.host == host {
                connection.silence(bothWays: true)
            }
        }
        for connection in openConnections { connection.daemonClosed() }
        if inheritance == nil { for client in clients.sortedValues { client.processChanged(keepingSocket: false) } }
        for account in site.accounts where !plan.isFleet { account.daemonRestarted(keepingState: inheritance != nil) }
        guard thenStarts else { return }
        let downtime = world.dice.pick(plan.isFleet && inheritance == nil ? [50, 400, 3000, 12000] : [5, 50, 400])
        if inheritance != nil, plan.isFleet { asleepUntil = world.now + downtime }
        world.after(downtime) { [self] in start(inheriting: inheritance) }
    }

    func connect(_ app: App) {
        apps.append(app)
        accept(app)
        let peer = Peer(pid: Int32(app.id.number), user: app.user.id, groups: app.user.groups)
        wakeDaemon()?.clientConnected(app.id, peer: peer)
    }

    func accept(_ client: any Client) { clients[client.id] = client }

    private var configuration: JSONObject {
        plan.settings + ["servers": .object(JSONObject(site.accounts.map { ($0.name, .object($0.settings)) }))]
            + (journal.map { ["stateDirectory": JSON($0.disk.folder), "streams": .object($0.streams)] } ?? [:])
            + (site.fleet?.settings(of: self) ?? [:])
    }

    // MARK: Platform

    var now: Instant { clock.reading(at: world.now) }
    var disk: (any DiskIO)? { journal?.disk }
    var wallTime: Int { world.wallTime + clock.skew }
    var preciseNow: Instant {
        workTime += plan.microsecondsForEachStep
        return now + .microseconds(workTime)
    }

    func random() -> UInt64 { world.dice.next() }
    func userID(named name: String) -> UInt32? { User.numbersByName[name] }
    func groupID(named name: String) -> UInt32? { User.numbersByName[name] }
    func keepCrashNotes(_ notes: [UInt8]) { crashNotes = notes }

    func reloadSettings() throws(ProxyError) -> ProxySettings {
        let protocols: [any Upstream.Type] = [LightstreamerUpstream.self, AblyUpstream.self, DataBridgesUpstream.self]
        for account in site.accounts { account.settingsWereRead(byNewProcess: daemon == nil) }
        if rules.takeEffect() { for app in apps where app.isAlive { app.witness.rulesChanged() } }
        return try ProxySettings(reading: OptionReader(configuration), protocols: protocols, directory: "/")
    }

    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings) {
        switch request {
        case .webSocket(let http), .http(let http):
            trace("link \(link) > \(http.url) \(http.body?.text ?? "")")
            world.record(Array(http.url.utf8) + (http.body ?? []))
            guard let host = site.host(of: http.url) else {
                return world.fail(.vendorProtocol, "a request to \(http.url)")
            }
            let isWebSocket = request == .webSocket(http)
            let connection = Connection(id: link, request: http, isWebSocket: isWebSocket, host: host, machine: self)
            connections.append(connection)
            site.fleet?.checkLeadership(toUse: connection)
            host.dialled(connection)
        case .command(let command): run(command, as: link)
        case .probe: world.fail(.vendorProtocol, "a probe that nobody asked for")
        }
    }

    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {
        trace("link \(link) > \(payload.text)")
        world.record(payload)
        guard let connection = openConnections.first(where: { $0.id == link }) else { return }
        site.fleet?.checkLeadership(toUse: connection)
        connection.daemonSent(payload, as: kind)
    }

    func close(_ link: LinkID) {
        trace("link \(link) > close")
        commands.remove(link)
        openConnections.first { $0.id == link }?.daemonClosed()
    }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to id: ClientID) -> Int? {
        var bytes: [UInt8] = []
        for piece in pieces { bytes += UnsafeBufferPointer(start: piece.start, count: piece.count) }
        let taken = client(id).take(bytes)
        world.record(bytes.prefix(taken ?? 0))
        return taken
    }

    func watch(_ id: ClientID, reading: Bool, writing: Bool) { client(id).watched(reading: reading, writing: writing) }
    func close(_ id: ClientID) { client(id).closedByDaemon() }

    func log(_ entry: LogEntry) {
        trace("log \(entry.server ?? "-"): \(entry.message)")
        world.requireNoSecret(in: Array(entry.message.utf8))
        guard entry.message.hasPrefix("this member stops leading") else { return }
        for account in site.accounts where account.name == entry.server { site.fleet?.noteEndOfTerm(of: account) }
    }

    private func client(_ id: ClientID) -> any Client {
        guard let client = clients[id] else { fatalError("the daemon uses socket \(id), which it was never given") }
        return client
    }

    /// The only command is `login ACCOUNT`.
    private func run(_ command: Command, as link: LinkID) {
        world.requireNoSecret(in: Array(command.arguments.joined().utf8))
        commands.insert(link)
        world.after(world.dice.pick([5, 100, 1500])) { [self, processes] in
            whenAwake { [self] in
                guard processes == self.processes, commands.remove(link) != nil,
                    let account = site.accounts.first(where: { $0.name == command.arguments[1] })
                else { return }
                guard !world.isTroubled || world.dice.chance(90) else {
                    wakeDaemon()?.link(link, reported: .failed(LinkFailure(.command, "it exited with status 1")))
                    return
                }
                let output = JSON.object(account.issueCredentials()).bytes
                trace("link \(link) < \(output.text)")
                wakeDaemon()?.link(link, received: output.span, as: .binary)
                daemon?.link(link, reported: .ended(closeCode: nil))
            }
        }
    }

    func whenAwake(_ action: @escaping () -> Void) {
        guard isAsleep else { return action() }
        world.after(asleepUntil - world.now) { [self] in whenAwake(action) }
    }
}
