import Codecs
import CoreSupport
import ProxyProtocol
import Relay
import Sessions
import UpstreamAPI

/// One server with `shared = true`. What apps see of it is always a relay, also on the leader, so a change of roles
/// changes only where that relay's line leads.
final class SharedServer {
    let name: String
    let protocolName: String
    let membership: Membership
    let leadership: Leadership
    /// A reload has removed it, or the daemon stops.
    var isRetired = false
    var isRestarting = false
    var isWaitingForNamesake = false
    private(set) var leaderChanges = 0
    private let services: FleetServices
    private var rules: VendorRules
    private weak var relay: RelayUpstream?
    private var line: LeaderLine? { relay?.line as? LeaderLine }
    private weak var server: Server?
    private var lastWish: Leadership.Wish?
    private var lastLeader: String?

    init(_ settings: ServerSettings, among all: ProxySettings, membership: Membership, services: FleetServices) {
        (name, protocolName, self.membership, self.services) = (
            settings.name, settings.protocolName, membership, services
        )
        leadership = Leadership(
            server: name, settings: all.hosting(settings), membership: membership, services: services)
        rules = VendorRules(IdleUpstream(settings))
        leadership.digests = digests(of: settings)
        leadership.onTerm = { [unowned self] in line?.review() }
    }

    func apply(_ settings: ServerSettings, among all: ProxySettings) {
        rules = VendorRules(IdleUpstream(settings))
        relay?.rules = rules
        leadership.settings = all.hosting(settings)
        leadership.digests = digests(of: settings)
    }

    func makeRelay(context: any UpstreamContext) -> RelayUpstream {
        let line = LeaderLine(of: self, services: services)
        let relay = RelayUpstream(of: name, over: line, rules: rules, context: context)
        self.relay = relay
        return relay
    }

    /// Nil also while this member cannot know.
    var leader: LeaderRecord? { membership.records?.leader(of: name) }
    var isLeader: Bool { leadership.term != nil }
    var isReadyToLead: Bool { !isRetired && server?.isHeldClosed == false }

    private var wish: Leadership.Wish {
        if isRestarting { return .restart }
        if isReadyToLead { return .lead }
        // This member's own requests are answered first.
        return server?.status.state == .closing ? .wait : .leave
    }

    var needsReview: Bool { wish != lastWish || leadership.needsReview }

    func review() {
        if !isRetired { server = services.servers[name] }
        lastWish = wish
        if !isWaitingForNamesake { leadership.review(wishing: wish) }
        line?.review()
        let leader = leader?.member
        if let leader, exchange(&lastLeader, with: leader).map({ $0 != leader }) == true { leaderChanges += 1 }
        if !isRetired { server?.role = (isLeader, leader) }
    }

    func noteArrival() { server?.hub.deliveries.noteArrival() }

    /// False if this member has no connection to the leader.
    func passToLeader(_ op: String) -> Bool { isReadyToLead && relay?.steerHub(op) == true }

    /// The fleet's token keys them, so that etcd holds nothing from which a password could be guessed.
    private func digests(of settings: ServerSettings) -> JSONObject {
        let limit = leadership.settings.sessionLimit
        let others: JSONObject = [
            "connect": .string(settings.connect.rawValue), "maxConcurrentSessionsPerServer": JSON(limit.maximum),
            "maxConcurrentSessionsPerServerExceededPolicy": .string(limit.policy.rawValue),
            "sessionLimitCounts": .string(limit.counted.rawValue),
        ]
        let token = Array(membership.settings.token.utf8)
        return JSONObject(
            (settings.sessionKeys + others).members.map { member in
                let digest = Digest.hmacSHA256(
                    key: token, message: JSON.array([.string(member.key), member.value]).bytes)
                return (member.key, .string(Base64.encodeURLSafe(Array(digest.prefix(6)))))
            })
    }
}

/// Every member has the server's settings, so the vendor's own upstream reads the requests.
private struct VendorRules: RequestRules {
    private let upstream: IdleUpstream

    init(_ upstream: IdleUpstream) { self.upstream = upstream }

    var probeURL: String? { upstream.probeURL }

    func scope(for feed: FeedRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        try upstream.scopes.scope(for: feed, options: &options)
    }

    func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation { try upstream.prepare(operation) }
}
