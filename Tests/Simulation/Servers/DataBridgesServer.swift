import Codecs
import ProxyProtocol
import UpstreamAPI

/// The dataBridges router over Engine.IO 4: logins, channels, presence and calls. Nothing resumes.
final class DataBridgesServer: Server {
    private static let pingInterval = 6000

    private(set) lazy var procedures = DataBridgesProcedures(router: self)
    private(set) lazy var functions = DataBridgesFunctions(router: self)
    private var sessions: [DataBridgesSession] = []
    private var lastNumber = 0
    /// Whether an account may have one session, which a dead link holds until the router notices.
    private var limitsConnections = false

    init(site: Site) {
        super.init(site: site, host: "bridges.test", credentialName: "appKey")
        limitsConnections = dice.chance(50)
        topics = ["news", "pvt:jobs", "prs:room"].map { Topic($0, .channel, world: world) }
        for name in site.plan.hasRivalAccounts ? ["jobs", "tasks"] : ["jobs"] {
            let settings: JSONObject = [
                "protocol": "databridges", "address": "https://bridges.test/\(name)", "connectionTimeout": 4,
                "appSecret": JSON(World.secret), "maxReconnectionDelay": 10,
            ]
            let account = Account(name: name, server: self, settings: settings)
            account.fixedSecret = World.secret
            if !account.usesCommand { account.settings["appKey"] = JSON(account.fixedSecret) }
            account.patience = Self.pingInterval + 4000
            accounts.append(account)
        }
    }

    override var subscribedTopics: [Topic] {
        sessions.filter(\.connection.isOpenAtDaemon).flatMap(\.channels).map(\.topic)
    }

    override var arrears: String? { functions.arrears }

    /// The one that the daemon is using.
    func session(of account: Account) -> DataBridgesSession? {
        sessions.last { $0.account === account && $0.isGreeted && $0.connection.isOpenAtDaemon }
    }

    override func makeRole(for app: App, at account: Account) -> Role? {
        CallRole(app: app, account: account, router: self)
    }

    override func actUnasked() {
        guard let session = dice.pickIfAny(sessions.filter(\.isGreeted)) else { return }
        for _ in 0..<dice.pick([1, 1, 3]) { functions.call(dice.pick(DataBridgesFunctions.names), in: session) }
        if dice.chance(5) { session.send(50, nil) }
    }

    override func distribute(_ topic: Topic) {
        let event = topic.events[topic.latest]
        for session in sessions {
            for channel in session.channels where channel.topic === topic && channel.listens {
                session.send(
                    16, event["name"], sid: channel.sid, payload: event["data"] ?? "", more: [5: JSON(topic.name)])
            }
        }
    }

    override func changePresence(on topic: Topic) {
        lastNumber += 1
        let leaver = dice.chance(45) ? dice.pickIfAny(topic.members.keys.sorted()) : nil
        let name = leaver ?? "member\(lastNumber)"
        let member = topic.members[name] ?? Topic.Member(data: "v\(lastNumber)", serial: lastNumber)
        topic.members[name] = leaver == nil ? member : nil
        for session in sessions {
            for channel in session.channels where channel.topic === topic {
                session.send(leaver == nil ? 17 : 18, nil, sid: channel.sid, more: describe(name, member, on: topic))
            }
        }
    }

    override func injectError() {
        guard let session = dice.pickIfAny(sessions) else { return }
        switch dice.roll(0...3) {
        case 0: session.send(0, "reconnect")
        case 1: overloadedUntil = world.now + dice.roll(100...8000)
        case 2: session.send(0, "socket_ratelimit_exceeded")
        default:
            session.connection.send("41")
            session.connection.end()
            sessions.removeAll { $0 === session }
        }
    }

    override func loseSessions() {
        for session in exchange(&sessions, with: []) { session.connection.cut() }
    }

    override func accept(_ connection: Connection) {
        guard connection.isWebSocket else { return authenticate(on: connection) }
        guard let account = account(owning: connection.request.query["sessionkey"] ?? "") else {
            return world.fail(.vendorProtocol, "no session key")
        }
        lastNumber += 1
        let session = DataBridgesSession(id: "session\(lastNumber)", connection: connection, account: account)
        let isTurnedAway = limitsConnections && sessions.contains { $0.account === account }
        guard !isTurnedAway else { return turnAway(session) }
        sessions.append(session)
        account.sessions += 1
        connection.account = account
        beginStreaming(session.id, on: connection)
        shakeHands(on: connection)
        connection.onClose = { [self] in sessions.removeAll { $0 === session } }
        connection.onMessage = { [self] in receive($0, as: $1, in: session) }
        world.every(Self.pingInterval...Self.pingInterval) {
            connection.send("2")
            return connection.isOpenAtServer
        }
    }

