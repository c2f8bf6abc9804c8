/// The memory that `totalBuffer` bounds.
public final class MemoryLedger {
    /// Chunks, the queues that point into them, and events held back for an app.
    public var backlogs = 0
    /// Events kept for `since`, `rewind` and snapshots.
    public var kept = 0
    public var limit = Int.max
    /// Some app's buffer is filling, and should be written out before the turn ends.
    public var hasUrgentWrites = false
    /// Writes to apps, and frees memory if that is not enough.
    public var makeRoom: () -> Void = {}

    public init() {}

    @inlinable public var total: Int { backlogs + kept }

    /// Call it after each event's fan-out. An app that keeps up must not overflow just because a turn is long.
    @inlinable public func makeRoomIfNeeded() {
        if hasUrgentWrites || total > limit { makeRoom() }
    }
}
