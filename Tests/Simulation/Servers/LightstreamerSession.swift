/// One TLCP session: its numbered lines, the connection that they go to, its subscriptions and its messages.
final class LightstreamerSession {
    private final class Bind {
        let connection: Connection
        /// Nil for a stream.
        let pollingInterval: Int?

        init(connection: Connection, pollingInterval: Int?) {
            self.connection = connection
            self.pollingInterval = pollingInterval
        }
    }

    private struct MessageSequence {
        var next = 1
        var waiting: [Int: String] = [:]
    }

    private static let keepalive = 5000

    let id: String
    let account: Account
    let world: World
    var dropsNextEvent = false
    private(set) var lastSocket: Connection?
    private let server: LightstreamerServer
    private let start: Int
    private var lines: [(text: String, topic: Topic?)] = []
    private var linesSent = 0
    private var bind: Bind?
    private var binds = 0
    private var tables: [LightstreamerTable] = []
    private var deleted: Set<String> = []
    private var sequences: [String: MessageSequence] = [:]
    private var unorderedSeen: Set<Int> = []

    init(id: String, account: Account, server: LightstreamerServer) {
        self.id = id
        self.account = account
        self.server = server
        world = server.world
        start = world.now
    }

    var isBound: Bool { bind?.connection.isOpenAtDaemon == true }
    var topics: [Topic] { tables.flatMap(\.items) }

    // MARK: Binds

    func bind(_ request: [String: String], to connection: Connection) {
        if let old = bind?.connection, old !== connection { finishBind(with: "END,40,Bound elsewhere") }
        let isPolling = request["LS_polling"] == "true"
        let idle = Int(request["LS_idle_millis"] ?? "") ?? 0
        let bind = Bind(
            connection: connection, pollingInterval: isPolling ? Int(request["LS_polling_millis"] ?? "") ?? 0 : nil)
        self.bind = bind
        binds += 1
        connection.account = account
        if connection.isWebSocket { lastSocket = connection }
        if !isPolling { server.beginStreaming(id, on: connection) }
        connection.onClose = { [self] in if self.bind === bind { unbind() } }
        connection.send("CONOK,\(id),50000,\(isPolling ? idle : Self.keepalive),*\r\n") { [self] in
            account.sessionStart = max(account.sessionStart, start)
            account.hasWorked = true
        }
        if let count = request["LS_recovery_from"].flatMap({ Int($0) }) {
            world.count("recovery")
            world.require(count <= lines.count, .vendorProtocol, "recovery from \(count) of \(lines.count) lines")
            linesSent = max(min(count, lines.count) - world.dice.pick([0, 0, 1, 5]), 0)
            connection.send("PROG,\(linesSent)\r\n")
        }
        if isPolling {
            world.after(idle) { [self] in if self.bind === bind { loop() } }
        } else {
            world.every(Self.keepalive...Self.keepalive) { [self] in
                if self.bind === bind { connection.send("PROBE\r\n") }
                return self.bind === bind
            }
        }
        flush()
    }

    func loop() { finishBind(with: "LOOP,\(bind?.pollingInterval ?? 0)") }
    func sendNonsense() { bind?.connection.send("U,nonsense\r\n") }

    /// Without a code, the connection just breaks.
    func end(code: Int?) {
        if let code { finishBind(with: "END,\(code),Ended") } else { bind?.connection.cut() }
        bind = nil
        for table in tables { table.isDeleted = true }
        tables = []
        sequences = [:]
        server.forget(self)
    }

    func emit(_ text: String, about topic: Topic? = nil) {
        lines.append((text + "\r\n", topic))
        flush()
    }

    private func flush() {
        guard let bind, linesSent < lines.count else { return }
        for line in lines[linesSent...] {
            bind.connection.send(line.text) { [world] in line.topic?.arrivals.insert(world.wallTime) }
        }
        linesSent = lines.count
        if bind.pollingInterval != nil { world.after(0) { [self] in if self.bind === bind { loop() } } }
    }