    private func shakeHands(on connection: Connection) {
        connection.open(status: 101)
        connection.send(#"0{"sid":"e","upgrades":[],"pingInterval":\#(Self.pingInterval),"pingTimeout":3000}"#)
    }

    private func turnAway(_ session: DataBridgesSession) {
        world.count("login beside an orphan")
        shakeHands(on: session.connection)
        session.send(0, "concurrent_connection_limit")
        session.connection.end()
    }

    private func authenticate(on connection: Connection) {
        let key = connection.request.header("x-api-key") ?? ""
        guard let account = accounts.first(where: { [$0.name] == connection.request.path }) else {
            return world.fail(.vendorProtocol, "a request for \(connection.request.path)")
        }
        guard overloadedUntil <= world.now else { return connection.answer(status: 500, "{}") }
        if connection.isOpenAtDaemon { account.noteLogin() }
        if let refusal = refusal(ofLoginTo: account) {
            return connection.answer(status: refusal == .curable ? 429 : 403, "{}")
        }
        guard account.accepts(key) else {
            return connection.answer(status: 401, "{}") { account.heardRefusal(of: key) }
        }
        let answer: JSON = [
            "secured": true, "wsip": JSON(host), "wsport": "443", "sessionkey": "app.\(account.name)-\(World.secret)",
        ]
        connection.answer(status: 200, answer.text)
    }

    private func receive(_ bytes: [UInt8], as kind: PayloadKind, in session: DataBridgesSession) {
        if kind == .binary, let arguments = session.header.take() {
            handle(arguments, payload: bytes.text, in: session)
        } else if bytes.starts(with: "451-".utf8), let event = try? JSONReader.parse(Array(bytes[4...])).array {
            session.header = Array(event.dropFirst())
        } else if bytes.starts(with: "40".utf8) {
            session.connection.send(#"40{"sid":"s"}"#)
            session.isGreeted = true
            session.send(0, "connection:success", payload: session.id, arrived: { session.account.hasWorked = true })
        } else {
            world.require(["3", "41"].contains(bytes.text), .vendorProtocol, "the packet \(bytes.text)")
        }
    }

    private func handle(_ arguments: [JSON], payload: String, in session: DataBridgesSession) {
        let (type, sid, name) = (arguments[0].int ?? -1, arguments[3].string ?? "", arguments[5].string ?? "")
        let channel = session.channels.first { $0.topic.name == name }
        switch type {
        case 0: if arguments[1].string == "rttping" { session.send(0, "rttpong", more: [9: JSON(arguments[9].text)]) }
        case 11, 12, 53:
            if type != 53 { session.account.subscribeRequests += 1 }
            guard channel == nil, !session.joining.contains(name) else {
                guard type == 53 else { return session.send(type, "fail_error", sid: sid) }
                return procedures.refuseConnection("fail_error", sid: sid, in: session)
            }
            guard world.isTroubled, !site.plan.faults.isEmpty, dice.chance(15) else {
                return join(name, type: type, sid: sid, in: session)
            }
            world.count("slow join")
            session.joining.insert(name)
            world.after(dice.roll(100...10000)) { [self] in
                session.joining.remove(name)
                join(name, type: type, sid: sid, in: session)
            }
        case 13:
            session.send(13, channel?.sid == sid ? "success" : "fail_error", sid: sid)
            session.channels.removeAll { $0.sid == sid }
        case 16:
            saw(payload)
            guard let topic = channel?.topic else {
                return world.fail(.sendTellsTruth, "\(payload) went to no channel")
            }
            carryOut(payload, in: session.id)
            topic.append(["name": arguments[1].string ?? "", "data": payload])
            distribute(topic)
        case 46: functions.receiveReply(arguments, payload: payload, in: session)
        case 54: procedures.call(name, payload: payload, sid: sid, in: session)
        case 59: world.count("abandoned call")
        default: world.fail(.vendorProtocol, "the event \(arguments)")
        }
    }

    private func join(_ name: String, type: Int, sid: String, in session: DataBridgesSession) {
        guard type != 53 else { return procedures.connect(to: name, sid: sid, in: session) }
        guard let topic = topic(name) else { return session.send(type, "access_denied", sid: sid) }
        if let refusal = refusal(ofSubscriptionTo: topic) {
            return session.send(type, refusal == .curable ? "fail_error" : "access_denied", sid: sid)
        }
        session.channels.append((sid, topic, type == 11))
        session.send(type, "success", sid: sid)
        for (name, member) in topic.members.sorted(by: { $0.key < $1.key }) {
            session.send(17, nil, sid: sid, more: describe(name, member, on: topic))
        }
    }

    private func describe(_ name: String, _ member: Topic.Member, on topic: Topic) -> [Int: JSON] {
        [5: JSON(topic.name), 12: "s\(member.serial)#nodejs#192.0.2.7##\(name)", 13: JSON(#"{"v":"\#(member.data)"}"#)]
    }
}
