import ProxyProtocol

/// `rtctl send -`: sends the lines of standard input, and reports their outcomes in the same order.
///
/// After a failure it sends no more, and waits for the outcomes of the lines that are in flight.
struct LineSender {
    private let invocation: Invocation
    private let request: JSONObject
    private let daemon: StandingRequest
    /// With many lines in flight, Ctrl-C must not leave the user guessing which.
    private let stop: StopSignal?
    private var input = InputLines()
    private var window: SendWindow

    init(_ invocation: Invocation, _ request: JSONObject) throws {
        (self.invocation, self.request) = (invocation, request)
        window = SendWindow(size: try invocation.positiveInteger(.window) ?? 1)
        daemon = try StandingRequest(invocation, ["op": "ping"])
        // A daemon that turns the connection away says so without an id, which must not leave many lines in doubt.
        if window.needsIDs { try daemon.link?.introduce() }
        stop = window.needsIDs ? StopSignal() : nil
    }

    mutating func run() throws {
        while wantsInput || !window.isEmpty {
            if stop?.hasArrived == true {
                takeReplies(waiting: false)
                window.interrupt()
            } else if wantsInput, sendNextLine() {
                // A failure that has arrived already must stop the next line.
                takeReplies(waiting: false)
            } else if window.awaitsReply {
                takeReplies(waiting: true)
            } else if wantsInput {
                input.wait(or: stop?.readable)
            }
            try report()
        }
        if let status = window.exitStatus { throw Failure(status, "no line after line \(window.lastNumber) was sent") }
    }

    private var wantsInput: Bool { window.takesMore && !input.isFinished }

    /// False if the input has no line yet.
    private mutating func sendNextLine() -> Bool {
        do {
            guard let text = try input.next() else { return false }
            var request = request + ["data": try invocation.payload(text)]
            if window.needsIDs { request["id"] = JSON(input.number) }
            window.sent(line: input.number, size: try write(request))
        } catch {
            var failure = Failure(error)
            if failure.status == .usage { failure.status = .failed }
            window.couldNotSend(line: input.number, failure)
        }
        return true
    }

    /// Returns the request's size. With `--reconnect`, a line that the daemon did not get waits for its return.
    private func write(_ request: JSONObject) throws -> Int {
        while true {
            if let size = daemon.link?.write(request) { return size }
            guard !window.awaitsReply, let link = daemon.link else { throw DaemonLink.gone }
            try daemon.giveUpConnection(because: link.refusal())
            _ = try daemon.awaitReturn(unless: stop)
        }
    }

    /// Waiting also ends when there is more input to send.
    private mutating func takeReplies(waiting: Bool) {
        guard let link = daemon.link else { return }
        do {
            let others = [wantsInput ? input.readable : nil, stop?.readable].compactMap { $0 }
            if waiting, let line = try link.nextLine(or: others) { try take(line) }
            while window.awaitsReply, let line = link.arrivedLine() { try take(line) }
        } catch {
            window.lostDaemon()
        }
    }

    private mutating func take(_ line: SocketLine) throws {
        let reply = try line.parsed()
        if reply["event"] == nil, reply["more"] != true { window.replied((line, reply)) }
    }

    private mutating func report() throws {
        while let (number, outcome) = window.takeOutcome() {
            do {
                try Messages.show(outcome.get(), for: invocation)
            } catch {
                var failure = Failure(error)
                window.stop(because: failure)
                if case .success = outcome { failure.message = "its outcome is ok, but rtctl \(failure.message)" }
                failure.message = "line \(number): \(failure.message)"
                guard window.isEmpty else {
                    failure.report(to: invocation.output, asJSON: invocation.format == .json)
                    continue
                }
                failure.message += "; no later line was sent"
                failure.status = window.exitStatus ?? failure.status
                throw failure
            }
        }
    }
}
