/// Counts a session's data notifications, so that a recovery neither loses nor repeats one.
struct Progress: Codable, Equatable {
    /// The value of `LS_recovery_from`.
    private(set) var received = 0
    private var repeatsToSkip = 0

    var isPlausible: Bool { received >= 0 && (0...received).contains(repeatsToSkip) }

    /// Counts a data notification. Returns false for one that was already handled before the cut.
    @inline(__always)
    mutating func admit() -> Bool {
        if repeatsToSkip > 0 {
            repeatsToSkip &-= 1
            return false
        }
        received &+= 1
        return true
    }

    /// PROG: the next notification is number `count + 1`. Returns false if that leaves a hole.
    mutating func resume(after count: Int) -> Bool {
        guard count <= received else { return false }
        repeatsToSkip = received - count
        return true
    }
}
