import ProxyProtocol

enum JournalCommands {
    /// `subscribe --stream`.
    static func subscribe(_ invocation: Invocation, stream: String) throws {
        let fixed: [Option] = [.mode, .dataAdapter, .rewind, .snapshot, .noSnapshot, .maxFrequency, .staleAfter]
        if let stray = fixed.first(where: invocation.has) {
            throw Failure.usage("\(stray.flag) is not for a stream, which gives its events as they were written.")
        }
        let selection = try StreamSelection(invocation, stream: stream, items: invocation.operands)
        let stop = invocation.has(.consumer) ? StopSignal() : nil
        let reader = try EventReader(invocation, selection.request, stoppedBy: stop)
        guard invocation.format != .table else {
            return try Board.show(reader, title: stream, rows: BoardRows(selection.subject()))
        }
        try reader.readAll(selection.printer(to: invocation.output, format: invocation.format).print)
    }

    static func streams(_ invocation: Invocation) throws {
        guard invocation.action != "purge" else { return try purge(invocation, stream: invocation.operands[1]) }
        let output = invocation.output
        let answer = try DaemonLink(invocation).ask(["op": "streams"])
        let streams = answer.reply.list("streams")
        defer {
            if invocation.format != .json { JournalReport.remarks(onJournalIn: answer.reply).forEach(output.print) }
        }
        if let name = invocation.operand(0) {
            guard let stream = streams.first(where: { $0["name"] == name.json }) else {
                let hint = suggestion(for: name, among: streams.map { $0.string("name") } + ["purge"])
                throw Failure(.failed, "there is no stream \(name.quoted) that you may use.\(hint)")
            }
            guard invocation.format == .json else { return output.print(members: JournalReport.details(of: stream)) }
            var reply = answer.reply.object ?? [:]
            reply["streams"] = [stream]
            return output.print(json: JSON.object(reply).bytes[...])
        }
        invocation.show(answer) { _ in
            guard !streams.isEmpty else { return output.print("No stream is configured, or none that you may use.") }
            output.print(JournalReport.table(ofStreams: streams))
            streams.flatMap(JournalReport.remarks(on:)).forEach(output.print)
        }
    }

    private static func purge(_ invocation: Invocation, stream: String) throws {
        try invocation.show(["op": "purge", "stream": stream.json], patience: nil) { _ in
            invocation.output.print("The events of \(stream.visible) are deleted.")
        }
    }

    static func consumers(_ invocation: Invocation) throws {
        let hasPlace = invocation.has(.from) || invocation.has(.since)
        guard hasPlace == (invocation.action == "reset") else {
            throw Failure.usage(
                hasPlace
                    ? "--from and --since are for 'rtctl consumers reset STREAM NAME'."
                    : "say where to, with --from (start, now, an age or a time) or --since CURSOR.")
        }
        if let action = invocation.action {
            let request = try invocation.request(
                "consumer-\(action)",
                [
                    "stream": invocation.operands[1].json, "consumer": invocation.operands[2].json,
                    "from": try invocation.time(.from)?.json, "since": invocation[.since]?.json,
                ])
            return try invocation.show(request) { _ in
                invocation.output.print("\(invocation.operands[2].visible) is \(hasPlace ? "reset" : "removed").")
            }
        }
        try invocation.show(invocation.request("consumers", ["stream": invocation.operand(0)?.json])) { reply in
            let consumers = reply.list("consumers")
            guard !consumers.isEmpty else { return invocation.output.print("There is no consumer that you may see.") }
            invocation.output.print(JournalReport.table(ofConsumers: consumers))
        }
    }
}
