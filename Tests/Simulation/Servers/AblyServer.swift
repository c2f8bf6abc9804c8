import Codecs
import ProxyProtocol
import UpstreamAPI

/// Ably's protocol 6: logins, resumes, the channels' logs and history.
final class AblyServer: Server {
    static let curableForConnections = [50000, 50002, 80016, 40111, 40112, 42924]
    static let curableForChannels = [50000, 50001, 40114, 90021, 42910]

    private static let retention = 120_000

    /// A channel's messages and presence changes; a channel serial is a count of them.
    private(set) var logs: [String: [JSONObject]] = [:]
    private var sessions: [AblySession] = []
    private var publishedIDs: [String: Int] = [:]
    private var pendingMessage: JSONObject?
    private var lastNumber = 0
    /// How far back history can be read: 0 without the capability, and less than it is kept where storage fails.
    private var historyDepth = 0
    private var requests = RateWindow()
    /// Other clients of the account may have used up its request rate.
    private var rateLimitedUntil = 0
    /// Other clients may have filled the channels with members.
    private var fullUntil = 0

    init(site: Site) {
        super.init(site: site, host: "ably.test", credentialName: "token")
        topics = ["news", "jobs", "prs:room"].map { Topic($0, .channel, world: world) }
        historyDepth = dice.pick([0, 5000, Self.retention, Self.retention])
        for name in site.plan.hasRivalAccounts ? ["chat", "chatter"] : ["chat"] {
            let settings: JSONObject = [
                "protocol": "ably", "address": "https://ably.test", "disconnectedRetryTimeout": 2,
                "suspendedRetryTimeout": 5, "channelRetryTimeout": 2, "realtimeRequestTimeout": 4,
            ]
            let account = Account(name: name, server: self, settings: settings)
            if !account.usesCommand { account.settings["key"] = JSON(account.fixedSecret) }
            account.feedLimit = dice.chance(15) ? 2 : nil
            account.settings["maxChannels"] = account.feedLimit.map { JSON($0) }
            if dice.chance(50) { account.settings["clientId"] = "bot" }
            account.patience = AblySession.heartbeat + 5000
            accounts.append(account)
        }
    }

    override var subscribedTopics: [Topic] { sessions.filter(\.isConnected).flatMap(\.attached) }

    override func distribute(_ topic: Topic) {
        let event = topic.events[topic.latest]
        let own: JSONObject = ["id": "\(topic.name)-\(topic.latest):0", "connectionId": "other"]
        let content: JSONObject = ["name": JSON(event["name"]), "data": JSON(event["data"])]
        let message = (pendingMessage.take() ?? own) + content + ["timestamp": JSON(world.wallTime)]
        log(["action": 15, "messages": [.object(message)]], on: topic)
    }

    override func changePresence(on topic: Topic) {
        let name = dice.pick(["ann", "bob", "cy"])
        lastNumber += 1
        let member = Topic.Member(data: "v\(lastNumber)", serial: lastNumber)
        let action = topic.members[name] == nil ? 2 : dice.pick([3, 4])
        topic.members[name] = action == 3 ? nil : member
        log(["action": 14, "presence": [presence(name, member, action: action)]], on: topic)
    }

    func presence(_ name: String, _ member: Topic.Member, action: Int) -> JSON {
        if let message = member.message { return .object(message.overridden(by: ["action": JSON(action)])) }
        return [
            "action": JSON(action), "clientId": JSON(name), "connectionId": "other", "id": "other:\(member.serial):0",
            "data": JSON(member.data), "timestamp": JSON(world.wallTime),
        ]
    }

    // MARK: The daemon's own members

    override func makeRole(for app: App, at account: Account) -> Role? {
        MemberRole(app: app, account: account, ably: self)
    }

    override func actUnasked() {
        guard world.isTroubled, site.plan.faults.contains(.serverError), dice.chance(30) else { return }
        fullUntil = world.now + dice.roll(100...8000)
    }

