import Glibc
import ProxyProtocol
import RTProxyClient

/// A request whose effect lasts as long as its connection, such as a subscription. With `--reconnect` it is made again
/// when the daemon has gone, by the rules of the client libraries: the first attempt may fail, and no later one gives up.
final class StandingRequest {
    enum News {
        case line(SocketLine)
        case lost
        case back(DaemonLink.Answer)
    }

    /// What to ask on the next connection.
    var request: JSONObject
    /// Nil while the daemon is away.
    private(set) var link: DaemonLink?

    private let invocation: Invocation
    private let output: Output
    /// A connection that has yet to get its reply.
    private var attempt: DaemonLink?
    private var isLossUntold = false
    private var backoff = Backoff()
    private var retryAt = Deadline.now
    private var connectedAt = Deadline.now
    private var inUseSince: Deadline?

    /// It flushes `file`, or else the invocation's output, before it waits.
    init(_ invocation: Invocation, _ request: JSONObject, flushing file: Output? = nil) throws {
        (self.invocation, self.request, output) = (invocation, request, file ?? invocation.output)
        link = try DaemonLink(invocation, flushing: output)
    }

    /// The first attempt.
    func start(patience: Duration? = DaemonLink.patience) throws -> DaemonLink.Answer {
        guard let link else { throw DaemonLink.gone }
        try link.introduce()
        return try link.ask(request, patience: patience)
    }

    /// Nil at `deadline`, when one of `others` is ready, and sometimes sooner.
    func next(until deadline: Deadline? = nil, or others: @autoclosure () -> [pollfd] = []) throws -> News? {
        do {
            if let link { return try link.nextLine(until: deadline, or: others()).map(News.line) }
            if exchange(&isLossUntold, with: false) { return .lost }
            return try tryAgain(until: deadline, or: others())
        } catch let failure as Failure {
            try giveUpConnection(because: failure)
            return nil
        }
    }

    /// Throws the failure, unless a new connection is wanted and may cure it.
    func giveUpConnection(because failure: Failure) throws {
        inUseSince = failure.code == .inUse ? inUseSince ?? .now : nil
        let mayBeFreed = inUseSince.map { .now < $0 + Backoff.patience } == true
        // After a timeout nothing has been sent, so asking again is safe.
        let isPassing = failure.status == .unreachable || failure.code.map(Backoff.isPassing) == true
        guard invocation.has(.reconnect), isPassing || mayBeFreed || failure.code == .timeout else { throw failure }
        if link != nil {
            isLossUntold = true
            if connectedAt + Backoff.patience < .now { backoff = Backoff() }
        }
        (link, attempt, retryAt) = (nil, nil, .now + backoff.next())
    }

    /// After `giveUpConnection`, the reply on a new one.
    func awaitReturn(unless stop: StopSignal? = nil) throws -> DaemonLink.Answer {
        while stop?.hasArrived != true {
            if case .back(let answer) = try next(or: stop.map { [$0.readable] } ?? []) { return answer }
        }
        throw DaemonLink.gone
    }

    private func tryAgain(until deadline: Deadline?, or others: [pollfd]) throws -> News? {
        guard let attempt else {
            try output.flush()
            var others = others
            DaemonLink.wait(for: &others, until: min(deadline ?? retryAt, retryAt))
            guard retryAt <= .now else { return nil }
            // systemd takes connections for a daemon that is not there yet, so nothing here waits for a reply.
            let fresh = try DaemonLink(invocation, flushing: output)
            // If a write fails, the next read says why.
            for line in [fresh.introduction + ["id": "hello"], request] { _ = fresh.write(line) }
            attempt = fresh
            return nil
        }
        guard let line = try attempt.nextLine(until: deadline, or: others), case let reply = try line.parsed(),
            reply["event"] == nil, reply["id"] != "hello"
        else { return nil }
        guard reply["ok"] == true else { throw Failure(error: reply["error"], line: line) }
        (link, self.attempt, connectedAt, inUseSince) = (attempt, nil, .now, nil)
        return .back((line, reply))
    }
}
