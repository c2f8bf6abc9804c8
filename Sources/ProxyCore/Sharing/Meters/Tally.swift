import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// What has become of a send, as metrics count it.
public enum SendOutcome: String, CaseIterable {
    case sent, refused, unknown
    case notSent = "not_sent"

    public init(error: ProxyError?) {
        self =
            switch error?.code {
            case nil: .sent
            case .refused?: .refused
            case .outcomeUnknown?: .unknown
            default: .notSent
            }
    }
}

/// Counts one server's gaps, failed subscriptions and sends.
public final class Tally {
    /// The keys are text, so that a release can read the state of one that knows more of them.
    public struct State: Codable {
        fileprivate var gaps: [String: Int] = [:]
        fileprivate var sends: [String: Int] = [:]
        fileprivate var durableSends: [String: Int] = [:]
        fileprivate var failedSubscriptions = 0
    }

    /// Ably tells of a lost session channel by channel, as each is attached again.
    private static let timeToLearnOfLostSession = Duration.seconds(60)

    var state = State()
    private let environment: Environment
    /// When each kind of gap was last reported.
    private var lastTurns: [GapReason: Int] = [:]
    private var lostSessions: [GapReason: Instant] = [:]

    init(environment: Environment) { self.environment = environment }

    public var failedSubscriptions: Int { state.failedSubscriptions }
    public func gaps(_ reason: GapReason) -> Int { state.gaps[reason.rawValue] ?? 0 }

    public func sends(_ outcome: SendOutcome, durable: Bool) -> Int {
        (durable ? state.durableSends : state.sends)[outcome.rawValue] ?? 0
    }

    public func countFailedSubscription() { state.failedSubscriptions &+= 1 }

    public func countSend(_ outcome: SendOutcome, durable: Bool) {
        if durable {
            state.durableSends[outcome.rawValue, default: 0] &+= 1
        } else {
            state.sends[outcome.rawValue, default: 0] &+= 1
        }
    }

    /// A loss that is reported from now on is another session's.
    public func noteChangeOfState() { lostSessions = [:] }

    /// Call it where a loss becomes known. Each feed that the loss touches reports it, and it counts once.
    public func countGap(_ reason: GapReason) {
        guard lastTurns.updateValue(environment.turn, forKey: reason) != environment.turn else { return }
        if reason == .reconnect || reason == .restart {
            if let counted = lostSessions[reason], environment.now - counted < Self.timeToLearnOfLostSession { return }
            lostSessions[reason] = environment.now
        }
        state.gaps[reason.rawValue, default: 0] &+= 1
    }
}
