import ProxyProtocol
import UpstreamAPI

/// One upstream subscription. It stands for one feed, or for several MERGE feeds packed under a vendor's limit.
final class Carrier {
    /// Where a feed's items and fields are among the carrier's.
    struct Seat {
        let feed: Feed
        /// Nil for an item that the feed has given up.
        let positions: [Int?]
        let map: [Int]
    }

    let id: FeedID
    private(set) var request: FeedRequest
    private(set) var riders: [Feed]
    /// The feed that gets the upstream's events and rows as they are.
    private(set) var direct: Feed?
    private(set) var seats: [FeedID: Seat] = [:]
    /// By the carrier's item: whose item it is.
    private(set) var routes: [[(feed: Feed, item: Int)]] = []
    /// The upstream's current row of each item, and when it arrived.
    var rows: [(row: FieldRow, time: Int)?] = []
    var isConfirmed = false

    init(id: FeedID, for feed: Feed) {
        self.id = id
        request = feed.request
        riders = [feed]
        direct = feed
    }

    /// `table` has all the riders' items and fields.
    init(id: FeedID, packing riders: [Feed], as table: TableRequest) {
        self.id = id
        request = .table(table)
        self.riders = riders
        seatRiders()
    }

    var table: TableRequest? { request.table }

    var seatsAllRiders: Bool {
        seats.values.allSatisfy {
            $0.positions.count { $0 != nil } >= $0.feed.wantedItems.count
                && $0.map.count == $0.feed.table?.fields.list?.count
        }
    }

    /// From now on the rider has rows of its own, so that another carrier can take over item by item.
    func stopBeingDirect() {
        guard let feed = direct.take() else { return }
        for case let source as MergeSource in feed.sources { source.row = source.row.map(FieldRow.init(copying:)) }
        seatRiders()
    }

    func remove(_ feed: Feed) {
        riders.removeAll { $0 === feed }
        for case let position? in seats.removeValue(forKey: feed.id)?.positions ?? [] {
            routes[position].removeAll { $0.feed === feed }
        }
    }

    /// Takes the riders' highest frequency, and returns it if that is a change.
    func raiseOrLowerFrequency() -> Frequency? {
        guard var table, let highest = Self.highestFrequency(of: riders), highest != table.frequency else { return nil }
        table.frequency = highest
        request = .table(table)
        return highest
    }

    /// Passes on an event of the upstream subscription to the riders that follow it.
    func forward(_ event: FeedEvent) {
        if let direct { return direct.handle(event) }
        switch event {
        case .confirmed:
            rows = rows.map { _ in nil }
            for feed in riders where feed.carrier === self {
                guard let seat = seats[feed.id] else { continue }
                feed.handle(.confirmed(shape: TableShape(itemCount: seat.positions.count, fieldCount: seat.map.count)))
            }
        case .gap(let reason, let lost, let item?):
            for route in routes(of: item) { route.feed.handle(.gap(reason, lost: lost, item: route.item)) }
        case .snapshotCleared(let item):
            for route in routes(of: item) { route.feed.handle(.snapshotCleared(item: route.item)) }
        default:
            for feed in riders where feed.carrier === self { feed.handle(event) }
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
        routes.indices.contains(item) ? routes[item].filter { $0.feed.carrier === self } : []
    }

    private func seatRiders() {
        let items = table?.items.list ?? []
        let (itemPositions, fieldPositions) = (table?.items.positions ?? [:], table?.fields.positions ?? [:])
        routes = items.map { _ in [] }
        rows = items.map { _ in nil }
        for feed in riders {
            let seat = Seat(
                feed: feed, positions: feed.table?.items.list?.map { itemPositions[$0] } ?? [],
                map: feed.table?.fields.list?.compactMap { fieldPositions[$0] } ?? [])
            seats[feed.id] = seat
            for case (let item, let position?) in seat.positions.enumerated() { routes[position].append((feed, item)) }
        }
    }
}
