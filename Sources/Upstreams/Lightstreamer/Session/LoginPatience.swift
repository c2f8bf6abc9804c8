import UpstreamAPI

/// Decides whether a refused `create_session` may pass with time, and when to try again.
///
/// An adapter that allows one session a user refuses with a code of its own, and the session that it counts may be
/// ours: one whose greeting was lost, or one that has ended without the adapter having heard yet.
struct LoginPatience: Codable, Equatable {
    enum Verdict: Equatable {
        case retry(after: Duration, isFirst: Bool)
        /// Keep trying, with the long pause that protects the account.
        case pause
        /// Nothing suggests that the refusal will pass.
        case stands
    }

    /// A server keeps a session for about 13 s after it has noticed that the client is gone, which can take longer.
    private static let orphanLifetime = Duration.seconds(60)
    private static let endedSessionLifetime = Duration.milliseconds(1500)
    /// With the default `retryDelay`, this many retries take about a minute.
    private static let quickRetries: UInt8 = 8

    private var isRequestOpen = false
    private var hasLeftOrphan = false
    private var ownSessionCountsUntil: Instant?
    private var lastRequestAt: Instant?
    private var retries: UInt8 = 0
    private var secondTryAt: Instant?

    var mayHaveOrphan: Bool { isRequestOpen || ownSessionCountsUntil != nil }

    mutating func requestWasSent(at now: Instant) {
        if isRequestOpen { sessionWasAbandoned(at: now) }
        (isRequestOpen, lastRequestAt) = (true, now)
    }

    mutating func requestMadeNoSession() { isRequestOpen = false }

    mutating func sessionWasAbandoned(at now: Instant, isOfThisLogin: Bool = true) {
        if isOfThisLogin { hasLeftOrphan = true }
        extend(to: now + Self.orphanLifetime)
    }

    mutating func sessionEnded(at now: Instant) { extend(to: now + Self.endedSessionLifetime) }

    /// `isAdapters` is for a code of 0 or below, which is the only kind that a session of ours can cause.
    mutating func refused(isAdapters: Bool, hasWorked: Bool, retryDelay: Duration, chance: Double) -> Verdict {
        let mayPass = hasWorked || (isAdapters && hasLeftOrphan)
        let mayBeOwn = isAdapters && ownSessionCountsUntil.map { lastRequestAt ?? $0 < $0 } == true
        guard mayBeOwn || (mayPass && retries < Self.quickRetries) else { return mayPass ? .pause : .stands }
        retries = min(retries, .max - 1) + 1
        let backoff = Backoff(first: max(retryDelay / 8, .milliseconds(10)), cap: .seconds(32), jitter: 0.1)
        return .retry(after: backoff.delay(attempt: Int(retries), chance: chance), isFirst: retries == 1)
    }

    /// A process that was stopped, or killed outside systemd, leaves no crash note of its session. So a refusal that stands
    /// is still tried once more, when such a session must be over. An attempt before then, as after a reload, does not count.
    mutating func takeSecondTry(now: Instant) -> Instant? {
        let due = secondTryAt ?? now + Self.orphanLifetime
        secondTryAt = due
        return lastRequestAt ?? now < due ? due : nil
    }

    private mutating func extend(to end: Instant) { ownSessionCountsUntil = max(ownSessionCountsUntil ?? end, end) }
}
