import Glibc
import ProxyProtocol
import RTProxyClient

enum Messages {
    /// Far above any daemon's request limit; it only keeps endless input without a newline out of memory.
    private static let longestInputLine = 64 << 20

    static func send(_ invocation: Invocation) throws {
        let operands = invocation.operands
        let request = try invocation.request(
            "send",
            [
                "server": operands[0].json, "channel": operands.count == 3 ? operands[1].json : nil,
                "name": invocation[.name]?.json, "sequence": invocation[.sequence]?.json,
                "queue": invocation.flag(.queue), "timeout": try invocation.seconds(.timeout),
            ])
        let data = operands[operands.count - 1]
        let only = data == "-" ? nil : try invocation.payload(data)
        let link = try DaemonLink(invocation)
        func send(_ payload: JSON) throws {
            invocation.show(try link.act(request + ["data": payload])) { reply in
                let response = reply.string("response")
                let outcome = reply["acknowledged"] == false ? "sent, with no acknowledgement" : "accepted"
                invocation.output.print([Styled(outcome, .green), Styled(response.isEmpty ? "" : ": " + response)])
            }
            try invocation.output.flush()
        }
        if let only { return try send(only) }
        // One at a time, so that nothing after a failed line has been sent.
        try forEachInputLine { try send(invocation.payload($0)) }
    }

    private static func forEachInputLine(_ body: (String) throws -> Void) throws {
        var input = LineBuffer()
        var number = 0
        func handle(_ line: ArraySlice<UInt8>) throws {
            number += 1
            var line = line.last == UInt8(ascii: "\r") ? line.dropLast() : line
            if number == 1 { line = line.withoutByteOrderMark }
            do {
                guard line.count <= longestInputLine else { throw Failure(.failed, "it is too long to send") }
                guard let text = String(validating: line, as: UTF8.self) else {
                    throw Failure(.failed, "it is not UTF-8 text")
                }
                if !text.trimmed.isEmpty { try body(text) }
            } catch var failure as Failure {
                if failure.status == .usage { failure.status = .failed }
                failure.message = "line \(number): \(failure.message); no later line was sent"
                throw failure
            }
        }
        while input.rest.count <= longestInputLine + 4 {
            var readable = pollfd(readable: STDIN_FILENO)
            poll(&readable, 1, -1)
            guard input.read(from: STDIN_FILENO) != .end else { break }
            while let line = input.takeLine() { try handle(line) }
        }
        try handle(input.rest)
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
            var reader = try EventReader(invocation, request, counting: ["mpn"])
            return try reader.readAll(EventPrinter(invocation, columns: .servers).print)
        }
        request["timeout"] = try invocation.seconds(.timeout) ?? request["timeout"]
        invocation.show(try DaemonLink(invocation).act(request)) { reply in
            output.print(members: reply["device"] ?? reply["subscription"] ?? reply)
            guard action == "list" else { return }
            output.print(
                reply.list("subscriptions"),
                columns: ["ID": "subscriptionId", "STATUS": "status", "ITEMS": "group", "TRIGGER": "trigger"],
                ifNone: "There are no push subscriptions.")
        }
    }
}
