import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// This daemon as one member of one fleet: its lease, its shared servers, and what it tells the others of itself.
final class Member {
    let membership: Membership
    private(set) var servers: [SharedServer] = []
    /// It gives up its servers, and then its lease.
    private(set) var isLeaving = false
    private(set) var warning: String?
    private(set) lazy var moves = MoveRequests(membership: membership, services: services)
    private(set) lazy var doors = DoorChecks(membership: membership, services: services)
    let services: FleetServices
    /// The lease with which the member's key has been seen.
    private var listedLease: Int?

    init(settings: FleetSettings, services: FleetServices) {
        self.services = services
        membership = Membership(settings: settings, services: services)
        membership.onChange = { [weak self] in self?.review() }
    }

    subscript(name: String) -> SharedServer? { servers.first { $0.name == name && !$0.isRetired } }

    var isIdle: Bool { servers.allSatisfy(\.leadership.isIdle) }
    var deadline: Instant? {
        servers.contains(where: \.needsReview) ? services.now : servers.lazy.compactMap(\.leadership.deadline).min()
    }

    func apply(_ settings: ProxySettings) {
        settings.fleet.map(membership.apply)
        let shared = settings.servers.filter(\.isShared)
        for old in servers where !shared.contains(where: { $0.name == old.name && $0.protocolName == old.protocolName })
        {
            old.isRetired = true
        }
        for new in shared {
            guard let known = self[new.name] else {
                servers.append(SharedServer(new, among: settings, membership: membership, services: services))
                continue
            }
            known.apply(new, among: settings)
        }
    }

    func leave() {
        isLeaving = true
        moves.abandon()
        for server in servers { server.isRetired = true }
    }

    func takeTurn() {
        for server in servers { server.leadership.term?.takeTurn() }
        if servers.contains(where: \.needsReview) || (isLeaving && isIdle && !membership.isLeaving) { review() }
    }

    func review() {
        // Both would take the same key for theirs, so a server waits until its namesake has retired.
        for (index, server) in servers.enumerated() {
            server.isWaitingForNamesake = servers[..<index].contains { $0.name == server.name }
            server.review()
        }
        servers.removeAll { $0.isRetired && $0.leadership.isIdle }
        services.servers.offerSlots()
        moves.review()
        if let records = membership.records { releaseOrphanedKeys(in: records) }
        doors.follow(isLeaving && isIdle ? [] : membership.records?.members ?? [])
        if isLeaving, isIdle { return membership.leave() }
        if let records = membership.records { announce(in: records) }
    }

    /// A server can leave the configuration while the daemon restarts, or while its key is on the way here.
    private func releaseOrphanedKeys(in records: Records) {
        for (key, server) in records.serverKeys(on: membership.lease)
        where !servers.contains(where: { $0.name == server }) {
            membership.write(about: key, Transaction(if: key, then: [.delete(key)]))
        }
    }

    /// The key of this member's last process is taken over, once: another daemon that does the same has the same name.
    private func announce(in records: Records) {
        let key = Records.Key.members + membership.name
        let current = servers.filter { !$0.isRetired }
        let value = MemberRecord.value(
            ready: current.filter(\.isReadyToLead).map(\.name),
            digests: JSONObject(current.map { ($0.name, .object($0.leadership.digests)) }),
            cannotReach: doors.unreachable)
        let entry = records[key]
        if entry?.lease == membership.lease { listedLease = membership.lease }
        let hasNamesake = entry != nil && entry?.lease != membership.lease && listedLease == membership.lease
        let complaint = "another daemon of this fleet has the same advertise, \(membership.name)"
        if hasNamesake, warning == nil { services.log(.warning, complaint) }
        warning = hasNamesake ? complaint : nil
        guard !hasNamesake, entry?.lease != membership.lease || entry?.value != value else { return }
        membership.write(about: key, Transaction(if: key, then: [.put(key, value, lease: membership.lease)]))
    }
}
