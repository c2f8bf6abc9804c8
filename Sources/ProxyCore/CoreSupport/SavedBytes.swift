/// The raw bytes of a hand-over. They travel beside its JSON, which would triple them, and which holds their ranges.
public final class SavedBytes {
    public private(set) var bytes: [UInt8]

    public init(_ bytes: [UInt8] = []) { self.bytes = bytes }

    public func store(_ piece: [UInt8]) -> Range<Int> {
        bytes += piece
        return bytes.count - piece.count..<bytes.count
    }

    public func load(_ range: Range<Int>) throws(UnreadableState) -> [UInt8] {
        try UnreadableState.check(range.lowerBound >= 0 && range.upperBound <= bytes.count, "a range is out of bounds")
        return Array(bytes[range])
    }
}

public struct UnreadableState: Error, CustomStringConvertible {
    public let description: String

    public init(_ cause: String) { description = "the saved state cannot be used: \(cause)" }

    public static func check(_ holds: Bool, _ otherwise: String) throws(UnreadableState) {
        if !holds { throw UnreadableState(otherwise) }
    }

    /// A counter must be far from overflowing.
    public static func check(counter: Int) throws(UnreadableState) {
        try check((0..<1 << 60).contains(counter), "a counter is out of range")
    }
}
