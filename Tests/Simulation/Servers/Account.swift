import ProxyProtocol
import UpstreamAPI

/// One `[servers.NAME]` of the daemon, and what its server has seen of it.
final class Account {
    let name: String
    unowned let server: Server
    var settings: JSONObject
    let usesCommand: Bool
    var fixedSecret: String
    /// The account's cap on subscriptions or channels.
    var feedLimit: Int?
    /// How long after its last word the server's data may still pass for live.
    var patience = 0
    var lastHeard = 0
    var lastHeardOn: LinkID?
    /// Set it when a login's success reaches the daemon. A process that inherits no state starts without it.
    var hasWorked = false
    var sessions = 0
    var subscribeRequests = 0
    var isDisconnectedByOperator = false
    /// Its first login was refused, after which the daemon may wait for an operator.
    var mayNeedOperator = false
    /// The daemon may have slowed its logins to one in 15 minutes.
    var hasBeenRefused = false

    private let world: World
    private let lifetime: Int
    private var issued: [String: (expiry: Int, wasAccepted: Bool)] = [:]
    private var sessionSettings: [JSON?] = []
    private var refusals: [Int] = []
    private var sessionStarts: [(start: Int, knownAt: Int)] = []

    init(name: String, server: Server, settings: JSONObject) {
        self.name = name
        self.server = server
        self.settings = settings
        world = server.world
        // Rivals for a session slot must be of one application, which only a fixed key shows.
        usesCommand = world.dice.chance(40) && (server is LightstreamerServer || !server.site.plan.hasRivalAccounts)
        fixedSecret = "app.\(name)-key:\(World.secret)"
        lifetime = world.dice.pick([8000, 20000, 3_600_000])
        self.settings["linger"] = JSON(world.dice.pick([0, 2, 30]))
        self.settings["connect"] = world.dice.chance(20) ? "on-demand" : "always"
        if usesCommand { self.settings["credentialsCommand"] = JSON(["login", name]) }
    }

    /// When the newest session began that a daemon knows of.
    var sessionStart: Int { sessionStart(knownAt: world.now) }

    func sessionStart(knownAt time: Int) -> Int { sessionStarts.last { $0.knownAt <= time }?.start ?? 0 }

    /// Call it when the session's greeting reaches the daemon.
    func noteSession(begunAt start: Int) {
        if start > sessionStart { sessionStarts.append((start, world.now)) }
    }

    func issueCredentials() -> JSONObject {
        let secret = "app.\(name)-\(issued.count)-\(World.secret)"
        issued[secret] = (world.now + (world.isTroubled ? lifetime : 3_600_000), false)
        var credentials: JSONObject = [server.credentialName: JSON(secret)]
        if lifetime == 20000 { credentials["expiresIn"] = 20 }
        return credentials
    }

    func expiry(of secret: String) -> Int? { secret == fixedSecret ? nil : issued[secret]?.expiry ?? 0 }

    func accepts(_ secret: String) -> Bool {
        guard secret != fixedSecret else { return true }
        guard let entry = issued[secret], entry.expiry > world.now, server.refusesLoginsUntil <= world.now else {
            return false
        }
        issued[secret]?.wasAccepted = true
        refusals = []
        return true
    }

    /// Call it when the refusal reaches the daemon.
    func heardRefusal(of secret: String) {
        world.count("refused login")
        hasBeenRefused = true
        if issued[secret]?.wasAccepted == false { refusals.append(world.now) }
    }

    /// Call it when the daemon sends a login.
    func noteLogin() {
        guard refusals.count >= 3, let last = refusals.last else { return }
        world.count("login after a pause")
        // A fleet's clocks drift and differ.
        world.require(
            world.now - last >= (server.site.plan.isFleet ? 13 : 15) * 60000, .keepsTrying,
            "\(name) logs in \(world.now - last) ms after \(refusals.count) refusals in a row")
    }

    /// An operator's command or new settings may cut a pause short.
    func forgetRefusals() { refusals = [] }

    func settingsWereRead(byNewProcess: Bool) {
        let current = ["caFile", "forcedTransport"].map { settings[$0] }
        guard exchange(&sessionSettings, with: current) != current else { return }
        forgetRefusals()
        // It knows only that the settings differ, so the credentials may be new.
        if byNewProcess { hasWorked = false }
    }

    func leaderChanged(knowingOfPause: Bool) {
        hasWorked = false
        if !knowingOfPause { forgetRefusals() }
    }

    func daemonRestarted(keepingState: Bool) {
        guard !keepingState else { return }
        (isDisconnectedByOperator, hasWorked) = (false, false)
        forgetRefusals()
    }
}
