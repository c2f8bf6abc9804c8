/// TLCP-diff (`^T`): sections that cycle through COPY, ADD and DEL, each led by a base-26 count.
///
/// Counts are UTF-16 units, as in the vendor's client. The result is never longer than both inputs together.
enum TextDiff {
    private enum Section { case copy, add, delete }

    static func apply(_ diff: [UInt8], to previous: [UInt8]) throws(ServerFault) -> [UInt8] {
        var result: [UInt8] = []
        var inDiff = 0
        var inPrevious = 0
        var section = Section.copy
        while inDiff < diff.count {
            let units = try count(in: diff, at: &inDiff)
            switch section {
            case .copy:
                result += previous[try take(units, from: previous, at: &inPrevious)]
                section = .add
            case .add:
                result += diff[try take(units, from: diff, at: &inDiff)]
                section = .delete
            case .delete:
                _ = try take(units, from: previous, at: &inPrevious)
                section = .copy
            }
        }
        return result
    }

    /// Reads a base-26 count, whose last digit is a small letter and whose others are capitals.
    private static func count(in diff: [UInt8], at index: inout Int) throws(ServerFault) -> Int {
        var number = 0
        while index < diff.count, number <= Int32.max {
            let byte = diff[index]
            index += 1
            switch byte {
            case UInt8(ascii: "a")...UInt8(ascii: "z"): return number * 26 + Int(byte - UInt8(ascii: "a"))
            case UInt8(ascii: "A")...UInt8(ascii: "Z"): number = number * 26 + Int(byte - UInt8(ascii: "A"))
            default: throw .unusable("a TLCP-diff has a malformed count")
            }
        }
        throw .unusable("a TLCP-diff has a malformed count")
    }

    /// The bytes of the next `units` UTF-16 units of UTF-8 `text`.
    private static func take(_ units: Int, from text: [UInt8], at index: inout Int) throws(ServerFault) -> Range<Int> {
        let start = index
        var remaining = units
        while remaining > 0, index < text.count {
            remaining -= text[index] >= 0xF0 ? 2 : 1
            index += 1
            while index < text.count, text[index] & 0xC0 == 0x80 { index += 1 }
        }
        guard remaining == 0 else { throw .unusable("a TLCP-diff does not fit the previous value") }
        return start..<index
    }
}
