import UpstreamAPI

/// Allows `burst` uses at once and `rate` a second after that, so no second holds more than their sum.
struct BurstPacer {
    private let spacing: Duration
    private let headStart: Duration
    /// When the uses so far would have ended, had they been evenly spaced.
    private var evenUntil = Instant(microseconds: 0)

    init(rate: Int, burst: Int) {
        spacing = .seconds(1) / rate
        headStart = spacing * (burst - 1)
    }

    /// How long from `now` until `count` more uses are allowed.
    func wait(for count: Int = 1, at now: Instant) -> Duration {
        max(max(evenUntil, now) - now + spacing * (count - 1) - headStart, .zero)
    }

    mutating func noteUse(at now: Instant) { evenUntil = max(evenUntil, now) + spacing }
}
