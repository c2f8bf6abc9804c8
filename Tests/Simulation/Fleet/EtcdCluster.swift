import ProxyProtocol

/// Three nodes before one linearizable store, which moves only while two of them have elected a leader.
final class EtcdCluster {
    static let (user, password) = ("rtproxy", "etcd-\(World.secret)")

    let world: World
    let store: EtcdStore
    let needsLogin: Bool
    private(set) var nodes: [EtcdNode] = []
    /// Until then requests and answers may be late or lost.
    var slowUntil = 0
    /// Valid since the last time that the cluster forgot them.
    var tokens: [String] = []
    private var leader: EtcdNode?
    private var electionEnd: Int?

    init(world: World) {
        self.world = world
        store = EtcdStore(world: world)
        needsLogin = world.dice.chance(40)
        nodes = (1...3).map { EtcdNode(host: "10.0.1.\($0)", cluster: self) }
        leader = world.dice.pick(nodes)
        // etcd looks for expired leases twice a second; the worst case for a member is at once.
        world.every(world.dice.pick([20...20, 500...500, 500...500])) { [self] in
            tick()
            return true
        }
    }

    var isWhole: Bool { nodes.allSatisfy(\.isInTouch) && hasQuorum }
    var hasQuorum: Bool { leader?.isInTouch == true && nodes.count(where: \.isInTouch) >= 2 }

    var settings: JSONObject {
        ["etcd": JSON(world.dice.shuffled(nodes).map { "https://\($0.host):2379" })]
            + (needsLogin ? ["user": JSON(Self.user), "password": JSON(Self.password)] : [:])
    }

    private func tick() {
        if hasQuorum { return store.expireLeases() }
        leader = nil
        let voters = nodes.filter(\.isInTouch)
        guard voters.count >= 2 else {
            electionEnd = nil
            return
        }
        guard let end = electionEnd else {
            electionEnd = world.now + world.dice.roll(500...1000)
            return
        }
        guard end <= world.now else { return }
        (leader, electionEnd) = (world.dice.pick(voters), nil)
        world.trace("etcd: \(leader?.host ?? "") is elected")
        store.restartLeases()
    }
}
