import ProxyProtocol

/// Reads findings from what the daemon reports of its journal.
enum JournalDiagnosis {
    /// `reply` is that to `streams`, and `freeSpace` that of the journal's folder, if rtctl can see it.
    static func journal(_ reply: JSON, freeSpace: Int?) -> [Finding] {
        let folder = reply["journal"]?["directory"]?.plain ?? "stateDirectory"
        var findings: [Finding] = []
        if let trouble = JournalReport.trouble(in: reply) {
            let advice = "Check the free space, the permissions and the disk of \(folder). The daemon keeps trying."
            findings.append(Finding(.problem, "journal", trouble, advice: advice))
        }
        findings += (reply["journal"]?.list("setAside") ?? []).map { file in
            Finding(
                .problem, "journal", "\(file.plain) was damaged and set aside, with its events and consumers",
                advice: "Check the disk. Then move the file out of \(folder), or delete it.")
        }
        let growth = reply.list("streams").filter { $0["configured"] != false }.reduce(0) {
            $0 + max(0, ($1["keepSize"]?.int ?? 0) - ($1["size"]?.int ?? 0))
        }
        if let freeSpace, growth > freeSpace {
            findings.append(
                Finding(
                    .problem, "disk space",
                    "the streams may grow by \(Units.bytes(growth)), and \(folder) has \(Units.bytes(freeSpace)) free",
                    advice: "Lower their keepSize and run 'rtctl reload', or make room on that disk."))
        }
        return findings.isEmpty ? [Finding(.ok, "journal", "no fault is known")] : findings
    }

    static func streams(_ streams: [JSON], isJournalFailing: Bool) -> [Finding] {
        let findings = streams.flatMap { stream -> [Finding] in
            let (name, server) = (stream.string("name"), stream.string("server"))
            guard stream["configured"] != false else {
                return [
                    Finding(
                        .note, "stream",
                        "\(name.quoted) was removed, and takes \(Units.bytes(stream["size"]?.int ?? 0))",
                        advice: "If nobody needs its events, run 'rtctl streams purge \(operands(name))'.")
                ]
            }
            var findings: [Finding] = []
            if stream["state"] != "live" {
                let cause = stream["error"].map { ": " + $0.string("message") } ?? ""
                let advice =
                    "Deal with any problem of the server \(server) first. If it has none, check the stream's items, "
                    + "fields and mode, and run 'rtctl reload'."
                findings.append(
                    Finding(.problem, "stream", "\(name.quoted) is \(stream.string("state"))\(cause)", advice: advice))
            }
            if let loss = JournalReport.loss(of: stream) {
                let advice = "Readers get a gap there. 'journalctl -u rtproxyd' says what was wrong with the disk."
                findings.append(
                    Finding(isJournalFailing ? .problem : .note, "stream", "\(name.quoted): \(loss)", advice: advice))
            }
            return findings
        }
        guard findings.isEmpty, !streams.isEmpty else { return Diagnosis.shortened(findings, listedBy: ["streams"]) }
        return [Finding(.ok, "streams", "\(streams.count) configured, all live")]
    }

    static func consumers(_ consumers: [JSON]) -> [Finding] {
        let findings = consumers.compactMap { consumer -> Finding? in
            let (stream, name) = (consumer.string("stream"), consumer.string("name"))
            let who = "\(name.quoted) of \(stream.quoted)"
            let removal = "If it is no longer used, run 'rtctl consumers remove \(operands(stream, name))'."
            if consumer["expired"] == true {
                return Finding(
                    .problem, "consumer", "\(who) has expired: events were deleted before it acknowledged them",
                    advice: "Its program goes on after a gap. Raise keepFor or keepSize for next time. \(removal)")
            }
            guard consumer["client"] == nil, let lag = consumer["lag"]?.int, lag > 0 else { return nil }
            return Finding(
                .problem, "consumer", "\(who) is not connected, and is \(Units.count(lag, "event")) behind",
                advice: "Start its program before they are deleted. \(removal)")
        }
        guard findings.isEmpty, !consumers.isEmpty else {
            return Diagnosis.shortened(findings, listedBy: ["consumers"])
        }
        return [Finding(.ok, "consumers", "\(consumers.count) known, each connected or up to date")]
    }

    /// Any user can name a consumer, and an administrator pastes the advice into a shell.
    private static func operands(_ names: String...) -> String {
        let words = names.map { name in
            name.unicodeScalars.map { scalar in
                let isPlain =
                    !scalar.isASCII || scalar.properties.isAlphabetic || "0123456789_-.".unicodeScalars.contains(scalar)
                return isPlain ? String(scalar) : "\\\(scalar)"
            }.joined()
        }
        return ((names.contains { $0.hasPrefix("-") } ? ["--"] : []) + words).joined(separator: " ")
    }
}
