import Codecs
import CoreSupport
import FrontDoor
import JSONLines
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The daemon's part in a fleet, through reloads, stops and restarts. Without `[fleet]` it has no member and does nothing.
public final class Fleet: SlotAuthority {
    public struct State: Codable {
        fileprivate var membership: Membership.State
        fileprivate var terms: [String: Leadership.State]
        fileprivate var crashNotes: [String: [UInt8]]
    }

    private let services: FleetServices
    /// The last is the present one, unless it is leaving. Any others are of earlier settings.
    private var members: [Member] = []
    private var hasStarted = false
    private var isRestarting = false
    private var present: Member? { members.last.flatMap { $0.isLeaving ? nil : $0 } }

    public init(
        environment: Environment, platform: some LinkIO & UserDirectory & LogOutput,
        makeDaemon: @escaping (ProxySettings, InnerPlatform) -> any InnerDaemon
    ) {
        services = FleetServices(environment: environment, platform: platform, makeDaemon: makeDaemon)
    }

    public var control: (any FleetControl)? { present.map(FleetReport.init) }

    /// Takes new settings, and returns them with a relay in place of each shared server's upstream.
    public func adopt(_ settings: ProxySettings) -> ProxySettings {
        if let present, settings.fleet?.isSameMember(as: present.membership.settings) != true { present.leave() }
        if let fleet = settings.fleet, present == nil { members.append(Member(settings: fleet, services: services)) }
        guard let present else { return settings }
        present.apply(settings)
        if hasStarted { services.environment.after(.zero, start) }
        var outer = settings
        outer.servers = settings.servers.map { server in
            present[server.name].map { server.withStandIn(for: $0, $0.makeRelay) } ?? server
        }
        return outer
    }

    public func attach(to servers: ServerRegistry) {
        services.servers = servers
        servers.consult(self)
    }

    public func start() {
        hasStarted = true
        present?.review()
        present?.membership.start()
    }

    // MARK: Turns

    public var deadline: Instant? { members.isEmpty || !hasStarted ? nil : members.lazy.compactMap(\.deadline).min() }

    public func takeTurn() {
        guard !members.isEmpty, hasStarted else { return }
        for member in members { member.takeTurn() }
        members.removeAll(where: \.membership.hasLeft)
        services.environment.settle()
    }

    public func networkChanged() {
        for term in terms { term.networkChanged() }
    }

    private var terms: [Term] { members.flatMap(\.servers).compactMap(\.leadership.term) }

    // MARK: Servers that are not shared

    /// They count the sessions on this machine alone, and so never wait for etcd.
    public func rivals(for claim: SlotClaim) -> [String]? { terms.flatMap { $0.holders(of: claim) } }
    public func leaveLine() {}
    public func isOpenToAll(_ server: String) -> Bool { true }

    // MARK: Other members

    public func answer(_ request: WebRequest) throws(ProxyError) -> MountedAnswer? {
        guard !members.isEmpty, request.method == "GET",
            [StreamWire.path, SavedSession.path, DoorChecks.path].contains(request.path)
        else { return nil }
        func value(_ key: String) -> String { request.query.first { $0.key == key }?.value ?? "" }
        let shown = Digest.sha256(Array((try request.bearerToken() ?? "").utf8))
        let trusting = members.filter {
            Digest.areEqual(shown, Digest.sha256(Array($0.membership.settings.token.utf8)))
        }
        guard !trusting.isEmpty else { throw ProxyError(.unauthorized, "that is not the token of this daemon's fleet") }
        let asked = trusting.filter {
            $0.membership.settings.name == value("fleet") && $0.membership.name == value("to")
        }
        guard !asked.isEmpty else { throw ProxyError(.forbidden, "this daemon is not that member of that fleet") }
        guard request.path != DoorChecks.path else { return .bytes([]) }
        let leaderships = asked.flatMap(\.servers).filter { $0.name == value("server") }.map(\.leadership)
        let (revision, unready) = (
            Int(value("revision")) ?? 0, ProxyError(.notConnected, "this member does not lead at that revision")
        )
        if request.path == SavedSession.path {
            guard let saved = leaderships.lazy.compactMap({ $0.savedSession(of: revision) }).first else {
                throw unready
            }
            return .bytes(saved)
        }
        func term() -> Term? {
            leaderships.compactMap(\.term).first { $0.revision == revision && $0.phase == .acting && !$0.isFenced }
        }
        guard term() != nil else { throw unready }
        let resumption = Int(value("received")).map {
            MemberStreams.Resumption(ticket: value("ticket"), bytesReceived: $0)
        }
        let caller = MemberStreams.Caller(
            name: value("member"), lease: Int(value("lease")) ?? 0, resumption: resumption)
        return .pipe { pipe in term()?.streams.attach(caller, to: pipe) ?? pipe.close() }
    }

    // MARK: Crashes

    /// What ends the shared servers' sessions. Every member keeps it, since any may be the first to lead again.
    public var crashNotes: [CrashNote] {
        (present?.servers ?? []).filter { !$0.isRetired }.flatMap { CrashNote.list(in: $0.leadership.crashNotes) }
    }

    public func onCrashNotes(_ action: @escaping () -> Void) { services.crashNotesChanged = action }

    public func inherit(_ notes: [CrashNote]) {
        for note in notes { present?[note.server]?.leadership.crashNotes = Saving.bytes(of: [note]) }
    }

    // MARK: Ending

    /// After `stop` or `prepareHandOver`.
    public var isAtRest: Bool {
        members.allSatisfy { member in
            isRestarting && !member.isLeaving ? member.servers.allSatisfy(\.leadership.isReadyForRestart) : !hasStarted
        }
    }

    public var holdsSessions: Bool { !members.allSatisfy(\.isIdle) }

    /// Hands each session to another member, or ends it.
    public func stop() { present?.leave() }

    public func prepareHandOver() {
        isRestarting = true
        for member in members { member.moves.abandon() }
        for server in present?.servers ?? [] where !server.isRetired { server.isRestarting = true }
    }

    public func save(to writer: StateWriter) -> State? {
        guard let present, let membership = present.membership.saved else { return nil }
        var state = State(membership: membership, terms: [:], crashNotes: [:])
        for server in present.servers where !server.isRetired {
            state.terms[server.name] = server.leadership.save(to: writer)
            state.crashNotes[server.name] = server.leadership.crashNotes
        }
        return state
    }

    public func restore(_ state: State, from reader: StateReader) throws(UnreadableState) {
        guard let present, present.membership.restore(state.membership) else { return }
        for server in present.servers {
            server.leadership.crashNotes = state.crashNotes[server.name] ?? []
            if let term = state.terms[server.name] { try server.leadership.restore(term, from: reader) }
        }
    }
}