    /// A member that no app holds, or that an earlier connection has left behind.
    override var arrears: String? {
        let roles = site.apps.filter(\.isAlive).flatMap(\.witness.roles)
        for topic in topics {
            for key in topic.members.keys.sorted() {
                guard let message = topic.members[key]?.message else { continue }
                let owner = sessions.first { $0.isConnected && $0.id == message["connectionId"]?.string }?.account
                let name = "\(topic.name) \(message["clientId"]?.string ?? "")"
                if !roles.contains(where: { $0.account === owner && $0.state(of: name) != .absent }) {
                    return "no app holds \(key), which is in \(topic.name)"
                }
            }
        }
        return nil
    }

    /// The data of the members of the account's connection, by "CHANNEL MEMBER".
    func ownMembers(of account: Account) -> [String: String] {
        let connection = sessions.last { $0.account === account && $0.isConnected }?.id
        var members: [String: String] = [:]
        for topic in topics {
            for member in topic.members.values {
                guard let message = member.message, message["connectionId"]?.string == connection else { continue }
                members["\(topic.name) \(message["clientId"]?.string ?? "")"] = member.data
            }
        }
        return members
    }

    /// Takes an enter, update or leave that has its `id`, `clientId` and `connectionId`. Returns the code of a refusal.
    func changeMember(_ message: JSONObject, on topic: Topic) -> Int? {
        let key = "\(message["clientId"]?.string ?? "")@\(message["connectionId"]?.string ?? "")"
        let (isLeaving, isPresent) = (message["action"] == 3, topic.members[key] != nil)
        guard isLeaving || isPresent || fullUntil <= world.now else { return 91003 }
        guard isPresent || !isLeaving else { return nil }
        let stamped = message.overridden(by: ["timestamp": JSON(world.wallTime)])
        let member = Topic.Member(data: message["data"]?.string ?? "", serial: 0, message: stamped)
        topic.members[key] = isLeaving ? nil : member
        log(["action": 14, "presence": [presence(key, member, action: isLeaving ? 3 : isPresent ? 4 : 2)]], on: topic)
        return nil
    }

    func removeMembers(of connection: String, from topics: [Topic]) {
        for topic in topics {
            for key in topic.members.keys.sorted() where key.hasSuffix("@" + connection) {
                lastNumber += 1
                let message = topic.members[key]?.message ?? [:]
                _ = changeMember(message.overridden(by: ["action": 3, "id": "server:\(lastNumber)"]), on: topic)
            }
        }
    }

    // MARK: Messages and connections

    /// Returns false for a refusal.
    func publish(_ message: JSON, on channel: String, from session: String) -> Bool {
        let (payload, id) = (message["data"]?.string ?? "", message["id"]?.string ?? "")
        guard !payload.hasSuffix("!"), let topic = topic(channel) else { return false }
        if let earlier = publishedIDs[id], world.now - earlier < 120_000 { return true }
        publishedIDs[id] = world.now
        carryOut(payload, in: session)
        pendingMessage = ["id": JSON(id), "connectionId": JSON(session)]
        topic.append(["name": message["name"]?.string ?? "", "data": payload])
        distribute(topic)
        return true
    }

    override func injectError() {
        guard let session = dice.pickIfAny(sessions.filter(\.isConnected)) else { return }
        switch dice.roll(0...7) {
        case 0: session.disconnect(Self.error(80003, status: 503))
        case 1: overloadedUntil = world.now + dice.roll(100...8000)
        case 2: session.detachUnasked()
        case 3: session.skipMessages()
        case 4: session.disconnect(by: 9, Self.error(dice.pick(Self.curableForConnections)))
        case 5: session.failChannel(Self.error(dice.pick(Self.curableForChannels)))
        case 6:
            rateLimitedUntil = world.now + dice.roll(100...8000)
            session.skipMessages()
        default: session.askForToken()
        }
    }

    override func loseSessions() {
        for session in sessions { session.connection?.cut() }
        sessions.forEach(forget)
    }

    func forget(_ session: AblySession) {
        session.drop()
        sessions.removeAll { $0 === session }
    }

    static func error(_ code: Int, status: Int? = nil) -> JSON {
        ["code": JSON(code), "statusCode": JSON(status ?? (code < 60000 ? code / 100 : 400)), "message": "No"]
    }

