import CoreSupport

/// Encoded events, shared by every app that has yet to receive one of them.
public final class Chunk {
    /// Lets a writer copy in whole blocks, and keeps two chunks from ever being adjacent.
    @inlinable public static var padding: Int { 32 }
    private static let overhead = 96

    @usableFromInline let bytes: UnsafeMutablePointer<UInt8>
    let capacity: Int
    let isPrivate: Bool
    private let ledger: MemoryLedger
    private var copiedOut = 0

    init(capacity: Int, isPrivate: Bool, ledger: MemoryLedger) {
        bytes = .allocate(capacity: capacity + Self.padding)
        self.capacity = capacity
        self.isPrivate = isPrivate
        self.ledger = ledger
        ledger.backlogs += capacity + Self.overhead
    }

    deinit {
        bytes.deallocate()
        ledger.backlogs -= capacity + Self.overhead
    }

    /// Whether an app should copy its small part rather than keep the chunk. Once the copies add up to the chunk's
    /// size, many apps want it, and sharing is cheaper.
    func allowsCopy(of count: Int) -> Bool {
        guard !isPrivate, 4 * count < capacity, copiedOut + count <= capacity else { return false }
        copiedOut += count
        return true
    }
}

/// One encoded event in a chunk.
public struct Line {
    @usableFromInline let chunk: Chunk
    @usableFromInline let start: UnsafePointer<UInt8>
    public let count: Int

    @inlinable init(chunk: Chunk, start: UnsafePointer<UInt8>, count: Int) {
        (self.chunk, self.start, self.count) = (chunk, start, count)
    }
}

/// Fills chunks that grow with the traffic, so that a lone update takes little memory and a flood few allocations.
public struct ChunkWriter {
    private static let largestChunk = 64 << 10

    private let ledger: MemoryLedger
    private let isPrivate: Bool
    @usableFromInline var chunk: Chunk?
    @usableFromInline var used = 0
    @usableFromInline var room = 0
    @usableFromInline var writtenSinceRest = 0
    private var nextCapacity = 0

    public init(ledger: MemoryLedger, isPrivate: Bool) {
        self.ledger = ledger
        self.isPrivate = isPrivate
    }

    @inlinable public var isResting: Bool { writtenSinceRest == 0 }

    /// `fill` writes at most `size` bytes, give or take the padding, and returns how many.
    @inlinable @inline(__always) public mutating func write(
        atMost size: Int, _ fill: (UnsafeMutablePointer<UInt8>) -> Int
    ) -> Line {
        if size > room { startChunk(atLeast: size) }
        guard let chunk else { preconditionFailure("an empty line") }
        let start = chunk.bytes + used
        let count = fill(start)
        precondition(count <= size, "a line outgrew its estimate")
        used += count
        room -= count
        writtenSinceRest += count
        return Line(chunk: chunk, start: start, count: count)
    }

    public mutating func write(_ bytes: Span<UInt8>) -> Line {
        write(atMost: bytes.count) { target in
            bytes.withUnsafeBufferPointer {
                _ = UnsafeMutableBufferPointer(start: target, count: $0.count).update(fromContentsOf: $0)
            }
            return bytes.count
        }
    }

    /// Lets go of the chunk, and expects as much traffic next time. The margin keeps the last line of a steady flow
    /// from starting a chunk of its own.
    public mutating func rest() {
        nextCapacity = min(writtenSinceRest + writtenSinceRest / 4, Self.largestChunk)
        (chunk, used, room, writtenSinceRest) = (nil, 0, 0, 0)
    }

    @usableFromInline mutating func startChunk(atLeast size: Int) {
        room = max(size, nextCapacity)
        used = 0
        nextCapacity = min(2 * room, Self.largestChunk)
        chunk = Chunk(capacity: room, isPrivate: isPrivate, ledger: ledger)
    }
}
