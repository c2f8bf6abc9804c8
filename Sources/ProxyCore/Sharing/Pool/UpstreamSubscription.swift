import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// One upstream subscription. It stands for one feed, or for several MERGE feeds packed under a vendor's limit.
public final class UpstreamSubscription {
    /// Where a feed's items and fields are among the subscription's.
    struct FeedPlacement {
        let feed: Feed
        /// Nil for an item that the feed has given up.
        let positions: [Int?]
        let map: [Int]
    }

    struct Saved: Codable {
        fileprivate var id: FeedID
        fileprivate var feeds: [FeedID]
        /// Nil if the subscription stands for its one feed as it is.
        fileprivate var packed: TableRequest?
        fileprivate var isConfirmed: Bool
    }

    public let id: FeedID
    private(set) var request: FeedRequest
    private(set) var feeds: [Feed]
    /// The feed that gets the upstream's events and rows as they are.
    private(set) var direct: Feed?
    private(set) var placements: [FeedID: FeedPlacement] = [:]
    /// By the subscription's item: whose item it is.
    private(set) var routes: [[(feed: Feed, item: Int)]] = []
    /// The upstream's current row of each item, and when it arrived.
    var rows: [(row: FieldRow, time: Int)?] = []
    var isConfirmed = false
    /// Set if this only tests whether the server accepts the request: it hears the confirmation or the refusal.
    var onAnswer: ((FeedEvent) -> Void)?

    init(id: FeedID, for feed: Feed) {
        self.id = id
        request = feed.request
        feeds = [feed]
        direct = feed
    }

    /// `table` has all the feeds' items and fields.
    init(id: FeedID, packing feeds: [Feed], as table: TableRequest) {
        self.id = id
        request = .table(table)
        self.feeds = feeds
        placeFeeds()
    }

    convenience init(_ saved: Saved, among all: [FeedID: Feed]) throws(UnreadableState) {
        let feeds = saved.feeds.withoutRepeats.compactMap { all[$0] }.filter { $0.subscription == nil }
        guard let first = feeds.first else { throw UnreadableState("a subscription has no feed") }
        if let table = saved.packed {
            self.init(id: saved.id, packing: feeds, as: table)
        } else {
            self.init(id: saved.id, for: first)
        }
        let coversFeeds = placements.values.allSatisfy {
            $0.positions.count { $0 != nil } >= $0.feed.wantedItems.count
                && $0.map.count == $0.feed.table?.fields.list?.count
        }
        try UnreadableState.check(coversFeeds, "a subscription lacks part of a feed")
        isConfirmed = saved.isConfirmed
        for feed in self.feeds { feed.subscription = self }
    }

    var saved: Saved {
        Saved(id: id, feeds: feeds.map(\.id), packed: direct == nil ? table : nil, isConfirmed: isConfirmed)
    }
    var table: TableRequest? { request.table }
    var packKind: PackKind? { feeds.allSatisfy { PackKind($0) != nil } ? feeds.first.flatMap(PackKind.init) : nil }
    /// The feeds that get their events from here. During a repack, the others still follow an older subscription.
    var followers: [Feed] { feeds.filter { $0.subscription === self } }

    /// From now on the feed has rows of its own, so that another subscription can take over item by item.
    func stopBeingDirect() {
        guard let feed = direct.take() else { return }
        for case let cache as MergeCache in feed.caches { cache.row = cache.row.map(FieldRow.init(copying:)) }
        placeFeeds()
    }

    func remove(_ feed: Feed) {
        feeds.removeAll { $0 === feed }
        for case let position? in placements.removeValue(forKey: feed.id)?.positions ?? [] {
            routes[position].removeAll { $0.feed === feed }
        }
    }

    /// Takes the feeds' highest frequency, and returns it if that is a change.
    func raiseOrLowerFrequency() -> Frequency? {
        guard var table, let highest = Self.highestFrequency(of: feeds), highest != table.frequency else { return nil }
        table.frequency = highest
        request = .table(table)
        return highest
    }

    /// Passes on an event of the upstream subscription to the feeds that follow it.
    func forward(_ event: FeedEvent) {
        if let direct { return direct.handle(event) }
        switch event {
        case .confirmed:
            rows = rows.map { _ in nil }
            for feed in feeds where feed.subscription === self {
                guard let placement = placements[feed.id] else { continue }
                feed.handle(
                    .confirmed(shape: TableShape(itemCount: placement.positions.count, fieldCount: placement.map.count))
                )
            }
        case .gap(let reason, let lost, let item?):
            for route in routes(of: item) { route.feed.handle(.gap(reason, lost: lost, item: route.item)) }
        case .snapshotCleared(let item):
            for route in routes(of: item) { route.feed.handle(.snapshotCleared(item: route.item)) }
        default:
            for feed in feeds where feed.subscription === self { feed.handle(event) }
        }
    }

    /// The one request that covers all the feeds.
    static func union(of feeds: [Feed]) -> TableRequest? {
        guard var table = feeds.first?.table, let frequency = highestFrequency(of: feeds) else { return nil }
        table.items = .list(feeds.flatMap(\.wantedItems).withoutRepeats)
        table.fields = .list(feeds.flatMap { $0.table?.fields.list ?? [] }.withoutRepeats)
        table.frequency = frequency
        return table
    }

    private static func highestFrequency(of feeds: [Feed]) -> Frequency? {
        feeds.compactMap { $0.table?.frequency }.max { $0.rate < $1.rate }
    }

    private func routes(of item: Int) -> [(feed: Feed, item: Int)] {
        routes.indices.contains(item) ? routes[item].filter { $0.feed.subscription === self } : []
    }

    private func placeFeeds() {
        let items = table?.items.list ?? []
        let (itemPositions, fieldPositions) = (table?.items.positions ?? [:], table?.fields.positions ?? [:])
        routes = items.map { _ in [] }
        rows = items.map { _ in nil }
        for feed in feeds {
            let placement = FeedPlacement(
                feed: feed, positions: feed.table?.items.list?.map { itemPositions[$0] } ?? [],
                map: feed.table?.fields.list?.compactMap { fieldPositions[$0] } ?? [])
            placements[feed.id] = placement
            for case (let item, let position?) in placement.positions.enumerated() {
                routes[position].append((feed, item))
            }
        }
    }
}
