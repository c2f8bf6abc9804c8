import ProxyProtocol

enum Vendor: CaseIterable {
    case lightstreamer, ably, dataBridges

    func makeServer(on machine: Machine) -> Server {
        switch self {
        case .lightstreamer: LightstreamerServer(machine: machine)
        case .ably: AblyServer(machine: machine)
        case .dataBridges: DataBridgesServer(machine: machine)
        }
    }
}

enum Fault: CaseIterable {
    case cut, silence, pause, outage, serverError, lostSession, refusedResume, refusedLogins, revokedItem
    case suspendedLogins, suspendedSubscriptions, lostSend
    case appStalls, appFloods, greedyApp, appDies, reload, operatorCommand, handOver, restart, crash
}

/// What one seed tries. Each leaves most faults out, so that the rest meet each other often.
struct Plan {
    static let endings: [Fault] = [.handOver, .restart, .crash]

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
    /// The daemon has streams, and a disk that may hold up its hand-overs.
    let hasJournal: Bool
    let policy: String
    var sessionLimit: Int
    var clientBuffer: Int { didSet { smallestClientBuffer = min(smallestClientBuffer, clientBuffer) } }
    private(set) var smallestClientBuffer: Int
    let totalBuffer: Int
    let keptEvents: Int
    let logLevel: String
    /// How slow the daemon is. Its slices of time then end early, and work is put off to later turns.
    let microsecondsForEachStep: Int64

    init(dice: Dice, hasJournal: Bool) {
        self.hasJournal = hasJournal
        vendors =
            dice.chance(10) ? Vendor.allCases : [dice.pick([.lightstreamer, .lightstreamer, .ably, .dataBridges])]
        let share = dice.pick([10, 25, 25, 60])
        let chosen = dice.chance(5) ? [.handOver] : Fault.allCases.filter { _ in dice.chance(share) }
        faults = chosen + (hasJournal ? dice.some(of: Self.endings) : [])
        duration = dice.pick([3000, 10000, 30000, 60000])
        latency = dice.pick([2, 40, 300])
        deliversLateEvents = dice.chance(30)
        hasRivalAccounts = dice.chance(20) && !hasJournal
        hasAccessRules = dice.chance(30) && !hasJournal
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

    /// Nothing goes wrong between the daemon and its servers, so a hand-over has no excuse for losing anything.
    var hasOnlyHandOvers: Bool { faults == [.handOver] && !hasJournal }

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
