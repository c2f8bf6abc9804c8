import ProxyProtocol

/// What joins three machines: etcd, their doors and the network. It knows who leads by etcd's keys alone.
final class Fleet {
    /// A silent leader is stale after three seconds of a slow clock.
    static let relayPatience = 3500

    private struct News {
        var arrivedAt = 0
        var sentAt = 0
    }

    let etcd: EtcdCluster
    /// Among members and to etcd.
    let latency: Int
    private(set) var hosts: [any Host] = []
    private unowned let site: Site
    private let world: World
    private var etcdSettings: [String: JSONObject] = [:]
    private var leaders: [String: Machine] = [:]
    private var partitions: [(sides: (Set<String>, Set<String>), until: Int)] = []
    /// The latest from another member, by the host that got it.
    private var news: [String: News] = [:]
    private var lastUnsettled: Int
    /// When each account last had a leader, or a reason for having none.
    private var lastExcuse: [String: Int] = [:]

    init(site: Site) {
        (self.site, world) = (site, site.world)
        etcd = EtcdCluster(world: world)
        lastUnsettled = world.now
        latency = world.dice.pick([1, 5, 40])
        let isSecure = world.dice.chance(50)
        hosts = etcd.nodes + site.machines.map { Door(of: $0, isSecure: isSecure) }
        for machine in site.machines { etcdSettings[machine.host] = etcd.settings }
        for account in site.accounts { account.settings["shared"] = true }
        etcd.store.onChange = { [unowned self] changes in
            for node in etcd.nodes { node.tellWatchers(of: changes) }
            site.accounts.forEach(noteLeader)
        }
        world.every(100...100) { [unowned self] in
            if !etcd.isWhole || !site.machines.allSatisfy(\.isRunning) { lastUnsettled = world.now }
            site.accounts.forEach(checkFailover)
            return world.isTroubled
        }
    }

    static func name(of machine: Machine) -> String { "https://\(machine.host):7433" }

    func settings(of machine: Machine) -> JSONObject {
        let own: JSONObject = [
            "name": "prod", "advertise": JSON(Self.name(of: machine)),
            "token": "fleet-\(World.secret)-0123456789abcdef",
        ]
        return [
            "http": ["listen": "\(machine.host):7433", "behindTLSProxy": true],
            "fleet": .object(own + (etcdSettings[machine.host] ?? [:])),
        ]
    }

    func leader(of account: Account) -> Machine? { leaders[account.name] }

    /// Leaders come up more often.
    func someMember() -> Machine { world.dice.pick(site.machines + site.accounts.compactMap(leader)) }

    /// False until every part has been up, and the last such fault over, for a few seconds.
    func beginGentleFault() -> Bool {
        guard world.now - lastUnsettled >= 4000 else { return false }
        lastUnsettled = world.now
        return true
    }

    // MARK: The network

    func separate(_ some: Set<String>, from others: Set<String>, until time: Int) {
        world.trace("\(some.sorted()) cannot reach \(others.sorted()) until \(time)")
        partitions = partitions.filter { $0.until > world.now } + [((some, others), time)]
    }

    func endOfPartition(between one: String, and other: String) -> Int {
        partitions.reduce(0) { end, partition in
            let (left, right) = partition.sides
            let divides = left.contains(one) && right.contains(other) || left.contains(other) && right.contains(one)
            return divides ? max(end, partition.until) : end
        }
    }

    func relayed(to machine: Machine, whatWasSentAt time: Int) {
        news[machine.host] = News(arrivedAt: world.now, sentAt: time)
    }

    /// The time up to which a member that calls the account's data live must know what its leader knew.
    func horizon(of machine: Machine, for account: Account) -> Int {
        guard world.now - machine.asleepUntil > Self.relayPatience else { return 0 }
        return (leader(of: account) === machine ? world.now : news[machine.host]?.sentAt ?? 0) - Self.relayPatience
    }

    // MARK: Checks

    func isInTouch(_ machine: Machine, withLeaderOf account: Account) -> Bool {
        // A member does not hold its own pause against its leader.
        let silentSince = max(news[machine.host]?.arrivedAt ?? 0, machine.asleepUntil)
        return leader(of: account) === machine || world.now - silentSince <= Self.relayPatience
    }

    /// Call it whenever a daemon opens a link or writes to one.
    func checkLeadership(toUse connection: Connection) {
        guard let server = connection.host as? Server else { return }
        let accounts = connection.account.map { [$0] } ?? server.accounts
        world.require(
            accounts.contains { leader(of: $0) === connection.machine }, .oneLeader,
            "\(connection.machine.host) uses link \(connection.id) to \(server.host), "
                + "and etcd names \(accounts.map { leader(of: $0)?.host ?? "nobody" })")
    }

    private func checkFailover(of account: Account) {
        let isHindered =
            !etcd.isWhole || etcd.slowUntil + 7000 > world.now || partitions.contains { $0.until > world.now }
            || site.machines.count(where: \.isRunning) < 2 || account.isDisconnectedByOperator
        let isLed = leader(of: account)?.isRunning == true
        if isHindered || isLed || lastExcuse[account.name] == nil { lastExcuse[account.name] = world.now }
        world.require(
            world.now - (lastExcuse[account.name] ?? 0) <= 7000, .keepsTrying, "nobody has led \(account.name) for 7 s")
    }

    /// A leader's count of refused logins ends with its term, and only a pause that has reached etcd outlasts it.
    func noteEndOfTerm(of account: Account) {
        account.leaderChanged(knowingOfPause: etcd.store.has("/rtproxy/prod/pauses/\(account.name)"))
    }

    private func noteLeader(of account: Account) {
        let (old, new) = (leader(of: account), etcd.store.holder(of: "/rtproxy/prod/leaders/\(account.name)"))
        guard old !== new else { return }
        leaders[account.name] = new
        world.trace("\(new?.host ?? "nobody") leads \(account.name)")
        if new != nil { world.count("new leader") }
        noteEndOfTerm(of: account)
        lastExcuse[account.name] = new == nil ? lastExcuse[account.name] : world.now
        guard let old, !old.isAsleep else { return }
        for connection in old.openConnections where connection.account === account {
            world.fail(.oneLeader, "\(old.host) has lost \(account.name), and link \(connection.id) is still open")
        }
    }
}
