import ProxyProtocol

/// The usual story on three machines that share their servers. Apps are held to the same promises on each.
final class FleetScenario {
    private let scenario: Scenario
    private let fleet: Fleet

    private var world: World { scenario.world }
    private var site: Site { scenario.site }

    init(around scenario: Scenario, fleet: Fleet) { (self.scenario, self.fleet) = (scenario, fleet) }

    func run() {
        world.trace("\(site.plan)")
        for machine in site.machines { world.after(scenario.dice.pick([0, 0, 3, 700])) { machine.start() } }
        site.run(for: scenario.dice.pick([0, 2000]))
        let steps = [
            scenario.makeTrouble, scenario.calmDown, checkStatus, scenario.publishOnceMore,
            scenario.operations.probeOperations, scenario.leave, scenario.stop,
        ]
        for step in steps where world.violation == nil { step() }
    }

    /// Every member names the leader that etcd does.
    private func checkStatus() {
        scenario.wait(seconds: 20, for: .keepsTrying) {
            site.accounts.first { fleet.leader(of: $0) == nil }.map { "nobody leads \($0.name)" }
        }
        for machine in site.machines {
            guard let app = site.connectApp(to: machine, isPrompt: true) else { continue }
            app.witness.ask(["op": "status"]) { [self] status in
                for account in site.accounts {
                    let shown = status["servers"]?.array?.first { $0["name"]?.string == account.name }
                    let leader = fleet.leader(of: account)
                    let isTrue =
                        shown?["leader"]?.string == leader.map(Fleet.name)
                        && shown?["role"]?.string == (leader === machine ? "leader" : "follower")
                    world.require(
                        isTrue, .oneLeader, "\(leader?.host ?? "") leads, and \(machine.host) shows \(status)")
                }
                app.die()
            }
        }
        scenario.wait(seconds: 5, for: .socketProtocol) { scenario.arrears(excusingGaps: true) }
    }
}
