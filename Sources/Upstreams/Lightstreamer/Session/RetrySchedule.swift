import UpstreamAPI
import UpstreamSupport

/// When to try again after a failed attempt or a lost connection.
struct RetrySchedule {
    /// This many connections in a row may break within `retryDelay` before the retries slow down.
    private static let toleratedFlaps = 5
    private static let longestDelay = Duration.seconds(60)

    private var attemptStart = Instant(microseconds: 0)
    private var failures = 0
    private var flaps = 0

    mutating func attemptStarted(at now: Instant) { attemptStart = now }
    mutating func connected() { failures = 0 }

    mutating func afterFailedAttempt(now: Instant, options: Options, chance: Double) -> Instant {
        failures += 1
        return paced(attempt: failures, now: now, options: options, chance: chance)
    }

    mutating func afterLostConnection(now: Instant, options: Options, chance: Double) -> Instant {
        flaps = now - attemptStart < options.retryDelay ? flaps + 1 : 0
        return paced(attempt: flaps - Self.toleratedFlaps, now: now, options: options, chance: chance)
    }

    private func paced(attempt: Int, now: Instant, options: Options, chance: Double) -> Instant {
        let soonest = now + max(options.firstRetryMaxDelay * chance, .milliseconds(1))
        guard attempt > 0 else { return soonest }
        let backoff = Backoff(first: options.retryDelay, cap: Self.longestDelay, steadyAttempts: 10, jitter: 0.1)
        return max(attemptStart + backoff.delay(attempt: attempt, chance: chance), soonest)
    }
}
