import CoreSupport

/// Sessions that a reload has replaced or removed, while they close in good order.
final class RetiringSessions {
    /// Hears that the last retiring session of a server's name has ended.
    var onLastEnded: (Server) -> Void = { _ in }
    private let environment: Environment
    /// A removed server lives for as long as its session is here.
    private var entries: [(session: UpstreamSession, server: Server)] = []

    init(environment: Environment) { self.environment = environment }

    var sessions: [UpstreamSession] { entries.map(\.session) }

    func contains(_ name: String) -> Bool { entries.contains { $0.server.name == name } }

    func add(_ session: UpstreamSession) {
        entries.append((session, session.server))
        session.retire()
        endIfAtRest(session)
        environment.after(ServerRegistry.gracePeriod) { [weak self, weak session] in session.map { self?.end($0) } }
    }

    func endIfAtRest(_ session: UpstreamSession) {
        environment.later { [self] in
            if session.isAtRest { end(session) }
        }
    }

    private func end(_ session: UpstreamSession) {
        guard !session.hasEnded else { return }
        let server = session.server
        session.end()
        entries.removeAll { $0.session === session }
        server.services.crashNotesChanged()
        if !contains(server.name) { onLastEnded(server) }
    }
}
