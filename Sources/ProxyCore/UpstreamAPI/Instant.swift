import ProxyProtocol

/// A moment on the machine's monotonic clock, which carries on across a restart of the daemon.
public struct Instant: Hashable, Comparable, Sendable, Codable {
    public var microseconds: Int64

    public init(microseconds: Int64) { self.microseconds = microseconds }

    public static func < (left: Instant, right: Instant) -> Bool { left.microseconds < right.microseconds }

    /// Saturates, so that no duration from outside can trap.
    public static func + (instant: Instant, duration: Duration) -> Instant {
        let step = Int128(instant.microseconds) + duration.attoseconds / 1_000_000_000_000
        return Instant(microseconds: Int64(clamping: step))
    }

    public static func - (later: Instant, earlier: Instant) -> Duration {
        .microseconds(Int64(clamping: Int128(later.microseconds) - Int128(earlier.microseconds)))
    }

    /// The first of some deadlines, any of which may be unset.
    public static func earliest(_ deadlines: Instant?...) -> Instant? { deadlines.lazy.compactMap { $0 }.min() }
}
