import ProxyProtocol
import UpstreamAPI

/// Makes each kind of fault happen.
struct FaultInjector {
    let scenario: Scenario
    private var world: World { scenario.world }
    private var site: Site { scenario.site }
    private var dice: Dice { scenario.dice }

    func inject(_ fault: Fault) {
        guard !site.plan.losesNothing || site.fleet?.beginGentleFault() == true else { return }
        world.trace("fault: \(fault)")
        world.count("fault: \(fault)")
        let server = dice.pick(site.servers)
        let connection = dice.pickIfAny(site.openConnections)
        let app = dice.pickIfAny(scenario.livingApps)
        let until = world.now + dice.pick([300, 3000, 9000, 25000])
        let ofFleet = site.fleet.map { FleetFaults(site: site, fleet: $0, until: until) }
        switch fault {
        case .cut: connection?.cut()
        case .silence: connection?.silence(bothWays: dice.chance(70))
        case .pause: connection?.pause(for: until - world.now)
        case .outage:
            server.unreachableUntil = until
            for connection in site.openConnections where connection.host === server { connection.cut() }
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
        case .operatorCommand: command(dice.pick(["disconnect", "connect", "reconnect"]), dice.pick(site.accounts))
        case .handOver: site.someMachine().end(by: .handOver)
        case .restart: site.someMachine().end(by: .stop)
        case .crash: site.someMachine().end(by: .crash)
        case .powerCut: site.someMachine().end(by: .powerCut)
        case .partition: ofFleet?.partition()
        case .freeze: ofFleet?.freeze()
        case .brokenRelay: ofFleet?.breakRelay()
        case .lostEtcdNode: ofFleet?.loseEtcdNodes(1)
        case .lostQuorum: ofFleet?.loseEtcdNodes(dice.roll(2...3))
        case .slowEtcd: ofFleet?.slowEtcd()
        case .move: ofFleet?.move()
        }
    }

    func reload() {
        for machine in site.machines where machine.isRunning {
            do { try machine.wakeDaemon()?.reload() } catch {
                world.fail(.socketProtocol, "the reload failed: \(error)")
            }
        }
    }

    func command(_ operation: String, _ account: Account, on machine: Machine? = nil) {
        guard let app = site.connectApp(to: machine, isPrompt: true) else { return }
        if operation == "disconnect" { account.isDisconnectedByOperator = true }
        app.witness.ask(["op": JSON(operation), "server": JSON(account.name)]) { _ in
            account.forgetRefusals()
            app.die()
        }
    }

    /// One send times out on a dead link, and the next follows once the app knows.
    private func loseSend(of app: App) {
        let account = dice.pick(site.accounts)
        let connections = site.openConnections.filter { $0.host === account.server }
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
        let account = dice.pick(site.accounts)
        switch dice.roll(0...4) {
        case 0: site.plan.clientBuffer = dice.pick([600, 8000])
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
        if dice.chance(80) || !site.plan.faults.contains(.handOver) {
            reload()
        } else {
            site.someMachine().end(by: .handOver)
        }
    }
}
