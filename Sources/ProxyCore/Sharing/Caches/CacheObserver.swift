import ProxyProtocol
import UpstreamAPI

/// One state of an item, as an `update` event will show it.
public struct Update {
    public enum Detail {
        case row(RowCommand, key: ExactString)
        /// An event's own cursor, which has no optional parts. Unlike a `Cursor` it takes no allocation.
        case event(epoch: String, feed: Int, number: Int)
        indirect case cursor(Cursor)
        /// A row that is read from the journal.
        indirect case journaledRow(RowCommand, key: ExactString, at: Cursor)
    }

    public let row: FieldRow
    public let time: Int
    public var isSnapshot: Bool
    /// For the first update that an app gets, in which everything is new to it.
    public var isAllChanged: Bool
    /// What COMMAND, DISTINCT and RAW add.
    public let detail: Detail?

    @inlinable public init(
        row: FieldRow, time: Int, isSnapshot: Bool = false, isAllChanged: Bool = false, detail: Detail? = nil
    ) {
        (self.row, self.time, self.detail) = (row, time, detail)
        (self.isSnapshot, self.isAllChanged) = (isSnapshot, isAllChanged)
    }

    public var cursor: Cursor? {
        switch detail {
        case .event(let epoch, let feed, let number): Cursor(epoch: epoch, feed: feed, number: number)
        case .cursor(let cursor), .journaledRow(_, _, let cursor): cursor
        case .row, nil: nil
        }
    }

    /// The same event of a stream, for an app that stands at another place.
    public func at(_ cursor: Cursor?) -> Update {
        Update(
            row: row, time: time, isSnapshot: isSnapshot, isAllChanged: isAllChanged, detail: cursor.map(Detail.cursor))
    }
}

public struct Gap: Equatable, Codable {
    public var reason: GapReason
    public var lost: Int?
    public var item: String?
    public var key: String?

    public init(reason: GapReason, lost: Int? = nil, item: String? = nil, key: String? = nil) {
        (self.reason, self.lost, self.item, self.key) = (reason, lost, item, key)
    }
}

public enum CacheEvent {
    case row(RowChange)
    /// In DISTINCT and RAW.
    case event(Update)
    case message(KeptMessage, time: Int)
    case presence(PresenceChange, time: Int)
    /// More of the snapshot has arrived, but not all.
    case snapshotGrew
    /// The cache holds the whole snapshot now.
    case ready
    case cleared
    case gap(Gap)
    /// The second level of a row has failed.
    case rowFailed(key: ExactString, ProxyError)
}

/// One item of a demand, and the cache that serves it.
public struct CachedItem {
    public let cache: ItemCache
    /// For each field that the demand asked for, its position in the cache's rows.
    public let map: [Int]
    /// The item's position in the demand's request.
    public let rank: Int

    public init(cache: ItemCache, map: [Int], rank: Int) { (self.cache, self.map, self.rank) = (cache, map, rank) }
}

/// Hears the events of one cache, between `ItemCache.add` and `detach`.
open class CacheObserver {
    /// The cache, while it has this observer at `position` in one of its lists.
    var observed: ItemCache?
    var position: Int32 = 0
    var isGroup = false

    public init() {}

    /// A MERGE item has changed. It is no `CacheEvent`, so that the busiest path need not make and match one.
    open func merged(_ update: Update) {}
    open func observe(_ event: CacheEvent) {}

    open func detach() { observed?.remove(self) }
}

/// Takes MERGE updates in place of a group of observers, and of that group's like at other caches. With many views of
/// many items, just reaching each group in memory would cost as much as encoding its line.
open class MergeShortcut {
    public init() {}

    /// Returns false if the group must hear the update itself.
    open func merged(_ update: Update, of label: String) -> Bool { false }
}

/// Passes one item's events to a closure.
public final class ItemWatch: CacheObserver {
    public let item: CachedItem
    private let onEvent: (CacheEvent) -> Void
    private let onMerge: ((Update) -> Void)?

    public init(_ item: CachedItem, onMerge: ((Update) -> Void)? = nil, onEvent: @escaping (CacheEvent) -> Void) {
        (self.item, self.onMerge, self.onEvent) = (item, onMerge, onEvent)
        super.init()
        item.cache.add(self)
    }

    public override func merged(_ update: Update) { onMerge?(update) }
    public override func observe(_ event: CacheEvent) { onEvent(event) }
}

/// A listener's observers, one for each item of its demand.
public struct ObserversByRank<Observer: CacheObserver> {
    @usableFromInline var slots: [Observer?] = []

    @inlinable public init() {}

    @inlinable public var all: [Observer] { slots.compactMap { $0 } }

    public mutating func reserve(ranks count: Int) { slots.reserveCapacity(count) }

    @inlinable public mutating func add(_ observer: Observer, at rank: Int) {
        if rank >= slots.count { slots += repeatElement(nil, count: rank + 1 - slots.count) }
        slots[rank] = observer
    }

    /// Detaches and returns those at `ranks`, or all for nil.
    @inlinable @discardableResult public mutating func remove(_ ranks: [Int]?) -> [Observer] {
        let removed = (ranks ?? Array(slots.indices)).compactMap { $0 < slots.count ? slots[$0].take() : nil }
        for observer in removed { observer.detach() }
        return removed
    }
}