    private func finishBind(with line: String) {
        guard let connection = bind?.connection else { return }
        connection.send(line + "\r\n")
        connection.streamingSession = nil
        if !connection.isWebSocket { connection.end() }
        unbind()
    }

    private func unbind() {
        bind = nil
        world.after(13000) { [self, binds] in if binds == self.binds { end(code: nil) } }
    }

    // MARK: Subscriptions

    func distribute(_ topic: Topic) {
        let drops = dropsNextEvent && world.isTroubled && (topic.kind == .raw || topic.kind == .distinct)
        if drops { (dropsNextEvent, topic.hasHoles) = (false, true) }
        for table in tables { table.distribute(topic, dropping: drops) }
    }

    /// Returns the code of a refusal.
    func control(_ request: [String: String]) -> Int? {
        let number = request["LS_subId"] ?? ""
        let table = tables.first { $0.number == number }
        switch request["LS_op"] {
        case "add": return table == nil ? add(request) : nil
        case "delete":
            deleted.insert(number)
            guard let table else { return 19 }
            table.isDeleted = true
            tables.removeAll { $0 === table }
            emit("UNSUB,\(number)")
        case "reconf":
            guard let table else { return 19 }
            guard table.frequency != "unfiltered" else { return 13 }
            table.setFrequency(request["LS_requested_max_frequency"])
        case "force_rebind": loop()
        case "destroy": end(code: 31)
        case "constrain": bind?.connection.send("CONS,unlimited\r\n")
        default: world.fail(.vendorProtocol, "the control request \(request["LS_op"] ?? "")")
        }
        return nil
    }

    private func add(_ request: [String: String]) -> Int? {
        account.subscribeRequests += 1
        let names = (request["LS_group"] ?? "").split(separator: " ").map(String.init)
        let fields = (request["LS_schema"] ?? "").split(separator: " ").map(String.init)
        let items = names.compactMap(server.topic).filter { !$0.isRevoked }
        guard items.count == names.count else { return 21 }
        guard !fields.contains("bad") else { return 23 }
        // No client can prevent an `add` from an abandoned connection from arriving after its `delete`.
        let counted = tables.count { !deleted.contains($0.number) }
        guard deleted.contains(request["LS_subId"] ?? "") || counted < account.feedLimit ?? .max else {
            world.fail(.asIfAlone, "\(account.name) asks for more subscriptions than its account allows")
            return -1
        }
        let table = LightstreamerTable(request, items: items, fields: fields, session: self)
        tables.append(table)
        table.begin(request)
        return nil
    }

    // MARK: Messages

    func receive(_ request: [String: String]) -> Int? {
        let payload = request["LS_message"] ?? ""
        guard let number = request["LS_msg_prog"].flatMap({ Int($0) }) else {
            server.carryOut(payload, in: id)
            return nil
        }
        guard let name = request["LS_sequence"] else {
            guard unorderedSeen.insert(number).inserted else { return 33 }
            process(payload, sequence: "*", number: number)
            return nil
        }
        let sequence = sequences[name, default: MessageSequence()]
        guard number >= sequence.next else { return 32 }
        guard sequence.waiting[number] == nil else { return 33 }
        sequences[name, default: MessageSequence()].waiting[number] = payload
        advance(name, skippingUpTo: 0)
        if number > sequence.next { world.after(5000) { [self] in advance(name, skippingUpTo: number) } }
        return nil
    }

    private func advance(_ name: String, skippingUpTo limit: Int) {
        while let number = sequences[name]?.next {
            if let payload = sequences[name]?.waiting.removeValue(forKey: number) {
                process(payload, sequence: name, number: number)
            } else if number < limit {
                emit("MSGFAIL,\(name),\(number),38,Skipped")
            } else {
                return
            }
            sequences[name]?.next += 1
        }
    }

    private func process(_ payload: String, sequence: String, number: Int) {
        guard !payload.hasSuffix("!") else { return emit("MSGFAIL,\(sequence),\(number),-5,Market closed") }
        server.carryOut(payload, in: id)
        emit("MSGDONE,\(sequence),\(number),\(payload)")
    }
}
