import Codecs
import ProxyProtocol
import UpstreamAPI

/// One Ably connection, which may outlive its socket.
final class AblySession {
    static let heartbeat = 6000
    private static let stateLifetime = 20000
    /// How long the members of a connection stay after its socket has gone.
    private static let memberLifetime = 15000
    private static let (hasPresence, hasBacklog, resumed, allModes) = (1, 2, 4, 983_040)

    let id: String
    private(set) var connection: Connection?
    private(set) var attached: [Topic] = []
    let account: Account
    private let server: AblyServer
    private let world: World
    private var secret = ""
    private var sockets = 0
    private var nextSerial = 0
    /// The error code for each serial that was refused.
    private var refusals: [Int: Int] = [:]
    private var skipped: Topic?
    private var frames = RateWindow()

    init(id: String, account: Account, server: AblyServer) {
        self.id = id
        self.account = account
        self.server = server
        world = server.world
    }

    var key: String { "\(id)!\(World.secret)" }
    private var identity: String? { connection?.request.query["clientId"] }
    var isConnected: Bool { connection?.isOpenAtDaemon == true }

    // MARK: The connection

    func connect(_ connection: Connection, secret: String, error: JSON?) {
        drop()
        self.connection = connection
        sockets += 1
        if sockets > 1 { world.count("resume") }
        connection.account = account
        server.beginStreaming(id, on: connection)
        connection.onClose = { [self] in if self.connection === connection { drop() } }
        connection.onMessage = { [self] bytes, _ in
            guard let frame = try? JSONReader.parse(bytes) else { return world.fail(.vendorProtocol, bytes.text) }
            handle(frame)
        }
        authorize(secret, error: error)
        world.every(Self.heartbeat...Self.heartbeat) { [self] in
            if self.connection === connection { send(["action": 0]) }
            return self.connection === connection
        }
    }

    func drop() {
        connection.take()?.end()
        (attached, skipped) = ([], nil)
        world.after(Self.memberLifetime) { [self, sockets] in
            if sockets == self.sockets { server.removeMembers(of: id, from: server.topics) }
        }
        world.after(Self.stateLifetime) { [self, sockets] in
            if sockets == self.sockets {
                self.sockets += 1
                server.forget(self)
            }
        }
    }

    func disconnect(by action: Int = 6, _ error: JSON) {
        send(["action": JSON(action), "error": error])
        drop()
    }

    func askForToken() {
        if account.usesCommand { send(["action": 17]) }
    }

    private func authorize(_ secret: String, error: JSON?) {
        self.secret = secret
        let details: JSON = [
            "connectionKey": JSON(key), "clientId": JSON(identity ?? "*"), "maxMessageSize": 65536,
            "maxInboundRate": 50,
            "connectionStateTtl": JSON(Self.stateLifetime), "maxIdleInterval": JSON(Self.heartbeat),
        ]
        let greeting: JSON = [
            "action": 4, "connectionId": JSON(id), "connectionDetails": details, "error": error ?? .null,
        ]
        connection?.send(greeting.text) { [account] in account.hasWorked = true }
        guard let expiry = account.expiry(of: secret) else { return }
        world.after(expiry - 3000 - world.now) { [self] in if self.secret == secret { askForToken() } }
        world.after(expiry - world.now) { [self] in if self.secret == secret { disconnect(AblyServer.error(40142)) } }
    }

    private func send(_ frame: JSONObject) { connection?.send(JSON.object(frame).text) }

    private func handle(_ frame: JSON) {
        guard frames.admits(2000, at: world.now) else { return disconnect(by: 9, AblyServer.error(42924)) }
        let channel = frame["channel"]?.string ?? ""
        switch frame["action"]?.int {
        case 0: send(["action": 0, "id": frame["id"] ?? .null])
        case 7:
            send(["action": 8])
            server.forget(self)
            server.removeMembers(of: id, from: server.topics)
        case 10:
            let rewind = frame["params"]?["rewind"]?.string.flatMap { Int($0) }
            attach(channel, from: frame["channelSerial"]?.string.flatMap { Int($0) }, rewind: rewind)
        case 12:
            detach(channel)
            send(["action": 13, "channel": JSON(channel)])
        case 14, 15: publish(frame, on: channel)
        case 17:
            let token = frame["auth"]?["accessToken"]?.string ?? ""
            world.count("token renewed in place")
            if account.accepts(token) { authorize(token, error: nil) } else { disconnect(AblyServer.error(40142)) }
        default: world.fail(.vendorProtocol, "the frame \(frame)")
        }
    }

