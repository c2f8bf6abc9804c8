import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// One upstream subscription. It stands for one feed, or is a pack of MERGE feeds.
public final class UpstreamSubscription {
    /// Where a feed's items and fields are among the subscription's.
    struct FeedPlacement {
        let feed: Feed
        /// Nil for an item that the feed has given up.
        let positions: [Int?]
        let map: [Int]
    }

    /// One feed's claim on an item of a pack.
    struct Route {
        let feed: Feed
        let item: Int
        let map: [Int]
    }

    /// The upstream's current row of an item.
    struct Current {
        let row: FieldRow
        let time: Int
        fileprivate let size: Int
    }

    struct Saved: Codable {
        fileprivate var id: FeedID
        fileprivate var feeds: [FeedID]
        /// Nil if the subscription stands for its one feed as it is.
        fileprivate var packed: TableRequest?
        fileprivate var isConfirmed: Bool
        fileprivate var rows: Range<Int>
    }

    public let id: FeedID
    private(set) var request: FeedRequest
    /// Some may have left; see `remove`.
    private var members: [Feed]
    private var leftCount = 0
    /// The feed that gets the upstream's events and rows as they are.
    private(set) var direct: Feed?
    private(set) var placements: [FeedID: FeedPlacement] = [:]
    /// By the subscription's item: whose item it is.
    private(set) var routes: [[Route]] = []
    private(set) var rows: [Current?] = []
    private var charge: Charge?
    /// Nil while the server does not have it.
    var confirmedAt: Instant?
    /// The change-over that it is the old or the new side of.
    var repack: Repack?
    /// Where the index lists it, if it is a pack.
    var listedIn: FeedIndex.Space?
    /// For a while after a refused merge it is left alone, and then merged only with those that have its tag.
    var restsUntil: Instant?
    var apart: (tag: Int, until: Instant)?
    private var lastGrant: FeedEvent?
    private var positions: (items: [ExactString: Int], fields: [ExactString: Int]) = ([:], [:])
    /// Set if this only tests whether the server accepts the request: it hears the confirmation or the refusal.
    var onAnswer: ((FeedEvent) -> Void)?

    init(id: FeedID, for feed: Feed) {
        self.id = id
        request = feed.request
        members = [feed]
        direct = feed
    }

    /// `table` has all the feeds' items and fields.
    init(id: FeedID, packing feeds: [Feed], as table: TableRequest) {
        self.id = id
        request = .table(table)
        members = feeds
        placeFeeds()
    }

    convenience init(_ saved: Saved, from reader: StateReader, among all: [FeedID: Feed], in environment: Environment)
        throws(UnreadableState)
    {
        let feeds = saved.feeds.withoutRepeats.compactMap { all[$0] }.filter { $0.subscription == nil }
        guard let first = feeds.first else { throw UnreadableState("a subscription has no feed") }
        if let table = saved.packed {
            self.init(id: saved.id, packing: feeds, as: table)
        } else {
            self.init(id: saved.id, for: first)
        }
        let coversFeeds = placements.values.allSatisfy {
            $0.feed.table?.mode == .merge && $0.positions.count { $0 != nil } >= $0.feed.wantedItems.count
                && $0.map.count == $0.feed.table?.fields.list?.count
        }
        try UnreadableState.check(coversFeeds, "a subscription lacks part of a feed")
        confirmedAt = saved.isConfirmed ? environment.now : nil
        try reader.open(saved.rows)
        for item in rows.indices {
            guard let row = reader.rows[try reader.number()] else { continue }
            try UnreadableState.check(row.fieldCount == table?.fields.list?.count, "a row has the wrong length")
            keep(row, of: item, at: try reader.number())
        }
        for feed in self.feeds { feed.subscription = self }
    }

    func save(to writer: StateWriter) -> Saved {
        let section = writer.section {
            for current in rows {
                writer.put(writer.rows.number(of: current?.row))
                if let current { writer.put(current.time) }
            }
        }
        return Saved(
            id: id, feeds: feeds.map(\.id), packed: direct == nil ? table : nil, isConfirmed: isConfirmed, rows: section
        )
    }

    var feeds: [Feed] { leftCount == 0 ? members : members.filter { placements[$0.id] != nil } }
    var anyFeed: Feed? { direct == nil ? members.last { placements[$0.id] != nil } : members.first }
    var isConfirmed: Bool { confirmedAt != nil }
    var table: TableRequest? { request.table }
    var sizeForEachFeed: Int { (charge?.bytes ?? 0) / max(placements.count, 1) }
    /// The memory by which a pack's rows exceed its feeds' own: values that no app has asked for.
    public var unwantedSize: Int { charge.map { feeds.reduce($0.bytes) { $0 - $1.charge.bytes } } ?? 0 }
    var packKind: PackKind? { feeds.allSatisfy { PackKind($0) != nil } ? feeds.first.flatMap(PackKind.init) : nil }
    /// The feeds that get their events from here. During a repack, the others still follow an older subscription.
    var followers: [Feed] { feeds.filter { $0.subscription === self } }

