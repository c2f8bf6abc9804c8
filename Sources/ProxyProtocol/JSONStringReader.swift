/// Reads the strings of one JSON text after another. What it returns points into the text or, if there were escapes,
/// into memory that it uses again for the next text.
public struct JSONStringReader: ~Copyable {
    public typealias Bytes = UnsafeBufferPointer<UInt8>

    @usableFromInline var unescaped = UnsafeMutableBufferPointer<UInt8>.allocate(capacity: 0)
    @usableFromInline var unescapedCount = 0

    public init() {}

    deinit { unescaped.deallocate() }

    /// Call it before the first string of each text.
    @inlinable @inline(__always) public mutating func reset() { unescapedCount = 0 }

    /// Reads from just after an opening quote, and moves past the closing one. Nil if the string is invalid.
    @inlinable @inline(__always) public mutating func read(in text: Bytes, from position: inout Int) -> Bytes? {
        let start = position
        position = ByteBlock.find(in: text, from: start, where: Self.interruptions)
        let head = Bytes(rebasing: text[start..<position])
        guard position < text.count else { return nil }
        guard text[position] == UInt8(ascii: "\"") else { return readEscaped(after: head, in: text, from: &position) }
        position &+= 1
        return head
    }

    @inlinable @inline(__always) static func interruptions(in block: ByteBlock) -> ByteBlock.Matches {
        block.equal(to: "\"") | block.equal(to: "\\") | block.within("\0", "\u{1F}")
    }

    @usableFromInline mutating func readEscaped(after head: Bytes, in text: Bytes, from position: inout Int) -> Bytes? {
        // Undoing escapes never lengthens a string, so only a text's first string can make this buffer move.
        if unescaped.count < text.count + ByteBlock.size {
            unescaped.deallocate()
            unescaped = .allocate(capacity: 2 * text.count + ByteBlock.size)
        }
        let start = unescaped.baseAddress! + unescapedCount
        start.update(from: head.baseAddress!, count: head.count)
        var end = start + head.count
        while position < text.count {
            let block = ByteBlock(text, at: position)
            block.store(at: end)
            let run = Self.interruptions(in: block).first
            position &+= run
            end += run
            guard run < ByteBlock.size else { continue }
            let mark = text[position]
            position &+= 1
            if mark == UInt8(ascii: "\"") {
                unescapedCount += end - start
                return Bytes(start: start, count: end - start)
            }
            guard mark == UInt8(ascii: "\\"), let scalar = Self.escape(in: text, at: &position) else { break }
            UTF8.encode(scalar) {
                end.pointee = $0
                end += 1
            }
        }
        return nil
    }

    @inline(__always) private static func escape(in text: Bytes, at position: inout Int) -> Unicode.Scalar? {
        guard position < text.count else { return nil }
        let letter = Unicode.Scalar(text[position])
        position &+= 1
        switch letter {
        case "\"", "\\", "/": return letter
        case "n": return "\n"
        case "r": return "\r"
        case "t": return "\t"
        case "b": return "\u{8}"
        case "f": return "\u{C}"
        case "u": return utf16(in: text, at: &position)
        default: return nil
        }
    }

    /// Half of a surrogate pair reads as U+FFFD.
    private static func utf16(in text: Bytes, at position: inout Int) -> Unicode.Scalar? {
        guard let first = codeUnit(in: text, at: position) else { return nil }
        position += 4
        guard UTF16.isLeadSurrogate(first), text[position...].starts(with: #"\u"#.utf8),
            let second = codeUnit(in: text, at: position + 2), UTF16.isTrailSurrogate(second)
        else { return Unicode.Scalar(first) ?? "\u{FFFD}" }
        position += 6
        return Unicode.Scalar(0x10000 + UInt32(first & 0x3FF) << 10 + UInt32(second & 0x3FF))
    }

    private static func codeUnit(in text: Bytes, at position: Int) -> UInt16? {
        let digits = text[position...].prefix(4)
        guard digits.count == 4, text[position] >= UInt8(ascii: "0") else { return nil }
        return UInt16(String(decoding: digits, as: UTF8.self), radix: 16)
    }
}
