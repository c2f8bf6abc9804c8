import ProxyProtocol
import UpstreamAPI

/// One seed's story: a time of trouble, then calm, in which every app must catch up, and an end that leaves nothing.
final class Scenario {
    let world: World
    let site: Site
    let dice: Dice
    /// The kinds of subscription that this seed uses, by account.
    private(set) var offers: [(account: Account, kind: Topic.Kind)] = []

    init(seed: Int, isTraced: Bool, story: Story) {
        world = World(seed: seed, isTraced: isTraced)
        dice = world.dice
        site = Site(world: world, plan: Plan(dice: dice, story: story))
        for account in site.accounts {
            let isTable = account.server is LightstreamerServer
            let kinds: [Topic.Kind] = isTable ? dice.some(of: [.merge, .distinct, .raw, .command]) : [.channel]
            offers += kinds.map { (account, $0) }
        }
    }

    var faults: FaultInjector { FaultInjector(scenario: self) }
    var operations: OperationSteps { OperationSteps(scenario: self) }
    var livingApps: [App] { site.apps.filter { $0.isAlive && !$0.isGreedy } }
    private var subscriptions: [SubscriptionModel] { livingApps.flatMap(\.witness.active) }

    func run() {
        world.trace("\(site.plan)")
        site.machines[0].start()
        makeTrouble()
        for step in [
            calmDown, publishOnceMore, operations.probeOperations, joinLate, leave, operations.wakeBySending, stop,
        ]
        where world.violation == nil { step() }
    }

    // MARK: Trouble

    func makeTrouble() {
        let duration = site.plan.duration
        repeatWhileTroubled(times: dice.roll(20...90), publishSome)
        repeatWhileTroubled(times: dice.roll(8...40), useAnApp)
        if site.plan.usesOperations { repeatWhileTroubled(times: dice.roll(8...30), operations.useAnOperation) }
        if site.plan.hasAccessRules { repeatWhileTroubled(times: dice.roll(1...6), operations.changeRules) }
        if !site.plan.faults.isEmpty {
            repeatWhileTroubled(times: dice.roll(2...14)) { [self] in faults.inject(dice.pick(site.plan.faults)) }
        }
        world.every(1500...2500) { [self] in
            for subscription in subscriptions { subscription.checkFreshness() }
            return true
        }
        for _ in 0..<3 { useAnApp() }
        site.run(for: duration)
    }

    /// Some come close together, so that one meets the effects of another.
    func repeatWhileTroubled(times: Int, _ action: @escaping () -> Void) {
        world.every(0...2 * site.plan.duration / times) { [self] in
            guard world.isTroubled else { return false }
            action()
            if dice.chance(25) {
                world.after(dice.roll(0...3 * site.plan.latency)) { [self] in if world.isTroubled { action() } }
            }
            return true
        }
    }

    private func publishSome() {
        let (account, kind) = dice.pick(offers)
        let server = account.server
        let kinds: [Topic.Kind] =
            kind == .merge || !dice.chance(30) ? [kind] : [kind, kind == .raw ? .distinct : .merge]
        let topics = server.topics.filter { kinds.contains($0.kind) }
        for _ in 0..<dice.pick([1, 1, 1, 2, 8]) {
            let topic = dice.pick(topics)
            if topic.name.hasPrefix("prs:"), dice.chance(40) {
                server.changePresence(on: topic)
            } else {
                server.publish(on: topic)
            }
        }
    }

    func randomWish() -> Wish {
        let (account, kind) = dice.pick(offers)
        return Wish(account: account, kind: kind, dice: dice)
    }

    func someApp() -> App? {
        if livingApps.count >= 5 || dice.chance(70), let app = dice.pickIfAny(livingApps) { return app }
        return site.connectApp(
            isPrompt: dice.chance(50), as: site.plan.hasAccessRules ? dice.pick(User.all) : .root)
    }

