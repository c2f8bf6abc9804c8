import CoreSupport
import ProxyProtocol
import Sharing

/// The answer to a `get`. Its rows are made as they are read, so read them at once.
public struct CurrentValues {
    public struct Row {
        public let item: String
        public let update: Update
        /// For each name of the table, its position in the update's row.
        public let map: [Int]
    }

    public enum Content {
        case table(names: [String], rows: AnySequence<Row>)
        case channel(name: String, messages: [KeptEvent], members: [ChannelCache.Member]?, isComplete: Bool)
    }

    public let isStale: Bool
    public let content: Content
}

/// One `get`: a demand that lasts until the current values are known.
public final class GetRequest: DemandListener {
    public typealias Completion = (Result<CurrentValues, ProxyError>) -> Void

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
    private var isAnswering = false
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

    public func demandChanged() {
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
        end()
        completion(.failure(error))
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
        let cause = demand.error.map { " (\($0.message))" } ?? ""
        return ProxyError(code, "\(hub.name.quoted) \(problem)\(cause)\(advice)", upstream: demand.error?.upstream)
    }

    // MARK: Answers

    private func answerIfReady() {
        guard unreadyRanks.isEmpty, demand.hasAllItems, !demand.isOver, !exchange(&isAnswering, with: true) else {
            return
        }
        guard let table = demand.table else {
            // The members that are present come right behind a channel's confirmation.
            return hub.environment.later { [self] in answerForChannel() }
        }
        let items = watches.all.map(\.item)
        let names = table.fields.labels(
            count: items.first?.map.count ?? 0, secondLevel: demand.scope.secondLevel?.fields ?? [])
        let length = options.snapshotLength ?? (options.wantsSnapshot ? nil : 1)
        let rows = items.lazy.flatMap { item in
            item.cache.currentUpdates(last: length).lazy.map {
                CurrentValues.Row(item: item.cache.name, update: $0, map: item.map)
            }
        }
        answer(.table(names: names, rows: AnySequence(rows)))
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
            answer(.channel(name: cache.name, messages: messages, members: members, isComplete: isComplete))
        }
    }

    private func answer(_ content: CurrentValues.Content) {
        completion(.success(CurrentValues(isStale: demand.state != .live, content: content)))
        end()
    }
}
