import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// Whoever wants a table or a channel: a subscription, a `get`, or a level of a two-level table.
public protocol DemandListener: AnyObject {
    /// Whether its observers of a table stay through a new subscription, and take the snapshot when they hear `ready`.
    var keepsObserving: Bool { get }
    /// Whether it would pass on another event at once. A server that can wait asks this.
    var hasRoom: Bool { get }
    /// The demand's state or what the server granted may be different now.
    func demandChanged()
    /// These items can be observed from now on. They resume if they replace those of a lost subscription.
    func begin(_ items: [CachedItem], isResuming: Bool)
    /// The caches of the items at `ranks`, or of all for nil, must no longer be observed.
    func release(_ ranks: [Int]?)
    /// A feed that was away is back with the same caches, so no `begin` follows.
    func feedResumed()
    /// A gap in all items of a feed.
    func announce(_ gap: Gap)
    /// The demand has ended already.
    func demandFailed(_ error: ProxyError)
}

extension DemandListener {
    public var keepsObserving: Bool { false }
    public var hasRoom: Bool { true }
    public func feedResumed() {}
}

/// The part of a demand that one feed serves.
public final class FeedUse {
    public let demand: Demand
    public let feed: Feed
    /// Each item's position in the feed and in the demand's request; nil for all that the feed turns out to have.
    public var items: [(position: Int, rank: Int)]?
    /// Nil if the demand has exactly the feed's fields.
    public let map: [Int]?
    fileprivate var phase = Feed.Phase.unconfirmed
    /// Whether the demand's listener has been given the items.
    fileprivate var hasBegun = false

    init(demand: Demand, feed: Feed, items: [(position: Int, rank: Int)]?, map: [Int]?) {
        self.demand = demand
        self.feed = feed
        self.items = items
        self.map = map
    }

    /// Whether a failure of the feed is one of this demand, and not perhaps of another app's item or field.
    var needsWholeFeed: Bool { needsAllItems && needsAllFields }
    var needsAllItems: Bool { items?.count ?? 0 >= feed.table?.items.list?.count ?? 0 }
    var needsAllFields: Bool { map?.count ?? .max >= feed.table?.fields.list?.count ?? 0 }

    fileprivate func release() {
        if exchange(&hasBegun, with: false) { demand.listener?.release(items?.map(\.rank)) }
    }

    /// The items to give to the listener, in place of any that it has from this use.
    fileprivate func begin() -> [CachedItem] {
        release()
        hasBegun = true
        let map = map ?? feed.allFields
        return (items ?? feed.caches.indices.map { ($0, $0) }).map {
            CachedItem(cache: feed.caches[$0.position], map: map, rank: $0.rank)
        }
    }
}

/// Which feed serves which of a demand's items, so that a hand-over moves none to a feed that stands elsewhere.
public struct FeedAssignment {
    public let feed: FeedID
    /// Nil for all.
    public let ranks: [Int]?

    public init(feed: FeedID, ranks: [Int]?) { (self.feed, self.ranks) = (feed, ranks) }
}

/// A wish for a table or a channel, spread over the feeds that cover it. It starts once all are confirmed, so that
/// an app whose request fails has seen nothing of it.
public final class Demand {
    public let number: Int
    public let hub: FeedHub
    public let request: FeedRequest
    public let scope: FeedScope
    public private(set) var uses: [FeedUse] = []
    /// Set if a `RefusedItemSearch` made this demand, and not an app: the feed that it searches.
    var searchedFeed: FeedID?
    /// Of the app that has asked; nil for the daemon's own demands.
    public let account: Account?
    /// All that the demand and its listener take.
    public let charge: Charge
    public let quota: Quota?
    /// The two-level table that this is a level of.
    public internal(set) weak var joinedFeed: Feed?
    public private(set) var hasStarted = false
    public private(set) var isOver = false
    public private(set) var failure: ProxyError?
    /// Held strongly from `open` until the end.
    public private(set) var listener: (any DemandListener)?

