import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// One spell of leading a shared server: the inner daemon that has the vendor's session, and its members' streams.
final class Term {
    enum Phase { case acting, comingToRest, stopping }

    /// Of the leader's key.
    let revision: Int
    let streams: MemberStreams
    private(set) var phase = Phase.acting
    private let daemon: any InnerDaemon
    private let platform: InnerPlatform
    private let services: FleetServices
    private var daemonsDeadline: Instant?
    private var server: Server { daemon.servers.all[0] }

    /// Call `resume` or `startAfresh` next.
    init(
        revision: Int, settings: ProxySettings, saved: SavedSession?, crashNotes: [UInt8], farewells: Farewells,
        slots: any SlotAuthority, membership: Membership, services: FleetServices,
        onCrashNotes: @escaping ([UInt8]) -> Void
    ) {
        (self.revision, self.services) = (revision, services)
        streams = MemberStreams(
            saved?.head.streams ?? [], crashNotes: crashNotes, farewells: farewells, services: services)
        platform = InnerPlatform(
            settings: settings, clockShift: saved?.clockShift ?? .zero, membership: membership, services: services)
        daemon = services.makeDaemon(settings, platform)
        (platform.daemon, platform.streams) = (daemon, streams)
        platform.onCrashNotes = { [streams] in
            streams.share(crashNotes: $0)
            onCrashNotes($0)
        }
        daemon.servers.consult(slots)
        followLogLevels()
    }

    /// False if the state cannot be read. This term is of no use then.
    func resume(_ saved: SavedSession) -> Bool {
        guard (try? daemon.takeOver(from: StateReader(saved.state), clients: saved.head.streams.map(\.client))) != nil
        else {
            return false
        }
        daemon.start()
        return true
    }

    func startAfresh(followsAnother: Bool, loginsPausedFor pause: Duration?) {
        if !streams.crashNotes.isEmpty { daemon.endAbandonedSessions(crashNotes: streams.crashNotes) }
        if followsAnother { server.expectLingeringSession() }
        server.loginsPausedUntil = pause.map { platform.now + $0 }
        daemon.start()
    }

    var isFenced: Bool { platform.isFenced }
    var isFinished: Bool { phase != .acting && daemon.isFinished }
    /// It changes with each pause after refused logins.
    var loginsPausedUntil: Instant? { server.loginsPausedUntil }
    var loginPause: Duration? { loginsPausedUntil.flatMap { $0 > platform.now ? $0 - platform.now : nil } }

    func holders(of claim: SlotClaim) -> [String] { daemon.servers.holders(of: claim) }

    // MARK: Turns

    var deadline: Instant? {
        platform.hasNews ? services.now : .earliest(daemonsDeadline, streams.deadline)
    }

    func takeTurn() {
        guard let deadline, deadline <= services.now, platform.mayAct else { return }
        platform.hasNews = false
        streams.work(with: daemon)
        daemonsDeadline = daemon.endTurn().map { $0 + (.zero - platform.clockShift) }
    }

    func apply(_ settings: ProxySettings) {
        guard phase == .acting else { return }
        platform.settings = settings
        poke { try? $0.reload() }
    }

    func networkChanged() { poke { $0.networkChanged() } }
    func offerSlots() { if phase == .acting { poke { $0.servers.offerSlots() } } }

    func followLogLevels() {
        let levels = services.environment.log.levels
        if daemon.environment.log.levels != levels { daemon.environment.log.levels = levels }
    }

    private func poke(_ action: (any InnerDaemon) -> Void) {
        platform.hasNews = true
        action(daemon)
    }

    // MARK: Ending

    /// Call `save` once it `isFinished`.
    func comeToRest() {
        guard phase == .acting else { return }
        phase = .comingToRest
        poke { $0.prepareHandOver() }
    }

    /// Ends the vendor's session in good order. Call `end` once it `isFinished`.
    func stop() {
        guard phase == .acting else { return }
        phase = .stopping
        poke { $0.stop() }
    }

    /// Leaves the vendor's session open, and ends the term.
    func save() -> SavedSession {
        streams.work(with: daemon)
        streams.parkAll()
        var state: [UInt8] = []
        let clients = daemon.handOver { state += $0 }
        let head = SavedSession.Head(
            clock: platform.now, streams: streams.states(of: clients), crashNotes: streams.crashNotes)
        end()
        return SavedSession(head: head, state: state, savedAt: services.now)
    }

    func end() {
        platform.fence()
        streams.closeAll()
        daemon.dismantle()
    }
}
