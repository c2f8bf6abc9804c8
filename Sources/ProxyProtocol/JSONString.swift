/// Writes bytes as the inside of a JSON string.
///
/// Besides what JSON requires it escapes DEL and the C1 controls, which terminals obey, and U+2028 and U+2029, at which
/// some line readers split. Bytes that are not UTF-8 become U+FFFD.
public enum JSONString {
    public typealias Bytes = UnsafeBufferPointer<UInt8>

    /// What stands for one character.
    struct Replacement {
        /// The first byte lowest.
        let bytes: UInt64
        let count: Int
    }

    /// `write` may scribble on this many bytes behind its result.
    @inlinable public static var padding: Int { ByteBlock.size }

    /// How many bytes `write` gives; nil if they are the text's own.
    @inlinable @inline(__always) public static func escapedSize(of text: Bytes) -> Int? {
        if text.isEmpty || (text.count <= ByteBlock.size && isPlainASCII(ByteBlock(text, at: 0))) { return nil }
        return measure(text)
    }

    @usableFromInline static func measure(_ text: Bytes) -> Int? {
        var (position, added, isChanged) = (ByteBlock.findFar(in: text, where: stops), 0, false)
        var quoteTally = ByteBlock.Tally()
        while position < text.count {
            let block = ByteBlock(text, at: position)
            var next = position &+ ByteBlock.size
            quoteTally.add(quotes(in: block))
            var bits = unusual(in: block).bits
            while bits != 0 {
                let index = position &+ bits.trailingZeroBitCount
                let (length, replacement) = character(in: text, at: index)
                if let replacement { (added, isChanged) = (added &+ replacement.count &- length, true) }
                bits &= .max &<< UInt64(truncatingIfNeeded: index &+ length &- position)
                // A character may reach into the next block, but holds no quote.
                next = max(next, index &+ length)
            }
            position = next
        }
        added &+= quoteTally.total
        return added > 0 || isChanged ? text.count &+ added : nil
    }

    /// Returns how many bytes it wrote.
    ///
    /// It copies a stretch of two blocks as it is. At each byte that needs an escape, it writes that and copies again
    /// from there, which is quicker than finding out how much to copy.
    @discardableResult public static func write(_ text: Bytes, to start: UnsafeMutablePointer<UInt8>) -> Int {
        guard let source = text.baseAddress else { return 0 }
        let stretch = 2 * ByteBlock.size
        // Where the text's first byte would be, with all escapes so far in front of it.
        var (position, origin) = (0, start)
        @inline(__always) func pass(_ low: ByteBlock, _ high: ByteBlock, copy: (_ from: Int) -> Void) {
            var next = position &+ stretch
            var bits = stops(in: low).bits | stops(in: high).bits &<< 16
            copy(position)
            while bits != 0 {
                let index = position &+ bits.trailingZeroBitCount
                bits &= bits &- 1
                if source[index] &- 0x20 < 0x5F {
                    origin[index] = UInt8(ascii: "\\")
                    origin += 1
                    copy(index)
                    continue
                }
                let (length, replacement) = character(in: text, at: index)
                bits &= .max &<< UInt64(truncatingIfNeeded: index &+ length &- position)
                next = max(next, index &+ length)
                guard let replacement else {
                    if next > position &+ stretch { copy(index) }
                    continue
                }
                UnsafeMutableRawPointer(origin + index).storeBytes(of: replacement.bytes, as: UInt64.self)
                origin += replacement.count &- length
                copy(index &+ length)
            }
            position = next
        }
        while position &+ 3 &* stretch <= text.count {
            pass(ByteBlock(whole: source + position), ByteBlock(whole: source + position + ByteBlock.size)) {
                UnsafeMutableRawPointer(origin + $0).copyMemory(from: source + $0, byteCount: stretch)
            }
        }
        while position < text.count {
            pass(ByteBlock(text, at: position), ByteBlock(text, at: min(position &+ ByteBlock.size, text.count))) {
                (origin + $0).update(from: source + $0, count: min(text.count &- $0, stretch))
            }
        }
        return origin + text.count - start
    }

    @inlinable @inline(__always) static func stops(in block: ByteBlock) -> ByteBlock.Matches {
        unusual(in: block) | quotes(in: block)
    }

    @inlinable @inline(__always) public static func isPlainASCII(_ block: ByteBlock) -> Bool {
        stops(in: block).isEmpty
    }

    @inlinable @inline(__always) static func unusual(in block: ByteBlock) -> ByteBlock.Matches {
        !block.within(" ", "~")
    }

    @inlinable @inline(__always) static func quotes(in block: ByteBlock) -> ByteBlock.Matches {
        block.equal(to: "\"") | block.equal(to: "\\")
    }

    /// Reads a character that is `unusual`. It has no replacement if it stands for itself.
    @inline(__always) static func character(in text: Bytes, at index: Int) -> (length: Int, replacement: Replacement?) {
        // Accented letters are by far the most common.
        if text[index] &- 0xC3 < 0x1D, index &+ 1 < text.count, UTF8.isContinuation(text[index &+ 1]) {
            return (2, nil)
        }
        return rareCharacter(in: text, at: index)
    }

    private static func rareCharacter(in text: Bytes, at index: Int) -> (length: Int, replacement: Replacement?) {
        var (parser, rest) = (UTF8.ForwardParser(), text[index...].makeIterator())
        switch parser.parseScalar(from: &rest) {
        case .valid(let encoded): return (encoded.count, escape(for: UTF8.decode(encoded).value))
        case .error(let length): return (length, Replacement(bytes: 0xBD_BFEF, count: 3))
        case .emptyInput: preconditionFailure("a position beyond the text")
        }
    }

    private static func escape(for scalar: UInt32) -> Replacement? {
        func short(_ letter: Unicode.Scalar) -> Replacement {
            Replacement(bytes: 0x5C | UInt64(letter.value) << 8, count: 2)
        }
        switch scalar {
        case 0x0A: return short("n")
        case 0x0D: return short("r")
        case 0x09: return short("t")
        case 0..<0x20, 0x7F...0x9F, 0x2028, 0x2029:
            let digits = (0..<4).reduce(0 as UInt64) { later, place in
                let digit = UInt64(scalar >> (4 * place) & 15)
                return later << 8 | digit + (digit < 10 ? 0x30 : 0x57)
            }
            return Replacement(bytes: short("u").bytes | digits << 16, count: 6)
        default: return nil
        }
    }
}
