import ProxyProtocol

/// Makes the faults happen that only a fleet can have.
struct FleetFaults {
    let site: Site
    let fleet: Fleet
    /// When a lasting fault ends.
    let until: Int

    private var world: World { site.world }
    private var dice: Dice { world.dice }

    /// One member loses some of the others, of etcd's nodes and of the vendors.
    func partition() {
        let member = fleet.someMember().host
        let groups = [site.machines.map(\.host), fleet.etcd.nodes.map(\.host), site.servers.map(\.host)]
        let lost = dice.some(of: groups).flatMap { dice.chance(70) ? $0 : dice.some(of: $0) }
        fleet.separate([member], from: Set(lost).subtracting([member]), until: until)
    }

    /// Some end just as the lease does.
    func freeze() {
        fleet.someMember().freeze(until: dice.chance(40) ? world.now + dice.roll(3000...6500) : until)
    }

    func breakRelay() {
        guard let connection = dice.pickIfAny(site.openConnections.filter { $0.host is Door }) else { return }
        switch dice.roll(0...3) {
        case 0: connection.silence(bothWays: dice.chance(50))
        case 1: connection.pause(for: until - world.now)
        default: connection.cut()
        }
    }

    func loseEtcdNodes(_ count: Int) {
        for node in dice.shuffled(fleet.etcd.nodes).prefix(count) {
            node.suffer(dice.pick(EtcdNode.Trouble.allCases), until: until)
        }
    }

    func slowEtcd() {
        fleet.etcd.slowUntil = until
        if dice.chance(30) { fleet.etcd.tokens = [] }
    }

    func move() {
        let (account, target) = (dice.pick(site.accounts), dice.pick(site.machines))
        guard let app = site.connectApp(isPrompt: true) else { return }
        let member = dice.pick([Fleet.name(of: target), target.host])
        let mustWork = site.plan.losesNothing && fleet.leader(of: account) != nil
        app.witness.ask(["op": "fleet-move", "server": JSON(account.name), "member": JSON(member)]) { reply in
            world.count("move: \(reply.errorCode ?? "ok")")
            let isTrue =
                reply.errorCode.map {
                    !mustWork && ["bad_request", "not_connected", "refused", "timeout", "outcome_unknown"].contains($0)
                }
                ?? (reply["leader"]?.string == Fleet.name(of: target)
                    && (!mustWork || fleet.leader(of: account) === target))
            world.require(isTrue, .oneLeader, "a move of \(account.name) to \(member) got \(reply)")
            app.die()
        }
    }
}
