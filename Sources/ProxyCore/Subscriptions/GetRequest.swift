import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// The answer to a `get`. Its rows are made as they are read, which may take many turns.
public struct CurrentValues {
    public struct Row {
        public let item: String
        public let update: Update
        /// For each name of the table, its position in the update's row.
        public let map: [Int]
    }

    public enum Content {
        case table(names: [String], rows: AnyIterator<Row>)
        case channel(name: String, messages: [KeptEvent], members: OrderedTable<ChannelCache.Member>.Snapshot?)
    }

    public let isStale: Bool
    /// False if earlier events are missing.
    public let isComplete: Bool
    public let content: Content
    /// For what the values keep alive until they have been read.
    public let charge: Charge
    /// Call it once they have been, or never will be.
    public let onRead: () -> Void
}

/// One `get`: a demand that lasts until the current values are known and have been read.
public final class GetRequest: DemandListener {
    public typealias Completion = (Result<CurrentValues, ProxyError>) -> Void

    public static let restart = ProxyError(.notConnected, "the daemon is restarting; ask again")
    private static let mostNamedItems = 20

    public let request: SubscriptionRequest
    public let demand: Demand
    private let app: App
    private let allowsStale: Bool
    private let completion: Completion
    private var timer: Timer?
    private var watches = ObserversByRank<ItemWatch>()
    private var unreadyRanks: Set<Int> = []
    private var hasBegun = false
    private var isAnswerDue = false
    private var isAnswering = false
    private var hasAnswered = false
    private var hub: FeedHub { demand.hub }
    private var options: SubscriptionOptions { request.options }

    /// The completion may run inside this call. It never runs if the app leaves first.
    @discardableResult public init(
        _ request: SubscriptionRequest, with demand: Demand, for app: App, allowsStale: Bool, timeout: Duration,
        completion: @escaping Completion
    ) {
        (self.request, self.demand, self.app) = (request, demand, app)
        (self.allowsStale, self.completion) = (allowsStale, completion)
        app.gets[demand.number] = self
        timer = hub.environment.after(timeout) { [self] in demand.fail(hub.status.isFlowing ? silence : notConnected) }
        demand.open(for: self)
    }

    func end() {
        timer.take()?.cancel()
        demand.end()
        app.gets[demand.number] = nil
    }

    /// A reply that has begun is finished or cut short with the app's other backfills.
    func failForRestart() {
        if !hasAnswered { demand.fail(Self.restart) }
    }

    public func demandChanged() {
        guard !hasAnswered else { return }
        let isFlowing = hub.status.isFlowing
        let isHopeless =
            switch demand.state {
            case .pending: !isFlowing && hub.supplier?.isMakingFirstAttempt != true
            case .stale where hasBegun && !demand.hasAllItems: !isFlowing
            case .stale: !allowsStale || (!unreadyRanks.isEmpty && !isFlowing)
            case .live, .failed: false
            }
        if isHopeless { demand.fail(notConnected) }
    }

    public func begin(_ items: [CachedItem], isResuming: Bool) {
        guard !hasAnswered else { return }
        hasBegun = true
        for item in items {
            let watch = ItemWatch(item) { [self] event in
                guard case .ready = event else { return }
                unreadyRanks.remove(item.rank)
                answerIfReady()
            }
            watches.add(watch, at: item.rank)
        }
        unreadyRanks = Set(watches.all.filter { !$0.item.cache.isReady }.map(\.item.rank))
        demandChanged()
        answerIfReady()
    }

    public func release(_ ranks: [Int]?) { watches.remove(ranks) }
    public func announce(_ gap: Gap) {}

    public func demandFailed(_ error: ProxyError) {
        guard !hasAnswered else { return }
        end()
        completion(.failure(app.wording(of: error, at: hub)))
    }

    // MARK: Failures

    private var notConnected: ProxyError {
        let advice = demand.hasStarted && !allowsStale ? "; \"allowStale\":true gives the last known values" : ""
        return explained(.notConnected, "has no current data", advice: advice)
    }

    private var silence: ProxyError {
        let missing = itemsWithoutValue
        guard !missing.isEmpty else { return explained(.timeout, "sent no values in time") }
        let named = missing.prefix(Self.mostNamedItems).map(\.quoted).joined(separator: ", ")
        let rest = missing.count > Self.mostNamedItems ? " and \(missing.count - Self.mostNamedItems) more" : ""
        return explained(.timeout, "sent no value in time for \(named)\(rest)")
    }