    override func accept(_ connection: Connection) {
        guard connection.isWebSocket else { return answerHistory(on: connection) }
        let query = connection.request.query
        let secret = query["key"] ?? query["accessToken"] ?? ""
        guard let account = account(owning: secret) else { return world.fail(.vendorProtocol, "no credentials") }
        connection.open(status: 101)
        guard overloadedUntil <= world.now else {
            connection.send(JSON.object(["action": 6, "error": Self.error(50003, status: 503)]).text)
            return connection.end()
        }
        if connection.isOpenAtDaemon { account.noteLogin() }
        guard account.accepts(secret) else {
            connection.send(JSON.object(["action": 9, "error": Self.error(40142, status: 401)]).text) {
                account.heardRefusal(of: secret)
            }
            return connection.end()
        }
        if let refusal = refusal(ofLoginTo: account) {
            let code = dice.pick(refusal == .curable ? Self.curableForConnections : [40110, 40120, 40300, 40400])
            connection.send(JSON.object(["action": 9, "error": Self.error(code)]).text)
            return connection.end()
        }
        let key = query["resume"] ?? query["recover"]
        if let session = sessions.first(where: { $0.key == key }) {
            if refusesResumesUntil <= world.now { return session.connect(connection, secret: secret, error: nil) }
            forget(session)
        }
        lastNumber += 1
        account.sessions += 1
        let session = AblySession(id: "conn\(lastNumber)", account: account, server: self)
        sessions.append(session)
        session.connect(connection, secret: secret, error: key.map { _ in Self.error(80008, status: 400) })
    }

    private func log(_ content: JSONObject, on topic: Topic) {
        let serial = logs[topic.name, default: []].count + 1
        let frame = content + ["channel": JSON(topic.name), "channelSerial": JSON(String(serial))]
        logs[topic.name, default: []].append(frame)
        for session in sessions { session.deliver(frame, on: topic) }
    }

    /// The frames that `rewind` brings. It needs no history capability.
    func rewound(on topic: Topic, count: Int) -> [JSONObject] {
        let oldest = world.wallTime - Self.retention
        let log = logs[topic.name] ?? []
        return log.filter { $0["messages"]?.array?.first?["timestamp"]?.int ?? 0 > oldest }.suffix(min(count, 100))
    }

    /// Newest first, in pages of four.
    private func answerHistory(on connection: Connection) {
        let (path, query) = (connection.request.path, connection.request.query)
        guard path.count == 3, path[0] == "channels",
            let log = logs[Self.parameters("c=" + path[1])["c"] ?? ""] ?? .some([])
        else { return world.fail(.vendorProtocol, "a request for \(path)") }
        guard historyDepth > 0 else {
            return connection.answer(status: 401, JSON.object(["error": Self.error(40160, status: 401)]).text)
        }
        guard requests.admits(50, at: world.now), rateLimitedUntil <= world.now else {
            world.count("rate-limited request")
            return connection.answer(status: 429, JSON.object(["error": Self.error(42918)]).text)
        }
        world.count("history page")
        let end = min(query["fromSerial"].flatMap { Int($0) } ?? .max, log.count)
        let age = { [world] (index: Int) in
            world.wallTime - (log[index]["messages"]?.array?.first?["timestamp"]?.int ?? 0)
        }
        let kept = log[..<end].indices.filter { age($0) < Self.retention }
        let page = kept.suffix(min(query["limit"].flatMap { Int($0) } ?? 100, 4)).filter { age($0) < historyDepth }
        guard !page.isEmpty || kept.isEmpty else {
            return connection.answer(status: 400, JSON.object(["error": Self.error(90002)]).text)
        }
        var headers = [HTTPHeader("Content-Type", "application/json")]
        if let oldest = page.first, page.count < kept.count {
            headers.append(HTTPHeader("Link", "<./messages?direction=backwards&fromSerial=\(oldest)>; rel=\"next\""))
        }
        connection.open(status: 200, headers: headers)
        connection.send(JSON.array(page.reversed().flatMap { log[$0]["messages"]?.array ?? [] }).text)
        connection.end()
    }
}

/// Counts what happened in the last second.
struct RateWindow {
    private var times: [Int] = []

    mutating func admits(_ limit: Int, at now: Int) -> Bool {
        times = times.filter { $0 > now - 1000 } + [now]
        return times.count <= limit
    }
}
