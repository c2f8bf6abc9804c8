import Codecs
import ProxyProtocol
import UpstreamAPI

/// A local program and its socket. All that it reads goes to its `Witness`.
final class App: Client {
    let id: ClientID
    /// It reads everything at once, so what it knows is what the daemon has decided.
    let isPrompt: Bool
    let user: User
    let machine: Machine
    /// It asks for all that it can get, and is promised only that its lines are whole. See `Greed`.
    let isGreedy: Bool
    private(set) var witness: Witness!
    private(set) var isAlive = true
    private(set) var isKnownToDaemon = true
    private(set) var lostSocketAt = 0
    var stalledUntil = 0

    private let world: World
    private let capacity: Int
    private var unread: [UInt8] = []
    private var partialLine: [UInt8] = []
    private var unsent: [UInt8] = []
    private var interest = (reading: true, writing: false)
    private var isDue = false

    init(id: ClientID, isPrompt: Bool, user: User, isGreedy: Bool, machine: Machine) {
        self.isGreedy = isGreedy
        self.user = user
        self.id = id
        self.isPrompt = isPrompt
        self.machine = machine
        world = machine.world
        capacity = isPrompt ? .max : world.dice.pick([70, 300, 2000])
        witness = Witness(app: self, machine: machine)
    }

    func write(_ request: JSONObject) {
        machine.trace("app \(id) > \(JSON.object(request).text)")
        unsent += JSON.object(request).bytes + [10]
        wake()
    }

    func die() {
        guard isAlive else { return }
        world.trace("app \(id) dies")
        isAlive = false
        wake()
    }

    // MARK: The daemon's end

    func take(_ bytes: [UInt8]) -> Int? {
        guard isAlive else { return nil }
        let taken = bytes.prefix(capacity - unread.count)
        unread += taken
        if !isPrompt { wake() }
        return taken.count
    }

    func watched(reading: Bool, writing: Bool) {
        interest = (reading, writing)
        wake()
    }

    func closedByDaemon() {
        let isExplained =
            !isAlive || isGreedy || witness.mayHoldSomethingRevoked || (witness.mayOverflow && witness.askedToBeCutOff)
            || (!isPrompt && machine.plan.totalBuffer < 1 << 20)
        world.require(isExplained, .nobodyWaits, "app \(id) was cut off without cause")
        loseSocket()
    }

    func processChanged(keepingSocket: Bool) {
        if keepingSocket { watched(reading: true, writing: false) } else { loseSocket() }
    }

    func turnEnded() {
        if isPrompt, !unread.isEmpty { read(unread.count) }
    }

    private func loseSocket() {
        if isAlive { read(unread.count) }
        if isKnownToDaemon { lostSocketAt = world.now }
        (isAlive, isKnownToDaemon) = (false, false)
    }

    // MARK: The app's end

    private func wake() {
        guard !isDue, isKnownToDaemon else { return }
        isDue = true
        world.after(isPrompt ? 0 : max(stalledUntil - world.now, world.dice.roll(0...20))) { [self] in
            machine.whenAwake(act)
        }
    }

    private func act() {
        isDue = false
        guard isKnownToDaemon, let daemon = machine.wakeDaemon() else { return }
        guard isAlive else { return daemon.clientHungUp(id) }
        if !isPrompt, stalledUntil <= world.now { read(unread.count) }
        if interest.writing, unread.count < capacity { daemon.clientBecameWritable(id) }
        if interest.reading, !unsent.isEmpty {
            let piece = Array(unsent.prefix(world.dice.chance(20) ? world.dice.roll(1...unsent.count) : .max))
            unsent.removeFirst(piece.count)
            daemon.client(id, sent: piece.span)
        }
        if (interest.reading && !unsent.isEmpty) || (!isPrompt && !unread.isEmpty) { wake() }
    }

    private func read(_ count: Int) {
        var rest = (partialLine + unread.prefix(count))[...]
        unread.removeFirst(count)
        while let end = rest.firstIndex(of: 10) {
            let line = Array(rest[..<end])
            rest = rest[(end + 1)...]
            if isGreedy, world.dice.chance(90) { continue }
            machine.trace("app \(id) < \(line.text)")
            world.requireNoSecret(in: line)
            guard let json = try? JSONReader.parse(line) else {
                return world.fail(.socketProtocol, "app \(id) read \(line.text)")
            }
            guard isGreedy else {
                witness.read(json)
                continue
            }
            if let code = json.errorCode { world.count("greedy app: \(code)") }
        }
        partialLine = Array(rest)
    }
}
