import ProxyProtocol
import UpstreamAPI

/// Sends `constrain`, one at a time since requests may overtake one another.
///
/// TLCP has no ping, so `ping` is a `constrain` that repeats the current limit: any answer is a round trip.
final class BandwidthControl {
    private struct Ping {
        let operation: OperationID
        let deadline: Instant
    }

    private let connection: Connection
    private let requests: RequestChannel
    private var context: any UpstreamContext { connection.context }
    private var isLimitChanged = false
    private var waiting: [Ping] = []
    private var travelling: [Ping] = []
    private var sentAt = Instant(microseconds: 0)
    private(set) var deadline: Instant?
    var pingCount: Int { waiting.count + travelling.count }

    init(connection: Connection, requests: RequestChannel) {
        self.connection = connection
        self.requests = requests
    }

    /// Whether the server may not have the current limit.
    var isUnsettled: Bool { isLimitChanged || requests.ledger.isOpen(.constrain) }

    func limitChanged() {
        // A session that is being created has asked for the old limit.
        isLimitChanged = connection.session != nil || connection.binder.isBinding
        sendNext()
    }

    func ping(_ operation: Operation, isServerWaking: Bool) throws(ProxyError) {
        var arguments = operation.arguments
        let due = context.now + (try arguments.positiveDuration("timeout") ?? .seconds(10))
        try arguments.finish()
        if !isServerWaking, let error = connection.unavailability { throw error }
        waiting.append(Ping(operation: operation.id, deadline: due))
        deadline = earlier(deadline, due)
        sendNext()
    }

    func sendNext() {
        guard isLimitChanged || !waiting.isEmpty, connection.session != nil, !requests.ledger.isOpen(.constrain) else {
            return
        }
        let limit = connection.options.requestedMaxBandwidth.map(Form.decimal) ?? "unlimited"
        requests.ledger.submit(.constrain, ["LS_op": "constrain", "LS_requested_max_bandwidth": limit])
        (travelling, waiting, isLimitChanged, sentAt) = (waiting, [], false, context.now)
    }

    func answered(_ fault: ServerFault?) {
        if let fault, travelling.isEmpty {
            let error = fault.requestError(server: connection.serverName, what: "the bandwidth limit")
            context.log(.warning, .session, error.message)
        }
        let roundTrip = JSON(milliseconds: context.now - sentAt)
        for ping in travelling { context.report(.reply(ping.operation, members: ["rtt": roundTrip])) }
        travelling = []
        deadline = waiting.map(\.deadline).min()
        sendNext()
    }

    func abortPings() {
        fail(ProxyError(.notConnected, "the session with \(connection.serverName) ended before it answered")) { _ in
            true
        }
    }

    func wake() {
        guard let deadline, deadline <= context.now else { return }
        fail(ProxyError(.timeout, "\(connection.serverName) did not answer the ping in time")) {
            $0.deadline <= context.now
        }
    }

    private func fail(_ error: ProxyError, where matches: (Ping) -> Bool) {
        for ping in travelling + waiting where matches(ping) { context.report(.reply(ping.operation, error: error)) }
        travelling.removeAll(where: matches)
        waiting.removeAll(where: matches)
        deadline = (travelling + waiting).map(\.deadline).min()
    }
}
