import ProxyProtocol

enum Vendor: CaseIterable {
    case lightstreamer, ably, dataBridges

    func makeServer(on site: Site) -> Server {
        switch self {
        case .lightstreamer: LightstreamerServer(site: site)
        case .ably: AblyServer(site: site)
        case .dataBridges: DataBridgesServer(site: site)
        }
    }
}

enum Fault: CaseIterable {
    case cut, silence, pause, outage, serverError, lostSession, refusedResume, refusedLogins, revokedItem
    case suspendedLogins, suspendedSubscriptions, lostSend
    case appStalls, appFloods, greedyApp, appDies, reload, operatorCommand, handOver, restart, crash
    case partition, freeze, powerCut, brokenRelay, lostEtcdNode, lostQuorum, slowEtcd, move

    static let ofOneMachine = Array(allCases.prefix { $0 != .partition })
    static let ofFleets = Plan.endings + allCases.dropFirst(ofOneMachine.count)
}

enum Story: String, CaseIterable { case plain, journal, fleet }

/// What one seed tries. Each leaves most faults out, so that the rest meet each other often.
struct Plan {
    static let endings: [Fault] = [.handOver, .restart, .crash]

    /// A fleet that meets these one at a time keeps its sessions.
    private static let gentle: [Fault] = [.move, .restart, .handOver, .lostEtcdNode]

    let story: Story
    let vendors: [Vendor]
    let faults: [Fault]
    let duration: Int
    let latency: Int
    /// Hands the daemon what arrives on connections that it has closed.
    let deliversLateEvents: Bool
    let hasRivalAccounts: Bool
    /// Apps run as several users, under rules that change.
    let hasAccessRules: Bool
    /// Apps use RPC, client functions, presence and push notifications.
    let usesOperations: Bool
    /// The faults are gentle, and each waits for the last to be over.
    let losesNothing: Bool
    let policy: String
    var sessionLimit: Int
    var clientBuffer: Int { didSet { smallestClientBuffer = min(smallestClientBuffer, clientBuffer) } }
    private(set) var smallestClientBuffer: Int
    let totalBuffer: Int
    let keptEvents: Int
    let logLevel: String
    /// How slow the daemon is. Its slices of time then end early, and work is put off to later turns.
    let microsecondsForEachStep: Int64

    init(dice: Dice, story: Story) {
        self.story = story
        let hasJournal = story == .journal
        vendors =
            dice.chance(10) ? Vendor.allCases : [dice.pick([.lightstreamer, .lightstreamer, .ably, .dataBridges])]
        let share = dice.pick([10, 25, 25, 60])
        let chosen = dice.chance(5) ? [.handOver] : Fault.ofOneMachine.filter { _ in dice.chance(share) }
        losesNothing = story == .fleet && dice.chance(25)
        faults =
            switch story {
            case .plain: chosen
            case .journal: chosen + dice.some(of: Self.endings)
            case .fleet where losesNothing: dice.some(of: Self.gentle)
            case .fleet: chosen.filter { _ in dice.chance(40) } + dice.some(of: Fault.ofFleets)
            }
        duration = dice.pick(story == .fleet ? [20000, 40000, 60000] : [3000, 10000, 30000, 60000])
        latency = dice.pick([2, 40, 300])
        deliversLateEvents = dice.chance(30)
        hasRivalAccounts = dice.chance(20) && !hasJournal
        hasAccessRules = dice.chance(30) && story == .plain
        usesOperations = dice.chance(hasAccessRules ? 70 : 40) && !hasJournal
        policy = dice.pick(["BLOCK", "USE-POLLING"])
        sessionLimit = dice.pick([1, 1, 2])
        clientBuffer = dice.pick([600, 2000, 8000, 1 << 20])
        smallestClientBuffer = clientBuffer
        totalBuffer = dice.pick([30000, 100_000, 1 << 28, 1 << 28])
        keptEvents = dice.pick([3, 1000, 1000])
        logLevel = dice.chance(10) ? "debug" : "warning"
        microsecondsForEachStep = dice.pick([0, 0, 40, 800])
    }

    /// The daemon has streams, and a disk that may hold up its hand-overs.
    var hasJournal: Bool { story == .journal }
    var isFleet: Bool { story == .fleet }
    /// A member may lose its connection to the leader, and with it what its apps hold there.
    var cutsMembersOff: Bool { isFleet && !losesNothing }

    func makeClock(with dice: Dice) -> MachineClock {
        isFleet ? MachineClock(dice: dice, needsTimeOfDay: vendors.contains(.ably)) : .exact
    }

    /// Nothing goes wrong between the daemon and its servers, so a hand-over has no excuse for losing anything.
    var hasOnlyHandOvers: Bool { faults == [.handOver] && story == .plain }

    var hasFaultlessServers: Bool { Set(faults).isSubset(of: [.appStalls, .appFloods, .greedyApp, .appDies]) }
    var dropsKeptEvents: Bool { keptEvents < 1000 || totalBuffer < 1 << 20 }

    /// Greedy apps should reach it, and the large replies of client functions and readers of streams should not.
    private var share: Int { faults.contains(.greedyApp) && !usesOperations && !hasJournal ? 1 << 20 : 64 << 20 }

    var settings: JSONObject {
        [
            "maxConcurrentSessionsPerServer": JSON(sessionLimit),
            "maxConcurrentSessionsPerServerExceededPolicy": JSON(policy), "clientBuffer": JSON(clientBuffer),
            "totalBuffer": JSON(totalBuffer), "maxKeptEvents": JSON(keptEvents), "logLevel": JSON(logLevel),
            "maxMemoryPerConnection": JSON(clientBuffer + max(clientBuffer, share)), "maxWaitingSends": 2000,
        ]
    }
}
