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
        var position = ByteBlock.findFar(in: text) { unusual(in: $0) | quotes(in: $0) }
        var (added, isChanged) = (0, false)
        while position < text.count {
            let block = ByteBlock(text, at: position)
            var next = position &+ ByteBlock.size
            added &+= quotes(in: block).count
            if !unusual(in: block).isEmpty {
                // A character may reach into the next block, but holds no quote.
                var bits = unusual(in: block).bits
                while bits != 0 {
                    let index = position &+ bits.trailingZeroBitCount
                    let (length, replacement) = character(in: text, at: index)
                    if let replacement { (added, isChanged) = (added &+ replacement.count &- length, true) }
                    bits &= .max &<< UInt64(truncatingIfNeeded: index &+ length &- position)
                    next = max(next, index &+ length)
                }
            }
            position = next
        }
        return added > 0 || isChanged ? text.count &+ added : nil
    }

    /// Returns how many bytes it wrote.
    @discardableResult public static func write(_ text: Bytes, to start: UnsafeMutablePointer<UInt8>) -> Int {
        guard let source = text.baseAddress else { return 0 }
        var (position, copied, target) = (0, 0, start)
        let lastWholeBlock = text.count &- ByteBlock.size
        @inline(__always) func copy(upTo end: Int) {
            if end &- copied <= ByteBlock.size, copied <= lastWholeBlock {
                ByteBlock(whole: source + copied).store(at: target)
            } else {
                target.update(from: source + copied, count: end &- copied)
            }
            target += end &- copied
            copied = end
        }
        while position < text.count {
            var (bits, next) = stops(in: text, from: position)
            while bits != 0 {
                let index = position &+ bits.trailingZeroBitCount
                if source[index] &- 0x20 < 0x5F {
                    copy(upTo: index)
                    target.pointee = UInt8(ascii: "\\")
                    target += 1
                    bits &= bits &- 1
                    continue
                }
                let (length, replacement) = character(in: text, at: index)
                if let replacement {
                    copy(upTo: index)
                    UnsafeMutableRawPointer(target).storeBytes(of: replacement.bytes, as: UInt64.self)
                    target += replacement.count
                    copied &+= length
                }
                for _ in 0..<length { bits &= bits &- 1 }
                next = max(next, index &+ length)
            }
            position = next
        }
        copy(upTo: text.count)
        return target - start
    }

    /// A bit for each byte up to `end` that needs a look. It takes four blocks where it can, since the end of a loop
    /// over the bits is hard to predict.
    @inline(__always) private static func stops(in text: Bytes, from start: Int) -> (bits: UInt64, end: Int) {
        @inline(__always) func bits(_ block: ByteBlock) -> UInt64 { (unusual(in: block) | quotes(in: block)).bits }
        guard start &+ 64 <= text.count else { return (bits(ByteBlock(text, at: start)), start &+ ByteBlock.size) }
        let first = text.baseAddress.unsafelyUnwrapped + start
        let low = bits(ByteBlock(whole: first)) | bits(ByteBlock(whole: first + 16)) &<< 16
        let high = bits(ByteBlock(whole: first + 32)) | bits(ByteBlock(whole: first + 48)) &<< 16
        return (low | high &<< 32, start &+ 64)
    }

    @inlinable @inline(__always) public static func isPlainASCII(_ block: ByteBlock) -> Bool {
        (unusual(in: block) | quotes(in: block)).isEmpty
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
