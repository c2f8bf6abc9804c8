import CoreSupport
import Delivery
import FoundationEssentials
import Glibc
import JournalStore
import ProxyCore
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The real machine, as the daemon sees it.
final class SystemPlatform: Platform {
    let links: Links
    let clients: ClientSockets
    var crashNotes: MemoryFile?
    private(set) var disk: (any DiskIO)?
    /// Applies the settings that are the runtime's own, and returns what it could not.
    var onReload: (ProxySettings) throws(ProxyError) -> [String] = { _ in [] }

    private let loop: EventLoop
    private let log: Log
    private let settings: SettingsKeeper
    private var randomPool = RandomPool()

    init(loop: EventLoop, log: Log, settings: SettingsKeeper) throws(SystemError) {
        self.settings = settings
        self.loop = loop
        self.log = log
        links = try Links(loop: loop)
        clients = ClientSockets(loop: loop)
    }

    /// Takes the settings' `stateDirectory`, unless there is one already.
    func claimFolder(for settings: ProxySettings) throws(SystemError) {
        guard disk == nil, let folder = settings.stateDirectory else { return }
        do {
            let thread = try DiskThread(folder: folder, creating: !settings.streams.isEmpty)
            loop.watch(thread.descriptor, for: .readable) { _ in thread.deliverAnswer() }
            disk = thread
        } catch {
            switch error {
            case .folderInUse:
                throw SystemError("another rtproxyd is using \(folder.quoted); give each its own stateDirectory")
            case .system(let code): throw SystemError(cannot: "start the journal's thread", code: code)
            }
        }
    }

    /// Directs all events to `daemon` from now on.
    func attach(_ daemon: Daemon) {
        links.listener = daemon
        clients.daemon = daemon
    }

    var now: Instant { loop.now }
    var preciseNow: Instant { EventLoop.preciseNow }
    var wallTime: Int { loop.wallTime }
    let hostName = ProcessInfo.processInfo.hostName

    func random() -> UInt64 { randomPool.next() }

    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings) {
        links.open(link, request, network: network)
    }

    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) { links.send(payload, as: kind, on: link) }

    func close(_ link: LinkID) { links.close(link) }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        clients.write(pieces, to: client)
    }

    func watch(_ client: ClientID, reading: Bool, writing: Bool) {
        clients.watch(client, reading: reading, writing: writing)
    }

    func close(_ client: ClientID) { clients.close(client) }

    func hasVanished(_ client: ClientID) -> Bool { clients.hasVanished(client) }

    func log(_ entry: LogEntry) { log.write(entry) }

    func reloadSettings() throws(ProxyError) -> ProxySettings { try settings.reload(apply: onReload) }

    func checkSettings(credentials: JSONObject?) throws(ProxyError) -> ProxySettings {
        try settings.check(credentials: credentials)
    }

    func renew(credentials: JSONObject) { settings.credentials = credentials }

    var settingsRefusal: ProxyError? { settings.refusal }

    func userID(named name: String) -> UInt32? { UInt32(name) ?? getpwnam(name)?.pointee.pw_uid }

    func groupID(named name: String) -> UInt32? { SocketPermissions.groupID(named: name) }

    func keepCrashNotes(_ notes: [UInt8]) {
        do {
            try crashNotes?.replace(with: notes)
        } catch {
            log.write(.warning, "a crash would leave the upstream sessions open: \(error)")
        }
    }
}

extension Daemon: LinkListener {}
