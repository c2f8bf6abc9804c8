import ProxyProtocol

/// The vendors' own operations, access rules, and servers that connect on demand.
struct OperationSteps {
    let scenario: Scenario
    private var world: World { scenario.world }
    private var site: Site { scenario.site }
    private var dice: Dice { scenario.dice }

    func useAnOperation() {
        let account = dice.pick(site.accounts)
        guard dice.chance(70) else { return account.server.actUnasked() }
        guard let role = scenario.someApp()?.witness.role(at: account) else { return }
        for _ in 0..<dice.pick([1, 1, 3]) { role.act() }
    }

    func changeRules() {
        site.rules.rewrite(for: dice.pick(site.accounts), dice: dice)
        if dice.chance(40), site.plan.faults.contains(.handOver) {
            site.someMachine().end(by: .handOver)
        } else {
            scenario.faults.reload()
        }
    }

    /// Whatever apps still hold must work, and the servers' answers must be exact.
    func probeOperations() {
        guard site.plan.usesOperations else { return }
        for server in site.servers { for _ in 0..<3 { server.actUnasked() } }
        site.run(for: 2000)
        scenario.wait(seconds: 60, for: .keepsTrying) { scenario.arrears(excusingGaps: true) }
        for role in scenario.livingApps.flatMap(\.witness.roles) { role.probe() }
        scenario.wait(seconds: 120, for: .keepsTrying) { scenario.arrears(excusingGaps: true) }
    }

    /// A send wakes a server that connects on demand, and waits for it unless it says otherwise.
    func wakeBySending() {
        let sleepers = site.accounts.filter { $0.settings["connect"] == "on-demand" && !$0.hasBeenRefused }
        guard let account = dice.pickIfAny(sleepers), let app = site.connectApp(isPrompt: true) else { return }
        var options = scenario.destination(at: account)
        if dice.chance(70) { options[scenario.queueKey(at: account)] = true }
        app.witness.send(to: account, options: options + ["timeout": 100]) { reply in
            let isAnswered = reply.errorCode == nil || reply.errorCode == "refused"
            world.require(isAnswered, .sendTellsTruth, "a send that woke \(account.name) got \(reply)")
        }
        scenario.wait(seconds: 101, for: .keepsTrying) { scenario.arrears(excusingGaps: true) }
    }
}
