import Glibc
import ProxyProtocol

enum Inspection {
    static func status(_ invocation: Invocation) throws {
        let (output, name) = (invocation.output, invocation.operand(0))
        try invocation.show(invocation.request("status", ["server": name?.json])) { status in
            let servers = status.list("servers")
            let general = JournalReport.remarks(onJournalIn: status) + remarks(onConfiguration: status["configuration"])
            defer { general.forEach(output.print) }
            guard name == nil else { return output.print(members: servers.first) }
            output.print([Styled(headline(status), bold: true)])
            guard !servers.isEmpty else { return output.print("No server is configured, or none that you may use.") }
            var table = Table(
                headings: ["SERVER", "STATE", "DETAIL", "FOR", "SUBS", "UPSTREAM", "RECEIVED"],
                rightAligned: [3, 4, 5, 6])
            table.rows = servers.map { server in
                let counts = ["subscriptions", "upstreamSubscriptions", "received"].map(server.string)
                let rest = [server.string("detail"), age(since: server["since"])] + counts
                return [Styled(server.string("name")), state(of: server)] + rest.map { Styled($0) }
            }
            output.print(table)
            servers.flatMap(remarks).forEach(output.print)
        }
    }

    static func headline(_ status: JSON) -> String {
        let (uptime, apps) = (Units.age(seconds: status["uptime"]?.double ?? 0), status["clients"]?.int ?? 0)
        let waiting = Units.bytes(status["buffered"]?.int ?? 0)
        return "rtproxyd \(status.string("version")), up \(uptime), \(Units.count(apps, "client")), \(waiting) buffered"
            + ", \(Units.bytes(status["memory"]?.int ?? 0)) of \(Units.bytes(status["maxMemory"]?.int ?? 0))"
    }

    static func state(of server: JSON) -> Styled {
        let state = server.string("state")
        return Styled(state: state == "connected" && server["stale"] == true ? "connected, stale" : state)
    }

    /// A server's role in a fleet, error, warning and durable sends, a line each.
    static func remarks(on server: JSON) -> [[Styled]] {
        let name = server.string("name")
        let error = server["error"].map { Styled("\(name): \($0.string("message"))\(retry(of: server))", .red) }
        let warning = server["warning"].map { Styled("\(name): \($0.plain)", .yellow) }
        let count = server["durableSends"]?.int ?? 0
        let backlog = count > 0 ? Styled("\(name): \(Units.count(count, "durable send")) queued") : nil
        return [FleetCommands.role(of: server), error, warning, backlog].compactMap { $0.map { [$0] } }
    }

    private static func remarks(onConfiguration report: JSON?) -> [[Styled]] {
        let error = report?["error"].map { [[Styled($0.string("message"), .red)]] } ?? []
        return error + cautions(in: report)
    }

    /// Those of a reload's reply, or of the `configuration` in a status.
    static func cautions(in report: JSON?) -> [[Styled]] {
        guard let report else { return [] }
        let texts = report.list("warnings").map(\.plain) + report.list("notApplied").map { "Not applied: \($0.plain)" }
        return texts.map { [Styled($0, .yellow)] }
    }

    static func retry(of server: JSON) -> String {
        server["retryIn"]?.double.map { " (next try in \(Units.age(seconds: $0.rounded(.up))))" } ?? ""
    }

    private static func age(since time: JSON?) -> String { time?.int.map(Units.age(since:)) ?? "" }

    static func servers(_ invocation: Invocation) throws {
        try invocation.show(["op": "status"]) { status in
            for server in status.list("servers") { invocation.output.print(server.string("name").visible) }
        }
    }

    static func ping(_ invocation: Invocation) throws {
        let server = invocation.operand(0)
        let request = try invocation.request("ping", ["server": server?.json])
        try invocation.show(request, patience: server == nil ? DaemonLink.patience : nil) { reply in
            let time = reply["rtt"].map { " in \($0) ms" } ?? ""
            invocation.output.print("\(server?.visible ?? "rtproxyd") answered\(time)")
        }
    }

    static func clients(_ invocation: Invocation) throws {
        try invocation.show(["op": "clients"]) { invocation.output.print(table(ofClients: $0.list("clients"))) }
    }

    static func table(ofClients clients: [JSON]) -> Table {
        let rows = clients.map { client -> [Styled] in
            let backlog = Units.bytes(client["backlog"]?.int ?? 0)
            return [
                Styled(client.string("client")), client["pid"].map { Styled($0.plain) } ?? Styled("-", dim: true),
                Styled(owner(of: client)),
                Styled(client.string("name")), Styled(client.string("subscriptions")),
                client["lagging"] == true ? Styled("lagging, \(backlog)", .red) : Styled(backlog),
                Styled(Units.bytes(client["memory"]?.int ?? 0)),
                Styled(client.string("lost"), client["lost"] == 0 ? nil : .red), Styled(age(since: client["since"])),
            ]
        }
        return Table(
            headings: ["CLIENT", "PID", "USER", "NAME", "SUBS", "BACKLOG", "MEMORY", "LOST", "FOR"],
            rightAligned: [0, 1, 4, 5, 6, 7, 8], rows: rows)
    }

    /// The user or token that a connection or a consumer belongs to. No user's name has a colon.
    static func owner(of entry: JSON) -> String { entry["token"].map { "token:\($0.plain)" } ?? userName(entry["uid"]) }

    private static func userName(_ uid: JSON?) -> String {
        guard let entry = uid?.int.flatMap(uid_t.init(exactly:)).flatMap(getpwuid) else { return uid?.plain ?? "" }
        return String(cString: entry.pointee.pw_name)
    }

    static func subscriptions(_ invocation: Invocation) throws {
        let limit = try invocation.positiveInteger(.limit).map { JSON($0) }
        let request = try invocation.request("subscriptions", ["server": invocation.operand(0)?.json, "limit": limit])
        try invocation.show(request) { reply in
            let entries = reply.list("subscriptions")
            guard !entries.isEmpty else { return invocation.output.print("Nothing is subscribed.") }
            var table = Table(
                headings: ["SERVER", "ITEM", "MODE", "STATE", "RECEIVED", "AGE", "CLIENTS"], rightAligned: [4, 5])
            table.rows = entries.map { entry -> [Styled] in
                [
                    Styled(entry.string("server")), Styled(entry.subject), Styled(entry.string("mode")),
                    Styled(state: entry.string("state")), Styled(entry.string("received")), lastEvent(of: entry),
                    Styled(entry.list("clients").map(\.plain).joined(separator: ",")),
                ]
            }
            invocation.output.print(table)
            if let total = reply["total"]?.int, total > entries.count {
                invocation.output.print("These are the busiest \(entries.count) of \(total); --limit shows more.")
            }
        }
    }

    static func lastEvent(of subscription: JSON) -> Styled {
        subscription["age"]?.double.map { Styled(Units.age(seconds: $0)) } ?? Styled("never", .yellow)
    }

    static func metrics(_ invocation: Invocation) throws {
        let answer = try DaemonLink(invocation).ask(["op": "metrics"])
        guard !invocation.has(.json) else { return invocation.output.print(json: answer.line.bytes) }
        for line in answer.reply.string("text").utf8.split(separator: UInt8(ascii: "\n")) {
            invocation.output.print(data: String(decoding: line, as: UTF8.self))
        }
    }
}

extension JSON {
    /// The item or channel that a line is about.
    var subject: String { (self["item"] ?? self["channel"])?.plain ?? "" }
}