    private func publish(_ frame: JSON, on channel: String) {
        let (serial, messages) = (frame["msgSerial"]?.int ?? -1, (frame["messages"] ?? frame["presence"])?.array ?? [])
        for message in messages { server.saw(message["data"]?.string ?? "") }
        if serial >= nextSerial {
            nextSerial = serial + 1
            if frame["action"] == 14 {
                refusals[serial] = changeMember(messages[0], on: channel, serial: serial)
            } else if !messages.allSatisfy({ server.publish($0, on: channel, from: id) }) {
                refusals[serial] = 40160
            }
        }
        let range: JSONObject = ["msgSerial": JSON(serial), "count": 1]
        let refusal = refusals[serial].map { code -> JSONObject in ["action": 2, "error": AblyServer.error(code)] }
        send((refusal ?? ["action": 1]) + range)
    }

    /// Returns the code of a refusal.
    private func changeMember(_ message: JSON, on channel: String, serial: Int) -> Int? {
        guard let name = message["clientId"]?.string ?? identity else { return 91000 }
        guard name == identity ?? name else { return 40012 }
        guard let topic = attached.first(where: { $0.name == channel }) else { return 91001 }
        let sender: JSONObject = ["id": "\(id):\(serial):0", "clientId": JSON(name), "connectionId": JSON(id)]
        return server.changeMember(sender.overridden(by: message.object ?? [:]), on: topic)
    }

    // MARK: Channels

    func deliver(_ frame: JSONObject, on topic: Topic) {
        if topic !== skipped, attached.contains(where: { $0 === topic }) { send(frame) }
    }

    func detachUnasked() { failChannel(AblyServer.error(90198, status: 500), by: 13) }

    func failChannel(_ error: JSON, by action: Int = 9) {
        guard let topic = world.dice.pickIfAny(attached) else { return }
        detach(topic.name)
        send(["action": JSON(action), "channel": JSON(topic.name), "error": error])
    }

    /// Loses a channel's continuity for a moment, and then says so.
    func skipMessages() {
        guard skipped == nil, let topic = world.dice.pickIfAny(attached) else { return }
        skipped = topic
        world.after(world.dice.roll(0...2000)) { [self] in
            guard skipped === topic else { return }
            skipped = nil
            if attached.contains(where: { $0 === topic }) { confirm(topic, from: nil) }
        }
    }

    private func detach(_ channel: String) {
        attached.removeAll { $0.name == channel }
        server.removeMembers(of: id, from: server.topics.filter { $0.name == channel })
    }

    private func attach(_ channel: String, from serial: Int?, rewind: Int?) {
        account.subscribeRequests += 1
        let isNew = serial == nil && !attached.contains { $0.name == channel }
        attached.removeAll { $0.name == channel }
        let topic = server.topic(channel)
        let refusal = topic.map(server.refusal(ofSubscriptionTo:)) ?? .final
        guard let topic, refusal == nil else {
            detach(channel)
            let code = refusal == .final ? 40160 : world.dice.pick(AblyServer.curableForChannels)
            return send(["action": 9, "channel": JSON(channel), "error": AblyServer.error(code)])
        }
        world.require(attached.count < account.feedLimit ?? .max, .asIfAlone, "more channels than the account allows")
        attached.append(topic)
        if skipped === topic { skipped = nil }
        let isTooOld = server.refusesResumesUntil > world.now && world.dice.chance(70)
        confirm(
            topic, from: isTooOld ? nil : serial, rewound: isNew ? server.rewound(on: topic, count: rewind ?? 0) : [])
    }

    private func confirm(_ topic: Topic, from serial: Int?, rewound: [JSONObject] = []) {
        let log = server.logs[topic.name] ?? []
        let backlog = rewound + log[(serial ?? log.count)...]
        if !rewound.isEmpty { world.count("rewound attachment") }
        var flags = Self.allModes + (serial == nil ? 0 : Self.resumed)
        flags += (topic.members.isEmpty ? 0 : Self.hasPresence) + (backlog.isEmpty ? 0 : Self.hasBacklog)
        let position = JSON(String(serial ?? log.count))
        send(["action": 11, "channel": JSON(topic.name), "flags": JSON(flags), "channelSerial": position])
        backlog.forEach(send)
        let members = topic.members.sorted { $0.key < $1.key }
        for (index, (name, member)) in members.enumerated() {
            let cursor = index == members.count - 1 ? "" : String(index)
            send([
                "action": 16, "channel": JSON(topic.name), "channelSerial": "sync\(world.now):\(cursor)",
                "presence": [server.presence(name, member, action: 1)],
            ])
        }
    }
}
