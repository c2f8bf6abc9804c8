import ProxyProtocol
import RTProxyClient

/// Reads the events of a subscription or a watch until `--count`, `--timeout`, `--until` or a signal ends it.
final class EventReader {
    enum Step {
        case event(SocketLine)
        case quiet, finished
    }

    private let daemon: StandingRequest
    private let output: Output
    private let counted: [String]
    private let wanted: Int?
    private let deadline: Deadline?
    private let stop: StopSignal?
    private var sub: JSON?
    private var acks: Acknowledger?
    /// Only with `--reconnect`, since it takes a look into every line.
    private var resume: Resume?
    private var notices: ArraySlice<Event> = []
    private var scanner = JSONScanner()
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
        resume = invocation.has(.reconnect) ? Resume(request) : nil
        daemon = try StandingRequest(invocation, request, flushing: output)
        sub = try daemon.start().reply["sub"]
        if request["consumer"] != nil { acks = Acknowledger(output: output, sub: sub) }
    }

    /// Waits until `pause` at most. A subscription that fails throws. A consumer must print each line before it asks
    /// for the next.
    func next(until pause: Deadline? = nil) throws -> Step {
        guard seen != wanted, !hasReachedEnd, stop?.hasArrived != true else {
            try acks?.finish(on: daemon.link)
            return .finished
        }
        guard !output.isClosed else { throw Output.Closed() }
        if let notice = notices.popFirst() { return .event(Notice.line(for: notice, sub: sub)) }
        do {
            if let line = try daemon.link?.lineAtHand() ?? awaitLine(until: pause) {
                return try admit(line) ? .event(line) : .quiet
            }
        } catch let failure as Failure where acks != nil {
            // A consumer also outlasts a failing disk.
            try daemon.giveUpConnection(because: failure)
        }
        try output.checkStillRead()
        guard let deadline, deadline <= .now, notices.isEmpty else { return .quiet }
        try acks?.finish(on: daemon.link)
        guard let wanted else { return .finished }
        throw Failure(.failed, "the time ran out after \(seen) of \(wanted). 'rtctl doctor' may say why.")
    }

    func readAll(_ body: (SocketLine) throws -> Void) throws {
        while true {
            switch try next() {
            case .event(let line): try body(line)
            case .quiet: continue
            case .finished: return
            }
        }
    }

    /// Whether the line is one to hand out.
    private func admit(_ line: SocketLine) throws -> Bool {
        var isCounted = true
        if !line.isPlainlyData {
            let event = try line.parsed()
            if event["event"] == nil, acks != nil {
                try acks?.received(reply: event, in: line)
                return false
            }
            if event["event"] == "subscription", event["state"] == "failed" {
                throw Failure(error: event["error"], line: line)
            }
            isCounted = counted.contains(event.string("event"))
            hasReachedEnd = event["event"] == "end"
        }
        if acks != nil || resume != nil, let delivery = try line.scan(with: &scanner, Delivery.init(reading:)) {
            guard acks?.admit(delivery) != false else { return false }
            // The daemon knows a consumer's place.
            if acks == nil { resume?.delivered(delivery) }
        }
        if isCounted { seen += 1 }
        return true
    }

    private func awaitLine(until pause: Deadline?) throws -> SocketLine? {
        if let link = daemon.link { try acks?.acknowledge(on: link) }
        let limit = pause.map { min($0, deadline ?? $0) } ?? deadline
        switch try daemon.next(until: limit, or: [output.hangUp] + (stop.map { [$0.readable] } ?? [])) {
        case .line(let line): return line
        case .lost: if let resume { (daemon.request, notices) = (resume.request, [resume.lossNotice]) }
        case .back(let answer):
            sub = answer.reply["sub"]
            acks?.reconnected(sub: sub)
            notices = resume?.resumed()[...] ?? []
        case nil: break
        }
        return nil
    }
}
