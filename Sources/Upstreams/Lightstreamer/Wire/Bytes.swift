import Glibc

extension UInt8 {
    static var carriageReturn: UInt8 { 0x0D }
    static var lineFeed: UInt8 { 0x0A }
    static var comma: UInt8 { UInt8(ascii: ",") }

    /// The value of a decimal digit.
    var digit: Int? { self &- 0x30 < 10 ? Int(self &- 0x30) : nil }

    var hexDigit: UInt8? {
        if self &- 0x30 < 10 { return self &- 0x30 }
        let letter = (self | 0x20) &- 0x61
        return letter < 6 ? letter + 10 : nil
    }
}

extension Array where Element == UInt8 {
    mutating func append(span: Span<UInt8>) {
        span.withUnsafeBufferPointer { append(contentsOf: $0) }
    }

    /// Appends `text` with its `%XX` escapes decoded. `+` stays `+`, and so does a `%` that starts no escape.
    mutating func append(percentEncoded text: Span<UInt8>) {
        var copied = 0
        var index = 0
        while true {
            index = text.position(of: "%", from: index)
            guard index + 2 < text.count else { break }
            guard let high = text[index + 1].hexDigit, let low = text[index + 2].hexDigit else {
                index += 1
                continue
            }
            append(span: text.extracting(copied..<index))
            append(high << 4 | low)
            index += 3
            copied = index
        }
        append(span: text.extracting(droppingFirst: copied))
    }
}

extension Span where Element == UInt8 {
    /// Where the character first is from `start` on, or the end.
    func position(of character: Unicode.Scalar, from start: Int) -> Int {
        withUnsafeBytes { bytes in
            guard start < bytes.count, let base = bytes.baseAddress,
                let found = memchr(base + start, Int32(character.value), bytes.count - start)
            else { return bytes.count }
            return UnsafeRawPointer(found) - base
        }
    }

    /// Reads a number of at most nine digits and the comma after it, and moves `index` past both.
    @inline(__always)
    func numberBeforeComma(at index: inout Int) -> Int? {
        let start = index
        var number = 0
        while index < count, index &- start < 9, let digit = self[index].digit {
            number = number &* 10 &+ digit
            index &+= 1
        }
        guard index > start, index < count, self[index] == .comma else { return nil }
        index &+= 1
        return number
    }
}
