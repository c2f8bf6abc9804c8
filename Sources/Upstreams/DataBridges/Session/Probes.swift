import ProxyProtocol
import UpstreamAPI

/// Round trips to the router. The answer repeats the probe's time, which is how the two are matched.
final class Probes {
    private struct Probe {
        let stamp: Int
        let sentAt: Instant
        let deadline: Instant
        let operation: OperationID?
        let completion: ((ProxyError?) -> Void)?
    }

    private(set) var lastRoundTrip: JSON = .null
    private let connection: Connection
    private var context: any UpstreamContext { connection.context }
    private var open = Deque<Probe>()

    init(connection: Connection) { self.connection = connection }

    var pingCount: Int { open.count { $0.operation != nil } }
    var deadline: Instant? { open.first?.deadline }

    /// Returns the probe's time, which no other open probe has. An app's ping is paced like its other requests.
    /// One with a `completion` is no measurement, since it may wait behind many messages.
    @discardableResult func send(for operation: OperationID? = nil, completion: ((ProxyError?) -> Void)? = nil) -> Int {
        let stamp = max(context.wallTime, (open.last?.stamp ?? 0) + 1)
        let deadline = context.now + connection.settings.connectionTimeout
        open.append(
            Probe(stamp: stamp, sentAt: context.now, deadline: deadline, operation: operation, completion: completion))
        connection.send(Message(kind: .system, subject: "rttping", time: stamp), paced: operation != nil)
        return stamp
    }

    func answered(_ pong: Message) {
        while let probe = open.first, let stamp = pong.time, probe.stamp <= stamp {
            open.popFirst()
            if let completion = probe.completion {
                completion(nil)
                continue
            }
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
        let probe = open.popFirst()
        probe?.completion?(error)
        if let operation = probe?.operation { context.report(.reply(operation, error: error)) }
    }
}