    private var itemsWithoutValue: [String] {
        guard let table = demand.table else { return [] }
        guard let names = table.items.list else {
            return watches.all.map(\.item.cache).filter { !$0.isReady }.map(\.name)
        }
        // Until all its feeds are confirmed no item has begun, though some may have their values.
        let ready = Set(
            demand.uses.flatMap { use in
                (use.items ?? []).filter { use.feed.cache($0.position)?.isReady == true }.map(\.rank)
            })
        return names.indices.filter { !ready.contains($0) }.map { names[$0].text }
    }

    private func explained(_ code: ErrorCode, _ problem: String, advice: String = "") -> ProxyError {
        let error = demand.error.map { app.wording(of: $0, at: hub) }
        let cause = error.map { " (\($0.message))" } ?? ""
        return ProxyError(code, "\(hub.name.quoted) \(problem)\(cause)\(advice)", upstream: error?.upstream)
    }

    // MARK: Answers

    private var isReady: Bool { unreadyRanks.isEmpty && demand.hasAllItems && !demand.isOver }

    private func answerIfReady() {
        guard isReady, !exchange(&isAnswerDue, with: true) else { return }
        let rows = watches.all.reduce(0) { $0 + (($1.item.cache as? CommandCache)?.rows.count ?? 1) }
        app.account.worker.run(items: rows) { [self] in
            isAnswerDue = false
            if isReady, !exchange(&isAnswering, with: true) { answer() }
        }
    }

    private func answer() {
        guard let table = demand.table else {
            // The members that are present come right behind a channel's confirmation.
            return hub.environment.later { [self] in answerForChannel() }
        }
        let items = watches.all.map(\.item)
        let names = table.fields.labels(
            count: items.first?.map.count ?? 0, secondLevel: demand.scope.secondLevel?.fields ?? [])
        let length = options.snapshotLength ?? (options.wantsSnapshot ? nil : 1)
        let charge = Charge(as: .pinned, to: app.account)
        var isComplete = true
        let states = items.map { item in
            let updates = item.cache.currentUpdates(last: length)
            if table.mode != .merge { item.cache.lend(to: charge) }
            if let cache = item.cache as? EventCache,
                cache.isCutShort(found: updates.count { _ in true }, wanted: length)
            {
                isComplete = false
            }
            return (item: item, updates: updates)
        }
        let key = View.Key(request)
        let rows = states.lazy.flatMap { item, updates in
            updates.lazy.map { update in
                let stamped = update.cursor.map { update.at(key.stamp($0)) } ?? update
                return CurrentValues.Row(item: item.cache.name, update: stamped, map: item.map)
            }
        }
        answer(.table(names: names, rows: AnyIterator(rows.makeIterator())), isComplete: isComplete, charge: charge)
    }

    private func answerForChannel() {
        guard let feed = demand.uses.first?.feed, let cache = feed.channel else { return }
        feed.recall?.find(options.rewind ?? .count(1)) { [self] events, isComplete in
            guard !demand.isOver else { return }
            let messages = events.filter { $0.message.map { options.wants(name: $0.name ?? "") } ?? false }
            // An empty list would say that the channel has no message.
            guard isComplete || !messages.isEmpty || options.wantsPresence || allowsStale else {
                return demand.fail(explained(.refused, "did not give the channel's history, and no message is kept"))
            }
            let members = options.wantsPresence ? cache.roster : nil
            let charge = Charge(as: .pinned, to: app.account)
            charge.bytes = messages.reduce(0) { $0 + ($1.number == 0 ? $1.footprint : MemoryLayout<KeptEvent>.stride) }
            cache.lend(to: charge)
            answer(
                .channel(name: cache.name, messages: messages, members: members), isComplete: isComplete, charge: charge
            )
        }
    }

    private func answer(_ content: CurrentValues.Content, isComplete: Bool, charge: Charge) {
        hasAnswered = true
        timer.take()?.cancel()
        watches.remove(nil)
        let values = CurrentValues(
            isStale: demand.state != .live, isComplete: isComplete, content: content, charge: charge
        ) { [self] in
            charge.close()
            hub.environment.later { [self] in
                end()
                app.queue.didQueue()
            }
        }
        completion(.success(values))
    }
}