    /// Whether a pack has an item, or as many as half its fields, that none of its feeds wants.
    func hasSurplus(beyond wanted: TableRequest) -> Bool {
        guard direct == nil else { return false }
        return wanted.items.list?.count ?? 0 < routes.count
            || 2 * (wanted.fields.list?.count ?? 0) <= positions.fields.count
    }

    func covers(_ feed: Feed) -> Bool {
        feed.table?.fields.list?.allSatisfy { positions.fields[$0] != nil } == true
            && feed.request.names.allSatisfy { positions.items[$0] != nil }
            && anyFeed.flatMap(PackKind.init) == PackKind(feed)
    }

    /// Takes in a new feed that it `covers`, which gets the confirmation and the snapshot from here.
    func adopt(_ feed: Feed) {
        members.append(feed)
        let placement = place(feed)
        feed.subscription = self
        lastGrant.map(feed.handle)
        feed.handle(
            .confirmed(shape: TableShape(itemCount: placement.positions.count, fieldCount: placement.map.count)))
        guard feed.table?.hasSnapshot == true else { return }
        for case (let cache as MergeCache, let position?) in zip(feed.caches, placement.positions) {
            if let current = rows[position] {
                cache.absorb(current.row, through: placement.map, arrivedAt: current.time)
            }
        }
    }

    @inline(__always) func keep(_ row: FieldRow, of item: Int, at time: Int) {
        let (size, before) = (row.footprint + Footprint.rowExtra, rows[item]?.size ?? 0)
        if size != before { charge?.bytes += size - before }
        rows[item] = Current(row: row, time: time, size: size)
    }

    func end() {
        onAnswer = nil
        charge?.close()
    }

    /// From now on the feed has rows of its own, so that another subscription can take over item by item.
    func stopBeingDirect() {
        guard let feed = direct.take() else { return }
        placeFeeds()
        for case (let item, let cache as MergeCache) in feed.caches.enumerated() {
            if cache.isReady, let row = cache.row { keep(row, of: item, at: cache.lastTime ?? 0) }
            cache.row = cache.row.map(FieldRow.init(copying:))
        }
    }

    /// A pack can have thousands of feeds on one item, so those that have left are swept out only now and then.
    func remove(_ feed: Feed) {
        guard direct == nil else {
            members = []
            return
        }
        guard placements.removeValue(forKey: feed.id) != nil else { return }
        leftCount += 1
        guard !feed.isReleased || 8 * leftCount > members.count else { return }
        (members, leftCount) = (feeds, 0)
        for item in routes.indices { routes[item].removeAll { placements[$0.feed.id] == nil } }
    }

    /// Takes the feeds' highest frequency, and returns it if that is a change.
    func raiseOrLowerFrequency() -> Frequency? {
        guard var table, let highest = Self.highestFrequency(of: members), highest != table.frequency else {
            return nil
        }
        table.frequency = highest
        request = .table(table)
        return highest
    }

    /// Passes on an event of the upstream subscription to the feeds that follow it.
    func forward(_ event: FeedEvent) {
        if case .granted = event { lastGrant = event }
        if let direct { return direct.handle(event) }
        switch event {
        case .confirmed:
            rows = rows.map { _ in nil }
            charge?.bytes = Footprint.pack(request)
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
        let frequencies = feeds.lazy.filter { !$0.isReleased }.compactMap { $0.table?.frequency }
        return frequencies.first { $0.rate == .infinity } ?? frequencies.max { $0.rate < $1.rate }
    }

    private func routes(of item: Int) -> [Route] {
        routes.indices.contains(item) ? routes[item].filter { $0.feed.subscription === self } : []
    }

    private func placeFeeds() {
        positions = (table?.items.positions ?? [:], table?.fields.positions ?? [:])
        routes = (table?.items.list ?? []).map { _ in [] }
        rows = routes.map { _ in nil }
        charge = members.first.map { Charge(Footprint.pack(request), sharedIn: $0.environment.ledger) }
        for feed in members { place(feed) }
    }

    @discardableResult private func place(_ feed: Feed) -> FeedPlacement {
        let placement = FeedPlacement(
            feed: feed, positions: feed.table?.items.list?.map { positions.items[$0] } ?? [],
            map: feed.table?.fields.list?.compactMap { positions.fields[$0] } ?? [])
        placements[feed.id] = placement
        for case (let item, let position?) in placement.positions.enumerated() {
            routes[position].append(Route(feed: feed, item: item, map: placement.map))
        }
        return placement
    }
}
