import ProxyProtocol

/// Reads findings from the reply to `fleet`.
enum FleetDiagnosis {
    /// With fewer, no majority is left when one fails.
    private static let safeNodeCount = 3

    static func findings(in fleet: JSON, server only: JSON? = nil) -> [Finding] {
        let twin = fleet["warning"].map {
            Finding(.problem, "fleet", $0.plain, advice: "Give each member an advertise address of its own.")
        }
        let general = (twin.map { [$0] } ?? []) + etcd(fleet.list("etcd"))
        // Without a quorum, what this member knows of the others is old.
        guard fleet["quorum"] == true else {
            let advice =
                "Shared servers are stale here until this member reaches a majority of etcd's nodes. "
                + "Check them, and the addresses, login and certificates in [fleet]."
            let cause = fleet["error"]?.string("message") ?? "etcd has no quorum"
            return [Finding(.problem, "quorum", cause, advice: advice)] + general
        }
        let servers = fleet.list("servers").filter { only == nil || $0["name"] == only }
        let unshared = fleet.list("unshared").filter { only == nil || $0 == only }.map {
            Finding(
                .note, "fleet", server: $0.plain,
                "other members share a server of this name, and this one logs in by itself",
                advice: "If it is the same login, set shared = true here.")
        }
        let doors = fleet.list("members").compactMap { door(of: $0, isOwn: $0["member"] == fleet["member"]) }
        return [members(of: fleet)] + doors + general + unshared + servers.flatMap(sharedServer)
    }

    private static func door(of member: JSON, isOwn: Bool) -> Finding? {
        let others = member.list("unreachableFrom").map(\.plain).joined(separator: ", ")
        guard let trouble = member["error"]?.plain ?? (others.isEmpty ? nil : "cannot be reached from \(others)") else {
            return nil
        }
        return Finding(
            .problem, "member", "\(isOwn ? "this member" : member.string("member")) \(trouble)",
            advice: "It is of no use to them as a leader. Check its advertise, [http], firewall and fleet token.")
    }

    private static func members(of fleet: JSON) -> Finding {
        let (name, members) = (fleet.string("name").quoted, fleet.list("members"))
        guard members.contains(where: { $0["member"] != fleet["member"] }) else {
            return Finding(
                .note, "fleet", "\(name) has no other member, so nobody can take over",
                advice: "Start another one with the same name and etcd in its [fleet].")
        }
        return Finding(.ok, "fleet", "\(name) has a quorum and \(Units.count(members.count, "member"))")
    }

    private static func etcd(_ nodes: [JSON]) -> [Finding] {
        let failing = nodes.compactMap { node in
            node["error"].map {
                Finding(
                    .problem, "etcd", "\(node.string("address")) fails: \($0.plain)",
                    advice: "Check that this node runs, and that this machine can reach it.")
            }
        }
        guard nodes.count < safeNodeCount else { return failing }
        let message = "[fleet] lists \(Units.count(nodes.count, "etcd node")), so one failure can stop shared servers"
        return failing + [Finding(.note, "etcd", message, advice: "Run \(safeNodeCount) nodes, and list them all.")]
    }

    private static func sharedServer(_ server: JSON) -> [Finding] {
        let name = server.string("name")
        let leader =
            server["leader"].map { Finding(.ok, "leader", server: name, $0.plain) }
            ?? Finding(
                .problem, "leader", server: name, "no member leads it",
                advice: "'rtctl fleet' shows who is ready to. 'rtctl connect \(name)' makes this member ready.")
        return [leader]
            + server.list("differences").map { difference in
                let keys = difference.list("keys").map(\.plain).joined(separator: ", ")
                return Finding(
                    .problem, "settings", server: name, "\(difference.string("member")) differs in \(keys)",
                    advice: "The leader's settings hold for all. Make them the same, and run 'rtctl reload' there.")
            }
    }
}
