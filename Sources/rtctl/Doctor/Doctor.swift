import Glibc
import ProxyProtocol

/// `rtctl doctor`: asks the daemon, and prints each finding as it comes.
struct Doctor {
    private let invocation: Invocation
    private let frozenAfter: Duration
    private var problems = 0
    private var isAdministrator = true

    static func run(_ invocation: Invocation) throws {
        var doctor = Doctor(invocation: invocation, frozenAfter: try invocation.duration(.staleAfter) ?? .seconds(60))
        do {
            try doctor.examine()
        } catch let failure as Failure where failure.status == .unreachable {
            let advice = "If it does not stay up, see 'rtproxyd --check' and 'journalctl -u rtproxyd'."
            try doctor.report([Finding(.problem, "socket", failure.message, advice: advice)])
        }
        guard doctor.problems == 0 else { throw Failure(.failed, "found \(Units.count(doctor.problems, "problem")).") }
        if invocation.format == .text { invocation.output.print("No problems found.") }
    }

    private mutating func examine() throws {
        let link = try DaemonLink(invocation)
        let only = invocation.operand(0)?.json
        let status = try link.ask(invocation.request("status", ["server": only])).reply
        try report([Finding(.ok, "socket", "\(invocation.socketPath): \(Inspection.headline(status))")])
        var facts = stat()
        if stat(invocation.socketPath, &facts) == 0 { try report([Diagnosis.permissions(mode: facts.st_mode)]) }
        try checkConfiguration(link, status: status)
        for server in status.list("servers") {
            // A server that delivers has just proved its DNS, TCP and TLS, and needs no probe.
            let isFlowing = server["state"] == "connected" && server["stale"] != true
            if isAdministrator, !isFlowing {
                let probe = try link.ask(["op": "probe", "server": server.string("name").json], patience: nil).reply
                try report(Diagnosis.network(probe, server: server.string("name")))
            }
            try report(Diagnosis.session(server))
        }
        if let journal = status["journal"], journal["state"] != "off" { try checkJournal(link, ofServer: only) }
        guard isAdministrator else { return }
        try checkFleet(link, ofServer: only)
        let request = try invocation.request("subscriptions", ["server": only, "limit": 1_000_000])
        let entries = try link.ask(request).reply.list("subscriptions")
        try report(SubscriptionDiagnosis.findings(entries, frozenAfter: frozenAfter))
        try report(Diagnosis.apps(link.ask(["op": "clients"]).reply.list("clients")))
    }

    private mutating func checkConfiguration(_ link: DaemonLink, status: JSON) throws {
        let check = "configuration"
        var warnings = status["configuration"]?.list("warnings") ?? []
        if let error = status["configuration"]?["error"] {
            let advice = "Changes to the file have no effect until 'rtctl reload' succeeds."
            try report([Finding(.problem, check, error.string("message"), advice: advice)])
        }
        do {
            let request: JSONObject = ["op": "reload", "check": true] + CredentialsFolder.members(for: invocation)
            let inFile = try link.ask(request).reply.list("warnings")
            warnings += inFile.filter { !warnings.contains($0) }
            try report([Finding(.ok, check, "the file is valid")])
        } catch let failure as Failure where failure.code == .forbidden {
            isAdministrator = false
            let message = "only administrators can check the configuration, the network, subscriptions and apps"
            try report([Finding(.note, "permissions", message, advice: "Run 'sudo rtctl doctor' for those.")])
        } catch let failure as Failure where failure.status == .failed {
            let advice =
                "Correct the file and run 'rtctl reload'. The daemon could not start with it after a stop or a reboot."
            try report([Finding(.problem, check, failure.message, advice: advice)])
        }
        try report(warnings.map { Finding(.problem, check, $0.plain, advice: "Correct it and run 'rtctl reload'.") })
        let omissions = status["configuration"]?.list("notApplied") ?? []
        try report(omissions.map { Finding(.note, check, "not applied by the last reload: \($0.plain)") })
        guard status.list("servers").isEmpty else { return }
        let advice = "Add a [servers.NAME] table, or an allow rule for this user, and run 'rtctl reload'."
        try report([Finding(.note, check, "there is no server that you may use", advice: advice)])
    }

    private mutating func checkFleet(_ link: DaemonLink, ofServer only: JSON?) throws {
        do {
            try report(FleetDiagnosis.findings(in: link.ask(["op": "fleet"]).reply, server: only))
        } catch let failure as Failure where failure.code == .unsupported || failure.code == .unknownOp {
            // The daemon has no [fleet], or is older than rtctl.
        }
    }

    private mutating func checkJournal(_ link: DaemonLink, ofServer only: JSON?) throws {
        let reply = try link.ask(["op": "streams"]).reply
        var disk = statvfs()
        let seesDisk = reply["journal"]?["directory"]?.string.map { statvfs($0, &disk) == 0 } ?? false
        try report(
            JournalDiagnosis.journal(reply, freeSpace: seesDisk ? Int(clamping: disk.f_bavail * disk.f_frsize) : nil))
        let streams = reply.list("streams").filter { only == nil || $0["server"] == only }
        try report(JournalDiagnosis.streams(streams, isJournalFailing: JournalReport.trouble(in: reply) != nil))
        do {
            let consumers = try link.ask(["op": "consumers"]).reply.list("consumers").filter { consumer in
                only == nil || streams.contains { $0["name"] == consumer["stream"] }
            }
            try report(JournalDiagnosis.consumers(consumers))
        } catch let failure as Failure where failure.code == .disk {
            try report([Finding(.note, "consumers", "they cannot be checked: \(failure.message)")])
        }
    }

    private mutating func report(_ findings: [Finding]) throws {
        for var finding in findings {
            // Only root can pass the package's secrets on.
            if CredentialsFolder.servesDaemon(of: invocation) {
                finding.advice?.replace("'rtctl reload'", with: "'sudo rtctl reload'")
                finding.advice?.replace("'rtctl connect ", with: "'sudo rtctl connect ")
            }
            if finding.verdict == .problem { problems += 1 }
            if invocation.format == .json {
                invocation.output.print(json: finding.json.bytes[...])
            } else {
                finding.lines.forEach(invocation.output.print)
            }
        }
        try invocation.output.flush()
    }
}
