import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// The server behind a `FeedHub`. What it is asked to do happens later, never inside the call.
public protocol FeedSupplier: AnyObject {
    var status: UpstreamStatus { get }
    /// Whether the server has yet to learn if its first attempt to connect works.
    var isMakingFirstAttempt: Bool { get }
    /// How long a stream is kept after its last demand.
    var linger: Duration { get }
    var feedLimit: Int? { get }
    /// Whether the server sends events only while `FeedHub.listenersHaveRoom`.
    var waitsForReaders: Bool { get }
    /// Nil if the server keeps no history.
    var historyLifetime: Duration? { get }

    func isValidItem(_ name: String) -> Bool
    func itemsThatFit(in table: TableRequest) -> Int
    func subscribe(_ id: FeedID, to request: FeedRequest)
    func unsubscribe(_ id: FeedID)
    func setFrequency(_ frequency: Frequency, of id: FeedID)
    func fetchBacklog(of id: FeedID, _ rewind: Rewind, ticket: Int)
    /// A demand or a feed has ended.
    func demandDecreased()
}

/// A server's running counts.
public final class Totals: Codable {
    public var received = 0
    public var offered = 0
    public var lost = 0
    public var connects = 0
}

/// All that is shared of one server: the demands on it, its feeds and its upstream subscriptions.
public final class FeedHub {
    public struct State: Codable {
        fileprivate var totals: Totals
        fileprivate var tally: Tally.State?
        fileprivate var deliveries: DeliveryMeter.State?
        fileprivate var feeds: [Feed.Saved]
        fileprivate var subscriptions: [UpstreamSubscription.Saved]
    }

    /// The server's, for messages.
    public let name: String
    public let environment: Environment
    /// Nil once a reload has removed the server; timers and jobs may still reach the hub then.
    public weak var supplier: (any FeedSupplier)?
    public private(set) var totals = Totals()
    public let tally: Tally
    public let deliveries: DeliveryMeter
    /// In no order. A dictionary of this size would stop the loop to grow.
    public private(set) var demands: [Demand] = []
    public private(set) lazy var directory = FeedDirectory(hub: self)
    public private(set) lazy var pool = SubscriptionPool(hub: self)
    /// How many of the demands are apps' subscriptions.
    public var subscriptionCount = 0 {
        didSet { if subscriptionCount > oldValue { latestSubscriptionAt = environment.now } }
    }
    public private(set) var latestSubscriptionAt: Instant?
    /// Until so many events have been offered, all listeners are taken to have room.
    private var hasRoomUntilOffered = 0
    /// What the upstream holds for all feeds together.
    public let upstreamCharge: Charge
    private(set) lazy var admission = Admission(hub: self)
    private(set) lazy var merger = Merger(hub: self)
    private(set) lazy var rivalry = Rivalry(hub: self)
    let index = FeedIndex()
    public let places: UserPlaces

    public init(name: String, environment: Environment) {
        self.name = name
        self.environment = environment
        places = UserPlaces(server: name)
        (tally, deliveries) = (Tally(environment: environment), DeliveryMeter(environment: environment))
        upstreamCharge = Charge(sharedIn: environment.ledger)
    }

    public var status: UpstreamStatus { supplier?.status ?? UpstreamStatus(.closed) }
    var linger: Duration { supplier?.linger ?? .zero }
    var feedLimit: Int? { supplier?.feedLimit }
    public var historyLifetime: Duration? { supplier?.historyLifetime }
    public var isInUse: Bool { !demands.isEmpty || !directory.feeds.isEmpty }
    public var orderedDemands: [Demand] { demands.sorted { $0.number < $1.number } }

    /// Call it when all that is queued has been offered to the apps' sockets.
    public func noteWrite() { deliveries.noteWrite(totals: totals) }

    func add(_ demand: Demand) {
        demand.placeInHub = demands.count
        demands.append(demand)
    }

    func remove(_ demand: Demand) {
        demands.last?.placeInHub = demand.placeInHub
        demands.removeBySwapping(at: demand.placeInHub)
    }

    /// Of many listeners each is asked only now and then, or asking would cost more than the events.
    public func listenersHaveRoom() -> Bool {
        guard totals.offered >= hasRoomUntilOffered else { return true }
        guard demands.allSatisfy(\.hasRoom) else { return false }
        hasRoomUntilOffered = totals.offered + demands.count / 16
        return true
    }

    /// Call it when a listener cannot take even a few more events.
    public func askListenersAgain() { hasRoomUntilOffered = 0 }

    func itemsThatFit(in table: TableRequest) -> Int { supplier?.itemsThatFit(in: table) ?? 0 }

    func fitsInOneRequest(_ table: TableRequest) -> Bool { itemsThatFit(in: table) >= table.items.list?.count ?? 0 }

    /// Call it when the supplier's status has changed in a way that demands can see.
    public func refreshDemands() {
        for demand in orderedDemands { demand.refresh() }
    }

    /// Call it when the supplier's `feedLimit` may have risen.
    public func limitChanged() { admission.admitLater() }

    /// Gives up the stream that has lingered longest, to free its place. Returns false if none is lingering.
    public func releaseLingeringFeed() -> Bool {
        guard let unused = directory.longestLingering else { return false }
        directory.release(unused)
        return true
    }

    public func close(with error: ProxyError) {
        for demand in orderedDemands { demand.fail(error) }
        for feed in directory.feeds.sortedValues { directory.release(feed) }
    }

    // MARK: Restarts

    /// Two-level tables are left out, since the next process joins them anew.
    public func save(to writer: StateWriter) -> State {
        State(
            totals: totals, tally: tally.state, deliveries: deliveries.state,
            feeds: directory.feeds.sortedValues.filter { $0.join == nil }.map { $0.save(to: writer) },
            subscriptions: pool.subscriptions.sortedValues.map { $0.save(to: writer) })
    }

    public func restore(_ state: State, from reader: StateReader) throws(UnreadableState) {
        totals = state.totals
        tally.state = state.tally ?? tally.state
        deliveries.restore(state.deliveries, totals: totals)
        // No feed may be turned away, and its demand's other feeds released, before all demands are back.
        admission.isOpen = false
        for saved in state.feeds {
            let feed = try Feed(saved, from: reader, hub: self)
            try UnreadableState.check(directory.feeds[feed.id] == nil, "a feed is there twice")
            directory.register(feed)
        }
        for saved in state.subscriptions {
            pool.restore(try UpstreamSubscription(saved, from: reader, among: directory.feeds, in: environment))
        }
        admission.putFirst(directory.feeds.sortedValues.filter { $0.subscription == nil })
    }

    /// Call it once the restored demands are placed, so that feeds whose apps have gone linger or end.
    public func releaseUnusedFeeds() {
        for feed in directory.feeds.sortedValues where feed.uses.isEmpty { directory.noteUnused(feed) }
        admission.isOpen = true
        admission.admitLater()
    }
}
