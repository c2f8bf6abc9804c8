import UpstreamAPI

/// One TLCP session: its numbered lines, and the connection that they go to.
final class LightstreamerSession {
    private final class Bind {
        let connection: Connection
        /// Nil for a stream.
        let pollingInterval: Int?
        let start: Int
        /// The first lines, which a poll holds back until it has more to say.
        var head: [(text: String, arrived: (() -> Void)?)] = []
        /// Nil if the client wants no SYNC. The pauses grow: 5 s, 6 s, 7 s and so on.
        var sync: (due: Int, pause: Int)?

        init(_ request: [String: String], connection: Connection, start: Int) {
            self.connection = connection
            self.start = start
            pollingInterval = request["LS_polling"] == "true" ? Int(request["LS_polling_millis"] ?? "") ?? 0 : nil
            if pollingInterval == nil, request["LS_send_sync"] != "false" { sync = (start + 5000, 5000) }
        }

        func send(_ text: String, arrived: (() -> Void)? = nil) {
            sendHead()
            connection.send(text, arrived: arrived)
        }

        func sendHead() {
            for line in head { connection.send(line.text, arrived: line.arrived) }
            head = []
        }
    }

    private static let keepalive = 5000

    let id: String
    let account: Account
    let server: LightstreamerServer
    let world: World
    private(set) lazy var subscriptions = LightstreamerSubscriptions(session: self)
    private(set) lazy var messages = LightstreamerMessages(session: self)
    private(set) var lastSocket: Connection?
    private(set) var isOver = false
    private let start: Int
    private var lines: [(text: String, topic: Topic?)] = []
    private var linesSent = 0
    private var bind: Bind?
    private var binds = 0
    /// The WebSocket that `force_rebind` has left unsafe, and whether the request came on that very socket.
    private var closing: (socket: Connection, isKnownToClient: Bool)?
    private var waitingRebind: (request: [String: String], asker: Connection)?

    init(id: String, account: Account, server: LightstreamerServer) {
        self.id = id
        self.account = account
        self.server = server
        world = server.world
        start = world.now
    }

    var isBound: Bool { bind?.connection.isOpenAtDaemon == true }

    /// Whether it is the newest that the daemon knows of.
    var isCurrent: Bool { !isOver && start == account.sessionStart }

    func canRecover(from count: Int) -> Bool {
        let missed = lines[..<linesSent].dropFirst(count).reduce(0) { $0 + $1.text.utf8.count }
        return server.recoveryBytes > 0 && missed <= server.recoveryBytes
    }

    func bind(_ request: [String: String], to connection: Connection) {
        if let closing, closing.socket === connection {
            world.require(!closing.isKnownToClient, .vendorProtocol, "a bind on the socket of a force_rebind")
            connection.end()
            return end(code: nil)
        }
        if let old = bind?.connection, old !== connection { finishBind(with: "END,40,Bound elsewhere") }
        let bind = Bind(request, connection: connection, start: world.now)
        let isPolling = bind.pollingInterval != nil
        let idle = Int(request["LS_idle_millis"] ?? "") ?? 0
        self.bind = bind
        binds += 1
        connection.account = account
        if connection.isWebSocket { lastSocket = connection }
        if !isPolling { server.beginStreaming(id, on: connection) }
        connection.onClose = { [self] in if self.bind === bind { lostConnection() } }
        let greeted = { [self] in
            account.noteSession(begunAt: start)
            account.hasWorked = true
        }
        bind.head = [("CONOK,\(id),50000,\(isPolling ? idle : Self.keepalive),*\r\n", greeted)]
        if let count = request["LS_recovery_from"].flatMap({ Int($0) }) {
            world.count("recovery")
            world.require(count <= lines.count, .vendorProtocol, "recovery from \(count) of \(lines.count) lines")
            linesSent = max(min(count, lines.count) - world.dice.pick([0, 0, 1, 5]), 0)
            bind.head.append(("PROG,\(linesSent)\r\n", nil))
        }
        if let (request, asker) = waitingRebind.take() { return forceRebind(request, askedOn: asker) }
        if isPolling {
            world.after(idle) { [self] in if self.bind === bind { loop() } }
        } else {
            bind.sendHead()
            world.every(Self.keepalive...Self.keepalive) { [self] in
                if self.bind === bind { connection.send("PROBE\r\n") }
                return self.bind === bind
            }
        }
        flush()
    }

    func loop(pausing requested: Int? = nil) {
        let pause = min(requested ?? bind?.pollingInterval ?? 0, 15000)
        finishBind(with: "LOOP,\(pause)", pausing: pause)
    }

    func sendNonsense() { bind?.send("U,nonsense\r\n") }

    /// With no bind to end, it ends the next one.
    func forceRebind(_ request: [String: String], askedOn asker: Connection) {
        guard let connection = bind?.connection else {
            waitingRebind = (request, asker)
            return
        }
        loop(pausing: request["LS_polling_millis"].flatMap { Int($0) })
        guard connection.isWebSocket else { return }
        closing = (connection, asker === connection)
        world.after(world.dice.pick([0, 1000, 1000])) { connection.end() }
    }

    func reportBandwidth() { bind?.send("CONS,unlimited\r\n") }

    /// Without a code, the connection just breaks.
    func end(code: Int?) {
        guard !isOver else { return }
        if let code { finishBind(with: "END,\(code),Ended") } else { bind?.connection.cut() }
        bind = nil
        isOver = true
        subscriptions.removeAll()
        server.forget(self)
    }

    func emit(_ text: String, about topic: Topic? = nil) {
        lines.append((text + "\r\n", topic))
        flush()
    }

    private func flush() {
        guard let bind, linesSent < lines.count else { return }
        if let (due, pause) = bind.sync, due <= world.now {
            bind.send("SYNC,\((world.now - bind.start) / 1000)\r\n")
            bind.sync = (world.now + pause + 1000, pause + 1000)
        }
        for line in lines[linesSent...] {
            bind.send(line.text) { [machine = bind.connection.machine] in line.topic?.arrivals.insert(machine.wallTime)
            }
        }
        linesSent = lines.count
        if bind.pollingInterval != nil { world.after(0) { [self] in if self.bind === bind { loop() } } }
    }

    private func finishBind(with line: String, pausing pause: Int = 0) {
        guard let connection = bind?.connection else { return }
        bind?.send(line + "\r\n")
        connection.streamingSession = nil
        if !connection.isWebSocket { connection.end() }
        unbind(lasting: 10000 + pause)
    }

    /// A server without recovery has no reason to wait for a client that it has lost.
    private func lostConnection() {
        unbind(lasting: server.recoveryBytes > 0 ? 13000 : 0)
    }

    private func unbind(lasting time: Int) {
        bind = nil
        world.after(time) { [self, binds] in if binds == self.binds { end(code: nil) } }
    }
}
