import ProxyProtocol

/// Reads the events of a subscription or a watch until `--count`, `--timeout`, `--until` or a signal ends it.
struct EventReader {
    enum Step {
        case event(SocketLine)
        case quiet, finished
    }

    private let link: DaemonLink
    private let output: Output
    private let counted: [String]
    private let wanted: Int?
    private let deadline: Deadline?
    private let stop: StopSignal?
    private var acks: Acknowledger?
    private(set) var seen = 0
    private(set) var hasReachedEnd = false

    /// `counted` names the events that `--count` counts. Reading ends when nobody reads `file`, or else the output.
    init(
        _ invocation: Invocation, _ request: JSONObject, counting counted: [String] = ["update", "message"],
        into file: Output? = nil, stoppedBy stop: StopSignal? = nil
    ) throws {
        (self.counted, self.stop) = (counted, stop)
        output = file ?? invocation.output
        wanted = try invocation.positiveInteger(.count)
        deadline = try invocation.duration(.timeout).map { .now + $0 }
        link = try DaemonLink(invocation, flushing: output)
        try link.introduce()
        let reply = try link.ask(request).reply
        if request["consumer"] != nil { acks = Acknowledger(link: link, output: output, sub: reply["sub"] ?? .null) }
    }

    /// Waits until `pause` at most. A subscription that fails throws. A consumer must print each line before it asks
    /// for the next.
    mutating func next(until pause: Deadline? = nil) throws -> Step {
        guard seen != wanted, !hasReachedEnd, stop?.hasArrived != true else {
            try acks?.finish()
            return .finished
        }
        guard !output.isClosed else { throw Output.Closed() }
        guard let line = try link.lineAtHand() ?? awaitLine(until: pause) else {
            try output.checkStillRead()
            guard let deadline, deadline <= .now else { return .quiet }
            try acks?.finish()
            guard let wanted else { return .finished }
            throw Failure(.failed, "the time ran out after \(seen) of \(wanted). 'rtctl doctor' may say why.")
        }
        if line.isPlainlyData {
            seen += 1
        } else {
            let event = try line.parsed()
            if event["event"] == nil, acks != nil {
                try acks?.received(reply: event, in: line)
                return .quiet
            }
            if event["event"] == "subscription", event["state"] == "failed" {
                throw Failure(error: event["error"], line: line)
            }
            if counted.contains(event.string("event")) { seen += 1 }
            hasReachedEnd = event["event"] == "end"
        }
        try acks?.willPrint(line)
        return .event(line)
    }

    private mutating func awaitLine(until pause: Deadline?) throws -> SocketLine? {
        try acks?.acknowledge()
        let limit = pause.map { min($0, deadline ?? $0) } ?? deadline
        return try link.nextLine(until: limit, or: [output.hangUp] + (stop.map { [$0.readable] } ?? []))
    }

    mutating func readAll(_ body: (SocketLine) throws -> Void) throws {
        while true {
            switch try next() {
            case .event(let line): try body(line)
            case .quiet: continue
            case .finished: return
            }
        }
    }
}
