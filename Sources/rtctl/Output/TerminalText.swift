import CNcurses
import Glibc
import ProxyProtocol

extension Unicode.Scalar {
    /// Whether a terminal would obey it instead of showing it, or reorder the line because of it.
    var controlsTerminal: Bool {
        switch value {
        case 0..<0x20, 0x7F..<0xA0, 0x061C, 0x200E, 0x200F, 0x2028...0x202E, 0x2066...0x2069: true
        default: false
        }
    }

    /// Its form in JSON, for one in the Basic Multilingual Plane.
    var escape: String {
        switch self {
        case "\n": "\\n"
        case "\r": "\\r"
        case "\t": "\\t"
        default: "\\u" + String(value + 0x10000, radix: 16).dropFirst()
        }
    }

    var columns: Int {
        if isASCII { return 1 }
        _ = utf8Locale
        let width = Int(wcwidth(wchar_t(value)))
        return width < 0 ? 1 : width
    }
}

/// Feeds are UTF-8 whatever the user's locale says. It is loaded on first use, since most runs measure no text.
let utf8Locale: Void = { _ = setlocale(LC_CTYPE, "C.UTF-8") }()

extension TextBuffer {
    /// Puts text with control characters written as escapes, and U+FFFD for what is not UTF-8.
    mutating func put(visible text: Bytes) {
        var (copied, position) = (0, 0)
        while true {
            position = ByteBlock.find(in: text, from: position) { !$0.within(" ", "~") }
            guard position < text.count else { return put(Bytes(rebasing: text[copied...])) }
            let (scalar, length) = Self.scalar(in: text, at: position)
            if scalar?.controlsTerminal ?? true {
                put(Bytes(rebasing: text[copied..<position]))
                put(raw: scalar?.escape ?? "\u{FFFD}")
                copied = position + length
            }
            position += length
        }
    }

    @inline(__always) private static func scalar(in text: Bytes, at position: Int) -> (Unicode.Scalar?, length: Int) {
        // Accented letters take two bytes, and are too common for the general parser.
        if (0xC2...0xDF).contains(text[position]), position + 1 < text.count, UTF8.isContinuation(text[position + 1]) {
            return (Unicode.Scalar(UInt32(text[position] & 0x1F) << 6 | UInt32(text[position + 1] & 0x3F)), 2)
        }
        var (parser, rest) = (UTF8.ForwardParser(), text[position...].makeIterator())
        switch parser.parseScalar(from: &rest) {
        case .valid(let encoded): return (UTF8.decode(encoded), encoded.count)
        case .error(let length): return (nil, length)
        case .emptyInput: preconditionFailure("a position beyond the text")
        }
    }
}

extension UnsafeBufferPointer<UInt8> {
    @inline(__always) func containsByte(where test: (ByteBlock) -> ByteBlock.Matches) -> Bool {
        ByteBlock.find(in: self, where: test) < count
    }
}

extension String {
    /// With control characters written as escapes. Valid JSON stays valid and means the same.
    var visible: String {
        var text = self
        var buffer = TextBuffer()
        text.withUTF8 { buffer.put(visible: $0) }
        return buffer.text
    }

    /// The width on a terminal of text that is already `visible`.
    var columns: Int { unicodeScalars.reduce(0) { $0 + $1.columns } }

    func padded(to width: Int, onLeft: Bool = false) -> String {
        let spaces = String(repeating: " ", count: Swift.max(0, width - columns))
        return onLeft ? spaces + self : self + spaces
    }

    /// Ends in an ellipsis where it is cut, so that part of a price never passes for the price.
    func clipped(to width: Int) -> String {
        guard columns > width else { return self }
        var used = 0
        let kept = unicodeScalars.prefix {
            used += $0.columns
            return used < width
        }
        return width > 0 ? String(kept) + "…" : ""
    }

    /// Lines of at most `width` columns, broken at a space where there is one.
    func wrapped(to width: Int) -> [String] {
        var (lines, rest) = ([String](), unicodeScalars[...])
        while true {
            var used = 0
            let overflow = rest.indices.first { index in
                used += rest[index].columns
                return used > width && index > rest.startIndex
            }
            guard let overflow else { return lines + [String(rest)] }
            let space = rest[...overflow].dropFirst().lastIndex(of: " ")
            lines.append(String(rest[..<(space ?? overflow)]))
            rest = space.map { rest[$0...].dropFirst() } ?? rest[overflow...]
        }
    }

    /// Whether it is a plain decimal number, such as `-3.5`, `+2` or `1e-9`.
    var isNumber: Bool {
        let hasOnlyDecimalCharacters = unicodeScalars.allSatisfy {
            switch $0 {
            case "0"..."9", "+", "-", ".", "e", "E": true
            default: false
            }
        }
        return hasOnlyDecimalCharacters && Double(self) != nil
    }
}
