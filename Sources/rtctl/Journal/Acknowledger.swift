import ProxyProtocol
import RTProxyClient

/// Acknowledges the lines of `subscribe --consumer`, once they have been written out.
struct Acknowledger {
    private let link: DaemonLink
    private let output: Output
    private let sub: JSON
    private var pace = AckPace()
    /// The last line that was printed and whose cursor has not been looked at. Most are covered by a later one.
    private var printed: SocketLine?
    private var unsent: JSON?

    init(link: DaemonLink, output: Output, sub: JSON) { (self.link, self.output, self.sub) = (link, output, sub) }

    /// The line will be in the output's buffer by the next call of any method.
    mutating func willPrint(_ line: SocketLine) throws {
        if !line.isPlainlyData {
            try takeCursor()
            // A state needs no ack, and one would also cover a gap that follows with the same cursor.
            guard try line.parsed()["event"] != "subscription" else { return }
        }
        printed = line
    }

    mutating func acknowledge(isLast: Bool = false) throws {
        try output.flush()
        guard !output.isClosed else { throw Output.Closed() }
        try takeCursor()
        guard let cursor = unsent, isLast || pace.allowsAck(at: .now) else { return }
        try link.send(["op": "ack", "sub": sub, "cursor": cursor])
        pace.sent(at: .now)
        unsent = nil
    }

    mutating func received(reply: JSON, in line: SocketLine) throws {
        pace.answered()
        guard reply["ok"] != true else { return }
        var failure = Failure(error: reply["error"], line: line)
        failure.message = "the last lines were not acknowledged, and will come again: " + failure.message
        throw failure
    }

    /// Returns once all that was printed is acknowledged on disk. Events that come meanwhile are left for the next run.
    mutating func finish() throws {
        try acknowledge(isLast: true)
        let deadline = Deadline.now + DaemonLink.patience
        while pace.unanswered > 0 {
            guard let line = try link.nextLine(until: deadline) else {
                throw Failure(.failed, "the last lines are not acknowledged yet, and may come again.")
            }
            guard !line.isPlainlyData, case let reply = try line.parsed(), reply["event"] == nil else { continue }
            try received(reply: reply, in: line)
        }
    }

    private mutating func takeCursor() throws { unsent = try printed.take()?.parsed()["cursor"] ?? unsent }
}
