import ProxyProtocol

enum FleetCommands {
    static func run(_ invocation: Invocation) throws {
        guard invocation.action == nil else { return try move(invocation) }
        try invocation.show(["op": "fleet"]) { fleet in
            let output = invocation.output
            output.print([Styled("Fleet \(fleet.string("name")), as \(fleet.string("member")) sees it", bold: true)])
            for table in tables(of: fleet) where !table.rows.isEmpty {
                output.print("")
                output.print(table)
            }
            let findings = FleetDiagnosis.findings(in: fleet).filter { $0.verdict != .ok }
            if !findings.isEmpty { output.print("") }
            for finding in findings {
                let text = (finding.server.map { "\($0): " } ?? "") + finding.message
                output.print([Styled(text, finding.verdict == .problem ? .red : .yellow)])
            }
        }
    }

    private static func move(_ invocation: Invocation) throws {
        let (server, member) = (invocation.operands[1], invocation.operands[2].trimmed)
        try invocation.show(["op": "fleet-move", "server": server.json, "member": member.json], patience: nil) {
            invocation.output.print("\($0.string("leader").visible) leads \(server.visible)")
        }
    }

    /// `fleet` is the reply to the operation of that name.
    static func tables(of fleet: JSON) -> [Table] {
        let servers = fleet.list("servers").map { server in
            [
                Styled(server.string("name")), Styled(server.string("role")),
                server["leader"].map { Styled($0.plain) } ?? Styled("none", .red), Styled(server.string("revision")),
            ]
        }
        let members = fleet.list("members").map { member in
            let ready = member.list("servers").map(\.plain).joined(separator: ", ")
            return [Styled(member.string("member")), Styled(member.string("version")), Styled(ready)]
        }
        let nodes = fleet.list("etcd").map { node in
            [Styled(node.string("address")), node["error"] == nil ? Styled("ok", .green) : Styled("failing", .red)]
        }
        return [
            Table(headings: ["SERVER", "ROLE", "LEADER", "REVISION"], rightAligned: [3], rows: servers),
            Table(headings: ["MEMBER", "VERSION", "READY TO LEAD"], rows: members),
            Table(headings: ["ETCD", "STATE"], rows: nodes),
        ]
    }

    /// For a shared server's entry in `status`.
    static func role(of server: JSON) -> Styled? {
        guard let role = server["role"]?.plain else { return nil }
        let name = server.string("name")
        guard let leader = server["leader"]?.plain else { return Styled("\(name): \(role), with no leader", .yellow) }
        return Styled(role == "leader" ? "\(name): leader, as \(leader)" : "\(name): \(role) of \(leader)")
    }
}
