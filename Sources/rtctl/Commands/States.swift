import Glibc
import ProxyProtocol

enum States {
    static func watch(_ invocation: Invocation) throws {
        let request = try invocation.request("watch", ["server": invocation.operand(0)?.json])
        let reader = try EventReader(invocation, request, counting: ["state", "property"])
        try reader.readAll(EventPrinter(invocation, columns: .servers).print)
    }

    static func wait(_ invocation: Invocation) throws {
        let deadline = Deadline.now + (try invocation.duration(.timeout) ?? .seconds(30))
        while true {
            do {
                return try wait(invocation, until: deadline)
            } catch let failure as Failure where failure.status == .unreachable && Deadline.now < deadline {
                usleep(100_000)
            }
        }
    }

    private static func wait(_ invocation: Invocation, until deadline: Deadline) throws {
        let link = try DaemonLink(invocation)
        var patience: Duration { max(deadline - .now, .seconds(1)) }
        var names = invocation.operands
        for name in names { try link.ask(["op": "status", "server": name.json], patience: patience) }
        if names.isEmpty {
            names = try link.ask(["op": "status"], patience: patience).reply.list("servers").map { $0.string("name") }
        }
        try link.ask(["op": "watch"], patience: patience)
        var latest: [ExactString: DaemonLink.Answer] = [:]
        while let late = names.first(where: { latest[ExactString($0)]?.reply["state"] != "connected" }) {
            let known = latest[ExactString(late)]
            guard let line = try link.nextLine(until: known == nil ? .now + patience : deadline) else {
                let cause = known?.reply["error"].map { ": " + $0.string("message") } ?? ""
                var failure = Failure(.failed, "\(late) is still \(known?.reply.string("state") ?? "unknown")\(cause)")
                failure.line = known.map { Array($0.line.bytes) }
                throw failure
            }
            let event = try line.parsed()
            if event["event"] == "state" { latest[ExactString(event.string("server"))] = (line, event) }
        }
        for answer in names.compactMap({ latest[ExactString($0)] }) {
            invocation.show(answer) { invocation.output.print("\($0.string("server").visible) is connected") }
        }
    }
}
