import ProxyProtocol

extension Dictionary where Key: Comparable {
    /// The values in the order of their keys, for everything whose order an app or a server could see.
    @inlinable public var sortedValues: [Value] { keys.sorted().compactMap { self[$0] } }
}

extension Array where Element: Hashable {
    @inlinable public var withoutRepeats: [Element] {
        var seen = Set<Element>(minimumCapacity: count)
        return filter { seen.insert($0).inserted }
    }
}

extension [ExactString] {
    /// Like `withoutRepeats`, which hashes. A few names are compared sooner, and as `String`s sooner still.
    @inlinable public var withoutRepeatedNames: [ExactString] {
        let areFewAndDistinct = withUnsafeBufferPointer { all in
            all.count <= 16
                && all.indices.allSatisfy { last in (0..<last).allSatisfy { all[$0].text != all[last].text } }
        }
        return areFewAndDistinct ? self : withoutRepeats
    }
}

extension Array {
    /// Takes constant time, by moving the last element into the place.
    @inlinable public mutating func removeBySwapping(at position: Int) {
        swapAt(position, count - 1)
        removeLast()
    }

    /// Binary search. `isReached` must hold for every element after the first for which it does.
    @inlinable public func firstPosition(where isReached: (Element) -> Bool) -> Int {
        var (low, high) = (0, count)
        while low < high {
            let middle = (low + high) / 2
            if isReached(self[middle]) { high = middle } else { low = middle + 1 }
        }
        return low
    }
}

extension JSONObject {
    /// For busy paths: a literal takes two allocations, and `+` another.
    @inlinable public init(_ key: String, _ value: JSON) { self = JSONObject().adding(key, value) }

    /// The key must be new.
    @inlinable public consuming func adding(_ key: String, _ value: JSON) -> JSONObject {
        if members.isEmpty { members.reserveCapacity(4) }
        members.append(Member(key: key, value: value))
        return self
    }

    /// These members, then those of `others` whose keys are new.
    public func followed(by others: JSONObject) -> JSONObject {
        JSONObject(members: members + others.members.filter { other in !members.contains { $0.key == other.key } })
    }
}

extension String {
    /// FNV-1a, since Swift's own hashes differ from one process to the next.
    public var digest: UInt64 {
        var text = self
        return text.withUTF8 { $0.reduce(0xcbf2_9ce4_8422_2325) { ($0 ^ UInt64($1)) &* 0x100_0000_01b3 } }
    }
}
