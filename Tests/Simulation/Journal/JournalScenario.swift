import ProxyProtocol

/// The usual story with streams and a bad disk added. Ordinary apps are held to all their promises meanwhile.
final class JournalScenario {
    private let scenario: Scenario
    private let disk: SimulatedDisk
    private var streams: [StreamModel] = []
    private var readers: [ReaderModel] = []
    /// Ordinary subscriptions that a stream covers, and that come back with `since`.
    private var bots: [String: (app: App, subscription: SubscriptionModel)] = [:]

    private var world: World { scenario.world }
    private var site: Site { scenario.site }
    private var dice: Dice { scenario.dice }

    init(around scenario: Scenario) {
        self.scenario = scenario
        disk = SimulatedDisk(world: scenario.world)
        streams = dice.some(of: scenario.offers).enumerated().map {
            StreamModel(name: "s\($0)", account: $1.account, kind: $1.kind, dice: dice)
        }
        // The model of an account's limit does not know that streams take places.
        for account in site.accounts where account.feedLimit != nil {
            account.feedLimit = nil
            for key in ["maxSubscriptions", "maxChannels"] { account.settings[key] = nil }
        }
        site.machines[0].journal = (disk, JSONObject(streams.map { ($0.name, .object($0.settings)) }))
    }

    func run() {
        world.trace("\(site.plan)")
        site.machines[0].start()
        scenario.repeatWhileTroubled(times: dice.roll(10...40), useAReader)
        scenario.repeatWhileTroubled(times: dice.roll(2...10), useABot)
        scenario.repeatWhileTroubled(times: dice.roll(20...60)) { [self] in publish(on: dice.pick(streams)) }
        if dice.chance(60) { scenario.repeatWhileTroubled(times: dice.roll(1...4), disk.beginBadSpell) }
        scenario.repeatWhileTroubled(times: dice.roll(1...4)) { [self] in
            scenario.faults.inject(dice.pick(site.plan.faults.filter(Plan.endings.contains)))
        }
        for step in [scenario.makeTrouble, scenario.calmDown, audit, scenario.publishOnceMore, scenario.stop]
        where world.violation == nil { step() }
    }

    private func publish(on stream: StreamModel) {
        for topic in stream.wish.topics { stream.wish.account.server.publish(on: topic) }
    }

    private func useAReader() {
        readers.removeAll { !$0.isActive }
        if dice.chance(readers.count > 5 ? 100 : 25), let reader = dice.pickIfAny(readers) {
            return dice.chance(70) ? reader.leave() : reader.app.die()
        }
        guard let app = scenario.someApp() else { return }
        let stream = dice.pick(streams)
        let consumer = dice.chance(60) ? dice.pick(stream.consumers) : nil
        var start: JSONObject = ["from": consumer != nil ? "start" : dice.pick(["start", "now", "2s"])]
        if consumer == nil, dice.chance(40), let number = dice.pickIfAny(stream.durable.keys.sorted()) {
            start = ["since": JSON(stream.durable[number]?.cursor)]
        }
        readers.append(ReaderModel(of: stream, as: consumer, from: start, app: app, world: world))
    }

    private func useABot() {
        let stream = dice.pick(streams)
        let earlier = bots[stream.name]
        if let earlier, earlier.app.isAlive { return earlier.app.die() }
        guard let app = site.connectApp(isPrompt: dice.chance(50)) else { return }
        bots[stream.name] = (app, app.witness.subscribe(stream.wish, resuming: earlier?.subscription.bookmark))
    }

    /// A new consumer reads each stream from its start, and every reader must reach the present.
    private func audit() {
        guard let app = site.connectApp(isPrompt: true) else { return }
        // Long enough for the last bad spell to end.
        site.run(for: 11000)
        let auditors = streams.map {
            ReaderModel(
                of: $0, as: StreamModel.Consumer(name: "audit"), from: ["from": "start"], app: app, world: world)
        }
        readers += auditors
        scenario.wait(seconds: 2000, for: .journal) {
            auditors.first { $0.state != "live" }.map { "\($0.stream.name) is \($0.state)" }
        }
        for _ in 0..<2 {
            scenario.wait(seconds: 2000, for: .journal) { readers.lazy.compactMap(\.arrears).first }
            streams.forEach(publish)
        }
    }
}
