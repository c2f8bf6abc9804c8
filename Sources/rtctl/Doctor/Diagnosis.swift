import Glibc
import ProxyProtocol

/// Reads findings from what the daemon reports.
enum Diagnosis {
    /// A backlog below this is a burst on its way.
    private static let worryingBacklog = 256 << 10
    private static let mostListed = 10

    static func permissions(mode: mode_t) -> Finding {
        let described = "the socket has mode 0\(String(mode & 0o777, radix: 8))"
        guard mode & S_IWOTH != 0 else { return Finding(.ok, "permissions", described) }
        return Finding(
            .problem, "permissions", "\(described), so every user of this machine can use your sessions",
            advice: "Set SocketMode=0660 in the socket units, or socketMode = \"0660\" for a daemon started by hand, "
                + "and add the users of the feeds to the group rtproxy.")
    }

    static func network(_ probe: JSON, server: String) -> [Finding] {
        guard let address = probe["address"]?.plain else { return [] }
        guard let failure = probe["failure"] else {
            let steps = probe["secure"] == true ? "DNS, TCP and TLS" : "DNS and TCP"
            return [Finding(.ok, "network", server: server, "\(steps) work for \(address)")]
        }
        let (check, advice) =
            switch failure.string("cause") {
            case "dns": ("DNS", "Check the host name in the address, and this machine's resolver.")
            case "connect": ("TCP", "Check the port, that the server is up, and any firewall. You may need a proxy.")
            case "tls": ("TLS", "Check the host name and this machine's clock. For a private CA, set caFile.")
            case "proxy": ("proxy", "Check the server's proxy, proxyUser and proxyPassword.")
            default: ("network", "Check the address, and anything between this machine and the server.")
            }
        return [Finding(.problem, check, server: server, "\(address): \(failure.string("message"))", advice: advice)]
    }

    static func session(_ server: JSON) -> [Finding] {
        let name = server.string("name")
        let state = server.string("state") + (server["detail"].map { " (\($0.plain))" } ?? "")
        let cause = (server["error"].map { ": " + $0.string("message") } ?? "") + Inspection.retry(of: server)
        let sends = server["durableSends"]?.int ?? 0
        let backlog = sends > 0 ? "; \(Units.count(sends, "durable send")) queued" : ""
        func finding(_ verdict: Finding.Verdict, _ check: String, _ advice: String?) -> Finding {
            Finding(verdict, check, server: name, state + cause + backlog, advice: advice)
        }
        let main: Finding
        switch (server.string("state"), server["error"]?.string("code")) {
        case ("connected", _) where server["stale"] != true: main = finding(.ok, "session", nil)
        case ("connected", _):
            main = finding(.problem, "session", "It is silent, so its data is stale. Try 'rtctl reconnect \(name)'.")
        case (_, "session_limit"):
            let advice = "Let the apps share one server, disconnect the other, or raise maxConcurrentSessionsPerServer."
            main = finding(.problem, "session limit", advice)
        case (_, "refused"):
            let advice = "Check its credentials, and that no other program uses the account. Then run "
            main = finding(
                .problem, "login", advice + "'rtctl reload', do what it asks, and run 'rtctl connect \(name)'.")
        case ("initialized", nil): main = finding(.ok, "session", "It connects when an app needs it.")
        case ("closed", _) where server["subscriptions"] == 0 && sends == 0:
            main = finding(.note, "session", "No app uses it. 'rtctl connect \(name)' opens it.")
        case ("closed", _), ("closing", _): main = finding(.problem, "session", "Run 'rtctl connect \(name)'.")
        case ("failed", _): main = finding(.problem, "session", "Remove the cause, then run 'rtctl connect \(name)'.")
        default: main = finding(.problem, "session", "It keeps trying. 'rtctl watch \(name)' shows each attempt.")
        }
        return [main] + (server["warning"].map { [Finding(.note, "session", server: name, $0.plain)] } ?? [])
    }

    static func apps(_ clients: [JSON]) -> [Finding] {
        let findings = clients.compactMap { client -> Finding? in
            let (backlog, lost) = (client["backlog"]?.int ?? 0, client["lost"]?.int ?? 0)
            let isBehind = client["lagging"] == true || backlog >= worryingBacklog
            guard isBehind || lost > 0 else { return nil }
            let name = client["name"].map { " " + $0.plain.quoted } ?? ""
            let origin = client["token"].map { "token \($0.plain.quoted)" } ?? "pid \(client.string("pid"))"
            let who = "client \(client.string("client"))\(name) (\(origin))"
            let how = isBehind ? "is falling behind, with \(Units.bytes(backlog)) unread" : "has caught up"
            return Finding(
                isBehind ? .problem : .note, "app", "\(who) \(how), and has lost \(Units.count(lost, "event"))",
                advice:
                    "Have it read faster or set maxFrequency, raise clientBuffer, or 'rtctl kick \(client.string("client"))'."
            )
        }
        guard !findings.isEmpty else { return [Finding(.ok, "apps", "\(clients.count) connected, all keeping up")] }
        return shortened(findings.filter { $0.verdict == .problem } + findings.filter { $0.verdict != .problem })
    }

    static func shortened(_ findings: [Finding], listedBy commands: [String] = ["subscriptions", "clients"])
        -> [Finding]
    {
        guard findings.count > mostListed else { return findings }
        let advice = "See \(commands.map { "'rtctl \($0)'" }.joined(separator: " and ")) for all."
        let rest = Finding(.note, findings[0].check, "and \(findings.count - mostListed) more", advice: advice)
        let ranked = findings.filter { $0.verdict == .problem } + findings.filter { $0.verdict != .problem }
        return ranked.prefix(mostListed) + [rest]
    }
}
