import ProxyProtocol
import UpstreamAPI

/// Round trips to the router. The answer repeats the probe's time, which is how the two are matched.
final class Probes {
    private struct Probe {
        let stamp: Int
        let sentAt: Instant
        let deadline: Instant
        let operation: OperationID?
    }

    private(set) var lastRoundTrip: JSON = .null
    private let context: any UpstreamContext
    private var open = Deque<Probe>()

    init(context: any UpstreamContext) { self.context = context }

    var pingCount: Int { open.count { $0.operation != nil } }
    var deadline: Instant? { open.first?.deadline }

    /// Returns the message to send now. Its `time` is unlike that of any other open probe.
    func start(for operation: OperationID?, timeout: Duration) -> Message {
        let stamp = max(context.wallTime, (open.last?.stamp ?? 0) + 1)
        open.append(Probe(stamp: stamp, sentAt: context.now, deadline: context.now + timeout, operation: operation))
        return Message(kind: .system, subject: "rttping", time: stamp)
    }

    func answered(_ pong: Message) {
        while let probe = open.first, let stamp = pong.time, probe.stamp <= stamp {
            open.popFirst()
            lastRoundTrip = JSON(milliseconds: context.now - probe.sentAt)
            context.report(.property(name: "rtt", value: lastRoundTrip))
            if let operation = probe.operation { context.report(.reply(operation, members: ["rtt": lastRoundTrip])) }
        }
    }

    func wake() {
        while let probe = open.first, probe.deadline <= context.now {
            failFirst(ProxyError(.timeout, "the router did not answer the ping within connectionTimeout"))
        }
    }

    func sessionLost() {
        let cause = VendorError.disconnected("DBLIB_RTTPING")
        while !open.isEmpty { failFirst(cause.error(.notConnected, "the session ended before the router answered")) }
    }

    private func failFirst(_ error: ProxyError) {
        if let operation = open.popFirst()?.operation { context.report(.reply(operation, error: error)) }
    }
}
