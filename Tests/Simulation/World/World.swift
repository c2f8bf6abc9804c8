import ProxyProtocol
import UpstreamAPI

/// What can go wrong, numbered as the promises in docs/protocol.md.
enum Promise: String {
    case shared = "1 shared"
    case asIfAlone = "2 as if alone"
    case inOrder = "3 in order, once, or told"
    case nobodyWaits = "4 nobody waits"
    case oldDataSaysSo = "5 old data says so"
    case sendTellsTruth = "6 a send tells the truth"
    case keepsTrying = "7 it keeps trying, politely"
    case noSecrets = "8 no secrets"
    case accessRules = "access rules"
    case calls = "RPC"
    case functions = "client functions"
    case presence = "apps' own presence"
    case push = "push notifications"
    case journal = "the journal"
    case oneLeader = "one acting leader"
    case budgets = "budgets return to zero"
    case sessionLimit = "the session limit"
    case socketProtocol = "the socket protocol"
    case vendorProtocol = "the vendor's protocol"
    case etcdProtocol = "etcd's protocol"
    case replay = "exact replay"
}

/// The clock, the dice and the verdict of one run. All times are milliseconds.
final class World {
    private struct Appointment {
        let time: Int
        let action: () -> Void
    }

    /// Every password, key, token and Lightstreamer session id holds this.
    static let secret = "S3CRET"

    let dice: Dice
    private(set) var now = 1_000_000
    private(set) var violation: String?
    /// Of all that the daemon has put out; two runs of a seed must agree on it.
    private(set) var digest: UInt64 = 0
    private(set) var tally: [String: Int] = [:]
    /// Servers and the network misbehave only while this is set.
    var isTroubled = true
    private let isTraced: Bool
    /// The latest first.
    private var agenda: [Appointment] = []

    init(seed: Int, isTraced: Bool) {
        dice = Dice(seed: UInt64(seed))
        self.isTraced = isTraced
    }

    var wallTime: Int { now + 1_800_000_000_000 }
    var nextAppointment: Int? { agenda.last?.time }

    func after(_ delay: Int, _ action: @escaping () -> Void) {
        let time = now + max(delay, 0)
        var position = agenda.count
        while position > 0, agenda[position - 1].time <= time { position -= 1 }
        agenda.insert(Appointment(time: time, action: action), at: position)
    }

    /// Repeats until `action` returns false.
    func every(_ interval: ClosedRange<Int>, _ action: @escaping () -> Bool) {
        after(dice.roll(interval)) { [self] in if action() { every(interval, action) } }
    }

    /// Runs some of what is due then, as one turn of a real loop sees some of what is ready.
    func advance(to time: Int) {
        now = max(now, time)
        while let next = agenda.last, next.time <= now {
            agenda.removeLast()
            next.action()
            if dice.chance(30) { return }
        }
    }

    func require(_ holds: Bool, _ promise: Promise, _ complaint: @autoclosure () -> String) {
        if !holds { fail(promise, complaint()) }
    }

    func fail(_ promise: Promise, _ complaint: String) {
        trace("BROKEN [\(promise.rawValue)] \(complaint)")
        violation = violation ?? "[\(promise.rawValue)] at \(now): \(complaint)"
    }

    func trace(_ text: @autoclosure () -> String) {
        if isTraced { print(now, text().split(whereSeparator: \.isNewline).joined(separator: " ⏎ ")) }
    }

    /// Counts something that a set of seeds ought to reach.
    func count(_ what: String) { tally[what, default: 0] += 1 }

    func record(_ output: some Sequence<UInt8>) {
        digest = output.reduce(digest ^ UInt64(now)) { ($0 ^ UInt64($1)) &* 0x100_0000_01B3 }
    }

    func requireNoSecret(in bytes: [UInt8]) {
        let secret = Array(Self.secret.utf8)
        let leaks = bytes.indices.contains { bytes[$0] == secret[0] && bytes[$0...].starts(with: secret) }
        require(!leaks, .noSecrets, "a secret is in \(bytes.text)")
    }
}

extension [UInt8] {
    var text: String { String(decoding: self, as: UTF8.self) }
}

extension JSONObject {
    /// Unlike `+`, it repeats no key.
    func overridden(by changes: JSONObject) -> JSONObject {
        changes.members.reduce(into: self) { $0[$1.key] = $1.value }
    }
}

extension JSON {
    /// Nil for a reply that is `ok`.
    var errorCode: String? { self["error"]?["code"]?.string }
    var strings: [String] { array?.compactMap(\.string) ?? [] }
}
