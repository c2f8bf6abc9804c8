import CShims
import CoreSupport
import Glibc
import ProxyCore
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The life of the process: it starts the daemon, turns the loop, and stops or hands over.
public final class Service {
    public enum Failure: Error {
        /// The file is bad, and no earlier process has left a good one.
        case configuration(ProxyError)
        case system(SystemError)
    }

    private enum Phase {
        case running, stopping, handingOver
    }

    private static let statusInterval = Duration.milliseconds(250)
    private static let longestExit = Duration.seconds(5)

    private let log: Log
    private let manager: ServiceManager
    private let loop: EventLoop
    private let platform: SystemPlatform
    private let listeners: Listeners
    private let socketPath: String
    private var daemon: Daemon
    private lazy var web = WebServers(on: loop, manager: manager, clients: platform.clients) { [unowned self] in daemon
    }
    private var phase = Phase.running
    private var exitDeadline = Instant(microseconds: .max)
    private var nextStatus = Instant(microseconds: 0)

    private lazy var wakeUp = Timer(on: loop) {}
    /// glibc keeps freed memory, so a burst would otherwise set the daemon's size for good.
    private lazy var heapTrim = Timer(on: loop) { rt_trim_heap() }

    /// Serves until a signal ends it.
    public static func run(with source: any SettingsSource) throws(Failure) {
        // A reload or a stop that comes early waits for the loop.
        SignalWatch.block([SIGTERM, SIGINT, SIGHUP, SIGUSR2, SIGCHLD])
        signal(SIGPIPE, SIG_IGN)
        // A limit on the size of files is then just a full disk.
        signal(SIGXFSZ, SIG_IGN)
        // Or else a socket would get one of these numbers, and the log with it.
        for number in 0...STDERR_FILENO where fcntl(number, F_GETFD) < 0 { _ = open("/dev/null", O_RDWR) }
        Acceptor.raiseDescriptorLimit()
        rt_keep_heap_warm()
        let (manager, log) = (ServiceManager(), Log())
        let keeper: SettingsKeeper
        do {
            keeper = try SettingsKeeper(source: source, manager: manager, log: log)
        } catch {
            declineToStart(because: error.message, manager: manager)
            throw .configuration(error)
        }
        do {
            try Service(keeper, manager: manager, log: log).run()
        } catch {
            throw .system(error)
        }
    }

    /// Tells systemd, and the apps that wait for the daemon, that it will not start.
    private static func declineToStart(because reason: String, manager: ServiceManager) {
        manager.show(status: reason)
        let message = "rtproxyd cannot start; `systemctl status rtproxyd` gives the cause"
        Listeners.refuseWaiting(on: manager, with: ProxyError(.notConnected, message))
    }

    private init(_ keeper: SettingsKeeper, manager: ServiceManager, log: Log) throws(SystemError) {
        let settings = keeper.takeFirst()
        (self.manager, self.log) = (manager, log)
        socketPath = settings.socket
        loop = try EventLoop()
        platform = try SystemPlatform(loop: loop, log: log, settings: keeper)
        try platform.claimFolder(for: settings)
        listeners = try Listeners(settings: settings, manager: manager, log: log)
        daemon = Daemon(settings: settings, platform: platform, ownUser: geteuid())
    }

    private func run() throws(SystemError) {
        let signals = [
            try SignalWatch(SIGTERM, on: loop) { self.stop() },
            try SignalWatch(SIGINT, on: loop) { self.stop() },
            try SignalWatch(SIGHUP, on: loop) { if self.phase == .running { try? self.daemon.reload() } },
            try SignalWatch(SIGUSR2, on: loop) { self.startHandOver() },
        ]
        let monitor = watchNetwork()
        defer { withExtendedLifetime((signals, monitor)) {} }
        web.start(with: daemon.settings, log: log)
        platform.onReload = apply
        platform.attach(daemon)
        log.write(.info, "rtproxyd \(Product.version) is listening on \(listeners.description)")
        inherit()
        listeners.start(on: loop, log: log, onConnection: platform.clients.accept)
        daemon.start()
        try loop.sources.feedWatchdog()
        manager.notify("READY=1\nSTATUS=\(Log.escaped(daemon.statusLine))")

        while true {
            let isBusy = endTurn()
            if phase == .stopping, !web.hasStopped, !daemon.expectsRequests { web.stop(keepingOpen: false) }
            if phase != .running, (daemon.isFinished && web.isAtRest) || loop.now >= exitDeadline { break }
            try loop.runTurn(mayWait: !isBusy)
        }
        phase == .handingOver ? handOver() : [.crashNotes, .configuration].forEach(manager.forget)
        platform.clients.closeAll()
        platform.links.closeAll()
        while !platform.links.isEmpty { try loop.runTurn() }
    }

