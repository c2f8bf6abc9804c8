import ProxyProtocol

extension Dictionary where Key: Comparable {
    /// The values in the order of their keys, for everything whose order an app or a server could see.
    @inlinable public var sortedValues: [Value] { sorted { $0.key < $1.key }.map(\.value) }
}

extension Array where Element: Hashable {
    @inlinable public var withoutRepeats: [Element] {
        var seen: Set<Element> = []
        return filter { seen.insert($0).inserted }
    }
}

extension Array {
    /// Takes constant time, by moving the last element into the place.
    @inlinable public mutating func removeBySwapping(at position: Int) {
        swapAt(position, count - 1)
        removeLast()
    }
}

extension JSONObject {
    /// These members, then those of `others` whose keys are new.
    public func followed(by others: JSONObject) -> JSONObject {
        JSONObject(members: members + others.members.filter { other in !members.contains { $0.key == other.key } })
    }
}
