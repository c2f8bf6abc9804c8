import ProxyProtocol
import UpstreamAPI

/// How a server words a refusal that will pass.
enum Refusal: CaseIterable {
    /// An error that time can cure, which the daemon must retry for ever.
    case curable
    /// An error that sounds final, which the daemon must retry only for what has worked.
    case final
}

/// What the three simulated servers have in common. They are written from the vendors' protocols, and share no code
/// with the daemon's modules.
class Server: Host {
    /// What became of one send.
    struct Receipt {
        /// Its place among all that were carried out; nil if it was only seen.
        var position: Int?
        var session = ""
    }

    let site: Site
    let world: World
    let dice: Dice
    let host: String
    /// The key that `credentialsCommand` prints.
    let credentialName: String
    var accounts: [Account] = []
    var topics: [Topic] = []
    var unreachableUntil = 0
    var overloadedUntil = 0
    var refusesLoginsUntil = 0
    var refusesResumesUntil = 0
    /// The sends that waited as long as the server allows for an earlier one that never came.
    var heldForMissingSend: Set<String> = []
    private(set) var receipts: [String: Receipt] = [:]
    private var sendsCarriedOut = 0
    private var recentDials: [Int] = []
    private var loginSuspension = (refusal: Refusal.curable, until: 0)
    private var subscriptionsSuspendedUntil = 0

    init(site: Site, host: String, credentialName: String) {
        self.site = site
        self.host = host
        self.credentialName = credentialName
        world = site.world
        dice = world.dice
    }

    func topic(_ name: String) -> Topic? { topics.first { $0.name == name } }
    func account(owning secret: String) -> Account? { accounts.first { secret.hasPrefix("app.\($0.name)-") } }

    func publish(on topic: Topic) {
        topic.appendRandomEvent()
        distribute(topic)
    }

    // MARK: For each protocol

    func accept(_ connection: Connection) {}
    /// Sends out the topic's latest event.
    func distribute(_ topic: Topic) {}
    func changePresence(on topic: Topic) {}
    /// Ends or disturbs a session in one of the ways that the protocol has.
    func injectError() {}
    /// Forgets all sessions, as after a restart of the server.
    func loseSessions() {}
    /// The topics that the daemon's current sessions are subscribed to.
    var subscribedTopics: [Topic] { [] }
    /// An item that is streamed twice, where once would do.
    var needlessStream: String? { nil }
    /// The model of an app that uses the protocol's own operations.
    func makeRole(for app: App, at account: Account) -> Role? { nil }
    /// Does something to what apps hold through those operations.
    func actUnasked() {}
    /// What the daemon still owes the server for those operations.
    var arrears: String? { nil }

    // MARK: Refusals that last a while

    final func suspendLogins(_ refusal: Refusal, until time: Int) { loginSuspension = (refusal, time) }

    final func suspendSubscriptions(_ refusal: Refusal, until time: Int) {
        switch refusal {
        case .curable: subscriptionsSuspendedUntil = time
        case .final: for topic in topics { topic.revoke(until: time) }
        }
    }

    /// Ask it for each login whose credentials are right, and answer with one of the vendor's errors of that kind.
    final func refusal(ofLoginTo account: Account) -> Refusal? {
        guard loginSuspension.until > world.now else { return nil }
        world.count("suspended login")
        // The daemon is right to give up a login that has never worked, and no app could catch up after that.
        guard loginSuspension.refusal == .final, account.hasWorked else { return .curable }
        account.hasBeenRefused = true
        return .final
    }

    /// Ask it for each subscription or attachment, and answer with one of the vendor's errors of that kind.
    final func refusal(ofSubscriptionTo topic: Topic) -> Refusal? {
        if topic.isRevoked { return .final }
        guard subscriptionsSuspendedUntil > world.now else { return nil }
        world.count("suspended subscription")
        topic.wasRevoked = true
        return .curable
    }

    // MARK: Connections

    func dialled(_ connection: Connection) {
        if world.isTroubled, site.plan.faults.contains(.cut), dice.chance(6) {
            world.after(dice.roll(0...4 * site.plan.latency)) { connection.cut() }
        }
        guard unreachableUntil > world.now else { return }
        recentDials = recentDials.filter { $0 > world.now - 5000 } + [world.now]
        world.require(recentDials.count < 60, .keepsTrying, "60 attempts in five seconds to reach \(host)")
    }

    final func reach(_ connection: Connection) {
        guard unreachableUntil > world.now else { return accept(connection) }
        switch dice.roll(0...3) {
        case 0: connection.silence(bothWays: true)
        case 1 where !connection.isWebSocket: connection.answer(status: 503, "<html>Try again later</html>")
        case 1: connection.refuse(LinkFailure(.upgradeRefused, "HTTP 503", response: HTTPResponseHead(status: 503)))
        default: connection.refuse(LinkFailure(dice.pick([.dns, .connect, .tls]), "the host cannot be reached"))
        }
    }

    final func beginStreaming(_ session: String, on connection: Connection) {
        connection.streamingSession = session
        // A frozen process cannot close its links.
        let streams = site.openConnections.filter { $0.host === self && !$0.machine.isAsleep }.compactMap(
            \.streamingSession)
        world.require(
            Set(streams).count <= site.plan.sessionLimit, .sessionLimit, "\(host) streams \(streams) at once")
    }

    // MARK: Sends

    final func saw(_ payload: String) { receipts[payload] = receipts[payload] ?? Receipt() }

    final func carryOut(_ payload: String, in session: String) {
        world.require(receipts[payload]?.position == nil, .sendTellsTruth, "\(payload) was carried out twice")
        sendsCarriedOut += 1
        receipts[payload] = Receipt(position: sendsCarriedOut, session: session)
    }

    /// Reads `a=1&b=2`.
    static func parameters(_ text: some StringProtocol) -> [String: String] {
        var parameters: [String: String] = [:]
        for pair in Array(text.utf8).split(separator: UInt8(ascii: "&")) {
            guard let equals = pair.firstIndex(of: UInt8(ascii: "=")) else { continue }
            var (rest, value) = (pair[(equals + 1)...], [UInt8]())
            while let byte = rest.popFirst() {
                if byte == UInt8(ascii: "%"), let escaped = UInt8(Array(rest.prefix(2)).text, radix: 16) {
                    value.append(escaped)
                    rest = rest.dropFirst(2)
                } else {
                    value.append(byte == UInt8(ascii: "+") ? UInt8(ascii: " ") : byte)
                }
            }
            parameters[Array(pair[..<equals]).text] = value.text
        }
        return parameters
    }
}

extension HTTPRequest {
    var path: [String] { url.prefix { $0 != "?" }.split(separator: "/").dropFirst(2).map(String.init) }
    var query: [String: String] { Server.parameters(url.drop { $0 != "?" }.dropFirst()) }

    func header(_ name: String) -> String? { headers.first { $0.name.lowercased() == name }?.value }
}
