import Glibc

#if arch(x86_64)
    internal import _Builtin_intrinsics.intel.sse2
#endif

/// Sixteen bytes of a text, to be looked at in one step.
public struct ByteBlock {
    public typealias Bytes = UnsafeBufferPointer<UInt8>

    /// Which bytes of a block pass a test.
    public struct Matches {
        @usableFromInline let mask: SIMDMask<SIMD16<Int8>>

        @inlinable @inline(__always) init(_ mask: SIMDMask<SIMD16<Int8>>) { self.mask = mask }

        @inlinable @inline(__always) var words: (UInt64, UInt64) { unsafeBitCast(mask, to: (UInt64, UInt64).self) }
        @inlinable @inline(__always) public var isEmpty: Bool { words.0 | words.1 == 0 }

        /// The position of the first, or 16.
        @inlinable @inline(__always) public var first: Int {
            (words.0 != 0 ? words.0.trailingZeroBitCount : 64 &+ words.1.trailingZeroBitCount) &>> 3
        }

        /// One bit for each byte, the first lowest.
        @inline(__always) var bits: UInt64 {
            #if arch(x86_64)
                UInt64(UInt32(truncatingIfNeeded: _mm_movemask_epi8(unsafeBitCast(mask, to: SIMD2<Int64>.self))))
            #else
                mask.indices.reduce(0) { $0 | (mask[$1] ? 1 : 0) &<< UInt64($1) }
            #endif
        }

        @inlinable @inline(__always) public static func | (left: Self, right: Self) -> Self {
            Matches(left.mask .| right.mask)
        }

        @inlinable @inline(__always) public static func & (left: Self, right: Self) -> Self {
            Matches(left.mask .& right.mask)
        }

        @inlinable @inline(__always) public static prefix func ! (matches: Self) -> Self { Matches(.!matches.mask) }
    }

    /// Counts matches, by position for as long as a byte can hold the count.
    struct Tally {
        var counts = SIMD16<Int8>(repeating: 0)
        var blocks = 0
        var earlier = 0

        var total: Int { earlier &+ Int(SIMD16<Int16>(truncatingIfNeeded: counts).wrappedSum()) }

        @inline(__always) mutating func add(_ matches: Matches) {
            counts = counts &- unsafeBitCast(matches.mask, to: SIMD16<Int8>.self)
            blocks &+= 1
            if blocks == Int8.max { self = Tally(earlier: total) }
        }
    }

    @inlinable public static var size: Int { 16 }
    /// What stands beyond the end of a text. No search may match it.
    @inlinable static var filler: UInt64 { 0x6161_6161_6161_6161 }

    @usableFromInline let lanes: SIMD16<UInt8>

    /// All 16 bytes must be readable.
    @inlinable @inline(__always) public init(whole first: UnsafePointer<UInt8>) {
        lanes = UnsafeRawPointer(first).loadUnaligned(as: SIMD16<UInt8>.self)
    }

    /// The bytes from `start`, and letters where the text has ended. It reads nothing beyond the text.
    @inlinable @inline(__always) public init(_ text: Bytes, at start: Int) {
        let (first, left) = (UnsafeRawPointer(text.baseAddress.unsafelyUnwrapped + start), text.count &- start)
        if left >= Self.size {
            lanes = first.loadUnaligned(as: SIMD16<UInt8>.self)
            return
        }
        let words =
            left >= 8
            ? SIMD2(first.loadUnaligned(as: UInt64.self), Self.word(at: first + 8, count: left &- 8))
            : SIMD2(Self.word(at: first, count: left), Self.filler)
        lanes = unsafeBitCast(words, to: SIMD16<UInt8>.self)
    }

