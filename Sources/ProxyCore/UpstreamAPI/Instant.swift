import ProxyProtocol

/// A moment on the machine's monotonic clock, which carries on across a restart of the daemon.
public struct Instant: Hashable, Comparable, Sendable, Codable {
    public var microseconds: Int64

    @inlinable public init(microseconds: Int64) { self.microseconds = microseconds }

    @inlinable public static func == (left: Instant, right: Instant) -> Bool { left.microseconds == right.microseconds }
    @inlinable public static func < (left: Instant, right: Instant) -> Bool { left.microseconds < right.microseconds }

    /// Saturates, so that no duration from outside can trap.
    public static func + (instant: Instant, duration: Duration) -> Instant {
        // 10^12 is 2^12 times 5^12. Up to twenty hours, that avoids a slow division of 128 bits.
        let microseconds =
            UInt64(exactly: duration.attoseconds >> 12).map { Int128($0 / 244_140_625) }
            ?? duration.attoseconds / 1_000_000_000_000
        let step = Int128(instant.microseconds) + microseconds
        return Instant(microseconds: Int64(clamping: step))
    }

    public static func - (later: Instant, earlier: Instant) -> Duration {
        .microseconds(Int64(clamping: Int128(later.microseconds) - Int128(earlier.microseconds)))
    }

    /// The first of some deadlines, any of which may be unset.
    @inlinable @inline(__always) public static func earliest(_ deadlines: Instant?...) -> Instant? {
        var first: Instant?
        for case let deadline? in deadlines { first = min(first ?? deadline, deadline) }
        return first
    }
}
