import ProxyProtocol

/// A dictionary that never stops the loop to grow. A large one is in parts of unequal size, which grow at different times.
public struct SplitDictionary<Value> {
    @inlinable static var largestWhole: Int { 4096 }
    @inlinable static var partCount: Int { 256 }

    @usableFromInline var parts: [[ExactString: Value]] = []

    @inlinable public init() {}

    @inlinable public var isEmpty: Bool { parts.allSatisfy(\.isEmpty) }

    @inlinable public subscript(key: ExactString) -> Value? {
        get { parts.isEmpty ? nil : parts[part(for: key)][key] }
        _modify {
            if parts.count <= 1 { prepareToGrow() }
            yield &parts[part(for: key)][key]
        }
    }

    /// Frees a little of a dictionary that is of no more use. Returns whether there was any left.
    public mutating func dismantle() -> Bool { parts.popLast() != nil }

    @inlinable mutating func prepareToGrow() {
        if parts.isEmpty { parts = [[:]] }
        guard parts[0].count >= Self.largestWhole else { return }
        for (key, value) in exchange(&parts, with: Array(repeating: [:], count: Self.partCount))[0] {
            parts[part(for: key)][key] = value
        }
    }

    /// The last part gets twice as many keys as the first.
    @inlinable func part(for key: ExactString) -> Int {
        guard parts.count > 1 else { return 0 }
        let fraction = Double((key.text.digest &* 0x9E37_79B9_7F4A_7C15) >> 40) / 0x1p24
        return Int(((1 + 3 * fraction).squareRoot() - 1) * Double(parts.count))
    }
}
