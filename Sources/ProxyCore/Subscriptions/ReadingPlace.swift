import ProxyProtocol
import Sharing

/// Where an app stands in a stream, for the cursors of its `live` events and gaps. Such a cursor is neither ahead of
/// an event that the app is still owed nor behind one that it has had; where no place is both, there is none.
struct ReadingPlace {
    /// The events that a `slow` gap will report end at this number.
    var lostUpTo = 0
    var hasBegun = false
    private var hasHadSnapshots = false

    /// The place before anything that the subscription starts with.
    func start(of demand: Demand, _ options: SubscriptionOptions) -> Cursor? {
        if let since = options.since { return since }
        let environment = demand.hub.environment
        var cursor = Self.cache(of: demand)?.cursor(after: environment.lastNumber)
        switch options.rewind {
        case .count(let count)?: cursor?.opening = .lastMessages(count)
        case .age(let age)?: cursor?.opening = .messagesSince(time: environment.wallTime &- age.milliseconds)
        case nil: if options.wantsSnapshot { cursor?.opening = .snapshot(length: options.snapshotLength) }
        }
        return cursor
    }

    /// The place of an app that has had every event up to `number`. The middle of a snapshot has none.
    mutating func cursor(after number: Int, in demand: Demand, items: SubscribedItems) -> Cursor? {
        guard let cache = Self.cache(of: demand) else { return nil }
        // Only the start of a subscription brings a snapshot, so the items need not be searched for ever.
        hasHadSnapshots = hasHadSnapshots || items.ranksOwingSnapshots.isEmpty
        return hasHadSnapshots ? cache.cursor(after: number) : nil
    }

    private static func cache(of demand: Demand) -> StreamCache? {
        demand.uses.first { !$0.feed.caches.isEmpty }?.feed.caches.first as? StreamCache
    }
}