    private func useAnApp() {
        guard let app = someApp() else { return }
        let (witness, wish) = (app.witness!, randomWish())
        switch dice.roll(0...9) {
        case 0, 1: if let subscription = dice.pickIfAny(witness.active) { witness.unsubscribe(subscription) }
        case 2, 3: for _ in 0..<dice.roll(1...3) { send(from: app) }
        case 4 where wish.kind == .merge: witness.get(wish)
        case 4, 5:
            // A cursor holds only at the daemon that gave it.
            let ended = app.machine.apps.flatMap { app in app.witness.subscriptions.filter { $0.isOver || !app.isAlive }
            }
            guard let earlier = dice.pickIfAny(ended.filter { $0.bookmark != nil }.suffix(3)) else { fallthrough }
            world.count("since")
            witness.subscribe(earlier.wish, resuming: earlier.bookmark)
        default: witness.subscribe(dice.chance(20) ? dice.pickIfAny(subscriptions)?.wish ?? wish : wish)
        }
    }

    func send(from app: App) {
        let account = dice.pick(site.accounts)
        var options = JSONObject()
        if dice.chance(50) { options[queueKey(at: account)] = JSON(dice.chance(70)) }
        if dice.chance(30) { options["timeout"] = JSON(dice.pick([3, 10])) }
        if !(account.server is LightstreamerServer) {
            options = options + destination(at: account)
        } else if dice.chance(10) {
            options["fireAndForget"] = true
        } else if dice.chance(30) {
            options["sequence"] = dice.pick(["orders", "UNORDERED_MESSAGES"])
        } else if dice.chance(10) {
            options["delayTimeout"] = 0
        }
        app.witness.send(to: account, options: options)
    }

    func queueKey(at account: Account) -> String {
        account.server is LightstreamerServer && dice.chance(50) ? "enqueueWhileDisconnected" : "queue"
    }

    func destination(at account: Account) -> JSONObject {
        account.server is LightstreamerServer
            ? [:] : ["channel": JSON(dice.pick(account.server.topics).name), "name": "tick"]
    }

    // MARK: Calm

    /// Runs until there is no complaint, and fails with it if that takes too long.
    func wait(seconds: Int, for promise: Promise, _ complaint: () -> String?) {
        let end = world.now + seconds * 1000
        var step = 250
        while world.violation == nil, let complaint = complaint() {
            guard world.now < end else { return world.fail(promise, "after \(seconds) s of calm, \(complaint)") }
            site.run(for: step)
            step = min(step * 2, 20000)
        }
    }

    func arrears(excusingGaps: Bool) -> String? {
        for app in livingApps where !app.witness.unanswered.isEmpty {
            return "app \(app.id) has no reply to \(app.witness.unanswered)"
        }
        for role in livingApps.flatMap(\.witness.roles) {
            if let arrears = role.arrears { return "for app \(role.app.id) at \(role.account.name), \(arrears)" }
        }
        if let arrears = site.servers.lazy.compactMap(\.arrears).first { return arrears }
        return subscriptions.lazy.compactMap { $0.arrears(at: self.world.now, excusingGaps: excusingGaps) }.first
    }

    func calmDown() {
        world.trace("the trouble ends")
        world.isTroubled = false
        for app in site.apps where app.isGreedy { app.die() }
        wait(seconds: site.plan.isFleet ? 45 : 10, for: .keepsTrying) {
            site.machines.first { !$0.isRunning }.map { "the daemon on \($0.host) is not running" }
        }
        if site.plan.hasRivalAccounts {
            site.plan.sessionLimit = 2
            faults.reload()
        }
        for account in site.accounts where account.isDisconnectedByOperator {
            for machine in site.machines { faults.command("connect", account, on: machine) }
        }
        // Long enough for every pause to end and every dead connection to be noticed.
        site.run(for: site.plan.faults.isEmpty ? 1000 : 45000)
        for account in site.accounts where account.mayNeedOperator { faults.command("connect", account) }
        wait(seconds: site.accounts.contains(where: \.hasBeenRefused) ? 2000 : 200, for: .keepsTrying) {
            subscriptions.contains(where: \.lacksPlace) ? nil : arrears(excusingGaps: true)
        }
        wait(seconds: 2000, for: .keepsTrying) { arrears(excusingGaps: true) }
    }

