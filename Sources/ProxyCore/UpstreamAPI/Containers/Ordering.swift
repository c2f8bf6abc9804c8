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
