import CoreSupport
import Delivery
import JSONLines
import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI

/// A connection that has been taken over. It stands between an app's queue and the socket, and wraps the lines.
class WebClient: ClientIO {
    struct Saved: Codable {
        enum Format: Codable {
            case webSocket(isMidMessage: Bool)
            case eventStream(isChunked: Bool, partialLine: Range<Int>)
        }

        let connection: SocketConnections.Saved
        let pass: Tokens.Pass
        let unwritten: Range<Int>
        let format: Format
    }

    /// Proxies commonly cut a connection that has been silent for a minute.
    private static let heartbeatInterval = Duration.seconds(25)
    private static let timeToClose = Duration.seconds(2)

    let id: ClientID
    let isSecure: Bool
    let services: DoorServices
    final var outflow: Outflow
    /// Why the client is told that its connection ends.
    final var closeCode = CloseCode.refused
    private(set) final var pass: Tokens.Pass?
    private(set) final var app: App?
    private(set) final var isClosing = false
    private var isGone = false
    private var charge: Charge?
    private var wanted = (reading: true, writing: false)
    private var watched = (reading: true, writing: false)
    private var hasWritten = false
    private var lastLine: [UInt8]?
    private var timer: Timer?

    init(_ id: ClientID, isSecure: Bool, services: DoorServices) {
        (self.id, self.isSecure, self.services) = (id, isSecure, services)
        outflow = Outflow(to: id, through: services.sockets)
    }

    // MARK: What each format supplies

    /// Sends one frame of the lines, from `offset` in the first piece, and returns how many of their bytes it has taken.
    func sendFrame(of pieces: UnsafeBufferPointer<OutputPiece>, from offset: Int) -> Int { 0 }
    func received(_ bytes: Span<UInt8>) {}
    func sendHeartbeat() {}
    func sendFarewell(_ lastLine: [UInt8]?) {}
    func savedFormat(to writer: StateWriter) -> Saved.Format? { nil }
    /// Whether all that the format knows can be saved just now.
    var isAtRest: Bool { false }
    /// Closing a socket with unread input resets it, which can lose what was written last.
    var expectsInput: Bool { false }
    var readsWhenAppDoesNot: Bool { false }
    var heldBytes: Int { 0 }

    // MARK: Becoming an app

    /// The keys of a TLS session stay in this process.
    final var mayBeHandedOver: Bool { app != nil && !isSecure && !isClosing }
    final var canBeHandedOver: Bool { mayBeHandedOver && isAtRest }
    /// The last of them come only as the daemon saves itself.
    final var awaitsReplies: Bool { !isClosing && app.map { $0.openOperations > 0 || !$0.gets.isEmpty } == true }

    final func admit(with pass: Tokens.Pass) {
        let refusal = services.admit(id)
        self.pass = pass
        services.connections.connected(id, peer: Peer(pass.user), sink: self, refusal: refusal)
        attach(services.apps.all[id])
    }

    final func restore(_ saved: Saved, from reader: StateReader) throws(UnreadableState) -> App {
        pass = saved.pass
        outflow = Outflow(to: id, through: services.sockets, unwritten: try reader.load(saved.unwritten))
        let app = try services.connections.restore(saved.connection, from: reader, sink: self)
        attach(app)
        settle()
        return app
    }

    final func save(to writer: StateWriter, chunks: SavedChunks) -> Saved? {
        guard let pass, canBeHandedOver, let format = savedFormat(to: writer),
            let connection = services.connections.save(id, to: writer, chunks: chunks)
        else {
            closeCode = .restarting
            beginClosing()
            return nil
        }
        return Saved(connection: connection, pass: pass, unwritten: writer.store(outflow.unwritten), format: format)
    }

    private func attach(_ app: App?) {
        guard let app, !isClosing else { return }
        (self.app, charge) = (app, Charge(to: app.account))
        awaitHeartbeat()
    }

    final func setTimer(after delay: Duration, _ action: @escaping () -> Void) {
        timer?.cancel()
        timer = services.environment.after(delay, action)
    }

    /// The jitter spreads the heartbeats of clients that came together.
    private func awaitHeartbeat() {
        setTimer(after: Self.heartbeatInterval * (1 - services.environment.chance() / 5)) { [self] in
            // TCP would try for a quarter of an hour, in which a consumer's name is taken.
            guard !services.sockets.hasVanished(id) else { return hungUp() }
            if !exchange(&hasWritten, with: false), !isClosing, outflow.unwritten.isEmpty { sendHeartbeat() }
            awaitHeartbeat()
            settle()
        }
    }

    // MARK: The app's queue

    final func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to _: ClientID) -> Int? {
        guard !isClosing else { return nil }
        let wasWaiting = !outflow.unwritten.isEmpty
        if wasWaiting { outflow.flush() }
        var rest = UnsentPieces(pieces)
        while !rest.isEmpty, outflow.unwritten.isEmpty, !outflow.isBroken {
            rest.drop(sendFrame(of: rest.pieces, from: rest.offset))
        }
        hasWritten = true
        if wasWaiting || !outflow.unwritten.isEmpty || charge?.bytes != heldBytes { updateInterest() }
        return outflow.isBroken ? nil : rest.taken
    }

    final func watch(_: ClientID, reading: Bool, writing: Bool) {
        wanted = (reading, writing)
        updateInterest()
    }

    final func close(_: ClientID) {
        let isComplete = app?.expectsNothing == true && lastLine == nil && closeCode == .refused && !expectsInput
        (app, charge) = (nil, nil)
        beginClosing(waitingForReader: isComplete)
    }

    // MARK: The socket

    final func becameWritable() {
        outflow.flush()
        if outflow.unwritten.isEmpty, wanted.writing { app?.queue.becameWritable() }
        settle()
    }

    /// The app's last requests are still carried out.
    final func hungUp() {
        if !exchange(&isGone, with: true) {
            isClosing = true
            timer.take()?.cancel()
            services.sockets.close(id)
            services.onGone(id)
        }
        if app != nil { services.connections.hungUp(id) }
    }

    /// Ends the connection from this side, after what the app has been sent.
    final func end(_ code: CloseCode) {
        closeCode = code
        guard let queue = app?.queue else { return beginClosing() }
        queue.write(makingBackfill: false)
        queue.close(because: nil)
    }

    /// The error comes last, however far behind the client is.
    final func dismiss(_ error: ProxyError, id: JSON? = nil) {
        lastLine = ((id.map { ["id": $0] } ?? [:]) + ["ok": false, "error": error.json] as JSONObject).line
        guard let queue = app?.queue else { return beginClosing() }
        queue.close(because: error.message)
    }

    /// A reader that has been sent all that it asked for may take its time over the end, as on the Unix socket.
    final func beginClosing(waitingForReader: Bool = false) {
        guard !exchange(&isClosing, with: true) else { return }
        sendFarewell(lastLine)
        if !waitingForReader { setTimer(after: Self.timeToClose, hungUp) }
        settle()
    }

    /// Call it after writing outside of `write`, or when what there is to read may have changed.
    final func settle() {
        let isDone = isClosing && outflow.unwritten.isEmpty && !expectsInput
        if isDone || outflow.isBroken { hungUp() } else { updateInterest() }
    }

    private func updateInterest() {
        charge?.bytes = outflow.unwritten.count + heldBytes
        let interest = (
            reading: wanted.reading || isClosing || readsWhenAppDoesNot,
            writing: wanted.writing && !isClosing || !outflow.unwritten.isEmpty
        )
        guard !isGone, interest != watched else { return }
        watched = interest
        services.sockets.watch(id, reading: interest.reading, writing: interest.writing)
    }
}
