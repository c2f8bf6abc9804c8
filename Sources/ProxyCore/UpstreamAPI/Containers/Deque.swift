/// A queue whose ends take amortised constant time.
public struct Deque<Element>: RandomAccessCollection {
    @usableFromInline var storage: [Element?] = []
    @usableFromInline var head = 0

    @inlinable public init() {}
    @inlinable public init(_ elements: some Sequence<Element>) { storage = elements.map { $0 } }

    @inlinable public var startIndex: Int { 0 }
    @inlinable public var endIndex: Int { storage.count - head }

    @inlinable public subscript(position: Int) -> Element {
        guard let element = storage[head + position] else { preconditionFailure("a position before the queue") }
        return element
    }

    @inlinable public mutating func append(_ element: Element) { storage.append(element) }

    @inlinable @discardableResult public mutating func popFirst() -> Element? {
        guard !isEmpty else { return nil }
        let element = storage[head].take()
        head += 1
        if head * 2 >= storage.count {
            storage.removeFirst(head)
            head = 0
            if storage.capacity > 4 * storage.count + 64 { storage = storage.map { $0 } }
        }
        return element
    }

    /// Takes time for each element before it.
    @inlinable public mutating func remove(at position: Int) -> Element {
        let element = self[position]
        for index in (head..<head + position).reversed() { storage.swapAt(index, index + 1) }
        popFirst()
        return element
    }

    @inlinable @discardableResult public mutating func popLast() -> Element? { isEmpty ? nil : storage.removeLast() }
}

extension Deque: Sendable where Element: Sendable {}

extension Deque: Codable where Element: Codable {
    public init(from decoder: any Decoder) throws { self.init(try [Element](from: decoder)) }
    public func encode(to encoder: any Encoder) throws { try Array(self).encode(to: encoder) }
}
