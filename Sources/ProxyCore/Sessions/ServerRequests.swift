import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// What an app can ask of one server's upstream.
public struct ServerRequests {
    private static let probeTimeout = Duration.seconds(10)

    let server: Server
    private var session: UpstreamSession { server.session }

    /// Has the upstream check the names of a `subscribe` or `get`, and read its own keys.
    public func scope(for feed: FeedRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        try ScopeReader(tables: session.tables, channels: session.channels, settings: server.settings)
            .scope(for: feed, options: &options)
    }

    public func owns(_ operation: Operation) -> Bool { session.operating?.owns(operation) == true }

    public func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        try server.settings.prepare(operation, by: session.operating)
    }

    /// Runs an operation of `size` bytes that the app is allowed. `answer` gets a last answer exactly once.
    public func run(
        _ prepared: PreparedOperation, for operation: Operation, as identity: Identity, size: Int,
        answer: @escaping (OperationAnswer) -> Void
    ) {
        // A durable send may take several attempts, and is counted when it has its outcome.
        let tally = prepared.isSend && !operation.isDurable ? server.hub.tally : nil
        // An upstream that must wait for a slot turns away what it has queued meanwhile, so that is asked for again.
        func answerOrWait(_ reply: OperationAnswer) {
            guard case .last(_, let error?) = reply, error.code == .sessionLimit, server.isAskingForSlot,
                session.operators.contains(operation.client)
            else { return answer(reply) }
            run(prepared, for: operation, as: identity, size: size, answer: answer)
        }
        do {
            if prepared.wakesServer { try server.noteDemand() }
            try session.operations.add(
                operation, prepared, as: identity, size: size, countIn: tally,
                answer: prepared.wakesServer && !server.status.isFlowing ? answerOrWait : answer)
        } catch {
            tally?.countSend(.notSent, durable: false)
            return answer(.last([:], error: error))
        }
        session.operators.insert(operation.client)
        if prepared.wakesServer, server.isAboutToConnect {
            session.postponed.append((operation, prepared))
        } else {
            session.run(prepared, as: operation.id)
        }
    }

    /// Wakes an on-demand server, and keeps it connected until that client has left.
    public func keepAwake(for client: ClientID) {
        if session.operators.insert(client).inserted { try? server.noteDemand() }
    }

    /// Ends those of the sends that have not been written.
    public func withdraw(_ operations: Set<OperationID>, because error: ProxyError) {
        if !operations.isEmpty { session.operating?.withdraw(operations, because: error) }
    }

    /// The access behind all that the app holds at the upstream.
    public func lastingAccess(of client: ClientID) -> [AccessNeed] {
        session.operators.contains(client) ? session.operating?.lastingAccess(of: client) ?? [] : []
    }

    /// Tries DNS, TCP and TLS on the server's address, which is nil if it has none.
    public func probe(then completion: @escaping (_ address: String?, LinkFailure?) -> Void) {
        guard let url = session.network?.probeURL else { return completion(nil, nil) }
        let (services, link) = (server.services, LinkID(server.environment.nextNumber()))
        let timer = services.environment.after(Self.probeTimeout) {
            services.platform.close(link)
            let failure = LinkFailure(.connect, "no answer within \(Self.probeTimeout.components.seconds) seconds")
            services.links.deliver(.failed(failure), from: link)
        }
        services.links.add(
            link,
            owner: .probe { failure in
                timer.cancel()
                services.links.remove(link)
                completion(url, failure)
            })
        services.platform.open(link, .probe(url: url), network: server.settings.network)
    }
}
