import ProxyProtocol
import UpstreamAPI

/// TLCP 2.5 on all four transports: requests, logins and binds. It is as harsh as Lightstreamer Server 7.2.
final class LightstreamerServer: Server {
    enum Answer {
        case done
        case refused(Int)
        /// `ERROR,68`, which names no request.
        case internalError

        init(refusal code: Int?) { self = code.map(Answer.refused) ?? .done }
    }

    let adapter: LightstreamerAdapter
    let push: LightstreamerPush
    /// How much of what it has sent it can send again.
    let recoveryBytes: Int
    private var sessions: [LightstreamerSession] = []
    private var lastSession = 0
    private(set) var blocksWebSockets = false

    init(site: Site) {
        adapter = LightstreamerAdapter(site: site)
        push = LightstreamerPush(world: site.world)
        recoveryBytes = site.world.dice.pick([0, 200, 1600, 1600, 1600])
        super.init(site: site, host: "push.test", credentialName: "password")
        let items: [(String, Topic.Kind)] = [
            ("m1", .merge), ("m2", .merge), ("m3", .merge), ("m4", .merge), ("d1", .distinct), ("d2", .distinct),
            ("r1", .raw), ("c1", .command), ("c2", .command),
        ]
        topics = items.map { Topic($0, $1, world: world) }
        topic("m4")?.hasSnapshot = dice.chance(50)
        for name in ["m4", "d2"] where dice.chance(30) { topic(name)?.frequencyCap = 20 }
        let transport = dice.pick([
            "WS-STREAMING", "WS-STREAMING", "none", "none", "HTTP-STREAMING", "HTTP-POLLING", "WS-POLLING",
        ])
        blocksWebSockets = transport == "none" && dice.chance(20)
        for name in site.plan.hasRivalAccounts ? ["prices", "trades"] : ["prices"] {
            let settings: JSONObject = [
                "protocol": "lightstreamer", "address": "https://push.test", "user": JSON(name),
                "forcedTransport": JSON(transport), "idleTimeout": 4, "connectTimeout": 3,
                "sessionRecoveryTimeout": JSON(dice.pick([0, 15, 15, 15, 15])),
            ]
            let account = Account(name: name, server: self, settings: settings)
            if !account.usesCommand { account.settings["password"] = JSON(account.fixedSecret) }
            account.feedLimit = dice.chance(25) ? dice.roll(3...7) : nil
            account.settings["maxSubscriptions"] = account.feedLimit.map { JSON($0) }
            account.patience = transport == "WS-STREAMING" && !site.plan.hasRivalAccounts ? 8000 : 14000
            accounts.append(account)
        }
    }

    /// Devices stay registered when apps leave, and so do the subscriptions that report on them.
    override var needlessStream: String? {
        sessions.lazy.filter { !$0.isOver && $0.account.feedLimit == nil }.compactMap(\.subscriptions.needlessStream)
            .first
    }

    override var subscribedTopics: [Topic] {
        sessions.filter(\.isBound).flatMap(\.subscriptions.topics).filter { push.item($0.name) == nil }
    }

    /// Under a limit, the subscriptions that report on devices could keep apps from their places for good.
    override func makeRole(for app: App, at account: Account) -> Role? {
        account.feedLimit == nil ? PushRole(app: app, account: account, push: push) : nil
    }

    override func actUnasked() { push.changeSomeStatus(on: self) }

    override func distribute(_ topic: Topic) {
        for session in sessions { session.subscriptions.distribute(topic) }
    }

    override func injectError() {
        guard let session = dice.pickIfAny(sessions) else { return }
        switch dice.roll(0...5) {
        case 0: session.end(code: dice.pick([32, 33, 41, 48]))
        case 1: overloadedUntil = world.now + dice.roll(100...8000)
        case 2: session.sendNonsense()
        case 3: session.subscriptions.dropsNextEvent = true
        default: session.loop()
        }
    }

    override func loseSessions() {
        for session in sessions { session.end(code: nil) }
    }

    func forget(_ session: LightstreamerSession) {
        sessions.removeAll { $0 === session }
        adapter.sessionEnded(session.id)
    }

    override func dialled(_ connection: Connection) {
        super.dialled(connection)
        connection.joinsMessages = true
    }

    override func accept(_ connection: Connection) {
        guard connection.isWebSocket else {
            connection.open(status: 200)
            let name = String(connection.request.path[1].dropLast(".txt".count))
            let session = connection.request.query["LS_session"]
            return handle(name, Self.lines(of: connection.request.body ?? []), session: session, on: connection)
        }
        guard !blocksWebSockets else {
            return connection.refuse(LinkFailure(.upgradeRefused, "HTTP 403", response: HTTPResponseHead(status: 403)))
        }
        let subprotocol = connection.request.header("sec-websocket-protocol") ?? ""
        connection.open(status: 101, headers: [HTTPHeader("Sec-WebSocket-Protocol", subprotocol)])
        connection.onMessage = { [self] bytes, _ in
            let lines = Self.lines(of: bytes)
            let bound = sessions.first { $0.lastSocket === connection }
            handle(lines[0], Array(lines.dropFirst()), session: bound?.id, on: connection)
        }
    }

