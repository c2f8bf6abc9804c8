import Codecs
import ProxyProtocol
import UpstreamAPI

/// One node's JSON gateway, with the answers and errors of etcd 3.4.
final class EtcdNode: Host {
    enum Trouble: CaseIterable {
        case dead, frozen
        /// Members reach it, and the other nodes do not.
        case isolated
    }

    private static let requestTimeout = 7000
    private static let badToken = EtcdStore.Refusal(status: 401, code: 16, message: "invalid auth token")

    let host: String
    private unowned let cluster: EtcdCluster
    private let world: World
    private var trouble = (kind: Trouble.dead, until: 0)
    private var connections: [Connection] = []
    private var watches: [(connection: Connection, range: JSON)] = []

    init(host: String, cluster: EtcdCluster) { (self.host, self.cluster, world) = (host, cluster, cluster.world) }

    var isInTouch: Bool { trouble.until <= world.now }
    var asleepUntil: Int { trouble.kind == .frozen ? trouble.until : 0 }
    private var store: EtcdStore { cluster.store }
    private var dice: Dice { world.dice }

    func suffer(_ kind: Trouble, until time: Int) {
        guard isInTouch else { return }
        world.trace("etcd: \(host) is \(kind) until \(time)")
        trouble = (kind, time)
        if kind == .dead { for connection in connections { connection.cut() } }
    }

    func tellWatchers(of changes: [(key: String, event: JSON)]) {
        watches.removeAll { !$0.connection.isOpenAtServer }
        for (connection, range) in watches {
            let events = changes.filter { EtcdStore.range(range, covers: $0.key) }.map(\.event)
            guard !events.isEmpty else { continue }
            let result = store.header + ["events": .array(events)]
            world.after(trouble.until - world.now) { Self.stream(result, on: connection) }
        }
    }

    private static func stream(_ result: JSONObject, on connection: Connection) {
        connection.send(JSON.object(["result": .object(result)]).text + "\n")
    }

    func reach(_ connection: Connection) {
        guard isInTouch || trouble.kind != .dead else {
            return connection.refuse(LinkFailure(.connect, "the connection was refused"))
        }
        connections = connections.filter(\.isOpenAtServer) + [connection]
        guard let body = connection.request.body, let request = try? JSONReader.parse(body) else {
            return world.fail(.etcdProtocol, "no JSON for \(connection.request.url)")
        }
        let path = connection.request.path.joined(separator: "/")
        guard path != "v3/watch" else { return watch(request["create_request"] ?? .null, on: connection) }
        let deadline = world.now + Self.requestTimeout
        world.after(delay()) { [self] in attempt(path, request, on: connection, until: deadline) }
    }

    private func delay() -> Int {
        cluster.slowUntil > world.now && dice.chance(60) ? dice.pick([300, 1200, 3000, 6500]) : dice.roll(0...10)
    }

    /// A request goes on whether or not its client still waits, and a write may even outlast its timeout.
    private func attempt(_ path: String, _ request: JSON, on connection: Connection, until deadline: Int) {
        guard isInTouch, cluster.hasQuorum else {
            if world.now >= deadline, connection.isOpenAtServer { timeOut(path, on: connection) }
            let isWrite = !["v3/kv/range", "v3/lease/keepalive"].contains(path)
            guard connection.isOpenAtServer || isWrite && dice.chance(97) else { return }
            return world.after(250) { [self] in attempt(path, request, on: connection, until: deadline) }
        }
        if !connection.isOpenAtDaemon { world.count("etcd request applied after its client gave up") }
        let (status, answer): (Int, JSON)
        do throws(EtcdStore.Refusal) {
            (status, answer) = (200, .object(try apply(path, request, from: connection)))
        } catch {
            (status, answer) = (error.status, error.json)
        }
        if cluster.slowUntil > world.now, dice.chance(20) {
            return dice.chance(50) ? connection.cut() : connection.silence(bothWays: true)
        }
        world.after(delay()) { if connection.isOpenAtServer { connection.answer(status: status, answer.text + "\n") } }
    }

    private func timeOut(_ path: String, on connection: Connection) {
        let ofStream: JSON = ["error": ["grpc_code": 14, "http_code": 503, "message": "etcdserver: no leader"]]
        let plain = EtcdStore.Refusal(status: 503, code: 14, message: "request timed out").json
        connection.answer(status: 503, (path == "v3/lease/keepalive" ? ofStream : plain).text)
    }

    private func apply(_ path: String, _ request: JSON, from connection: Connection) throws(EtcdStore.Refusal)
        -> JSONObject
    {
        switch path {
        case "v3/auth/authenticate": return try authenticate(request)
        case "v3/lease/keepalive": return store.keepAlive(request)
        default: guard admits(connection) else { throw Self.badToken }
        }
        switch path {
        case "v3/lease/grant": return try store.grant(request, to: connection.machine)
        case "v3/lease/revoke": return try store.revoke(request)
        case "v3/kv/range": return store.range(request)
        case "v3/kv/txn": return try store.transact(request)
        default:
            world.fail(.etcdProtocol, "a request for \(path)")
            return [:]
        }
    }

    private func authenticate(_ request: JSON) throws(EtcdStore.Refusal) -> JSONObject {
        let isRight = request["name"]?.string == EtcdCluster.user && request["password"]?.string == EtcdCluster.password
        world.require(isRight && cluster.needsLogin, .etcdProtocol, "the login \(request)")
        let token = "\(World.secret)\(world.now).\(cluster.tokens.count)"
        cluster.tokens.append(token)
        return store.header + ["token": JSON(token)]
    }

    private func admits(_ connection: Connection) -> Bool {
        !cluster.needsLogin || cluster.tokens.contains { $0 == connection.request.header("authorization") }
    }

    /// A watch needs no quorum, and one that is refused stays open.
    private func watch(_ range: JSON, on connection: Connection) {
        connection.open(status: 200)
        let created = store.header + ["created": true]
        guard admits(connection) else {
            let reason = "rpc error: code = Unauthenticated desc = etcdserver: invalid auth token"
            return Self.stream(
                created + ["watch_id": "-1", "canceled": true, "cancel_reason": JSON(reason)], on: connection)
        }
        Self.stream(created, on: connection)
        watches.append((connection, range))
    }
}
