import CoreSupport
import UpstreamAPI

/// The refusals of one subscription so far: when to try it again, and when to give it up.
struct RefusalHistory: Codable {
    /// For how long lasting refusals of what has worked are retried.
    private static let patience = Duration.seconds(15 * 60)
    private static let backoff = Backoff(first: .seconds(1), cap: .seconds(30))
    /// Refusals further apart than this are not one run: the subscription has worked, or the server was away.
    private static let longestBreak = Duration.seconds(60)

    private(set) var attempts = 0
    private var last: Instant?
    /// When the present run of lasting refusals began.
    private var lastingSince: Instant?

    /// Whether an error that should pass has come so often that it may lie in one item or field after all.
    var isPersistent: Bool { attempts >= 3 }

    mutating func note(_ refusal: FeedRetry.Refusal, at now: Instant) {
        if let last, now - last > Self.longestBreak { self = RefusalHistory() }
        attempts = min(max(attempts, 0), 1 << 30) + 1
        last = now
        lastingSince = refusal == .lasting ? lastingSince ?? now : nil
    }

    /// The backoff carries on, in case the server takes the subscription only to drop it again.
    mutating func noteConfirmation() { lastingSince = nil }

    /// Nil if it is time to give up.
    func nextDelay(in environment: Environment) -> Duration? {
        let left = lastingSince.map { $0 + Self.patience - environment.now }
        guard left.map({ $0 > .zero }) ?? true else { return nil }
        let delay = Self.backoff.delay(attempt: attempts, chance: environment.chance())
        return min(delay, left ?? delay)
    }
}
