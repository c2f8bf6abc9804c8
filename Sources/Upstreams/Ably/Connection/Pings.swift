import ProxyProtocol
import UpstreamAPI

/// Round trips, as for the `ping` operation. One HEARTBEAT is out at a time, so that no flood gets the connection closed.
final class Pings {
    typealias Completion = (_ members: JSONObject, _ error: ProxyError?) -> Void

    private struct Round {
        let id: String
        let sentAt: Instant
        let completions: [Completion]
    }

    private let connection: Connection
    private var environment: Environment { connection.environment }
    private var waiting: [Completion] = []
    private var round: Round?

    init(connection: Connection) { self.connection = connection }

    var count: Int { waiting.count + (round?.completions.count ?? 0) }
    var deadline: Instant? { round.map { $0.sentAt + environment.timeouts.request } }

    func start(_ operation: Operation) throws(ProxyError) {
        try operation.arguments.finish()
        guard connection.state.acceptsRequests else { throw connection.unavailable }
        roundTrip { [environment, id = operation.id] in environment.reply(id, $0, error: $1) }
    }

    /// The completion runs once the server has answered a HEARTBEAT sent after this call, and never inside it.
    func roundTrip(then: @escaping Completion) {
        waiting.append(then)
        sendNext()
    }

    func heard(_ heartbeat: Frame) {
        guard let round, heartbeat.fields["id"]?.string == round.id else { return }
        end(["rtt": JSON(milliseconds: environment.now - round.sentAt)], error: nil)
    }

    func wake() {
        guard let deadline, deadline <= environment.now else { return }
        end(error: ProxyError(.timeout, "\(environment.name) did not answer within realtimeRequestTimeout"))
    }

    func connectionChanged() {
        guard connection.state.acceptsRequests else { return failAll(connection.unavailable) }
        if connection.state == .connected { sendNext() } else { end(error: connection.unavailable) }
    }

    func failAll(_ error: ProxyError) {
        let completions = (round.take()?.completions ?? []) + waiting
        waiting = []
        for completion in completions { completion([:], error) }
    }

    private func end(_ members: JSONObject = [:], error: ProxyError?) {
        for completion in round.take()?.completions ?? [] { completion(members, error) }
        sendNext()
    }

    private func sendNext() {
        guard round == nil, !waiting.isEmpty, connection.state == .connected else { return }
        let id = String(environment.context.random(), radix: 36)
        (round, waiting) = (Round(id: id, sentAt: environment.now, completions: waiting), [])
        connection.write(Frame(.heartbeat, ["id": JSON(id)]))
    }
}