    /// Fewer than 8 bytes, by loads that overlap.
    @inlinable @inline(__always) static func word(at first: UnsafeRawPointer, count: Int) -> UInt64 {
        @inline(__always) func load<Part: BinaryInteger & BitwiseCopyable>(_: Part.Type, at offset: Int) -> UInt64 {
            UInt64(truncatingIfNeeded: first.loadUnaligned(fromByteOffset: offset, as: Part.self))
                &<< UInt64(truncatingIfNeeded: 8 &* offset)
        }
        let rest = filler &<< UInt64(truncatingIfNeeded: 8 &* count)
        if count >= 4 { return load(UInt32.self, at: 0) | load(UInt32.self, at: count &- 4) | rest }
        guard count > 0 else { return rest }
        return load(UInt8.self, at: 0) | load(UInt8.self, at: count &>> 1) | load(UInt8.self, at: count &- 1) | rest
    }

    // Only comparisons of two vectors compile to one instruction; those with a number become a loop.

    @inlinable @inline(__always) public func equal(to character: Unicode.Scalar) -> Matches {
        Matches(lanes .== Self.repeating(character.value))
    }

    @inlinable @inline(__always) public func within(_ low: Unicode.Scalar, _ high: Unicode.Scalar) -> Matches {
        Matches((lanes &- Self.repeating(low.value)) .<= Self.repeating(high.value &- low.value))
    }

    /// `init(repeating:)` is a slow loop in debug builds.
    @inlinable @inline(__always) static func repeating(_ byte: UInt32) -> SIMD16<UInt8> {
        let word = byte &* 0x0101_0101
        return unsafeBitCast((word, word, word, word), to: SIMD16<UInt8>.self)
    }

    /// Whether the first `count` bytes, at most 16, are those at `other`, where a whole block must be readable.
    @inlinable @inline(__always) public func begins(like other: UnsafePointer<UInt8>, count: Int) -> Bool {
        Matches(lanes .!= UnsafeRawPointer(other).loadUnaligned(as: SIMD16<UInt8>.self)).first >= count
    }

    @inlinable @inline(__always) public func store(at target: UnsafeMutablePointer<UInt8>) {
        UnsafeMutableRawPointer(target).storeBytes(of: lanes, as: SIMD16<UInt8>.self)
    }

    /// Where the first byte from `start` on passes `test`, or the text's length.
    @inlinable @inline(__always) public static func find(
        in text: Bytes, from start: Int = 0, where test: (ByteBlock) -> Matches
    ) -> Int {
        var position = start
        while position < text.count {
            let matches = test(ByteBlock(text, at: position))
            if !matches.isEmpty { return position &+ matches.first }
            position &+= size
        }
        return text.count
    }

    /// Like `find`, where a match is likely to be far away.
    @inlinable @inline(__always) public static func findFar(
        in text: Bytes, from start: Int = 0, where test: (ByteBlock) -> Matches
    ) -> Int {
        var position = start
        while position &+ 4 &* size <= text.count {
            let first = text.baseAddress.unsafelyUnwrapped + position
            let (low, high) = (
                test(ByteBlock(whole: first)) | test(ByteBlock(whole: first + size)),
                test(ByteBlock(whole: first + 2 * size)) | test(ByteBlock(whole: first + 3 * size))
            )
            guard (low | high).isEmpty else { break }
            position &+= 4 &* size
        }
        return find(in: text, from: position, where: test)
    }

    /// Copies in whole blocks, which for a few bytes costs far less than a call to memcpy. Both sides need a block of
    /// room behind them.
    @inlinable @inline(__always) public static func copy(
        _ count: Int, from source: UnsafePointer<UInt8>, to target: UnsafeMutablePointer<UInt8>
    ) {
        UnsafeMutableRawPointer(target).copyMemory(from: source, byteCount: size)
        guard count > size else { return }
        guard count <= 4 * size else { return target.update(from: source, count: count) }
        var copied = size
        repeat {
            UnsafeMutableRawPointer(target + copied).copyMemory(from: source + copied, byteCount: size)
            copied &+= size
        } while copied < count
    }
}

extension UnsafeBufferPointer<UInt8> {
    /// `elementsEqual` goes byte by byte.
    @inlinable @inline(__always) public func isSame(as other: Self) -> Bool {
        count == other.count
            && (isEmpty || memcmp(baseAddress.unsafelyUnwrapped, other.baseAddress.unsafelyUnwrapped, count) == 0)
    }
}
