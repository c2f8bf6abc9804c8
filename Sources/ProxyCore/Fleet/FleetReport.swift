import Apps
import JSONLines
import ProxyProtocol
import Sessions
import UpstreamAPI

/// What operators see of the fleet, and can ask of it.
final class FleetReport: FleetControl {
    private let member: Member
    private var membership: Membership { member.membership }

    init(of member: Member) { self.member = member }

    var report: JSONObject {
        let members = membership.records?.members ?? []
        let nodes = membership.settings.etcd.map { node -> JSON in
            ["address": .string(node.httpOrigin), "error": JSON(membership.etcd.troubles[node])]
        }
        return [
            "name": .string(membership.settings.name), "member": .string(membership.name),
            "quorum": .bool(membership.isValid), "error": membership.error?.json ?? .null,
            "warning": JSON(member.warning), "etcd": .array(nodes),
            "members": .array(members.map(describe)), "unshared": JSON(unshared),
            "servers": .array(member.servers.filter { !$0.isRetired }.map { describe($0, among: members) }),
        ]
    }

    /// This daemon's servers that other members share under the same name.
    private var unshared: [String] {
        member.services.servers.all.map(\.name).filter {
            member[$0] == nil && membership.records?.leader(of: $0) != nil
        }
    }

    private func describe(_ other: MemberRecord) -> JSON {
        [
            "member": .string(other.name), "version": JSON(other.version), "servers": JSON(other.ready),
            "error": JSON(member.doors.trouble(with: other.name)?.message),
            "unreachableFrom": JSON(membership.records?.complainers(of: other.name) ?? []),
        ]
    }

    private func describe(_ server: SharedServer, among members: [MemberRecord]) -> JSON {
        // With another token all digests differ.
        let others = members.filter {
            $0.name != membership.name && member.doors.trouble(with: $0.name)?.code != .unauthorized
        }
        let differences = others.compactMap { other -> JSON? in
            let keys = other.differences(in: server.name, from: server.leadership.digests)
            return keys.isEmpty ? nil : ["member": .string(other.name), "keys": JSON(keys)]
        }
        return [
            "name": .string(server.name), "role": server.isLeader ? "leader" : "follower",
            "leader": JSON(server.leader?.member), "revision": server.leader.map { JSON($0.revision) } ?? .null,
            "differences": .array(differences),
        ]
    }

    func metrics(of servers: [Server]) -> [MetricFamily] {
        let shared = servers.compactMap { member[$0.name] }
        func perServer(_ name: String, _ type: String, _ help: String, _ value: (SharedServer) -> Int) -> MetricFamily {
            MetricFamily(name, type, help, shared.map { (MetricFamily.label("server", $0.name), value($0)) })
        }
        return [
            MetricFamily(
                "fleet_quorum", "gauge", "Whether this member has its lease in etcd.",
                [("", membership.isValid ? 1 : 0)]),
            MetricFamily(
                "fleet_members", "gauge", "Members that have a lease.", [("", membership.records?.members.count ?? 0)]),
            MetricFamily(
                "fleet_unreachable_members", "gauge", "Members whose front door this one cannot use.",
                [("", member.doors.unreachable.count)]),
            perServer("fleet_leader", "gauge", "Whether this member holds the vendor's session.") {
                $0.isLeader ? 1 : 0
            },
            perServer("fleet_has_leader", "gauge", "Whether this member knows of a leader.") {
                $0.leader == nil ? 0 : 1
            },
            perServer("fleet_leader_changes", "counter", "Times that another member has become the leader.") {
                $0.leaderChanges
            },
        ]
    }

    func move(_ server: Server, to name: String, answer: @escaping (OperationAnswer) -> Void) throws(ProxyError) {
        guard member[server.name] != nil else {
            throw ProxyError(.badRequest, "\(server.name.quoted) is not shared; it needs shared = true")
        }
        try member.moves.add(server.name, to: name, answer: answer)
    }

    func passToLeader(_ op: String, of server: Server) -> Bool {
        op != "disconnect" && member[server.name]?.passToLeader(op) == true
    }
}
