import Codecs
import ProxyProtocol
import UpstreamAPI

/// Picks the best transport that the configuration, the session limit and this network allow.
final class TransportChoice {
    struct State: Codable {
        /// The transports that have proved useless on this network, or too fast for it.
        fileprivate var ruledOut: [Transport] = []
        /// The session limit's USE-POLLING applies to this session.
        var isHeldToPolling = false
    }

    private static let slowestForcedPolling = Duration.seconds(1)
    /// A session that is lost this soon after its stream ran late is followed by one that polls.
    private static let lagMemory = Duration.seconds(600)

    var state = State()
    var forced: ForcedTransport?
    /// The transport of the last bind; nil from a preflight until a bind has got through.
    var proven: Transport?
    private var laggedAt: Instant?
    private let context: any UpstreamContext

    init(forced: ForcedTransport?, context: any UpstreamContext) { (self.forced, self.context) = (forced, context) }

    var best: Transport { state.isHeldToPolling ? .httpPolling : Transport.best(forced: forced, but: state.ruledOut) }
    var shortestPause: Duration { state.isHeldToPolling ? Self.slowestForcedPolling : .zero }

    func pollingInterval(_ options: Options) -> Duration { max(options.pollingInterval, shortestPause) }

    /// Asks the session limit for the best transport. Returns an error if it allows no connection.
    func claimSlot(at address: WebAddress?) -> ProxyError? {
        guard let claim = address.flatMap(best.slot) else {
            context.releaseSlot()
            return nil
        }
        switch context.claimSlot(claim) {
        case .granted: break
        case .usePolling: state.isHeldToPolling = true
        case .blocked(let error): return error
        }
        return nil
    }

    func failed(_ transport: Transport) {
        if transport.usesWebSocket { ruleOut(\.usesWebSocket) }
        if transport == .httpStreaming { ruleOut { $0 == .httpStreaming } }
    }

    func fellBehind() {
        ruleOut { !$0.isPolling }
        laggedAt = context.now
    }

    func forgetFailures() { state.ruledOut = [] }
    func forgetLag() { laggedAt = nil }

    func sessionEnded() {
        (state.ruledOut, proven) = ([], nil)
        if let laggedAt, context.now - laggedAt < Self.lagMemory { ruleOut { !$0.isPolling } }
    }

    private func ruleOut(_ isUseless: (Transport) -> Bool) {
        state.ruledOut = Transport.allCases.filter { isUseless($0) || state.ruledOut.contains($0) }
    }
}
