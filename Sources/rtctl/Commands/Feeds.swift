import ProxyProtocol
import RTProxyClient

enum Feeds {
    /// The request that `subscribe`, `get` and `record` make of their arguments.
    static func request(_ op: String, _ invocation: Invocation) throws -> JSONObject {
        let names = Array(invocation.operands.dropFirst())
        var subject: JSONObject = ["server": invocation.operands[0].json]
        if let fields = try invocation.list(.fields) {
            subject["items"] = JSON(names)
            subject["fields"] = JSON(fields)
        } else if names.count == 1, !invocation.has(.mode) {
            subject["channel"] = names[0].json
        } else {
            throw Failure.usage("items need --fields, such as --fields bid,ask. \(invocation.helpHint)")
        }
        let mode = invocation[.mode]?.trimmed.uppercased()
        if let mode, SubscriptionMode(rawValue: mode) == nil {
            throw Failure.usage(
                "there is no mode '\(mode)'; \(Suggestion.advice(for: mode, among: Option.mode.choices))")
        }
        return try invocation.request(
            op,
            [
                "mode": mode?.json, "dataAdapter": invocation[.dataAdapter]?.json, "since": invocation[.since]?.json,
                "snapshot": invocation.has(.noSnapshot) ? false : invocation.flag(.snapshot),
                "maxFrequency": invocation[.maxFrequency].map(JSON.init(typed:)),
                "changedOnly": invocation.flag(.changedOnly), "presence": invocation.flag(.presence),
                "names": try invocation.list(.names).map { JSON($0) },
                "rewind": invocation[.rewind].map(JSON.init(typed:)), "allowStale": invocation.flag(.allowStale),
                "staleAfter": try invocation.seconds(.staleAfter),
            ], and: subject)
    }

    /// Leaving out `--fields` asks for a channel, which is rarely what someone with a table of items meant.
    static func explainingChannels<Result>(_ request: JSONObject, _ body: () throws -> Result) throws -> Result {
        do {
            return try body()
        } catch var failure as Failure where failure.code == .unsupported {
            failure.message += request["channel"] == nil ? "" : ". For an item, add --fields."
            throw failure
        }
    }

    static func subscribe(_ invocation: Invocation) throws {
        guard invocation.format != .table || invocation.output.isTerminal else {
            throw Failure.usage("--table needs a terminal. In a pipe, use --csv.")
        }
        if let stream = invocation[.stream] { return try JournalCommands.subscribe(invocation, stream: stream) }
        if let stray = [Option.from, .until, .consumer].first(where: invocation.has) {
            throw Failure.usage("\(stray.flag) needs --stream NAME. 'rtctl streams' lists them.")
        }
        let request = try request("subscribe", invocation)
        let reader = try explainingChannels(request) { try EventReader(invocation, request) }
        guard invocation.format != .table else {
            return try Board.show(reader, title: invocation.operands[0], rows: BoardRows(request))
        }
        let printer = EventPrinter(invocation, columns: CSVColumns(request))
        try reader.readAll(printer.print)
    }

    static func get(_ invocation: Invocation) throws {
        var request = try request("get", invocation)
        request["timeout"] = try invocation.seconds(.timeout) ?? request["timeout"]
        let patience = try (invocation.duration(.timeout) ?? .seconds(10)) + DaemonLink.patience
        let answer = try explainingChannels(request) { try DaemonLink(invocation).ask(request, patience: patience) }
        try invocation.show(answer) { reply in
            let printer = EventPrinter(invocation, columns: CSVColumns(request))
            if reply["stale"] == true { try printer.print(event: ["event": "subscription", "state": "stale"]) }
            if reply["complete"] == false { try printer.print(event: ["event": "gap", "reason": "upstream"]) }
            for message in reply.list("messages") { try printer.print(event: message, as: "message") }
            guard invocation.format == .text, request["channel"] == nil else {
                for update in reply.list("updates") { try printer.print(event: update, as: "update") }
                return
            }
            var board = BoardRows(request, isLive: false)
            for update in reply.list("updates") { try JSONView.of(update.bytes) { board.apply($0) } }
            invocation.output.print(whole: board.table(rows: 0..<board.count, isStale: reply["stale"] == true))
        }
    }

    static func history(_ invocation: Invocation) throws {
        let request = try invocation.request(
            "history",
            [
                "server": invocation.operands[0].json, "channel": invocation.operands[1].json,
                "limit": try (invocation.positiveInteger(.limit) ?? invocation.positiveInteger(.count)).map {
                    JSON($0)
                },
                "direction": invocation.has(.forwards) ? "forwards" : nil,
            ])
        let link = try DaemonLink(invocation)
        let printer = EventPrinter(invocation, columns: .channel)
        let answer = try link.ask(request, patience: nil) { line, part in
            if invocation.output.isClosed { throw Output.Closed() }
            try invocation.show((line, part)) { part in
                var message = part["data"]?.object ?? [:]
                message["channel"] = request["channel"]
                try printer.print(event: .object(message), as: "message")
            }
        }
        invocation.show(answer) { _ in }
    }

    static func presence(_ invocation: Invocation) throws {
        let action = invocation.operand(2)?.lowercased() ?? "get"
        guard action == "get" || action == "enter" else {
            throw Failure.usage("the action is get or enter. A member leaves when the rtctl that entered it ends.")
        }
        let request = try invocation.request(
            "presence",
            [
                "server": invocation.operands[0].json, "channel": invocation.operands[1].json, "action": action.json,
                "member": invocation[.member]?.json, "data": try invocation[.data].map(invocation.payload),
                "timeout": action == "get" ? try invocation.seconds(.timeout) : nil,
            ])
        let stay = try invocation.duration(.timeout)
        let daemon = try StandingRequest(invocation, request)
        invocation.show(try daemon.start(patience: nil)) { reply in
            guard action == "get" else { return invocation.output.print("Entered. Press Ctrl-C to leave.") }
            invocation.output.print(
                reply.list("members"), columns: ["MEMBER": "member", "DATA": "data"], ifNone: "Nobody is present.")
        }
        guard action == "enter" else { return }
        let deadline = stay.map { Deadline.now + $0 }
        let printer = EventPrinter(invocation, columns: .channel)
        while deadline.map({ .now < $0 }) ?? true {
            switch try daemon.next(until: deadline) {
            case .line(let line):
                let event = try line.parsed()
                if event["event"] == "membership", event["state"] == "failed" {
                    throw Failure(error: event["error"], line: line)
                }
                try printer.print(line)
            case .lost: try printer.print(Notice.membership(.stale, of: request))
            case .back: try printer.print(Notice.membership(.live, of: request))
            case nil: continue
            }
        }
    }
}

extension Invocation {
    /// True for a switch that was given, and otherwise nothing, so that the daemon's default holds.
    func flag(_ option: Option) -> JSON? { has(option) ? true : nil }

    func seconds(_ option: Option) throws -> JSON? { try duration(option).map { JSON($0.seconds) } }
}
