/// All the memory that grows with use. `maxMemory` bounds the whole, and `totalBuffer` the backlogs and kept events.
public final class MemoryLedger {
    /// The program's own code and heap, which take their part of `maxMemory` before any app has come.
    private static let programSize = 24 << 20

    /// Chunks, the queues that point into them, events held back for an app, and what its unread snapshots keep alive.
    public var backlogs = 0
    /// Events kept for `since`, `rewind` and snapshots.
    public var kept = 0
    /// Feeds, with their current values and indexes.
    public var caches = 0
    /// Connections and what they have open: subscriptions, their timers, and waiting requests.
    public var requests = 0
    public private(set) var bufferLimit = Int.max
    public private(set) var limit = Int.max / 2
    /// What one connection may hold besides its `clientBuffer`.
    public private(set) var share = Int.max / 2
    /// Some app's buffer is filling, and should be written out before the turn ends.
    public var hasUrgentWrites = false
    /// Writes to apps, and frees buffers if that is not enough.
    public var makeRoom: () -> Void = {}

    public init() {}

    @inlinable public var buffered: Int { backlogs + kept }
    public var used: Int { buffered + caches + requests }

    /// Call it after each event's fan-out. An app that keeps up must not overflow just because a turn is long.
    @inlinable public func makeRoomIfNeeded() {
        if hasUrgentWrites || buffered > bufferLimit { makeRoom() }
    }

    func apply(_ limits: Limits) {
        limit = limits.memory - min(Self.programSize, limits.memory / 2)
        bufferLimit = min(limits.totalBuffer, limit / 2)
        share = limits.memoryPerConnection - min(limits.clientBuffer, limits.memoryPerConnection / 2)
    }
}
