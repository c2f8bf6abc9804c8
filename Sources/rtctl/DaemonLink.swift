import Glibc
import ProxyProtocol
import RTProxyClient

typealias Deadline = ContinuousClock.Instant

/// A blocking connection to the daemon. `ask` and `act` have one request under way at a time, and so need no ids.
final class DaemonLink {
    typealias Answer = (line: SocketLine, reply: JSON)

    /// How long a request that needs no upstream may take before the daemon counts as unreachable.
    static let patience = Duration.seconds(20)
    static let goneBeforeReply = Failure(
        .outcomeUnknown, "rtproxyd went away before its reply, so the outcome is unknown.")
    static let gone = Failure(
        .unreachable, "rtproxyd closed the connection. See 'systemctl status rtproxyd' and its log.")

    let descriptor: Int32
    private let invocation: Invocation
    private let output: Output
    private var lines = LineBuffer()
    private var hasEnded = false

    /// It flushes `file`, or else the invocation's output, before it waits.
    init(_ invocation: Invocation, flushing file: Output? = nil) throws {
        self.invocation = invocation
        output = file ?? invocation.output
        do {
            descriptor = try UnixSocket.connect(to: invocation.socketPath)
        } catch {
            throw Failure(.unreachable, error.message)
        }
    }

    deinit { close(descriptor) }

    func send(_ request: JSONObject) throws { if write(request) == nil { throw refusal() } }

    /// Returns the size of the request, or nil if the daemon has gone and did not get it.
    func write(_ request: JSONObject) -> Int? {
        let line = JSON.object(request).bytes + [UInt8(ascii: "\n")]
        var rest = line[...]
        while UnixSocket.write(&rest, to: descriptor) {
            if rest.isEmpty { return line.count }
            // The daemon stops reading from those who do not read from it.
            var wanted = [pollfd(fd: descriptor, events: Int16(POLLOUT | POLLIN), revents: 0)]
            Self.wait(for: &wanted, until: nil)
            read()
        }
        return nil
    }

    /// Why a write failed. A daemon that turns a connection away says why first.
    func refusal() -> Failure {
        (try? arrivedLine()?.parsed())?["error"]?["message"]?.string.map { Failure(.failed, $0) } ?? Self.gone
    }

    /// The next line, or nil once `deadline` has passed or one of `others` is ready.
    func nextLine(until deadline: Deadline? = nil, or others: @autoclosure () -> [pollfd] = []) throws -> SocketLine? {
        while true {
            if let line = lineAtHand() { return line }
            try output.flush()
            guard !hasEnded else { throw Self.gone }
            if let deadline, deadline <= .now { return nil }
            var wanted = [pollfd(readable: descriptor)] + others()
            Self.wait(for: &wanted, until: deadline)
            if wanted[0].revents != 0 { read() }
            if wanted.dropFirst().contains(where: { $0.revents != 0 }) { return nil }
        }
    }

    /// The next line if it has been read already.
    func lineAtHand() -> SocketLine? { lines.takeLine().map(SocketLine.init) }

    /// The next line if it has come already.
    func arrivedLine() -> SocketLine? {
        if let line = lineAtHand() { return line }
        read()
        return lineAtHand()
    }

    /// Sends a request and returns its successful reply. Parts and events that come first go to `other`.
    @discardableResult
    func ask(
        _ request: JSONObject, patience: Duration? = DaemonLink.patience,
        other: (SocketLine, JSON) throws -> Void = { _, _ in }
    ) throws -> Answer {
        try send(request)
        return try reply(until: patience.map { Deadline.now + $0 }, other: other)
    }

    private func reply(until deadline: Deadline?, other: (SocketLine, JSON) throws -> Void) throws -> Answer {
        while let line = try nextLine(until: deadline) {
            let answer = try line.parsed()
            if answer["event"] != nil || answer["more"] == true {
                try other(line, answer)
            } else if answer["ok"] == true {
                return (line, answer)
            } else {
                throw Failure(error: answer["error"], line: line)
            }
        }
        throw Failure(.unreachable, "rtproxyd does not answer. See 'systemctl status rtproxyd', or restart it.")
    }

    /// Asks for something that must not happen twice. Losing the daemon then leaves the outcome unknown.
    func act(_ request: JSONObject, other: (SocketLine, JSON) throws -> Void = { _, _ in }) throws
        -> Answer
    {
        try send(request)
        do {
            return try reply(until: nil, other: other)
        } catch let failure as Failure where failure.status == .unreachable {
            throw Self.goneBeforeReply
        }
    }

    /// Names this connection for `rtctl clients`.
    var introduction: JSONObject { ["op": "hello", "name": .string("rtctl \(invocation.command?.name ?? "")")] }

    func introduce() throws { try ask(introduction) }

    private func read() { if lines.read(from: descriptor) == .end { hasEnded = true } }

    static func wait(for wanted: inout [pollfd], until deadline: Deadline?) {
        let timeout = deadline.map { Int32(clamping: max(0, ($0 - .now).milliseconds) + 1) } ?? -1
        poll(&wanted, nfds_t(wanted.count), timeout)
    }
}

extension pollfd {
    init(readable descriptor: Int32) { self.init(fd: descriptor, events: Int16(POLLIN), revents: 0) }
}
