import ProxyProtocol

/// Finds the items and channels whose apps wait in vain.
enum SubscriptionDiagnosis {
    /// A subscription younger than this may simply be waiting for its snapshot.
    private static let snapshotSeconds = 1.0
    private static let publishing = "that the source is publishing (is the market open?)."

    /// `entries` are those of the `subscriptions` operation.
    static func findings(_ entries: [JSON], frozenAfter: Duration) -> [Finding] {
        // An item can be in several feeds, and one of them may have only fields that seldom change.
        var moving = Set(entries.filter { $0["age"]?.double ?? .infinity < frozenAfter.seconds }.map(identity))
        let findings = entries.filter { !$0.list("clients").isEmpty }.compactMap { entry in
            fault(of: entry) ?? (moving.insert(identity(of: entry)).inserted ? standstill(of: entry) : nil)
        }
        guard findings.isEmpty else { return Diagnosis.shortened(findings) }
        return [Finding(.ok, "subscriptions", "\(entries.count) open, none waiting in vain for data")]
    }

    private static func fault(of entry: JSON) -> Finding? {
        if let error = entry["error"] {
            return finding(
                .problem, entry, "is \(entry.string("state")): \(error.string("message"))",
                advice: "The daemon is trying again. If it lasts, check the account's rights and limits.")
        }
        let starved = entry.list("allNullFor").map(\.plain)
        if entry["allNull"] == true || !starved.isEmpty {
            let whose = " in the fields of client\(starved.count == 1 ? "" : "s") \(starved.joined(separator: ", "))"
            return finding(
                .problem, entry, "has only null values" + (starved.isEmpty ? "" : whose),
                advice: "Check the spelling of the item and of its fields, the account's rights, and " + publishing)
        }
        guard entry["age"] == nil, let waited = entry["subscribedFor"]?.double, waited >= snapshotSeconds else {
            return nil
        }
        let message = "has never had data, in \(Units.age(seconds: waited))"
        guard entry["state"] == "live" else {
            return finding(
                .problem, entry, message, advice: "The server has not confirmed it. Deal with its session first.")
        }
        return finding(
            verdict(onSilenceOf: entry), entry, message,
            advice: "If you expect some, check its spelling, mode and data adapter, and " + publishing)
    }

    /// A price should move, whereas trades and messages may be rare, and a table may be empty.
    private static func verdict(onSilenceOf entry: JSON) -> Finding.Verdict {
        entry["mode"] == "MERGE" ? .problem : .note
    }

    /// A stale item's session is reported instead.
    private static func standstill(of entry: JSON) -> Finding? {
        guard entry["state"] == "live", let age = entry["age"]?.double else { return nil }
        return finding(
            verdict(onSilenceOf: entry), entry, "has had no update for \(Units.age(seconds: age))",
            advice: "Check \(publishing) If so, try 'rtctl reconnect \(entry.string("server"))'. "
                + "For a slow feed, give doctor a longer --stale-after.")
    }

    private static func finding(_ verdict: Finding.Verdict, _ entry: JSON, _ message: String, advice: String) -> Finding
    {
        Finding(
            verdict, "subscription", server: entry.string("server"), "\(entry.subject.quoted) \(message)",
            advice: advice)
    }

    private static func identity(of entry: JSON) -> [ExactString] {
        [entry.string("server"), entry.subject, entry.string("mode")].map { ExactString($0) }
    }
}
