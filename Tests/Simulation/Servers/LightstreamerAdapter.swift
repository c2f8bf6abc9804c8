/// The broker's own code inside a Lightstreamer server: whom it lets in, and how long it takes.
final class LightstreamerAdapter {
    private struct Login {
        let session: String
        let account: Account
        /// Which of the daemon's processes asked for it.
        let process: Int
    }

    private let site: Site
    private let world: World
    private let allowsOneSession: Bool
    private var logins: [Login] = []

    init(site: Site) {
        self.site = site
        world = site.world
        allowsOneSession = world.dice.chance(70)
    }

    /// How long the next `add` takes.
    func handlingTime() -> Int {
        world.dice.pick(world.isTroubled && world.dice.chance(20) ? [300, 1500, 1500, 4000] : [0, 1, 30])
    }

    func admits(_ session: String, of account: Account) -> Bool {
        guard allowsOneSession, let earlier = logins.first(where: { $0.account === account }) else {
            logins.append(Login(session: session, account: account, process: site.processes))
            return true
        }
        world.count("second session refused")
        // A power cut can take the only notes that end the earlier session, and these refusals then pause the logins.
        if site.plan.faults.contains(.powerCut) { account.hasBeenRefused = true }
        // A stop leaves no notes, so the next process cannot tell this from a refusal of the user.
        if !account.hasWorked, earlier.process < site.processes, site.plan.faults.contains(.restart), !site.plan.isFleet
        {
            account.mayNeedOperator = true
        }
        return false
    }

    /// The client can have its END before the adapter knows.
    func sessionEnded(_ session: String) {
        world.after(world.dice.pick([0, 0, 20, 700])) { [self] in logins.removeAll { $0.session == session } }
    }
}
