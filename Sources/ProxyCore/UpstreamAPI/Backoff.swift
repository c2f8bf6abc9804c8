/// Capped, jittered waits between attempts.
public struct Backoff: Equatable, Sendable, Codable {
    public var first: Duration
    public var cap: Duration
    public var factor: Double
    /// How many attempts wait `first` before the waits start to grow.
    public var steadyAttempts: Int
    /// The share of a wait that chance may take off, so that many daemons do not return in step.
    public var jitter: Double

    public init(first: Duration, cap: Duration, factor: Double = 2, steadyAttempts: Int = 1, jitter: Double = 0.2) {
        self.first = first
        self.cap = cap
        self.factor = factor
        self.steadyAttempts = steadyAttempts
        self.jitter = jitter
    }

    /// The wait before retry number `attempt`, from 1. `chance` is in 0..<1.
    public func delay(attempt: Int, chance: Double) -> Duration {
        var growth = 1.0
        var (power, steps) = (factor, max(attempt - steadyAttempts, 0))
        while steps > 0 {
            if steps & 1 == 1 { growth *= power }
            (power, steps) = (power * power, steps >> 1)
        }
        let ceiling = max(cap, first)
        let wait = first == .zero ? .zero : growth < ceiling / first ? first * growth : ceiling
        return wait * (1 - jitter * chance)
    }
}
