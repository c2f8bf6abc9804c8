import ProxyProtocol

/// Values by key, in the order in which their keys came. Nothing takes time in proportion to its size: the values
/// are in pages, which a snapshot shares until they change.
public struct OrderedTable<Value> {
    public typealias Entry = (order: Int, value: Value)
    public typealias Place = (page: Int, entry: Int)
    @usableFromInline typealias Page = (start: Int, entries: [Entry])

    /// The values of one moment. Reading them lets go of them.
    public struct Snapshot: Sequence, IteratorProtocol {
        @usableFromInline var left: Int
        @usableFromInline var pages: [Page]
        @usableFromInline var place = (page: 0, entry: 0)

        public init() { (left, pages) = (0, []) }
        fileprivate init(count: Int, pages: [Page]) { (left, self.pages) = (count, pages) }

        /// How many are left.
        @inlinable public var count: Int { left }

        @inlinable public mutating func next() -> Value? {
            guard left > 0 else { return nil }
            let value = pages[place.page].entries[place.entry].value
            left -= 1
            place.entry += 1
            if place.entry == pages[place.page].entries.count {
                pages[place.page].entries = []
                place = (place.page + 1, 0)
            }
            return value
        }
    }

    @inlinable static var pageSize: Int { 256 }

    @usableFromInline var size = 0
    /// None is empty.
    @usableFromInline var pages: [Page] = []
    @usableFromInline var index = SplitDictionary<Int>()
    @usableFromInline var lastOrder = 0

    @inlinable public init() {}

    @inlinable public var count: Int { size }
    public var values: Snapshot { Snapshot(count: size, pages: pages) }

    @inlinable public subscript(key: ExactString) -> Value? {
        get { place(of: key).map { self[$0] } }
        set { if let newValue { set(newValue, for: key) } else { remove(key) } }
    }

    /// Lets a value be read and replaced with one search. It holds until a key comes or goes.
    @inlinable public func place(of key: ExactString) -> Place? { index[key].map(place) }

    @inlinable public subscript(place: Place) -> Value {
        get { pages[place.page].entries[place.entry].value }
        set { pages[place.page].entries[place.entry].value = newValue }
    }

    /// Frees a little of a table that is of no more use. Returns whether any is left.
    public mutating func dismantle() -> Bool { pages.popLast() != nil || index.dismantle() }

    @inlinable mutating func set(_ value: Value, for key: ExactString) {
        if let place = place(of: key) {
            self[place] = value
            return
        }
        lastOrder += 1
        size += 1
        index[key] = lastOrder
        if pages.last?.entries.count ?? .max >= Self.pageSize { pages.append((lastOrder, [])) }
        pages[pages.count - 1].entries.append((lastOrder, value))
    }

    @inlinable mutating func remove(_ key: ExactString) {
        guard let order = index[key].take() else { return }
        let (page, entry) = place(of: order)
        pages[page].entries.remove(at: entry)
        size -= 1
        let left = pages[page].entries.count
        if left == 0 {
            pages.remove(at: page)
        } else if page > 0, pages[page - 1].entries.count + left <= Self.pageSize / 2 {
            let entries = pages.remove(at: page).entries
            pages[page - 1].entries += entries
        }
    }

    @inlinable func place(of order: Int) -> Place {
        let page = pages.firstPosition { $0.start > order } - 1
        // Unless keys before it have gone, no search is needed.
        let (likely, entries) = (order - pages[page].start, pages[page].entries)
        if likely < entries.count, entries[likely].order == order { return (page, likely) }
        return (page, entries.firstPosition { $0.order >= order })
    }
}
