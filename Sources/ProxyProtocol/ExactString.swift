/// Text that compares, sorts and hashes by its bytes. `String` equates composed and decomposed accents,
/// which a server keeps apart.
public struct ExactString: Hashable, Comparable, Sendable, CustomStringConvertible, ExpressibleByStringLiteral {
    public let text: String

    @inlinable public init(_ text: String) { self.text = text }
    @inlinable public init(stringLiteral text: String) { self.text = text }

    public var description: String { text }

    @inlinable public static func == (left: Self, right: Self) -> Bool {
        // Most names are short enough to be held in the `String` itself, where the first test settles a match.
        left.text._isIdentical(to: right.text)
            || left.text.utf8.count == right.text.utf8.count && haveSameBytes(left.text, right.text)
    }

    /// Comparing the UTF-8 views themselves takes several times as long.
    @usableFromInline static func haveSameBytes(_ left: String, _ right: String) -> Bool {
        var (left, right) = (left, right)
        return left.withUTF8 { bytes in right.withUTF8 { bytes.isSame(as: $0) } }
    }

    public static func < (left: Self, right: Self) -> Bool {
        left.text.utf8.lexicographicallyPrecedes(right.text.utf8)
    }

    public func hash(into hasher: inout Hasher) {
        var text = text
        text.withUTF8 { hasher.combine(bytes: UnsafeRawBufferPointer($0)) }
        hasher.combine(0xFF as UInt8)
    }
}

extension ExactString: Codable {
    public init(from decoder: any Decoder) throws { text = try String(from: decoder) }
    public func encode(to encoder: any Encoder) throws { try text.encode(to: encoder) }
}

extension String {
    /// The text in quotes for a message, with control characters escaped and anything long cut short.
    public var quoted: String {
        let limit = 80
        let head = String(String.UnicodeScalarView(unicodeScalars.prefix(limit)))
        return JSON.string(head.utf8.count < utf8.count ? head + "…" : head).text
    }

    /// The text without the ASCII white space around it.
    public var trimmed: String {
        let isSpace = { (byte: UInt8) in byte == 0x20 || (0x09...0x0D).contains(byte) }
        guard let first = utf8.firstIndex(where: { !isSpace($0) }), let last = utf8.lastIndex(where: { !isSpace($0) })
        else { return "" }
        return String(decoding: utf8[first...last], as: UTF8.self)
    }
}
