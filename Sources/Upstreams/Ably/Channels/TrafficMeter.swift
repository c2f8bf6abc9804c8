import UpstreamAPI

/// A channel's recent rate of deliveries, over the current window and the one before.
struct TrafficMeter {
    private static let window = Duration.seconds(5)

    private var windowStart: Instant?
    private var lastCount: Instant?
    private var current = 0
    private var previous: Int?

    mutating func count(_ messages: Int, at now: Instant) {
        if now != lastCount { roll(to: now) }
        lastCount = now
        current += messages
    }

    mutating func perSecond(at now: Instant) -> Double {
        roll(to: now)
        let elapsed = now - (windowStart ?? now) + (previous == nil ? .zero : Self.window)
        return Double(current + (previous ?? 0)) / max(elapsed / .seconds(1), 1)
    }

    private mutating func roll(to now: Instant) {
        guard let start = windowStart, now - start < Self.window * 2 else {
            (windowStart, current, previous) = (now, 0, nil)
            return
        }
        if now - start >= Self.window { (windowStart, current, previous) = (start + Self.window, 0, current) }
    }
}
