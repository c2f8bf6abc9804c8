import ProxyProtocol

/// The part of a stream that `export` or `subscribe --stream` was asked for.
struct StreamSelection {
    let from: TypedTime?
    let until: TypedTime?
    let request: JSONObject
    /// The stream's entry in `streams`. A user who may read only some of its items gets none.
    let entry: JSON?

    /// `span` holds the defaults of `--from` and `--until`.
    init(_ invocation: Invocation, stream: String, items: [String], span: (from: TypedTime, until: TypedTime)? = nil)
        throws
    {
        from = try invocation.time(.from) ?? (invocation.has(.since) ? nil : span?.from)
        until = try invocation.time(.until) ?? span?.until
        guard until != .start else { throw Failure.usage("--until needs a time, an age or now.") }
        if let from, let until, from.unixMilliseconds > until.unixMilliseconds {
            let times = [from, until].map { Units.clock(seconds: $0.unixMilliseconds / 1000) }
            throw Failure.usage("--from (\(times[0])) is later than --until (\(times[1])).")
        }
        request = try invocation.request(
            "subscribe",
            [
                "stream": stream.json, "from": from?.json, "until": until?.json, "since": invocation[.since]?.json,
                "consumer": invocation[.consumer]?.json, "items": items.isEmpty ? nil : JSON(items),
                "fields": try invocation.list(.fields).map { JSON($0) },
                "names": try invocation.list(.names).map { JSON($0) }, "changedOnly": invocation.flag(.changedOnly),
                "presence": invocation.flag(.presence),
            ])
        entry = try DaemonLink(invocation).ask(["op": "streams"]).reply.list("streams").first {
            $0["name"] == stream.json
        }
    }

    /// The request of an ordinary subscription with the same events. Columns and a recording's first line come from it.
    func subject() throws -> JSONObject {
        guard let entry else {
            throw Failure(.failed, "this format needs access to the whole stream, to learn its mode. Use --json.")
        }
        var subject: JSONObject = [:]
        for key in ["server", "channel", "mode", "items", "fields"] { subject[key] = request[key] ?? entry[key] }
        if request["items"] == nil, entry["items"] != nil {
            subject["items"] = .array(entry.list("items") + entry.list("formerItems"))
        }
        return subject
    }

    func printer(to output: Output, format: Invocation.Format) throws -> EventPrinter {
        let columns = format == .csv ? CSVColumns(try subject(), isJournal: true) : .channel
        return EventPrinter(to: output, format: format, columns: columns)
    }
}
