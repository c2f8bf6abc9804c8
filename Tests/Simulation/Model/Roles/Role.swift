import ProxyProtocol

/// What one app does at one account with the vendor's own operations, and what it may conclude.
class Role {
    let account: Account
    let world: World
    let dice: Dice
    let site: Site
    unowned let app: App
    private(set) var holdings: [Holding] = []

    init(app: App, account: Account) {
        self.app = app
        self.account = account
        site = account.server.site
        world = site.world
        dice = world.dice
    }

    /// Makes some request.
    func act() {}
    /// Makes requests whose answers are certain once all is calm.
    func probe() {}
    func read(_ event: String, _ line: JSON) { require(false, .socketProtocol, "an event out of place: \(line)") }
    /// What is not yet as it must be once all is calm.
    var arrears: String? { nil }
    /// Call it once nothing is under way any more.
    func checkOutcomes() {}

    /// Whether the app is sure that it has it.
    func owns(_ name: String) -> Bool { app.isAlive && state(of: name) == .held }

    /// The same role of the other apps, also of those that have left.
    final var peers: [Role] {
        site.apps.flatMap(\.witness.roles).filter { $0.account === account && $0 !== self }
    }

    final func holding(_ name: String) -> Holding? { holdings.first { $0.name == name } }
    final func state(of name: String) -> Holding.State { holding(name)?.state ?? .absent }

    final func holding(_ name: String, grant: String, on names: [String]?) -> Holding {
        if let known = holding(name) { return known }
        holdings.append(Holding(name, need: Need(account: account, grant: grant, names: names)))
        return holdings[holdings.count - 1]
    }

    /// Whether the daemon may tell the app of things that only the holder hears.
    final func mayHold(_ name: String) -> Bool {
        holding(name).map { $0.state != .absent && app.witness.mayHaveGrant(for: $0.need) } == true
    }

    final func ask(_ operation: String, _ request: JSONObject, needing need: Need?, then: @escaping (JSON) -> Void) {
        app.witness.ask(["op": JSON(operation), "server": JSON(account.name)] + request, needing: need) { [self] in
            world.count("\(operation): \($0.errorCode ?? "ok")")
            then($0)
            app.witness.checkRevocations()
        }
    }

    final func require(_ holds: Bool, _ promise: Promise, _ complaint: @autoclosure () -> String) {
        world.require(holds, promise, "app \(app.id) at \(account.name): \(complaint())")
    }
}
