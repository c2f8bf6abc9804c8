import ProxyProtocol

/// `rtctl send-status`: what has become of a durable send.
enum SendStatus {
    static func show(_ invocation: Invocation) throws {
        let answer = try ask(invocation)
        invocation.show(answer) { reply in
            guard reply["error"] == nil else { return }
            if reply["state"] == "sent" {
                invocation.output.print(Messages.description(ofAccepted: reply, as: "sent"))
            } else {
                invocation.output.print(reply.string("state"))
            }
        }
        if let error = answer.reply["error"] { throw Failure(error: error, line: nil) }
    }

    private static func ask(_ invocation: Invocation) throws -> DaemonLink.Answer {
        let request = try invocation.request(
            "send-status", ["sendId": invocation.operands[0].json, "wait": invocation.flag(.wait)])
        let daemon = try StandingRequest(invocation, request)
        while true {
            do {
                return try daemon.start(patience: invocation.has(.wait) ? nil : DaemonLink.patience)
            } catch let failure as Failure where failure.code == .notConnected {
                // The daemon is restarting, and its next process reads this connection's next request.
                continue
            } catch let failure as Failure {
                try daemon.giveUpConnection(because: failure)
                return try daemon.awaitReturn()
            }
        }
    }
}
