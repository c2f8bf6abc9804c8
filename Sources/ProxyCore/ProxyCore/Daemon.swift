import Codecs
import ProxyProtocol
import UpstreamAPI

/// What a loop, real or simulated, drives: it turns apps' bytes into requests for the core, and the core's state
/// into bytes for the next process. Call `endTurn` after every batch of events.
public final class Daemon {
    private final class Input {
        var splitter = LineSplitter()
    }

    private let proxy: Proxy
    private let platform: any Platform
    private var inputs: [ClientID: Input] = [:]
    /// Apps with requests that wait until they have read their replies.
    private var paused: Set<ClientID> = []

    public init(settings: ProxySettings, platform: any Platform, ownUser: UInt32) {
        self.platform = platform
        proxy = Proxy(settings: settings, platform: platform, ownUser: ownUser)
        proxy.onClientClosed = { [unowned self] client in
            inputs[client] = nil
            paused.remove(client)
        }
        proxy.onCrashNotes = { platform.keepCrashNotes(Saving.bytes(of: $0)) }
    }

    public var isFinished: Bool { proxy.isFinished }
    public var statusLine: String { proxy.statusLine }
    public var metricsText: String { proxy.metricsText }

    public func start() { proxy.start() }
    public func networkChanged() { proxy.networkChanged() }
    public func reload() throws(ProxyError) { try proxy.reload() }
    /// Closes the sessions and answers open requests. Keep the loop going until `isFinished`.
    public func stop() { proxy.stop() }

    /// Runs what is due and writes to apps. Returns when to call it again, which may be now.
    public func endTurn() -> Instant? {
        let deadline = proxy.endTurn()
        let resumed = paused.filter { proxy.takesRequests(from: $0) == true }.sorted()
        for client in resumed { handleRequests(of: client) }
        return resumed.isEmpty ? deadline : platform.now
    }

    // MARK: Apps

    public func clientConnected(_ client: ClientID, peer: Peer) {
        inputs[client] = Input()
        proxy.clientConnected(client, peer: peer)
    }

    public func client(_ client: ClientID, sent bytes: Span<UInt8>) {
        inputs[client]?.splitter.append(bytes)
        handleRequests(of: client)
    }

    public func clientFinishedWriting(_ client: ClientID) {
        inputs[client]?.splitter.hasEnded = true
        proxy.clientFinishedWriting(client, hasSaidAll: false)
        handleRequests(of: client)
    }

    public func clientHungUp(_ client: ClientID) {
        clientFinishedWriting(client)
        proxy.clientHungUp(client)
    }

    public func clientBecameWritable(_ client: ClientID) { proxy.clientBecameWritable(client) }

    private func handleRequests(of client: ClientID) {
        guard let input = inputs[client] else { return }
        while let takesRequests = proxy.takesRequests(from: client) {
            guard takesRequests else {
                paused.insert(client)
                return
            }
            guard let piece = input.splitter.next(limit: proxy.limits.requestSize) else { break }
            handle(piece, from: client)
        }
        paused.remove(client)
        if input.splitter.hasEnded { proxy.clientFinishedWriting(client, hasSaidAll: true) }
    }

    private func handle(_ piece: LineSplitter.Piece, from client: ClientID) {
        let limits = proxy.limits
        guard case .line(let line) = piece else {
            let error = ProxyError(
                .tooLarge, "the line is longer than maxRequestSize (\(limits.requestSize) bytes), and was skipped")
            return proxy.client(client, sentBadLine: error)
        }
        do {
            proxy.client(client, requested: try JSONReader.parse(line, maxDepth: limits.jsonDepth), size: line.count)
        } catch  where error.isTooDeep {
            let error = ProxyError(.tooLarge, "the request is nested deeper than maxJSONDepth (\(limits.jsonDepth))")
            let id = (try? JSONReader.parse(line, maxDepth: JSONReader.deepestNesting))?["id"]
            proxy.client(client, sentBadLine: error, requestID: id?.requestID)
        } catch {
            proxy.client(
                client,
                sentBadLine: ProxyError(
                    .badRequest, "the line is not valid JSON: \(error.message); send one object per line"))
        }
    }

    // MARK: Links

    public func link(_ link: LinkID, reported event: LinkEvent) { proxy.link(link, reported: event) }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        proxy.link(link, received: bytes, as: kind)
    }

    // MARK: Restarts

    /// Stops reading requests. Keep the loop going until `isFinished`, then call `handOver`.
    public func prepareHandOver() { proxy.prepareHandOver() }

    /// The state for the next process, and the apps whose sockets it needs. This daemon is of no use afterwards.
    public func handOver() -> (state: [UInt8], clients: [ClientID]) {
        var file = StateFile(state: proxy.handOver())
        for client in file.state.clientIDs {
            guard let saved = inputs[client]?.splitter.saved else { continue }
            file.inputs.append(
                StateFile.Input(client: client, unread: file.state.store(saved.unread), isSkipping: saved.isSkipping))
        }
        return (file.bytes, file.state.clientIDs)
    }

    /// Call it before `start`, with the apps whose sockets came through. If it throws, close them and use a new daemon.
    public func takeOver(_ saved: [UInt8], clients: [ClientID]) throws {
        try takeOver(StateFile(bytes: saved), clients: clients)
    }

    func takeOver(_ file: StateFile, clients: [ClientID]) throws {
        let present = Set(clients)
        for saved in file.inputs where present.contains(saved.client) {
            let input = Input()
            input.splitter = LineSplitter(unread: try file.state.load(saved.unread), isSkipping: saved.isSkipping)
            inputs[saved.client] = input
            paused.insert(saved.client)
        }
        try proxy.takeOver(file.state, clients: clients)
    }

    /// Call it before `start`, with what a process that died had last given to `Platform.keepCrashNotes`.
    public func endAbandonedSessions(crashNotes: [UInt8]) {
        proxy.endAbandonedSessions((try? Saving.load([CrashNote].self, from: crashNotes)) ?? [])
    }
}
