/// Finds the cursor in a line that `JSONLinesEncoder` has written, without parsing it.
public enum LineCursor {
    public typealias Bytes = UnsafeBufferPointer<UInt8>

    private static let quote = UInt8(ascii: "\"")
    private static let key: StaticString = #","cursor":""#

    /// `line` has no newline. Feed text cannot pass for the key, since its quotes are escaped.
    public static func find(in line: Bytes) -> Bytes? {
        let (length, closing) = (key.utf8CodeUnitCount, line.count - 2)
        if has(#"{"event":"message""#, at: 0, in: line) {
            // The cursor comes before the payload, which may have such a key of its own.
            guard let start = line.indices.first(where: { has(key, at: $0, in: line) }) else { return nil }
            return Bytes(rebasing: line[(start + length)...].prefix { $0 != quote })
        }
        guard has(#""}"#, at: closing, in: line), let opening = line[..<closing].lastIndex(of: quote),
            has(key, at: opening + 1 - length, in: line)
        else { return nil }
        return Bytes(rebasing: line[opening + 1..<closing])
    }

    private static func has(_ text: StaticString, at position: Int, in line: Bytes) -> Bool {
        position >= 0 && line[position...].starts(with: Bytes(start: text.utf8Start, count: text.utf8CodeUnitCount))
    }
}
