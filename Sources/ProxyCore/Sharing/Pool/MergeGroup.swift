import CoreSupport
import ProxyProtocol

/// Subscriptions that share items, directly or through each other, as far as one subscription should carry them.
struct MergeGroup {
    private static let mostMembers = 500
    /// Bounds the search where an item has thousands of subscriptions that do not go together.
    private static let mostPassedOver = 100
    /// A pack has every field for every item. Past this many values, it may add only so many for each stream saved.
    private static let freeValues = 20_000
    private static let valuesForAStream = 100
    /// A pack has its fastest member's frequency. Past this many items, it may quicken one for each stream saved.
    private static let freelyQuickened = 20

    private(set) var members: [UpstreamSubscription] = []
    private let limits: Limits
    private var items: Set<ExactString> = []
    private var fields: Set<ExactString> = []
    /// What the members take apart.
    private var apart = (streams: 0, values: 0)
    /// The highest frequency, which the pack will have, and the items that are wanted at it.
    private var fastest: (rate: Double, items: Set<ExactString>) = (0, [])
    private var unsearched: [(name: ExactString, after: Feed?)] = []

    init(_ first: UpstreamSubscription, limits: Limits) {
        self.limits = limits
        _ = add(first)
    }

    /// `isWelcome` gets nil for a feed that is between two subscriptions.
    mutating func gather(on shelf: FeedIndex.Shelf?, where isWelcome: (UpstreamSubscription?) -> Bool) {
        var seen = Set(members.map(\.id))
        var passedOver = 0
        while let (name, after) = unsearched.popLast(), let entries = shelf?.entries(name) {
            // The older feeds have had their own search.
            let start = entries.firstPosition { entry in after.map { entry.feed.id > $0.id } ?? true }
            for entry in [entries[start...], entries[..<start]].joined() {
                let other = entry.feed.subscription
                guard seen.insert(other?.id ?? entry.feed.id).inserted else { continue }
                if !isWelcome(other) || other.map({ add($0) }) != true { passedOver += 1 }
                guard members.count < Self.mostMembers, passedOver < Self.mostPassedOver else { return }
            }
        }
    }

    private mutating func add(_ new: UpstreamSubscription) -> Bool {
        let (ownItems, ownFields) = (new.request.names, new.table?.fields.list ?? [])
        let (newItems, newFields) = (ownItems.filter { !items.contains($0) }, ownFields.filter { !fields.contains($0) })
        let (itemCount, fieldCount) = (items.count + newItems.count, fields.count + newFields.count)
        let before = (streams: apart.streams + ownItems.count, values: apart.values + ownItems.count * ownFields.count)
        let affordable = max(Self.freeValues, before.values + Self.valuesForAStream * (before.streams - itemCount))
        let fits = itemCount <= limits.itemsPerSubscription && fieldCount <= limits.fieldsPerSubscription
        let rate = new.table?.frequency.rate ?? .infinity
        let joining = rate < fastest.rate ? [] : ownItems.filter { rate > fastest.rate || !fastest.items.contains($0) }
        let quickened = itemCount - joining.count - (rate > fastest.rate ? 0 : fastest.items.count)
        let mayQuicken = max(Self.freelyQuickened, before.streams - itemCount)
        let saves = itemCount * fieldCount <= affordable && quickened <= mayQuicken
        guard members.isEmpty || (fits && saves) else { return false }
        if rate > fastest.rate { fastest = (rate, []) }
        fastest.items.formUnion(joining)
        members.append(new)
        items.formUnion(newItems)
        fields.formUnion(newFields)
        unsearched += newItems.map { ($0, new.feeds.first) }
        apart = before
        return true
    }
}
