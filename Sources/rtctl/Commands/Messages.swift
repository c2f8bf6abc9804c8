import ProxyProtocol

enum Messages {
    static func send(_ invocation: Invocation) throws {
        let operands = invocation.operands
        let request = try invocation.request(
            "send",
            [
                "server": operands[0].json, "channel": operands.count == 3 ? operands[1].json : nil,
                "name": invocation[.name]?.json, "sequence": invocation[.sequence]?.json,
                "queue": invocation.flag(.queue), "timeout": try invocation.seconds(.timeout),
                "durable": invocation.flag(.durable),
            ])
        guard !invocation.has(.durable) || request["timeout"] != nil else {
            throw Failure.usage("--durable needs --timeout: how long the message may wait, such as 8h.")
        }
        let data = operands[operands.count - 1]
        guard data != "-" else {
            var sender = try LineSender(invocation, request)
            return try sender.run()
        }
        guard !invocation.has(.window) else {
            throw Failure.usage("--window is for lines from standard input. Give - as DATA.")
        }
        let payload = try invocation.payload(data)
        try show(DaemonLink(invocation).act(request + ["data": payload]), for: invocation)
    }

    /// Reports a send that was accepted.
    static func show(_ answer: DaemonLink.Answer, for invocation: Invocation) throws {
        invocation.show(answer) { reply in
            invocation.output.print(reply["sendId"].map { [Styled($0.plain)] } ?? description(ofAccepted: reply))
        }
        try invocation.output.flush()
    }

    static func description(ofAccepted reply: JSON, as word: String = "accepted") -> [Styled] {
        let response = reply.string("response")
        let outcome = reply["acknowledged"] == false ? "sent, with no acknowledgement" : word
        return [Styled(outcome, .green), Styled(response.isEmpty ? "" : ": " + response)]
    }

    static func call(_ invocation: Invocation) throws {
        let operands = invocation.operands
        let request = try invocation.request(
            "call",
            [
                "server": operands[0].json, (invocation.has(.channel) ? "channel" : "target"): operands[1].json,
                "function": operands[2].json, "data": invocation.operand(3)?.json, "queue": invocation.flag(.queue),
                "timeout": try invocation.seconds(.timeout),
            ])
        func show(_ line: SocketLine, _ answer: JSON) {
            invocation.show((line, answer)) { invocation.output.print(data: $0.string("data")) }
        }
        let answer = try DaemonLink(invocation).act(request, other: show)
        show(answer.line, answer.reply)
    }

    static let pushActions = ["register", "subscribe", "modify", "unsubscribe", "list", "find", "reset-badge", "watch"]

    static func push(_ invocation: Invocation) throws {
        let typed = invocation.operands[1].lowercased()
        let action = typed == "resetbadge" ? "reset-badge" : typed
        guard pushActions.contains(action) else {
            throw Failure.usage("there is no action '\(action)'; \(Suggestion.advice(for: action, among: pushActions))")
        }
        var request: JSONObject = [
            "op": action == "reset-badge" ? "mpn.resetBadge" : "mpn.\(action)", "server": invocation.operands[0].json,
        ]
        for (key, text) in try Invocation.assignments(Array(invocation.operands.dropFirst(2))) {
            switch key {
            case "items", "fields": request[key] = JSON(text.commaSeparated)
            case "coalescing", "maxFrequency", "bufferSize": request[key] = JSON(typed: text)
            // A token or an id may happen to look like a number.
            default: request[key] = text.json
            }
        }
        let output = invocation.output
        guard action != "watch" else {
            let reader = try EventReader(invocation, request, counting: ["mpn"])
            return try reader.readAll(EventPrinter(invocation, columns: .servers).print)
        }
        request["timeout"] = try invocation.seconds(.timeout) ?? request["timeout"]
        invocation.show(try DaemonLink(invocation).act(request)) { reply in
            guard reply.object?.members.contains(where: { $0.key != "ok" && !$0.value.isNull }) == true else {
                return output.print(action == "find" ? "There is no such push subscription." : "Done.")
            }
            output.print(members: reply["device"] ?? reply["subscription"] ?? reply)
            guard action == "list" else { return }
            output.print(
                reply.list("subscriptions"),
                columns: ["ID": "subscriptionId", "STATUS": "status", "ITEMS": "group", "TRIGGER": "trigger"],
                ifNone: "There are no push subscriptions.")
        }
    }
}
