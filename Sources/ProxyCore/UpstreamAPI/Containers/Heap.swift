/// A binary heap that gives its least element first.
public struct Heap<Element: Comparable> {
    @usableFromInline var elements: [Element] = []

    @inlinable public init() {}

    @inlinable public var first: Element? { elements.first }
    @inlinable public var count: Int { elements.count }

    @inlinable public mutating func insert(_ element: Element) {
        elements.append(element)
        var child = elements.count - 1
        while child > 0, elements[child] < elements[(child - 1) / 2] {
            elements.swapAt(child, (child - 1) / 2)
            child = (child - 1) / 2
        }
    }

    @inlinable @discardableResult public mutating func removeFirst() -> Element {
        elements.swapAt(0, elements.count - 1)
        let least = elements.removeLast()
        var parent = 0
        while true {
            var child = 2 * parent + 1
            if child + 1 < elements.count, elements[child + 1] < elements[child] { child += 1 }
            guard child < elements.count, elements[child] < elements[parent] else { return least }
            elements.swapAt(parent, child)
            parent = child
        }
    }

    @inlinable public func filter(_ isKept: (Element) -> Bool) -> Heap {
        var heap = Heap()
        heap.elements = elements.filter(isKept).sorted()
        return heap
    }
}
