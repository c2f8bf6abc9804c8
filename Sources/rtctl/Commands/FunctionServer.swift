import Glibc
import ProxyProtocol

/// `rtctl serve`: answers each call of a client function by running a command.
struct FunctionServer {
    private static let mostRunning = 8
    private static let mostWaiting = 1000

    private let invocation: Invocation
    private let daemon: StandingRequest
    private let printer: EventPrinter
    private let timeout: Duration
    private var waiting: [JSON] = []
    /// A call is nil once its connection has gone. Its number may then mean another call.
    private var running: [(call: JSON?, child: Child)] = []
    private var callsLeft: Int
    private var unconfirmed = 0
    private var isStopping = false

    static func serve(_ invocation: Invocation) throws {
        var server = try FunctionServer(invocation)
        defer { server.outlastCommands() }
        try server.run()
    }

    private init(_ invocation: Invocation) throws {
        self.invocation = invocation
        timeout = try invocation.duration(.timeout) ?? .seconds(60)
        callsLeft = try invocation.positiveInteger(.count) ?? .max
        printer = EventPrinter(invocation, columns: .servers)
        let (server, function) = (invocation.operands[0], invocation.operands[1])
        daemon = try StandingRequest(invocation, ["op": "register", "server": server.json, "function": function.json])
    }

    private mutating func run() throws {
        showRegistration(try daemon.start())
        let stop = StopSignal()
        while (callsLeft > 0 && !isStopping) || !running.isEmpty || !waiting.isEmpty || unconfirmed > 0 {
            startWaitingCalls()
            let others = running.flatMap(\.child.descriptors) + (isStopping ? [] : [stop.readable])
            let news = try daemon.next(until: running.map(\.child.nextCheck).min(), or: others)
            if stop.hasArrived, !isStopping { beginToStop() }
            if let news { try take(news) }
            for (call, child) in running {
                guard let result = child.progress() else { continue }
                running.removeAll { $0.child === child }
                if let call { respond(to: call, with: result) }
            }
        }
    }

    /// Their answers have nowhere to go, but a command that is killed may leave its work half done.
    private mutating func outlastCommands() {
        try? invocation.output.flush()
        announceStop()
        while !running.isEmpty {
            var wanted = running.flatMap(\.child.descriptors)
            DaemonLink.wait(for: &wanted, until: running.map(\.child.nextCheck).min())
            running.removeAll { $0.child.progress() != nil }
        }
    }

    private func announceStop() {
        if !running.isEmpty { Output.warn("stopping after \(Units.count(running.count, "running call")).") }
    }

    private func showRegistration(_ answer: DaemonLink.Answer) {
        invocation.show(answer) {
            let session = $0["sessionId"]?.plain ?? "(none yet)"
            invocation.output.print("Serving \(invocation.operands[1]) in session \(session)".visible)
        }
    }

    private mutating func take(_ news: StandingRequest.News) throws {
        switch news {
        case .line(let line):
            let received = try line.parsed()
            if received["event"] == nil { confirmed(received) } else { try printer.print(line) }
            if received["event"] == "call", callsLeft > 0 { accept(received) }
        case .lost:
            (waiting, running, unconfirmed) = ([], running.map { (nil, $0.child) }, 0)
            try printer.print(Notice.gap)
        case .back(let answer): showRegistration(answer)
        }
    }

    /// Calls that have not begun are refused, so that their callers know that nothing was run.
    private mutating func beginToStop() {
        isStopping = true
        announceStop()
        for event in exchange(&waiting, with: []) { refuse(event) }
    }

    private mutating func accept(_ event: JSON) {
        callsLeft -= 1
        if isStopping || waiting.count >= Self.mostWaiting { refuse(event) } else { waiting.append(event) }
    }

    private mutating func refuse(_ event: JSON) {
        let cause = isStopping ? "the function is being stopped" : "too many calls are waiting"
        respond(to: event["call"] ?? .null, with: .failure(.init(code: "BUSY", message: cause)))
    }

    private mutating func startWaitingCalls() {
        while running.count < Self.mostRunning, !waiting.isEmpty {
            let event = waiting.removeFirst()
            let command = Array(invocation.operands.dropFirst(2))
            running.append((event["call"] ?? .null, Child(command, input: event.string("data"), timeout: timeout)))
        }
    }

    /// An answer carries its call as its id. An exception carries none, so its refusal brings no second one.
    private mutating func respond(to call: JSON, with result: Result<String, Child.Fault>) {
        unconfirmed += 1
        switch result {
        case .success(let text): send(["id": call, "op": "respond", "call": call, "data": text.json])
        case .failure(let fault):
            Output.warn("call \(call): \(fault.message)")
            let exception: JSON = ["code": fault.code.json, "message": fault.message.json]
            send(["op": "respond", "call": call, "exception": exception])
        }
    }

    /// If the daemon has gone, the next read says so.
    private func send(_ request: JSONObject) { _ = daemon.link?.write(request) }

    private mutating func confirmed(_ reply: JSON) {
        unconfirmed -= 1
        guard let error = reply["error"] else { return }
        guard let call = reply["id"], error["code"] == "too_large" else {
            return Output.warn("an answer was not delivered: \(error.string("message"))")
        }
        respond(to: call, with: .failure(.init(code: "TOO_LARGE", message: error.string("message"))))
    }
}