    private static func lines(of bytes: [UInt8]) -> [String] {
        bytes.split { $0 == 13 || $0 == 10 }.map { Array($0).text }
    }

    private func handle(_ name: String, _ lines: [String], session id: String?, on connection: Connection) {
        let requests = lines.map(Self.parameters)
        switch name {
        case "wsok": return connection.send("WSOK\r\n")
        case "create_session": return create(requests[0], on: connection)
        case "bind_session": return bind(requests[0], session: requests[0]["LS_session"] ?? id, on: connection)
        case "heartbeat": if !connection.isWebSocket { connection.send("REQOK\r\n") }
        case "control", "msg": return carryOut(requests, session: id, on: connection)
        default: world.fail(.vendorProtocol, "the request \(name)")
        }
        if !connection.isWebSocket { connection.end() }
    }

    /// Requests run concurrently: those of a batch, and also those that follow one another on a WebSocket.
    private func carryOut(_ requests: [[String: String]], session id: String?, on connection: Connection) {
        var unanswered = requests.count
        for request in dice.shuffled(requests) {
            if let payload = request["LS_message"] ?? request["PN_notificationFormat"] { saw(payload) }
            world.after(dice.pick([0, 0, 0, 1, 3])) { [self] in
                perform(request, session: request["LS_session"] ?? id, on: connection) { answer in
                    let number = request["LS_reqId"] ?? ""
                    unanswered -= 1
                    switch answer {
                    case .done where connection.isWebSocket && request["LS_ack"] == "false": break
                    case .done: connection.send("REQOK,\(number)\r\n")
                    case .refused(let code): connection.send("REQERR,\(number),\(code),Refused\r\n")
                    case .internalError:
                        connection.send("ERROR,68,Internal error during request processing\r\n")
                        // The rest of the batch is still carried out, with no replies.
                        unanswered = 0
                    }
                    if unanswered == 0, !connection.isWebSocket { connection.end() }
                }
            }
        }
    }

    private func perform(
        _ request: [String: String], session id: String?, on connection: Connection,
        then answer: @escaping (Answer) -> Void
    ) {
        guard let session = sessions.first(where: { $0.id == id }) else { return answer(.refused(20)) }
        switch request["LS_op"] {
        case nil: return answer(Answer(refusal: session.messages.receive(request)))
        case "add": return session.subscriptions.add(request, then: answer)
        case "delete": return answer(Answer(refusal: session.subscriptions.delete(request)))
        case "reconf": return answer(Answer(refusal: session.subscriptions.reconfigure(request)))
        case "register", "activate", "pn_reconf", "deactivate", "reset_badge":
            return answer(Answer(refusal: push.perform(request, in: session)))
        case "force_rebind": session.forceRebind(request, askedOn: connection)
        case "destroy": session.end(code: 31)
        case "constrain": session.reportBandwidth()
        case let operation?: world.fail(.vendorProtocol, "the control request \(operation)")
        }
        answer(.done)
    }

    private func create(_ request: [String: String], on connection: Connection) {
        let password = request["LS_password"] ?? ""
        guard let account = account(owning: password) else { return world.fail(.vendorProtocol, "no password") }
        if connection.isOpenAtDaemon { account.noteLogin() }
        guard overloadedUntil <= world.now else { return refuse(connection, code: dice.pick([5, 6, 7, 8, 10])) }
        guard account.accepts(password) else {
            return refuse(connection, code: 1) { account.heardRefusal(of: password) }
        }
        if let refusal = refusal(ofLoginTo: account) {
            return refuse(connection, code: dice.pick(refusal == .curable ? [6, 7, 8, 10] : [0, -10]))
        }
        sessions.first { $0.id == request["LS_old_session"] }?.end(code: 45)
        lastSession += 1
        let id = "\(World.secret)\(lastSession)"
        guard adapter.admits(id, of: account) else { return refuse(connection, code: -9) }
        account.sessions += 1
        let session = LightstreamerSession(id: id, account: account, server: self)
        sessions.append(session)
        // The daemon never learns this session's id, and so cannot end it.
        if world.isTroubled, site.plan.faults.contains(.cut), dice.chance(15) { connection.cut() }
        session.bind(request, to: connection)
    }

    private func bind(_ request: [String: String], session id: String?, on connection: Connection) {
        guard let session = sessions.first(where: { $0.id == id }) else { return refuse(connection, code: 20) }
        let count = request["LS_recovery_from"].flatMap { Int($0) }
        if let count, refusesResumesUntil > world.now || !session.canRecover(from: count) {
            world.count("refused recovery")
            return refuse(connection, code: 4)
        }
        session.bind(request, to: connection)
    }

    private func refuse(_ connection: Connection, code: Int, arrived: (() -> Void)? = nil) {
        connection.send("CONERR,\(code),Refused\r\n", arrived: arrived)
        if !connection.isWebSocket { connection.end() }
    }
}