    /// Returns whether the daemon has work left.
    private func endTurn() -> Bool {
        var deadline = daemon.endTurn()
        let clients = platform.clients
        platform.links.readBudget.turnEnded(filledASocket: clients.filledASocket)
        if clients.filledASocket || clients.closedASocket, heapTrim.deadline == nil {
            heapTrim.start(after: .seconds(10))
        }
        (clients.filledASocket, clients.closedASocket) = (false, false)

        if phase != .running {
            deadline = min(deadline ?? exitDeadline, exitDeadline)
        } else if manager.isPresent, loop.now >= nextStatus {
            manager.show(status: daemon.statusLine)
            nextStatus = loop.now + Self.statusInterval
        } else if manager.isPresent {
            deadline = min(deadline ?? nextStatus, nextStatus)
        }
        // A timer would take a turn of its own, in which no socket is read.
        if let deadline, deadline <= loop.now { return true }
        // Every frame moves a silence deadline a little further off. Waking early costs less than moving the timer.
        if let set = wakeUp.deadline, let deadline, deadline >= set, deadline - set < .seconds(1) { return false }
        wakeUp.deadline = deadline
        return false
    }

    // MARK: Settings

    /// Returns what it could not apply.
    private func apply(_ settings: ProxySettings) throws(ProxyError) -> [String] {
        try listeners.check(settings.socketAccess)
        do {
            try platform.claimFolder(for: settings)
        } catch {
            throw ProxyError(.badRequest, error.description)
        }
        try web.apply(settings, over: daemon.settings)
        let isChanged = [
            ("stateDirectory", settings.stateDirectory != platform.disk?.folder),
            ("socket", settings.socket != socketPath),
        ]
        return isChanged.filter(\.1).map { "a new \($0.0.quoted) takes effect only at a restart" }
            + [listeners.change(to: settings.socketAccess)].compactMap(\.self)
    }

    private func watchNetwork() -> NetworkMonitor? {
        do {
            return try NetworkMonitor(on: loop) {
                self.platform.links.curl.idle.retireAll()
                if self.phase == .running { self.daemon.networkChanged() }
            }
        } catch {
            log.write(LogEntry(level: .warning, category: .reachability, message: error.description))
            return nil
        }
    }

    // MARK: Stopping and restarting

    private func stop() {
        guard phase == .running else { return }
        leave(for: .stopping, "stopping")
        daemon.stop()
    }

    private func startHandOver() {
        guard phase == .running else { return }
        guard manager.isPresent else { return log.write(.warning, "SIGUSR2 is ignored: a hand-over needs systemd") }
        leave(for: .handingOver, "handing over to the next process")
        platform.clients.isHandingOver = true
        daemon.prepareHandOver()
    }

    private func leave(for phase: Phase, _ status: String) {
        self.phase = phase
        exitDeadline = loop.now + Self.longestExit
        log.write(.info, status)
        manager.notify("STOPPING=1\nSTATUS=\(status)")
        listeners.stop(keepingOpen: phase == .handingOver)
        if phase == .handingOver { web.stop(keepingOpen: true) }
    }

    private func handOver() {
        do {
            let state = try MemoryFile(named: "state")
            var isWhole = true
            let ids = daemon.handOver { isWhole = isWhole && state.append($0) }
            guard isWhole else { throw SystemError(cannot: "write a file in memory") }
            let clients = ids.compactMap { id in platform.clients.descriptor(of: id).map { (id: id, descriptor: $0) } }
            let sealed = try HandOverBundle(state: state, lastClient: platform.clients.lastID, clients: clients).seal()
            defer { close(sealed) }
            if !manager.store(sealed, as: .handOver) { log.write(.error, "systemd did not take the apps' connections") }
        } catch {
            log.write(.error, "the apps' connections will close: \(error)")
        }
    }

    /// Takes what the last process left: its apps and sessions after a restart, or its notes after a crash.
    private func inherit() {
        let notes = manager.take(.crashNotes).map(MemoryFile.init(adopting:))
        let abandoned = notes?.content ?? []
        if manager.isPresent, let file = notes ?? (try? MemoryFile(named: "crash-notes")) {
            platform.crashNotes = manager.store(file.descriptor, as: .crashNotes) ? file : nil
        }
        if let stored = manager.take(.handOver) {
            if let bundle = HandOverBundle.open(stored), takeOver(bundle) { return }
            log.write(.warning, "the state that the last process left cannot be read, so its connections were closed")
            platform.clients.closeAll()
            platform.links.closeAll()
            daemon = Daemon(settings: daemon.settings, platform: platform, ownUser: geteuid())
            platform.attach(daemon)
        }
        if !abandoned.isEmpty { daemon.endAbandonedSessions(crashNotes: abandoned) }
    }

    private func takeOver(_ bundle: HandOverBundle) -> Bool {
        platform.clients.lastID = bundle.lastClient
        let ids = bundle.clients.filter { platform.clients.adopt($0.descriptor, as: $0.id) }.map(\.id)
        // A decoding error is not logged, since it can quote the state, which holds secrets.
        let reader = StateReader(size: bundle.state.size, from: bundle.state.read)
        guard (try? daemon.takeOver(from: reader, clients: ids)) != nil else { return false }
        log.write(.info, "took over \(ids.count) connections from the last process")
        return true
    }
}