    var placeInHub = 0
    private var holdsPlace = false
    private var chargedItems = 0
    private var isStartDue = false
    private var isRestored = false
    private var unconfirmedUses = 0
    private var awayUses = 0
    private var replacements = 0
    /// One outage gives one gap, however many feeds it took down.
    private var hasAnnouncedOutage = false
    private var owedGap: GapReason?

    /// Call `place` and then `open`.
    public init(hub: FeedHub, request: FeedRequest, scope: FeedScope, account: Account? = nil, quota: Quota? = nil) {
        number = hub.environment.nextNumber()
        self.hub = hub
        self.request = request
        self.scope = scope
        (self.account, self.quota) = (account, quota)
        let size = Footprint.demand(request)
        charge = account.map { Charge(size, to: $0) } ?? Charge(size, sharedIn: hub.environment.ledger)
        hub.add(self)
        charge(forItems: request.names.count)
    }

    public var table: TableRequest? { request.table }
    /// A hand-over makes a two-level table anew, for apps whose subscriptions have worked.
    var hasWorked: Bool { hasStarted || (table?.mode == .command && joinedFeed?.hasWorked == true) }
    public var assignments: [FeedAssignment] {
        uses.map { FeedAssignment(feed: $0.feed.id, ranks: uses.count == 1 ? nil : $0.items?.map(\.rank)) }
    }

    /// Some of its feeds are back from an outage, whose gap has been announced, and others are not.
    public var isRecovering: Bool { hasAnnouncedOutage && awayUses > 0 && table?.mode == .merge }

    /// False while a part whose feed has failed is being asked for again.
    public var hasAllItems: Bool { replacements == 0 && uses.allSatisfy(\.hasBegun) }

    /// A start that has been put off would miss what comes meanwhile.
    var hasRoom: Bool { !isStartDue && listener?.hasRoom != false }

    public var state: SubscriptionState {
        guard hasStarted else { return .pending }
        return unconfirmedUses + awayUses + replacements == 0 && hub.status.isFlowing ? .live : .stale
    }

    /// Why the demand is not live, if that is known.
    public var error: ProxyError? { hub.status.isFlowing ? refusal : hub.status.error }
    /// What the server has against one of the feeds, which is being tried again.
    public var refusal: ProxyError? { uses.lazy.compactMap(\.feed.state.error).first }

    /// Finds or makes the feeds, and may fail the demand.
    public func place() {
        do throws(ProxyError) {
            if let refusal = account?.refusal { throw refusal }
            if let quota { try hub.places.checkRoom(under: quota) }
            holdPlace(true)
            hub.directory.place(self)
        } catch {
            fail(error)
        }
    }

    /// Puts a demand of the last process back on the feeds that it had.
    public func place(asBefore assignments: [FeedAssignment], isRecovering: Bool = false) {
        isRestored = true
        holdPlace(true)
        hub.directory.place(self, asBefore: assignments)
        // If all its feeds are away now, the restart has been another outage.
        hasAnnouncedOutage = isRecovering && awayUses < uses.count
    }

    public func open(for listener: any DemandListener) {
        if let failure { return listener.demandFailed(failure) }
        self.listener = listener
        refresh()
    }

    /// Opens a demand that had started in the last process. A part that was being asked for again then is still
    /// missing, and comes back after a gap.
    public func reopen(for listener: any DemandListener) {
        if let failure { return listener.demandFailed(failure) }
        self.listener = listener
        guard unconfirmedUses > 0 else { return report() }
        (hasStarted, owedGap) = (true, .restart)
        listener.demandChanged()
        listener.begin(uses.filter { $0.phase != .unconfirmed }.flatMap { $0.begin() }, isResuming: false)
    }

    /// Starting takes time for each item. An app that has used up its own starts a little later, as a late joiner.
    func refresh() {
        hub.askListenersAgain()
        guard listener != nil, canStart, let worker = account?.worker else { return report() }
        guard !exchange(&isStartDue, with: true) else { return }
        worker.run(items: itemCount) { [self] in
            isStartDue = false
            report()
        }
    }

    private var canStart: Bool { !hasStarted && unconfirmedUses + replacements == 0 }
    public var itemCount: Int { table?.items.list?.count ?? uses.first?.feed.caches.count ?? 1 }

