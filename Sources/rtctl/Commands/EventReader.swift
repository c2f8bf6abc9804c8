import ProxyProtocol

/// Reads the events of a subscription or a watch until `--count` or `--timeout` ends it.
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
    private var seen = 0

    /// `counted` names the events that `--count` counts. Reading ends when nobody reads `file`, or else the output.
    init(
        _ invocation: Invocation, _ request: JSONObject, counting counted: [String] = ["update", "message"],
        into file: Output? = nil
    ) throws {
        self.counted = counted
        output = file ?? invocation.output
        wanted = try invocation.positiveInteger(.count)
        deadline = try invocation.duration(.timeout).map { .now + $0 }
        link = try DaemonLink(invocation, flushing: output)
        try link.introduce()
        try link.ask(request)
    }

    /// Waits until `pause` at most. A subscription that fails throws.
    mutating func next(until pause: Deadline? = nil) throws -> Step {
        guard seen != wanted else { return .finished }
        guard !output.isClosed else { throw Output.Closed() }
        let limit = pause.map { min($0, deadline ?? $0) } ?? deadline
        guard let line = try link.nextLine(until: limit, or: [output.hangUp]) else {
            try output.checkStillRead()
            guard let deadline, deadline <= .now else { return .quiet }
            guard let wanted else { return .finished }
            throw Failure(.failed, "the time ran out after \(seen) of \(wanted). 'rtctl doctor' may say why.")
        }
        if line.isPlainlyData {
            seen += 1
        } else {
            let event = try line.parsed()
            if event["event"] == "subscription", event["state"] == "failed" {
                throw Failure(error: event["error"], line: line)
            }
            if counted.contains(event.string("event")) { seen += 1 }
        }
        return .event(line)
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
