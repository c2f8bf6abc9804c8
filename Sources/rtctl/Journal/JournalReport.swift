import ProxyProtocol

/// Puts the daemon's replies about its journal for people.
enum JournalReport {
    /// Why the journal is failing, from a reply to `status` or `streams`.
    static func trouble(in reply: JSON) -> String? {
        guard let journal = reply["journal"], journal["state"] == "failing" || journal["error"] != nil else {
            return nil
        }
        return "the journal is failing: \(journal["error"]?.string("message") ?? "the cause is unknown")"
    }

    static func remarks(onJournalIn reply: JSON) -> [[Styled]] { trouble(in: reply).map { [[Styled($0, .red)]] } ?? [] }

    static func table(ofStreams streams: [JSON]) -> Table {
        let rows = streams.map { stream -> [Styled] in
            [
                Styled(stream.string("name")),
                stream["configured"] == false ? Styled("removed", dim: true) : Styled(state: stream.string("state")),
                Styled(stream.string("events")), Styled(Units.bytes(stream["size"]?.int ?? 0)), age(stream["oldest"]),
                age(stream["newest"]), Styled(stream.string("consumers")),
            ]
        }
        return Table(
            headings: ["STREAM", "STATE", "EVENTS", "SIZE", "OLDEST", "NEWEST", "CONSUMERS"],
            rightAligned: [2, 3, 4, 5, 6], rows: rows)
    }

    /// A stream's error and losses, a line each.
    static func remarks(on stream: JSON) -> [[Styled]] {
        [stream["error"]?.string("message"), loss(of: stream)].compactMap { remark in
            remark.map { [Styled("\(stream.string("name")): \($0)", .red)] }
        }
    }

    static func loss(of stream: JSON) -> String? {
        guard let lost = stream["lost"]?.int, lost > 0 else { return nil }
        return "the disk has cost \(Units.count(lost, "event")) since the daemon started"
    }

    /// Every member of a stream, with sizes and times as people read them.
    static func details(of stream: JSON) -> JSON {
        var details = stream.object ?? [:]
        for key in ["size", "keepSize", "unwritten"] {
            if let size = details[key]?.int { details[key] = Units.bytes(size).json }
        }
        if let seconds = details["keepFor"]?.double { details["keepFor"] = Units.age(seconds: seconds).json }
        return .object(details)
    }

    static func table(ofConsumers consumers: [JSON]) -> Table {
        let rows = consumers.map { consumer -> [Styled] in
            let lag = consumer["lag"]?.plain ?? "-"
            return [
                Styled(consumer.string("stream")), Styled(consumer.string("name")),
                Styled(Inspection.owner(of: consumer)),
                consumer["client"].map { Styled($0.plain) } ?? Styled("none", .yellow),
                consumer["expired"] == true ? Styled("expired", .red) : Styled(lag), age(consumer["ackedAt"]),
            ]
        }
        return Table(
            headings: ["STREAM", "CONSUMER", "USER", "CLIENT", "LAG", "ACKED"], rightAligned: [3, 4, 5], rows: rows)
    }

    private static func age(_ time: JSON?) -> Styled {
        time?.int.map { Styled(Units.age(since: $0)) } ?? Styled("-", dim: true)
    }
}