    private func report() {
        guard let listener else { return }
        let starts = canStart
        // Only now is the size of a group known.
        if starts, itemCount > chargedItems {
            charge(forItems: itemCount)
            if let refusal = account?.refusal, !isRestored { return fail(refusal) }
        }
        if starts { hasStarted = true }
        listener.demandChanged()
        guard starts, !isOver else { return }
        let items = uses.flatMap { $0.begin() }
        listener.begin(uses.count == 1 ? items : items.sorted { $0.rank < $1.rank }, isResuming: false)
    }

    func add(_ use: FeedUse) {
        uses.append(use)
        unconfirmedUses += 1
        use.feed.add(use)
        track(use)
    }

    func feedWentAway(_ use: FeedUse) {
        hasAnnouncedOutage = false
        track(use)
        refresh()
    }

    func feedResumed(_ use: FeedUse) {
        // A part that was asked for again while this feed was away has yet to begin.
        guard use.hasBegun else { return feedWasConfirmed(use, after: nil, hasSameCaches: false) }
        track(use)
        refresh()
        listener?.feedResumed()
    }

    /// With the same caches a channel carries on. A table starts again from its snapshot.
    func feedWasConfirmed(_ use: FeedUse, after outage: GapReason?, hasSameCaches: Bool) {
        track(use)
        guard hasStarted, let listener else { return refresh() }
        if let reason = outage ?? owedGap, !hasAnnouncedOutage { listener.announce(Gap(reason: reason)) }
        hasAnnouncedOutage = true
        if unconfirmedUses == 0 { owedGap = nil }
        refresh()
        let carriesOn = hasSameCaches && (table == nil || (use.hasBegun && listener.keepsObserving))
        if !isOver, !carriesOn { listener.begin(use.begin(), isResuming: true) }
    }

    /// The feed has failed, perhaps for another app's sake: ask again for just this demand's part of it.
    func replace(_ use: FeedUse) {
        let ranks = use.items?.map(\.rank)
        owedGap = use.feed.state.outage ?? .upstream
        if hasStarted, use.feed.state.outage == nil { hub.tally.countGap(.upstream) }
        // In MERGE a second gap would seem to void the snapshots that have followed the first.
        if table?.mode != .merge || use.feed.state.outage == nil { hasAnnouncedOutage = false }
        uses.removeAll { $0 === use }
        drop(use)
        replacements += 1
        refresh()
        hub.environment.later { [self] in
            replacements -= 1
            guard !isOver else { return }
            let known = uses.count
            hub.directory.place(self, ranks: ranks)
            for use in uses.dropFirst(known) where hasStarted && use.feed.phase == .confirmed {
                feedWasConfirmed(use, after: nil, hasSameCaches: false)
            }
            refresh()
        }
    }

    public func fail(_ error: ProxyError) {
        guard !isOver else { return }
        let listener = listener
        failure = error
        end()
        listener?.demandFailed(error)
    }

    public func end() {
        guard !isOver else { return }
        isOver = true
        for use in exchange(&uses, with: []) { drop(use) }
        hub.remove(self)
        holdPlace(false)
        charge.close()
        listener = nil
        hub.supplier?.demandDecreased()
    }

    private func charge(forItems count: Int) {
        charge.bytes += (count - exchange(&chargedItems, with: count)) * Footprint.demandedItem
        charge.reserved = count * Footprint.fanOut
    }

    /// Counts the demand among its user's subscriptions, or no longer.
    func holdPlace(_ holds: Bool) {
        guard let user = quota?.user, exchange(&holdsPlace, with: holds) != holds else { return }
        hub.places.add(holds ? 1 : -1, for: user)
    }

    private func drop(_ use: FeedUse) {
        use.release()
        count(use.phase, by: -1)
        use.feed.remove(use)
    }

    private func track(_ use: FeedUse) {
        count(use.phase, by: -1)
        use.phase = use.feed.phase
        count(use.phase, by: 1)
    }

    private func count(_ phase: Feed.Phase, by step: Int) {
        if phase == .unconfirmed { unconfirmedUses += step }
        if phase == .away { awayUses += step }
    }
}
