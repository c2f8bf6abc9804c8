import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// Tries the other members' front doors. Only a leader's is in use, so a standby's fault would show when it is too late.
final class DoorChecks {
    private final class Check {
        let lease: Int
        var trouble: ProxyError?
        var failures = 0
        var request: HTTPExchange?
        var timer: Timer?

        init(lease: Int) { self.lease = lease }

        func cancel() {
            request?.cancel()
            timer?.cancel()
        }
    }

    static let path = "/v1/fleet/door"
    private static let patience = Duration.seconds(3)
    private static let timeBetweenChecks = Duration.seconds(15)
    private static let timeUntilRetry = Duration.seconds(2)
    /// One may only have met a restart.
    private static let failuresToCount = 2

    private let membership: Membership
    private let services: FleetServices
    private var checks: [String: Check] = [:]

    init(membership: Membership, services: FleetServices) { (self.membership, self.services) = (membership, services) }

    var unreachable: [String] { checks.keys.filter { trouble(with: $0) != nil }.sorted() }

    func trouble(with member: String) -> ProxyError? {
        checks[member].flatMap { $0.failures >= Self.failuresToCount ? $0.trouble : nil }
    }

    /// A member with a new lease has started anew, perhaps with its fault mended.
    func follow(_ members: [MemberRecord]) {
        let others = members.filter { $0.name != membership.name }
        for (name, check) in checks where !others.contains(where: { $0.name == name && $0.entry.lease == check.lease })
        {
            checks.removeValue(forKey: name)?.cancel()
        }
        for member in others where checks[member.name] == nil {
            let check = Check(lease: member.entry.lease)
            checks[member.name] = check
            run(check, of: member.name)
        }
    }

    private func run(_ check: Check, of member: String) {
        guard let request = membership.request(to: member, Self.path, []) else {
            return finish(check, of: member, with: Self.insecure)
        }
        check.request = HTTPExchange(
            request, network: membership.settings.memberNetwork, within: Self.patience, limit: 4096, services: services
        ) { [self] answer in
            switch answer {
            case .success((200, _)): finish(check, of: member, with: nil)
            case .success((let status, _)):
                finish(check, of: member, with: Self.trouble(status: status, cause: "HTTP \(status)"))
            case .failure(let failure):
                finish(check, of: member, with: Self.trouble(status: nil, cause: failure.message))
            }
        }
    }

    private func finish(_ check: Check, of member: String, with trouble: ProxyError?) {
        (check.request, check.trouble, check.failures) = (nil, trouble, trouble == nil ? 0 : check.failures + 1)
        if let trouble, check.failures == Self.failuresToCount {
            services.log(.warning, "the member \(member) \(trouble.message)")
        }
        check.timer = services.environment.after(trouble == nil ? Self.timeBetweenChecks : Self.timeUntilRetry) {
            [self] in
            run(check, of: member)
        }
    }

    // MARK: What goes wrong at a door, as words that follow the member's name

    static let insecure = ProxyError(.notConnected, "has no https address, so it is not given the fleet's token")

    static func trouble(status: Int?, cause: String) -> ProxyError {
        switch status {
        case 401?: ProxyError(.unauthorized, "has another fleet token")
        case 403?: ProxyError(.notConnected, "is not the daemon that answers there; check its advertise")
        case 404?: ProxyError(.notConnected, "is no member of a fleet; check advertise there")
        case 503?: ProxyError(.notConnected, "is not ready")
        default: ProxyError(.notConnected, "cannot be reached: \(cause)")
        }
    }
}
