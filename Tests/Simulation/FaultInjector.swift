import ProxyProtocol
import UpstreamAPI

/// Makes each kind of fault happen.
struct FaultInjector {
    let scenario: Scenario
    private var world: World { scenario.world }
    private var machine: Machine { scenario.machine }
    private var dice: Dice { scenario.dice }

    func inject(_ fault: Fault) {
        world.trace("fault: \(fault)")
        world.count("fault: \(fault)")
        let server = dice.pick(machine.servers)
        let connection = dice.pickIfAny(machine.openConnections)
        let app = dice.pickIfAny(scenario.livingApps)
        let until = world.now + dice.pick([300, 3000, 9000, 25000])
        switch fault {
        case .cut: connection?.cut()
        case .silence: connection?.silence(bothWays: dice.chance(70))
        case .pause: connection?.pause(for: until - world.now)
        case .outage:
            server.unreachableUntil = until
            for connection in machine.openConnections where connection.server === server { connection.cut() }
        case .serverError: server.injectError()
        case .lostSession: server.loseSessions()
        case .refusedResume:
            server.refusesResumesUntil = until
            connection?.cut()
        case .refusedLogins:
            server.refusesLoginsUntil = until
            server.loseSessions()
        case .revokedItem:
            dice.pick(server.topics).revoke(until: until)
            if dice.chance(50) { server.loseSessions() }
        case .suspendedLogins:
            server.suspendLogins(dice.pick(Refusal.allCases), until: until)
            server.loseSessions()
        case .suspendedSubscriptions:
            server.suspendSubscriptions(dice.pick(Refusal.allCases), until: until)
            if dice.chance(70) { server.loseSessions() }
        case .lostSend: app.map(loseSend)
        case .appStalls:
            for app in scenario.livingApps where !app.isPrompt && dice.chance(70) { app.stalledUntil = until }
        case .appFloods: app.map(flood)
        case .greedyApp: Greed(scenario: scenario).strike(until: until)
        case .appDies: app?.die()
        case .reload: changeSettings()
        case .operatorCommand: command(dice.pick(["disconnect", "connect", "reconnect"]), dice.pick(machine.accounts))
        case .handOver: machine.end(by: .handOver)
        case .restart: machine.end(by: .stop)
        case .crash: machine.end(by: .crash)
        }
    }

    func reload() {
        guard machine.isRunning else { return }
        do { try machine.daemon?.reload() } catch { world.fail(.socketProtocol, "the reload failed: \(error)") }
    }

    func command(_ operation: String, _ account: Account) {
        guard let app = machine.connectApp(isPrompt: true) else { return }
        if operation == "disconnect" { account.isDisconnectedByOperator = true }
        app.witness.ask(["op": JSON(operation), "server": JSON(account.name)]) { _ in
            account.forgetRefusals()
            app.die()
        }
    }

    /// One send times out on a dead link, and the next follows once the app knows.
    private func loseSend(of app: App) {
        let account = dice.pick(machine.accounts)
        let connections = machine.openConnections.filter { $0.server === account.server }
        for connection in connections { connection.silence(bothWays: true) }
        app.witness.send(to: account, options: scenario.destination(at: account) + ["timeout": 1])
        world.after(1500) {
            if app.isAlive {
                app.witness.send(to: account, options: scenario.destination(at: account) + ["queue": true])
            }
        }
    }

    private func flood(_ app: App) {
        let kind = dice.roll(0...2)
        for _ in 0..<(kind == 0 ? 60 : 10) {
            switch kind {
            case 0: app.witness.ask(["op": "ping"])
            case 1: scenario.send(from: app)
            default: app.witness.subscribe(scenario.randomWish())
            }
        }
        if kind == 2 { world.after(dice.roll(0...500)) { app.witness.active.forEach(app.witness.unsubscribe) } }
    }

    private func changeSettings() {
        let account = dice.pick(machine.accounts)
        switch dice.roll(0...4) {
        case 0: machine.plan.clientBuffer = dice.pick([600, 8000])
        case 1: account.settings["linger"] = JSON(dice.pick([0, 2, 30]))
        case 2 where account.server is LightstreamerServer:
            let isBlocked = (account.server as? LightstreamerServer)?.blocksWebSockets == true
            account.settings["forcedTransport"] = dice.pick([
                "none", isBlocked ? "HTTP" : "WS-POLLING", "HTTP-STREAMING", "HTTP-POLLING",
            ])
            account.patience = 14000
        case 2, 3:
            // No session can carry on through this.
            account.settings["caFile"] = "/ca-\(world.now).pem"
        default: break
        }
        if dice.chance(80) || !machine.plan.faults.contains(.handOver) { reload() } else { machine.end(by: .handOver) }
    }
}
