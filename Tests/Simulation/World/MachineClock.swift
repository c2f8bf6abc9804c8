import UpstreamAPI

/// How one machine's clocks differ from the world's.
struct MachineClock {
    static let exact = MachineClock()
    /// In thousandths.
    static let largestDrift = 50

    private var origin: Int64 = 0
    private var microsecondsInAMillisecond: Int64 = 1000
    /// Of the wall clock, in milliseconds.
    private(set) var skew = 0

    private init() {}

    /// Ably's history is searched by the time of day, with a margin of ten seconds.
    init(dice: Dice, needsTimeOfDay: Bool = false) {
        origin = Int64(dice.pick([-900, 0, 3600, 90_000_000])) * 1_000_000 + Int64(dice.roll(0...999_999))
        let drift = dice.pick([-Self.largestDrift, Self.largestDrift, 0, dice.roll(-9...9)])
        microsecondsInAMillisecond += Int64(drift)
        skew = dice.pick([0, 1, needsTimeOfDay ? 1 : 10]) * dice.roll(-3000...3000)
    }

    func reading(at time: Int) -> Instant { Instant(microseconds: origin + Int64(time) * microsecondsInAMillisecond) }

    /// The first time of the world at which the clock shows that much.
    func time(of instant: Instant) -> Int {
        Int((min(instant.microseconds, .max / 2) - origin - 1) / microsecondsInAMillisecond + 1)
    }

    /// How long a span of the world's time seems.
    func measure(_ span: Int) -> Int { Int((Int64(span) * microsecondsInAMillisecond + 999) / 1000) }
}
