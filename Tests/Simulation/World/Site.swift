import ProxyProtocol
import UpstreamAPI

/// Whatever a daemon can open a connection to.
protocol Host: AnyObject {
    /// As in a URL, without the port.
    var host: String { get }
    /// It reads nothing before then.
    var asleepUntil: Int { get }

    /// A daemon has just opened it.
    func dialled(_ connection: Connection)
    /// Its request has arrived.
    func reach(_ connection: Connection)
}

extension Host {
    var asleepUntil: Int { 0 }
    func dialled(_ connection: Connection) {}
}

/// The vendors' servers, and the one machine or the fleet that uses them.
final class Site {
    let world: World
    var plan: Plan
    let rules = AccessRules()
    private(set) var servers: [Server] = []
    private(set) var machines: [Machine] = []
    private(set) var fleet: Fleet?
    private(set) var apps: [App] = []
    private var lastClient = 0

    init(world: World, plan: Plan) {
        self.world = world
        self.plan = plan
        servers = plan.vendors.map { $0.makeServer(on: self) }
        for account in accounts where plan.hasAccessRules && world.dice.chance(60) {
            rules.rewrite(for: account, dice: world.dice)
        }
        machines = (1...(plan.isFleet ? 3 : 1)).map {
            Machine(host: "10.0.0.\($0)", clock: plan.makeClock(with: world.dice), site: self)
        }
        if plan.isFleet { fleet = Fleet(site: self) }
    }

    var accounts: [Account] { servers.flatMap(\.accounts) }
    var openConnections: [Connection] { machines.flatMap(\.openConnections) }
    var processes: Int { machines.reduce(0) { $0 + $1.processes } }

    func host(of url: String) -> (any Host)? {
        let name = url.split(separator: "/")[1].prefix { $0 != ":" && $0 != "?" }
        return servers.first { $0.host == name } ?? fleet?.hosts.first { $0.host == name }
    }

    func someMachine() -> Machine { fleet?.someMember() ?? machines[0] }

    func nextClientID() -> ClientID {
        lastClient += 1
        return ClientID(lastClient)
    }

    func connectApp(to chosen: Machine? = nil, isPrompt: Bool, as user: User = .root, isGreedy: Bool = false) -> App? {
        let machine = chosen ?? someMachine()
        guard machine.isRunning else { return nil }
        let app = App(id: nextClientID(), isPrompt: isPrompt, user: user, isGreedy: isGreedy, machine: machine)
        apps.append(app)
        machine.connect(app)
        return app
    }

    func run(for duration: Int) {
        let end = world.now + duration
        var turnsAtOnce = 0
        while world.violation == nil {
            let time = machines.reduce(world.nextAppointment ?? .max) { min($0, $1.nextTurn) }
            guard time <= end else { return world.advance(to: end) }
            turnsAtOnce = time > world.now ? 0 : turnsAtOnce + 1
            world.require(turnsAtOnce < 20000, .keepsTrying, "the loop spins")
            world.advance(to: time)
            for machine in machines where !plan.isFleet || machine.nextTurn <= world.now { machine.endTurn() }
        }
    }
}
