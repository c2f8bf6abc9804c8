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
    private var strings = JSONStringReader()

    package init() {}

    package mutating func scan<Result>(_ text: JSONView.Bytes, _ body: (JSONView) throws -> Result) throws -> Result {
        try readTokens(of: text)
        return try tokens.withUnsafeBufferPointer { try body(JSONView(token: $0.baseAddress!)) }
    }

    private mutating func readTokens(of text: JSONView.Bytes) throws(Invalid) {
        (self.text, position) = (text, 0)
        strings.reset()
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

    @inline(__always) private mutating func readString(from start: Int) throws(Invalid) {
        guard let plain = strings.read(in: text, from: &position) else { throw Invalid() }
        tokens.append(token(.string, from: start, plain: plain))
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
