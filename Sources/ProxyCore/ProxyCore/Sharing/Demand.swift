import ProxyProtocol
import UpstreamAPI

/// Whoever wants a table or a channel: a subscription, a `get`, or a level of a two-level table.
protocol DemandListener: AnyObject {
    /// The demand's state or what the server granted may be different now.
    func demandChanged()
    /// The bindings are new and attached nowhere. They resume if they replace those of a lost subscription.
    func begin(_ bindings: [Binding], isResuming: Bool)
    /// Only for bindings that `listen`.
    func sourceBecameReady(_ binding: Binding)
    func observe(_ event: SourceEvent, through binding: Binding)
    /// A gap in all items of a feed.
    func announce(_ gap: Gap)
    /// The demand has ended already.
    func demandFailed(_ error: ProxyError)
}

/// The part of a demand that one feed serves.
final class FeedUse {
    let demand: Demand
    let feed: Feed
    /// Each item's position in the feed and in the demand's request; nil for all that the feed turns out to have.
    var items: [(position: Int, rank: Int)]?
    /// Nil if the demand has exactly the feed's fields.
    let map: [Int]?
    var bindings: [Binding] = []
    fileprivate var phase = Feed.Phase.unconfirmed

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

    fileprivate func unbind() {
        for binding in exchange(&bindings, with: []) {
            if binding.owesSnapshot { demand.unfinishedSnapshots.insert(binding.rank) }
            binding.source.remove(binding)
        }
    }

    fileprivate func bind(to listener: any DemandListener) -> [Binding] {
        unbind()
        let map = map ?? Array(0..<(feed.shape?.fieldCount ?? 0))
        bindings = (items ?? feed.sources.indices.map { ($0, $0) }).map {
            Binding(source: feed.sources[$0.position], listener: listener, map: map, rank: $0.rank)
        }
        for binding in bindings { binding.owesSnapshot = demand.unfinishedSnapshots.remove(binding.rank) != nil }
        return bindings
    }
}

/// Which feed serves which of a demand's items, so that a hand-over moves none to a feed that stands elsewhere.
struct Placement: Codable {
    let feed: FeedID
    /// Nil for all.
    let ranks: [Int]?
}

/// A wish for a table or a channel, spread over the feeds that cover it. It starts once all are confirmed, so that
/// an app whose request fails has seen nothing of it.
final class Demand {
    let number: Int
    let server: Server
    let request: FeedRequest
    let scope: FeedScope
    private(set) var uses: [FeedUse] = []
    /// Set if a `RefusedItemSearch` made this demand, and not an app: the feed that it searches.
    var searchedFeed: FeedID?
    /// The two-level table whose first level this is.
    weak var joinedFeed: Feed?
    private(set) var hasStarted = false
    private(set) var isOver = false
    private(set) var failure: ProxyError?
    /// Held strongly from `open` until the end.
    private(set) var listener: (any DemandListener)?

    /// The ranks of items that are between two bindings, the first of which still owed its snapshot.
    fileprivate var unfinishedSnapshots: Set<Int> = []
    private var unconfirmedUses = 0
    private var awayUses = 0
    private var replacements = 0
    /// One outage gives one gap, however many feeds it took down.
    private var hasAnnouncedOutage = false
    private var owedGap: GapReason?

    init(server: Server, request: FeedRequest, scope: FeedScope) {
        number = server.environment.nextNumber()
        self.server = server
        self.request = request
        self.scope = scope
        server.demands[number] = self
    }

    var table: TableRequest? { request.table }
    var bindings: [Binding] {
        uses.count == 1 ? uses[0].bindings : uses.flatMap(\.bindings).sorted { $0.rank < $1.rank }
    }

    /// A hand-over makes a two-level table anew, for apps whose subscriptions have worked.
    var hasWorked: Bool { hasStarted || joinedFeed?.hasWorked == true }
    var placements: [Placement] {
        uses.map { Placement(feed: $0.feed.id, ranks: uses.count == 1 ? nil : $0.items?.map(\.rank)) }
    }

    /// False while a part whose feed has failed is being asked for again.
    var hasAllItems: Bool { replacements == 0 && uses.allSatisfy { !$0.bindings.isEmpty } }
    var ranksOwingSnapshots: [Int] { bindings.filter(\.owesSnapshot).map(\.rank) + unfinishedSnapshots.sorted() }

    var state: SubscriptionState {
        guard hasStarted else { return .pending }
        return unconfirmedUses + awayUses + replacements == 0 && server.status.isFlowing ? .live : .stale
    }

    /// Why the demand is not live, if that is known.
    var error: ProxyError? { server.status.isFlowing ? refusal : server.status.error }
    /// What the server has against one of the feeds, which is being tried again.
    var refusal: ProxyError? { uses.lazy.compactMap(\.feed.error).first }

    func open(for listener: any DemandListener) {
        if let failure { return listener.demandFailed(failure) }
        self.listener = listener
        refresh()
    }

    /// Opens a demand that had started in the last process. A part that was being asked for again then is still
    /// missing, and comes back after a gap.
    func reopen(for listener: any DemandListener, owing snapshots: Set<Int>) {
        guard failure == nil, unconfirmedUses > 0 else { return open(for: listener) }
        self.listener = listener
        (hasStarted, owedGap) = (true, .restart)
        listener.demandChanged()
        listener.begin(uses.filter { $0.phase != .unconfirmed }.flatMap { $0.bind(to: listener) }, isResuming: false)
        unfinishedSnapshots = snapshots.subtracting(bindings.map(\.rank))
    }

    func refresh() {
        guard let listener else { return }
        let starts = !hasStarted && unconfirmedUses + replacements == 0
        if starts { hasStarted = true }
        listener.demandChanged()
        guard starts, !isOver else { return }
        for use in uses { _ = use.bind(to: listener) }
        listener.begin(bindings, isResuming: false)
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

    /// `keepsBindings` is for a channel, which carries on where a table starts again from its snapshot.
    func feedWasConfirmed(_ use: FeedUse, after outage: GapReason?, keepsBindings: Bool) {
        track(use)
        guard hasStarted, let listener else { return refresh() }
        if let reason = outage ?? owedGap, !hasAnnouncedOutage { listener.announce(Gap(reason: reason)) }
        hasAnnouncedOutage = true
        if unconfirmedUses == 0 { owedGap = nil }
        refresh()
        if !isOver, !keepsBindings { listener.begin(use.bind(to: listener), isResuming: true) }
    }

    /// The feed has failed, perhaps for another app's sake: ask again for just this demand's part of it.
    func replace(_ use: FeedUse) {
        let ranks = use.items?.map(\.rank)
        owedGap = use.feed.outage ?? .upstream
        hasAnnouncedOutage = false
        uses.removeAll { $0 === use }
        drop(use)
        replacements += 1
        refresh()
        server.environment.later { [self] in
            replacements -= 1
            guard !isOver else { return }
            let known = uses.count
            server.feeds.place(self, ranks: ranks)
            for use in uses.dropFirst(known) where hasStarted && use.feed.phase == .confirmed {
                feedWasConfirmed(use, after: nil, keepsBindings: false)
            }
            refresh()
        }
    }

    func fail(_ error: ProxyError) {
        guard !isOver else { return }
        let listener = listener
        failure = error
        end()
        listener?.demandFailed(error)
    }

    func end() {
        guard !isOver else { return }
        isOver = true
        for use in exchange(&uses, with: []) { drop(use) }
        server.demands[number] = nil
        listener = nil
        server.noteLessDemand()
    }

    private func drop(_ use: FeedUse) {
        use.unbind()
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