    func publishOnceMore() {
        for server in site.servers {
            for topic in server.topics where subscriptions.contains(where: { $0.wish.names.contains(topic.name) }) {
                repeat { server.publish(on: topic) } while topic.events[topic.latest]["name"] == "tock"
            }
        }
        wait(seconds: 200, for: .inOrder) { arrears(excusingGaps: false) }
        // A paced subscription may still hold its last events.
        wait(seconds: 200, for: .nobodyWaits) { subscriptions.lazy.compactMap(\.miscount).first }
    }

    /// An app that wants what others have gets it all from the daemon.
    private func joinLate() {
        // A row's second level may still be waiting for its next try.
        site.run(for: site.servers.flatMap(\.topics).contains(where: \.wasRevoked) ? 35000 : 4000)
        // A merge that the server has refused is tried again after ten minutes.
        wait(seconds: site.plan.hasFaultlessServers ? 10 : 700, for: .shared) {
            site.servers.lazy.compactMap(\.needlessStream).first
        }
        let wishes = dice.shuffled(subscriptions).prefix(3).map(\.wish)
        // A merge in the background may fall into one try, but not into all.
        for _ in 0..<3 {
            guard let app = site.connectApp(isPrompt: true) else { return }
            let before = site.accounts.map(\.subscribeRequests)
            for wish in wishes { app.witness.subscribe(wish) }
            wait(seconds: 30, for: .asIfAlone) { arrears(excusingGaps: false) }
            guard site.accounts.map(\.subscribeRequests) != before else { return }
            app.die()
            site.run(for: 31700)
        }
        world.fail(.shared, "a late joiner went upstream")
    }

    func leave() {
        for app in livingApps {
            if dice.chance(50) { app.die() } else { app.witness.active.forEach(app.witness.unsubscribe) }
        }
        func held(_ isChosen: (Topic) -> Bool) -> String? {
            let names = site.servers.flatMap(\.subscribedTopics).filter(isChosen).map(\.name)
            return names.isEmpty ? nil : "\(names) are still subscribed"
        }
        wait(seconds: 8, for: .shared) { held { $0.kind == .merge || $0.kind == .command } }
        for app in livingApps { app.die() }
        site.run(for: 31000)
        wait(seconds: 40, for: .shared) { held { _ in true } ?? arrears(excusingGaps: false) }
        wait(seconds: 60, for: .budgets) {
            let held = site.machines.compactMap { $0.daemon?.heldResources }.first { !$0.isEmpty } ?? [:]
            return held.isEmpty ? nil : "all apps have left, and the daemon holds \(held.sorted { $0.key < $1.key })"
        }
        site.connectApp(isPrompt: true)?.witness.ask(["op": "status"]) { [self] status in
            let servers = status["servers"]?.array ?? []
            let counts = servers.flatMap { [$0["subscriptions"], $0["upstreamSubscriptions"]] } + [status["buffered"]]
            let isEmpty = counts.allSatisfy { $0?.int == 0 } && status["clients"]?.int == 1
            world.require(isEmpty, .shared, "all apps have left, and the status is \(status)")
        }
        wait(seconds: 1, for: .socketProtocol) { arrears(excusingGaps: false) }
    }

    func stop() {
        for machine in site.machines { machine.end(by: .stop, thenStarts: false) }
        site.run(for: 6000)
        for app in site.apps { app.witness.checkSends() }
        for role in site.apps.flatMap(\.witness.roles) { role.checkOutcomes() }
    }
}
