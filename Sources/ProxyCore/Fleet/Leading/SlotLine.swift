import ProxyProtocol
import Sessions
import UpstreamAPI

/// A shared server's place in the fleet's line for a session slot. The first few in a line have the slots.
///
/// A key can only move up, so even records that are a little old never give a slot to one too many.
final class SlotLine: SlotAuthority {
    /// Whether `review` has something to do.
    private(set) var hasChanged = false
    private let server: String
    private let membership: Membership
    private let services: FleetServices
    /// The revisions of keys whose deletion has been asked for, and may be carried out at any time.
    private var givenUp: Set<Int> = []
    private var wanted: String? { didSet { hasChanged = hasChanged || wanted != oldValue } }

    init(server: String, membership: Membership, services: FleetServices) {
        (self.server, self.membership, self.services) = (server, membership, services)
    }

    func rivals(for claim: SlotClaim) -> [String]? {
        let line = Records.Key.line(for: claim)
        wanted = line + server
        let places = membership.lastRecords.entries(under: line)
        guard let own = places.firstIndex(where: { $0.name == server && $0.entry.lease == membership.lease }),
            !givenUp.contains(places[own].entry.revision)
        else {
            return nil
        }
        return places[..<own].map(\.name) + services.servers.holders(of: claim)
    }

    func leaveLine() { wanted = nil }
    func isOpenToAll(_ other: String) -> Bool { services.servers[other]?.settings.hasAccessRules == false }

    func keys(in records: Records) -> [String] {
        records.serverKeys(on: membership.lease).filter { $0.server == server && $0.key.hasPrefix(Records.Key.slots) }
            .map(\.key)
    }

    func review(_ records: Records) {
        hasChanged = false
        let (own, subject) = (keys(in: records), Records.Key.slots + server)
        func revision(_ key: String) -> Int { records[key]?.revision ?? 0 }
        givenUp.formIntersection(own.map(revision))
        if let unwanted = own.first(where: { $0 != wanted || givenUp.contains(revision($0)) }) {
            givenUp.insert(revision(unwanted))
            membership.write(about: subject, Transaction(if: unwanted, then: [.delete(unwanted)]))
        } else if let wanted, own.isEmpty {
            membership.write(
                about: subject, Transaction(if: wanted, then: [.put(wanted, .null, lease: membership.lease)]))
        }
    }
}
