import ProxyProtocol
import UpstreamAPI

/// Finds out whether durable sends have reached the router. It acknowledges no message, but reads in order, so the
/// answer to one ping stands for all that were written before it.
final class Receipts {
    /// Pings use up the send rate, so while that holds more sends back, those of this long share one.
    private static let longestWait = Duration.milliseconds(500)

    private let tracker: RequestQueue.Tracker
    private let probes: Probes
    /// Written, with no ping behind them yet.
    private var operations: [OperationID] = []
    private var firstWrittenAt: Instant?

    init(tracker: RequestQueue.Tracker, probes: Probes) { (self.tracker, self.probes) = (tracker, probes) }

    func noteWritten(_ operation: OperationID, at now: Instant) {
        operations.append(operation)
        firstWrittenAt = firstWrittenAt ?? now
    }

    /// When to `ask`. Even a time that has passed lets the other sends of this turn come first.
    func deadline(whileMoreWait: Bool) -> Instant? {
        firstWrittenAt.map { whileMoreWait ? $0 + Self.longestWait : $0 }
    }

    func ask() {
        firstWrittenAt = nil
        let unsettled = exchange(&operations, with: []).filter { tracker[$0] != nil }
        guard !unsettled.isEmpty else { return }
        probes.send { [tracker] failure in
            for operation in unsettled {
                if let failure {
                    tracker.giveUp(operation, because: failure)
                } else {
                    tracker.answer(operation, with: JSONObject("acknowledged", false))
                }
            }
        }
    }
}
