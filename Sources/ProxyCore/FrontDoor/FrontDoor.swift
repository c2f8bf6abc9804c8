import Apps
import CoreSupport
import Delivery
import JSONLines
import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI

/// The apps that come over HTTP: how many there may be, and what becomes of them at a reload, a stop or a restart.
public final class FrontDoor {
    public struct State: Codable {
        fileprivate var clients: [WebClient.Saved]

        public var connections: [SocketConnections.Saved] { clients.map(\.connection) }
    }

    /// WebSockets that have yet to show a token. Past this the oldest goes, so that idle ones lock nobody out.
    private static let mostStrangers = 1024
    /// For clients to finish a message, or to answer the daemon's close.
    private static let timeToLeave = Duration.milliseconds(250)

    /// Answers the addresses that are its own, before any check of the door's, and returns nil for the others.
    private let mounted: (WebRequest) throws(ProxyError) -> MountedAnswer?
    private let services: DoorServices
    private var pipes: [ClientID: WebPipe] = [:]
    private var router: WebRouter?
    private var maxConnections = 0
    private var clients: [ClientID: WebClient] = [:]
    private var strangers: Set<ClientID> = []
    private var farewell: CloseCode?
    private var isPatienceOver = false

    public init(
        settings: ProxySettings, apps: AppRegistry, connections: SocketConnections, sockets: any ClientIO,
        mounted: @escaping (WebRequest) throws(ProxyError) -> MountedAnswer? = { _ in nil }
    ) {
        self.mounted = mounted
        services = DoorServices(apps: apps, connections: connections, sockets: sockets, tokens: settings.tokens)
        services.onGone = { [unowned self] in
            (clients[$0], pipes[$0]) = (nil, nil)
            strangers.remove($0)
        }
        services.admit = { [unowned self] in
            strangers.remove($0)
            guard clients.count - strangers.count > maxConnections else { return nil }
            return ProxyError(.limit, "there are too many connections (maxConnections of [http]); close some")
        }
        apply(settings)
    }

    public func apply(_ settings: ProxySettings) {
        services.tokens = settings.tokens
        router = settings.http.map { WebRouter(origins: OriginCheck($0), services: services) }
        maxConnections = settings.http?.maxConnections ?? 0
        dismissWhoMayNotStay()
    }

    public func dismissWhoMayNotStay() {
        for client in clients.sortedValues {
            if let pass = client.pass, !services.tokens.honours(pass) {
                client.dismiss(ProxyError(.unauthorized, "\(pass.user) has been changed or revoked"))
            } else if router == nil {
                client.end(.stopping)
            }
        }
    }

    // MARK: Requests

    public func answer(_ request: WebRequest) -> WebAnswer {
        do {
            switch try mounted(request) {
            case nil: return answerApp(request)
            case .bytes(let body): return .reply(WebResponse(200, type: "application/octet-stream", body: body))
            case .pipe(let use):
                let handshake = try WebSocketClient.handshake(for: request)
                guard handshake.status == 101 else { return .reply(handshake) }
                return .takeOver { [self] id in
                    let pipe = WebPipe(id, handshake: handshake, services: services)
                    pipes[id] = pipe
                    use(pipe)
                }
            }
        } catch {
            if error.code == .unauthorized { services.noteRefusal(error) }
            return .reply(WebResponse(error))
        }
    }

    private func answerApp(_ request: WebRequest) -> WebAnswer {
        switch router?.route(request) ?? .reply(WebResponse(404, text: "The configuration has no [http] table.\n")) {
        case .reply(let response): return .reply(response)
        case .webSocket(let handshake, let pass):
            return .takeOver { [self] id in
                let client = WebSocketClient(id, isSecure: request.isSecure, services: services)
                client.outflow.send(handshake.head)
                guard add(client) else { return }
                if let pass { client.admit(with: pass) } else { awaitHello(of: client) }
                client.settle()
            }
        case .eventStream(let line, let headers, let pass):
            return .takeOver { [self] id in
                let client = EventStreamClient(
                    id, isSecure: request.isSecure, isChunked: !request.isHTTP10, stage: .awaitingReply(headers),
                    services: services)
                guard add(client) else { return }
                client.admit(with: pass)
                services.connections.received(line.span, from: id)
                // The connection then closes when its subscription is over.
                services.connections.finishedWriting(id)
            }
        }
    }

    /// False if the daemon is leaving, in which case the client is told to come again.
    private func add(_ client: WebClient) -> Bool {
        clients[client.id] = client
        farewell.map(client.end)
        return farewell == nil
    }

    private func awaitHello(of client: WebSocketClient) {
        if strangers.count >= Self.mostStrangers { strangers.min().flatMap { clients[$0] }?.hungUp() }
        strangers.insert(client.id)
        client.awaitHello()
    }

    // MARK: Sockets

    public func has(_ id: ClientID) -> Bool {
        (!clients.isEmpty && clients[id] != nil) || (!pipes.isEmpty && pipes[id] != nil)
    }
    public func received(_ bytes: Span<UInt8>, from id: ClientID) {
        clients[id]?.received(bytes) ?? pipes[id]?.received(bytes)
    }
    public func becameWritable(_ id: ClientID) { clients[id]?.becameWritable() ?? pipes[id]?.becameWritable() }
    public func hungUp(_ id: ClientID) { clients[id]?.hungUp() ?? pipes[id]?.close() }

    // MARK: Ending

    /// Whether `leave` has done what it can. `save` closes those that are left and cannot be handed over.
    public var isAtRest: Bool {
        isPatienceOver
            || clients.values.allSatisfy { farewell == .restarting && ($0.canBeHandedOver || $0.awaitsReplies) }
    }

    /// Closes every connection, or with `handingOver` those that the next process could not carry on.
    public func leave(handingOver: Bool) {
        guard farewell == nil else { return }
        let code = handingOver ? CloseCode.restarting : .stopping
        farewell = code
        for client in clients.sortedValues {
            if handingOver, client.mayBeHandedOver || client.awaitsReplies { client.settle() } else { client.end(code) }
        }
        services.environment.after(Self.timeToLeave) { [self] in isPatienceOver = true }
    }

    /// Nil if there is nobody.
    public func save(to writer: StateWriter, chunks: SavedChunks) -> State? {
        clients.isEmpty ? nil : State(clients: clients.sortedValues.compactMap { $0.save(to: writer, chunks: chunks) })
    }

    /// Returns the apps that are `wanted`, which have yet to be given their queues and subscriptions.
    public func restore(_ state: State, from reader: StateReader, wanted: (ClientID) -> Bool) throws(UnreadableState)
        -> [(App, App.Saved)]
    {
        var apps: [(App, App.Saved)] = []
        for saved in state.clients {
            let id = saved.connection.app.state.id
            guard wanted(id) else { continue }
            let client: WebClient
            switch saved.format {
            case .webSocket(let isMidMessage):
                client = WebSocketClient(id, isSecure: false, isMidMessage: isMidMessage, services: services)
            case .eventStream(let isChunked, let partialLine):
                client = EventStreamClient(
                    id, isSecure: false, isChunked: isChunked, stage: .streaming,
                    partialLine: try reader.load(partialLine), services: services)
                services.environment.after(.zero) { [services] in services.connections.finishedWriting(id) }
            }
            clients[id] = client
            apps.append((try client.restore(saved, from: reader), saved.connection.app))
        }
        return apps
    }
}
