import ProxyProtocol

/// Reads the daemon's lines, reusing its memory from one to the next.
///
/// JSONDecoder takes ten times as long, and simdjson would be a library that every app must install. Bytes that are
/// not UTF-8 are let through, and become U+FFFD in a `String`.
package struct JSONScanner: ~Copyable {
    package struct Invalid: Error {}

    /// Values are read and freed by recursion.
    private static let deepestNesting = 1000

    private var text = JSONView.Bytes(start: nil, count: 0)
    private var position = 0
    private var tokens: [JSONView.Token] = []
    /// The strings that had escapes, without them.
    private var unescaped = UnsafeMutableBufferPointer<UInt8>.allocate(capacity: 0)
    private var unescapedCount = 0

    package init() {}

    deinit { unescaped.deallocate() }

    package mutating func scan<Result>(_ text: JSONView.Bytes, _ body: (JSONView) throws -> Result) throws -> Result {
        try readTokens(of: text)
        return try tokens.withUnsafeBufferPointer { try body(JSONView(token: $0.baseAddress!)) }
    }

    private mutating func readTokens(of text: JSONView.Bytes) throws(Invalid) {
        // Undoing escapes never lengthens a string, so this buffer need not move once tokens point into it.
        if unescaped.count < text.count + ByteBlock.size {
            unescaped.deallocate()
            unescaped = .allocate(capacity: 2 * text.count + ByteBlock.size)
        }
        (self.text, position, unescapedCount) = (text, 0, 0)
        tokens.removeAll(keepingCapacity: true)
        try readValue(depth: 0)
        skipSpace()
        guard position == text.count else { throw Invalid() }
    }

    // MARK: Values

    private mutating func readValue(depth: Int) throws(Invalid) {
        skipSpace()
        let start = position
        if skip("\"") { return try readString(from: start) }
        if skip("{") { return try readChildren(of: .object, from: start, until: "}", depth: depth + 1) }
        if skip("[") { return try readChildren(of: .array, from: start, until: "]", depth: depth + 1) }
        let kind: JSONView.Kind? =
            skip(word: "true") || skip(word: "false")
            ? .bool : skip(word: "null") ? .null : skipNumber() ? .number : nil
        guard let kind else { throw Invalid() }
        tokens.append(token(kind, from: start))
    }

    private mutating func readChildren(
        of kind: JSONView.Kind, from start: Int, until bracket: Unicode.Scalar, depth: Int
    ) throws(Invalid) {
        guard depth <= Self.deepestNesting else { throw Invalid() }
        let head = tokens.count
        tokens.append(token(kind, from: start))
        if !skip(punctuation: bracket) {
            repeat {
                if kind == .object {
                    guard skip(punctuation: "\"") else { throw Invalid() }
                    try readString(from: position - 1)
                    guard skip(punctuation: ":") else { throw Invalid() }
                }
                try readValue(depth: depth)
            } while skip(punctuation: ",")
            guard skip(bracket) else { throw Invalid() }
        }
        var whole = token(kind, from: start)
        whole.length = tokens.count - head
        tokens[head] = whole
    }

    private func token(_ kind: JSONView.Kind, from start: Int, plain: JSONView.Bytes? = nil) -> JSONView.Token {
        let source = JSONView.Bytes(rebasing: text[start..<position])
        return JSONView.Token(source: source, plain: plain ?? source, kind: kind)
    }

    private mutating func skipNumber() -> Bool {
        _ = skip("-")
        guard skip("0") || skipDigits(), !skip(".") || skipDigits() else { return false }
        guard skip("e") || skip("E") else { return true }
        _ = skip("+") || skip("-")
        return skipDigits()
    }

    // MARK: Strings

    @inline(__always) private static func interruptions(in block: ByteBlock) -> ByteBlock.Matches {
        block.equal(to: "\"") | block.equal(to: "\\") | block.within("\0", "\u{1F}")
    }

    @inline(__always) private mutating func readString(from start: Int) throws(Invalid) {
        position = ByteBlock.find(in: text, from: position, where: Self.interruptions)
        let head = JSONView.Bytes(rebasing: text[start + 1..<position])
        let plain = skip("\"") ? head : try readEscapedString(after: head)
        tokens.append(token(.string, from: start, plain: plain))
    }

    private mutating func readEscapedString(after head: JSONView.Bytes) throws(Invalid) -> JSONView.Bytes {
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
            if skip("\"") {
                unescapedCount += end - start
                return JSONView.Bytes(start: start, count: end - start)
            }
            guard skip("\\") else { break }
            UTF8.encode(try readEscape()) {
                end.pointee = $0
                end += 1
            }
        }
        throw Invalid()
    }

    @inline(__always) private mutating func readEscape() throws(Invalid) -> Unicode.Scalar {
        let letter = Unicode.Scalar(current)
        position &+= 1
        switch letter {
        case "\"", "\\", "/": return letter
        case "n": return "\n"
        case "r": return "\r"
        case "t": return "\t"
        case "b": return "\u{8}"
        case "f": return "\u{C}"
        case "u": return try readUTF16()
        default: throw Invalid()
        }
    }

    /// Half of a surrogate pair reads as U+FFFD.
    private mutating func readUTF16() throws(Invalid) -> Unicode.Scalar {
        let first = try readCodeUnit()
        let afterFirst = position
        if UTF16.isLeadSurrogate(first), skip(word: "\\u") {
            let second = try readCodeUnit()
            if UTF16.isTrailSurrogate(second) {
                return Unicode.Scalar(0x10000 + UInt32(first & 0x3FF) << 10 + UInt32(second & 0x3FF)) ?? "\u{FFFD}"
            }
            position = afterFirst
        }
        return Unicode.Scalar(first) ?? "\u{FFFD}"
    }

    private mutating func readCodeUnit() throws(Invalid) -> UInt16 {
        let digits = text[position...].prefix(4)
        guard digits.count == 4, current >= UInt8(ascii: "0"),
            let unit = UInt16(String(decoding: digits, as: UTF8.self), radix: 16)
        else { throw Invalid() }
        position += 4
        return unit
    }

    // MARK: Bytes

    /// Zero at the end, which no rule accepts.
    private var current: UInt8 { position < text.count ? text[position] : 0 }

    @inline(__always) private mutating func skip(_ character: Unicode.Scalar) -> Bool {
        guard Unicode.Scalar(current) == character else { return false }
        position &+= 1
        return true
    }

    @inline(__always) private mutating func skip(punctuation: Unicode.Scalar) -> Bool {
        skipSpace()
        return skip(punctuation)
    }

    @inline(__always) private mutating func skip(word: StaticString) -> Bool {
        let wanted = JSONView.Bytes(start: word.utf8Start, count: word.utf8CodeUnitCount)
        guard text[position...].starts(with: wanted) else { return false }
        position &+= wanted.count
        return true
    }

    @inline(__always) private mutating func skipSpace() {
        while current <= UInt8(ascii: " "), skip(" ") || skip("\t") || skip("\r") || skip("\n") {}
    }

    private mutating func skipDigits() -> Bool {
        let start = position
        while current &- UInt8(ascii: "0") < 10 { position &+= 1 }
        return position > start
    }
}

extension JSONView {
    /// For a value that comes now and then. A stream keeps one `JSONScanner` instead.
    package static func of<Result>(_ bytes: [UInt8], _ body: (JSONView) throws -> Result) throws -> Result {
        var scanner = JSONScanner()
        return try bytes.withUnsafeBufferPointer { try scanner.scan($0, body) }
    }
}
