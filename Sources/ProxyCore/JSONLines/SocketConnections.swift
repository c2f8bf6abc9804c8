import Apps
import Codecs
import CoreSupport
import Delivery
import DurableSends
import Journal
import ProxyProtocol
import Subscriptions
import UpstreamAPI

/// The apps that speak the socket protocol: it turns their bytes into requests, in turns and as fast as they read the replies.
public final class SocketConnections {
    public struct Saved: Codable {
        public let app: App.Saved
        fileprivate var unread: Range<Int>
        fileprivate var isSkipping: Bool
    }

    private final class Connection {
        let app: App
        let worker: Worker
        /// For what has been read and not yet handled.
        let charge: Charge
        var splitter = LineSplitter()
        var hasHungUp = false

        init(app: App, environment: Environment) {
            (self.app, worker, charge) = (app, Worker(in: environment), Charge(to: app.account))
        }
    }

    /// A line this long may take many milliseconds, so it is handled with the work that has been put off.
    private static let longRequest = 32 << 10
    /// So much is written at once. When many apps subscribe in one turn, their snapshots would pile up until its end.
    private static let longAnswer = 16 << 10

    private let apps: AppRegistry
    private let environment: Environment
    private let router: RequestRouter
    private let encoder = JSONLinesEncoder()
    private var connections: [ClientID: Connection] = [:]
    /// Apps with requests that wait until they have read their replies.
    private var paused: Set<ClientID> = []

    public init(report: StatusReport, journal: Journal, sends: DurableSends, control: any SettingsControl) {
        (apps, environment) = (report.apps, report.environment)
        router = RequestRouter(report: report, journal: journal, sends: sends, control: control)
        apps.onLeft = { [unowned self] id in
            connections.removeValue(forKey: id)?.charge.close()
            paused.remove(id)
            sends.clientLeft(id)
        }
    }

    /// A `sink` wraps the app's lines for a connection that is not the Unix socket.
    public func connected(_ id: ClientID, peer: Peer, sink: (any ClientIO)? = nil, refusal: ProxyError? = nil) {
        let refusal = refusal ?? apps.refusal(of: peer)
        let app = add(App.State(id: id, peer: peer, connectedAt: environment.wallTime), sink: sink).app
        app.queue.updateInterest()
        guard let refusal else { return }
        app.dismiss(refusal)
        environment.settle()
    }

    public func received(_ bytes: Span<UInt8>, from id: ClientID) {
        guard let connection = connections[id] else { return }
        connection.splitter.append(bytes)
        connection.charge.bytes = connection.splitter.footprint
        if connection.splitter.unreadCount > Self.longRequest {
            awaitNextTurn(of: connection)
        } else {
            handleRequests(of: id)
        }
    }

    public func finishedWriting(_ id: ClientID) {
        connections[id]?.splitter.hasEnded = true
        connections[id]?.app.queue.inputEnded(isAllHandled: false)
        handleRequests(of: id)
    }

    /// The app's last requests are still carried out, which may take some turns.
    public func hungUp(_ id: ClientID) {
        guard let connection = connections[id] else { return }
        connection.hasHungUp = true
        connection.app.queue.dropOutput()
        finishedWriting(id)
        if !apps.output.readsRequests { connection.app.queue.close(because: nil) }
    }

    /// Handles the requests of apps that have read their replies meanwhile. Returns whether there were any.
    public func resumePaused() -> Bool {
        guard !paused.isEmpty else { return false }
        let resumed = paused.filter { connections[$0].map { takesRequests(from: $0.app) } == true }.sorted()
        for id in resumed { handleRequests(of: id) }
        return !resumed.isEmpty
    }

    private func add(_ state: App.State, sink: (any ClientIO)?) -> Connection {
        let connection = Connection(app: apps.add(state, encoder: encoder, sink: sink), environment: environment)
        connections[state.id] = connection
        return connection
    }

    private func takesRequests(from app: App) -> Bool {
        !app.queue.isClosed && !app.queue.isBehindOnReplies && apps.output.readsRequests
    }

    private func handleRequests(of id: ClientID) {
        guard let connection = connections[id] else { return }
        let app = connection.app
        defer { connection.charge.bytes = connection.splitter.footprint }
        while takesRequests(from: app) {
            guard !app.queue.hasRequestsWaiting else { return }
            guard connection.worker.hasTime else { return awaitNextTurn(of: connection) }
            guard let piece = connection.splitter.next(limit: environment.limits.requestSize) else {
                paused.remove(id)
                if app.queue.backlog > Self.longAnswer, !app.queue.isBlocked { app.queue.write(makingBackfill: false) }
                if connection.hasHungUp { return app.queue.close(because: nil) }
                if connection.splitter.hasEnded { app.queue.inputEnded(isAllHandled: true) }
                return app.queue.updateInterest()
            }
            connection.worker.measure {
                handle(piece, from: app)
                environment.settle()
            }
            environment.ledger.makeRoomIfNeeded()
            app.queue.updateInterest()
        }
        if !app.queue.isClosed { paused.insert(id) }
    }

    private func awaitNextTurn(of connection: Connection) {
        let queue = connection.app.queue
        guard !queue.hasRequestsWaiting else { return }
        paused.remove(queue.id)
        queue.hasRequestsWaiting = true
        queue.updateInterest()
        connection.worker.later { [self] in
            queue.hasRequestsWaiting = false
            handleRequests(of: queue.id)
        }
    }

    private func handle(_ piece: LineSplitter.Piece, from app: App) {
        let limits = environment.limits
        func refuse(_ code: ErrorCode, _ message: String, id: JSON? = nil) {
            Responder(app: app, id: id).fail(ProxyError(code, message))
        }
        guard case .line(let line) = piece else {
            return refuse(
                .tooLarge, "the line is longer than maxRequestSize (\(limits.requestSize) bytes), and was skipped")
        }
        do {
            router.handle(try JSONReader.parse(line, maxDepth: limits.jsonDepth), size: line.count, from: app)
        } catch  where error.isTooDeep {
            let id = (try? JSONReader.parse(line, maxDepth: JSONReader.deepestNesting))?["id"]
            refuse(.tooLarge, "the request is nested deeper than maxJSONDepth (\(limits.jsonDepth))", id: id?.requestID)
        } catch {
            refuse(.badRequest, "the line is not valid JSON: \(error.message); send one object per line")
        }
    }

    // MARK: Restarts

    /// Those on the Unix socket.
    public func save(to writer: StateWriter, chunks: SavedChunks) -> [Saved] {
        connections.sortedValues.filter { $0.app.state.peer.user.uid != nil }
            .compactMap { save($0.app.id, to: writer, chunks: chunks) }
    }

    public func save(_ id: ClientID, to writer: StateWriter, chunks: SavedChunks) -> Saved? {
        guard let connection = connections[id] else { return nil }
        let input = connection.splitter.saved
        return connection.app.save(to: writer, chunks: chunks).map {
            Saved(app: $0, unread: writer.store(input.unread), isSkipping: input.isSkipping)
        }
    }

    /// Returns the app, which has yet to be given its queue and subscriptions.
    public func restore(_ saved: Saved, from reader: StateReader, sink: (any ClientIO)? = nil) throws(UnreadableState)
        -> App
    {
        let connection = add(saved.app.state, sink: sink)
        connection.splitter = LineSplitter(unread: try reader.load(saved.unread), isSkipping: saved.isSkipping)
        paused.insert(connection.app.id)
        return connection.app
    }
}
