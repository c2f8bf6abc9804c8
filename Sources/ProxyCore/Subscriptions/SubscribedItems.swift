import Sharing
import UpstreamAPI

/// A subscription's items, and which of them the app still lacks a snapshot of.
struct SubscribedItems {
    /// So many are made or let go between two looks at the clock.
    static let step = 200

    private var byRank = ObserversByRank<SubscribedItem>()
    private var latestSource: ItemSource?
    /// The ranks of items that are between two feeds, and still owed their snapshots when they left the first.
    var unfinishedSnapshots: Set<Int> = []
    /// Those that wait for the app's time to begin, a step to an entry.
    var unbegun = Deque<(items: [CachedItem], start: Start)>()

    var all: [SubscribedItem] { byRank.all }
    var ranksOwingSnapshots: [Int] {
        (all.filter(\.owesSnapshot).map(\.item) + unbegun.flatMap(\.items)).map(\.rank) + unfinishedSnapshots.sorted()
    }

    mutating func reserve(_ count: Int) { byRank.reserve(ranks: count) }

    mutating func source(with map: [Int], of subscription: Subscription) -> ItemSource {
        if let latestSource, latestSource.map == map { return latestSource }
        let source = ItemSource(subscription: subscription, map: map)
        latestSource = source
        return source
    }

    mutating func add(_ new: SubscribedItem) {
        new.owesSnapshot = unfinishedSnapshots.remove(new.rank) != nil
        byRank.add(new, at: new.rank)
    }

    /// Returns the items, so that they are not freed while the list is being changed.
    mutating func remove(_ ranks: [Int]?) -> [SubscribedItem] {
        if !unbegun.isEmpty {
            let ranks = ranks.map(Set.init)
            unbegun = Deque(unbegun.map { ($0.items.filter { ranks?.contains($0.rank) == false }, $0.start) })
        }
        let removed = byRank.remove(ranks)
        unfinishedSnapshots.formUnion(removed.lazy.filter(\.owesSnapshot).map(\.rank))
        return removed
    }

    /// Hands over all items, still attached.
    mutating func takeAll() -> [SubscribedItem] { exchange(&self, with: SubscribedItems()).all }
}
