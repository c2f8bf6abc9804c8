import Codecs
import CoreSupport
import UpstreamAPI

/// What ends a server's session if this process dies without closing it. Every release must read an earlier one's.
public struct CrashNote: Codable {
    public let server: String
    let fingerprint: [UInt8]
    let note: String

    public static func list(in bytes: [UInt8]) -> [CrashNote] {
        (try? Saving.load([CrashNote].self, from: bytes)) ?? []
    }
}

/// The configured servers, through reloads, and the session slots that they compete for.
public final class ServerRegistry {
    /// How long sessions get to close, or to come to rest before a hand-over.
    public static let gracePeriod = Duration.seconds(3)

    /// In the order of the file.
    public private(set) var all: [Server] = []
    public let links: LinkRouter
    private let services: SessionServices
    private var environment: Environment { services.environment }

    public init(settings: ProxySettings, platform: some LinkIO & UserDirectory, environment: Environment) {
        services = SessionServices(environment: environment, platform: platform, limit: settings.sessionLimit)
        links = services.links
        all = settings.servers.map { Server(settings: $0, services: services) }
        services.slotsChanged = { [unowned self] in offerSlots() }
        services.isOpenToAll = { [unowned self] in self[$0].map { !$0.settings.hasAccessRules } }
        services.retiring.onLastEnded = { [unowned self] old in
            if let successor = self[old.name] { successor.predecessorClosed() } else { old.releaseSlot() }
        }
    }

    public subscript(name: String) -> Server? { all.first { $0.name == name } }

    public func tell(_ observer: any ServerObserver) { services.observer = observer }
    public func tell(backlog: any SendBacklog) { services.backlog = backlog }

    public func consult(_ authority: any SlotAuthority) { services.slots.authority = authority }
    public func holders(of claim: SlotClaim) -> [String] { services.slots.holders(of: claim) }

    private var sessions: [UpstreamSession] {
        var sessions: [UpstreamSession] = []
        forEachSession { sessions.append($0) }
        return sessions
    }

    /// For what every turn does, since it makes no list.
    private func forEachSession(_ visit: (UpstreamSession) -> Void) {
        for server in all where !server.session.hasEnded { visit(server.session) }
        for session in services.retiring.sessions where !session.hasEnded { visit(session) }
    }

    /// Starts one server after another, so that session slots go in the order of the file.
    public func start() {
        for server in all {
            server.start()
            environment.settle()
        }
    }

    public func apply(_ settings: ProxySettings) {
        services.slots.limit = settings.sessionLimit
        let kept = all.filter { old in settings.servers.contains(where: old.settings.isOfSameServer) }
        for server in all where !kept.contains(where: { $0 === server }) { server.remove() }
        all = settings.servers.map { new in
            kept.first { $0.name == new.name } ?? Server(settings: new, services: services)
        }
        for (server, new) in zip(all, settings.servers) {
            if kept.contains(where: { $0 === server }) { server.apply(new) } else { server.start() }
            environment.settle()
        }
        offerSlots()
    }

    /// Lets the servers that wait for a session slot have any that is free, first in the file first.
    public func offerSlots() {
        environment.later { [self] in
            if all.contains(where: { $0.takeFreeSlot() }) { offerSlots() }
        }
    }

    // MARK: Events

    public var deadline: Instant? {
        var earliest: Instant?
        forEachSession { earliest = .earliest(earliest, $0.upstream.deadline) }
        return earliest
    }

    public func wakeDueUpstreams() {
        let now = environment.now
        forEachSession { session in
            guard let deadline = session.upstream.deadline, deadline <= now else { return }
            session.upstream.wake()
            environment.settle()
        }
    }

    public func networkChanged() {
        for server in all { server.session.callNetwork { $0.networkChanged() } }
    }

    public func clientHasRoom(_ client: ClientID) {
        for session in sessions { session.clientHasRoom(client) }
    }

    public func clientLeft(_ client: ClientID) {
        for server in all where server.session.clientLeft(client) { server.demandDecreased() }
    }

    // MARK: Ending

    public var areAllAtRest: Bool { sessions.allSatisfy(\.isAtRest) }
    public var isBusy: Bool { !services.retiring.sessions.isEmpty || sessions.contains { !$0.operations.isEmpty } }
    public var isReadyForHandOver: Bool { all.allSatisfy { $0.session.network?.isReadyForHandOver != false } }

    public func stop() {
        services.isStopping = true
        for server in all { server.disconnect() }
    }

    /// Lets go of all feeds and sessions without a word to the servers, so that their memory is freed.
    public func dismantle() {
        services.isStopping = true
        for server in all { server.dismantle() }
        environment.finishAllWork()
        environment.settle()
        for session in sessions { session.end() }
    }

    public func abandonOperations() {
        for session in sessions { session.operations.abandonAll() }
    }

    public func prepareHandOver() {
        for server in all { server.session.callNetwork { $0.prepareHandOver() } }
    }

    /// The latest `UpstreamEvent.crashNote` of each server that has one.
    public var crashNotes: [CrashNote] { all.compactMap(\.crashNote) }

    public func onCrashNotes(_ action: @escaping () -> Void) { services.crashNotesChanged = action }

    public func endAbandonedSessions(_ notes: [CrashNote]) {
        for note in notes { self[note.server]?.endSession(note: note.note, fingerprint: note.fingerprint) }
    }
}
