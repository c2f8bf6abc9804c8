import ProxyProtocol
import RTProxyClient

/// Acknowledges the lines of `subscribe --consumer`, once they have been written out.
struct Acknowledger {
    private let output: Output
    private var sub: JSON
    private var pace = AckPace()
    private var place = ConsumerPlace()

    init(output: Output, sub: JSON?) { (self.output, self.sub) = (output, sub ?? .null) }

    mutating func reconnected(sub: JSON?) {
        (self.sub, pace) = (sub ?? .null, AckPace())
        place.connected()
    }

    /// False for a line that an earlier connection has given. Any other must be in the output's buffer by the next
    /// call of any method.
    mutating func admit(_ delivery: Delivery) -> Bool {
        guard place.isNew(delivery) else { return false }
        place.wasHandled(delivery)
        return true
    }

    mutating func acknowledge(on link: DaemonLink, isLast: Bool = false) throws {
        try output.flush()
        guard !output.isClosed else { throw Output.Closed() }
        guard let cursor = place.unsent, isLast || pace.allowsAck(at: .now) else { return }
        try link.send(["id": cursor.json, "op": "ack", "sub": sub, "cursor": cursor.json])
        pace.sent(at: .now)
        place.unsent = nil
    }

    mutating func received(reply: JSON, in line: SocketLine) throws {
        pace.answered()
        // A stream that has started anew does not know the cursor, and will not give its event again.
        guard reply["ok"] != true, reply["error"]?["code"] != "bad_request" else {
            return place.wasConfirmed(reply.string("id"))
        }
        var failure = Failure(error: reply["error"], line: line)
        failure.message = "the last lines were not acknowledged, and will come again: " + failure.message
        throw failure
    }

    /// Returns once all that was printed is acknowledged on disk. Events that come meanwhile are left for the next run.
    mutating func finish(on link: DaemonLink?) throws {
        let doubt = "the last lines are not acknowledged yet, and may come again."
        guard let link else {
            if place.isConfirmed { return }
            throw Failure(.unreachable, "rtproxyd is away, so " + doubt)
        }
        try acknowledge(on: link, isLast: true)
        let deadline = Deadline.now + DaemonLink.patience
        while pace.unanswered > 0 {
            guard let line = try link.nextLine(until: deadline) else { throw Failure(.failed, doubt) }
            guard !line.isPlainlyData, case let reply = try line.parsed(), reply["event"] == nil else { continue }
            try received(reply: reply, in: line)
        }
    }
}
