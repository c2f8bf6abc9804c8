import Codecs
import ProxyProtocol
import UpstreamAPI

/// The dataBridges router over Engine.IO 4: logins, channels and presence. Nothing resumes.
final class DataBridgesServer: Server {
    private final class Session {
        let id: String
        let connection: Connection
        let account: Account
        var seats: [(sid: String, topic: Topic, listens: Bool)] = []
        /// The channels whose join is still being handled.
        var joining: Set<String> = []
        /// The arguments of an event whose attachment comes next.
        var header: [JSON]?

        init(id: String, connection: Connection, account: Account) {
            self.id = id
            self.connection = connection
            self.account = account
        }

        func send(
            _ type: Int, _ subject: String?, sid: String? = nil, payload: String = "", more: [Int: String] = [:],
            arrived: (() -> Void)? = nil
        ) {
            var arguments = (0...15).map { JSON(more[$0]) }
            arguments[0...4] = [JSON(type), JSON(subject), .null, JSON(sid), ["_placeholder": true, "num": 0]]
            connection.send("451-" + JSON.array(["db"] + arguments).text)
            connection.send(Array(payload.utf8), as: .binary, arrived: arrived)
        }
    }

    private static let pingInterval = 6000

    private var sessions: [Session] = []
    private var lastNumber = 0
    /// Whether an account may have one session, which a dead link holds until the router notices.
    private var limitsConnections = false

    init(machine: Machine) {
        super.init(machine: machine, host: "bridges.test", credentialName: "appKey")
        limitsConnections = dice.chance(50)
        topics = ["news", "pvt:jobs", "prs:room"].map { Topic($0, .channel, world: world) }
        for name in machine.plan.hasRivalAccounts ? ["jobs", "tasks"] : ["jobs"] {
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
        sessions.filter(\.connection.isOpenAtDaemon).flatMap(\.seats).map(\.topic)
    }

    override func distribute(_ topic: Topic) {
        let event = topic.events[topic.latest]
        for session in sessions {
            for seat in session.seats where seat.topic === topic && seat.listens {
                session.send(16, event["name"], sid: seat.sid, payload: event["data"] ?? "", more: [5: topic.name])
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
            for seat in session.seats where seat.topic === topic {
                session.send(leaver == nil ? 17 : 18, nil, sid: seat.sid, more: describe(name, member, on: topic))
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
        let session = Session(id: "session\(lastNumber)", connection: connection, account: account)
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

    private func turnAway(_ session: Session) {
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

    private func receive(_ bytes: [UInt8], as kind: PayloadKind, in session: Session) {
        if kind == .binary, let arguments = session.header.take() {
            handle(arguments, payload: bytes.text, in: session)
        } else if bytes.starts(with: "451-".utf8), let event = try? JSONReader.parse(Array(bytes[4...])).array {
            session.header = Array(event.dropFirst())
        } else if bytes.starts(with: "40".utf8) {
            session.connection.send(#"40{"sid":"s"}"#)
            session.send(0, "connection:success", payload: session.id, arrived: { session.account.hasWorked = true })
        } else {
            world.require(["3", "41"].contains(bytes.text), .vendorProtocol, "the packet \(bytes.text)")
        }
    }

    private func handle(_ arguments: [JSON], payload: String, in session: Session) {
        let (type, sid, name) = (arguments[0].int ?? -1, arguments[3].string ?? "", arguments[5].string ?? "")
        let seat = session.seats.first { $0.topic.name == name }
        switch type {
        case 0: if arguments[1].string == "rttping" { session.send(0, "rttpong", more: [9: arguments[9].text]) }
        case 11, 12:
            session.account.subscribeRequests += 1
            guard seat == nil, !session.joining.contains(name) else {
                return session.send(type, "fail_error", sid: sid)
            }
            guard world.isTroubled, !machine.plan.faults.isEmpty, dice.chance(15) else {
                return join(name, type: type, sid: sid, in: session)
            }
            world.count("slow join")
            session.joining.insert(name)
            world.after(dice.roll(100...10000)) { [self] in
                session.joining.remove(name)
                join(name, type: type, sid: sid, in: session)
            }
        case 13:
            session.send(13, seat?.sid == sid ? "success" : "fail_error", sid: sid)
            session.seats.removeAll { $0.sid == sid }
        case 16:
            saw(payload)
            guard let topic = seat?.topic else { return world.fail(.sendTellsTruth, "\(payload) went to no channel") }
            carryOut(payload, in: session.id)
            topic.append(["name": arguments[1].string ?? "", "data": payload])
            distribute(topic)
        default: world.fail(.vendorProtocol, "the event \(arguments)")
        }
    }

    private func join(_ name: String, type: Int, sid: String, in session: Session) {
        guard let topic = topic(name) else { return session.send(type, "access_denied", sid: sid) }
        if let refusal = refusal(ofSubscriptionTo: topic) {
            return session.send(type, refusal == .curable ? "fail_error" : "access_denied", sid: sid)
        }
        session.seats.append((sid, topic, type == 11))
        session.send(type, "success", sid: sid)
        for (name, member) in topic.members.sorted(by: { $0.key < $1.key }) {
            session.send(17, nil, sid: sid, more: describe(name, member, on: topic))
        }
    }

    private func describe(_ name: String, _ member: Topic.Member, on topic: Topic) -> [Int: String] {
        [5: topic.name, 12: "s\(member.serial)#nodejs#192.0.2.7##\(name)", 13: #"{"v":"\#(member.data)"}"#]
    }
}
