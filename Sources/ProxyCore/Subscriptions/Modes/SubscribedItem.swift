import Sharing

/// What one mode delivers. A subscription chooses its own once.
protocol ModeDelivery {
    /// Makes a `SubscribedItem` of the mode's own kind for each item, and sends what the app starts with.
    func begin(_ items: [CachedItem], as start: Start, for subscription: Subscription)
}

/// Why items begin.
enum Start: Equatable {
    case new
    /// They replace those of a lost upstream subscription.
    case resumed
    /// The app is in step with them from the last process, but for the snapshots of those at these ranks.
    case handedOver(owing: Set<Int>)
}

/// What the items that one subscription has from one feed have in common.
final class ItemSource {
    let subscription: Subscription
    let map: [Int]

    init(subscription: Subscription, map: [Int]) { (self.subscription, self.map) = (subscription, map) }
}

/// One item of one subscription. It either observes its cache itself, or is a member of a `ViewFanOut`.
///
/// There is one for each app and item, so it stores little. The flags come first, where they fill the padding of
/// `CacheObserver`; the whole then just fits an allocation of 64 bytes.
class SubscribedItem: CacheObserver {
    /// Values of `placeInFanOut` for an item that is in none.
    private static let listening: Int32 = -1
    private static let detached: Int32 = -2

    final var owesSnapshot = false
    /// The app has missed something here, rather than just begun.
    final var isCatchingUp: Bool
    /// The app has had no update yet, so all fields will be new to it.
    final var isFresh = true
    final var placeInFanOut = listening
    private let shortRank: Int32
    private let source: ItemSource
    final let itemCache: ItemCache

    init(_ item: CachedItem, as start: Start, for subscription: Subscription) {
        (itemCache, shortRank, isCatchingUp) = (item.cache, Int32(item.rank), start == .resumed)
        source = subscription.items.source(with: item.map, of: subscription)
        super.init()
        subscription.items.add(self)
        listen()
    }

    final var subscription: Subscription { source.subscription }
    final var map: [Int] { source.map }
    final var rank: Int { Int(shortRank) }
    final var item: CachedItem { CachedItem(cache: itemCache, map: map, rank: rank) }
    final var fanOut: ViewFanOut? { placeInFanOut < 0 ? nil : subscription.view.fanOuts[ObjectIdentifier(itemCache)] }
    /// False once the subscription has ended or a new item has replaced this one.
    final var isAttached: Bool { placeInFanOut != Self.detached }
    final var name: String { itemCache.name }
    final var options: SubscriptionOptions { subscription.options }

    /// The number of the last row from before the item joined its fan-out. Only a table needs to keep it.
    var joinedAt: Int {
        get { 0 }
        set {}
    }

    /// From now on the item hears each event itself, and makes lines of its own.
    final func listen() {
        guard isAttached else { return }
        leaveFanOut(toBe: Self.listening)
        itemCache.add(self)
    }

    /// From now on the app gets the same bytes as the others of its view.
    final func share() {
        guard isAttached else { return }
        leaveFanOut(toBe: Self.listening)
        super.detach()
        let view = subscription.view
        (view.fanOuts[ObjectIdentifier(itemCache)] ?? ViewFanOut(view: view, item: item)).add(self)
    }

    override func detach() {
        leaveFanOut(toBe: Self.detached)
        super.detach()
    }

    private func leaveFanOut(toBe place: Int32) {
        fanOut?.remove(self)
        placeInFanOut = place
    }

    override func observe(_ event: CacheEvent) {
        switch event {
        case .gap(let gap): subscription.announce(gap)
        case .cleared: subscription.send(.event(.snapshotClear(item: name)))
        default: break
        }
    }

    /// The app has lost events, and reads again.
    func catchUp() {}
    /// Sends at once all that waits for the item's turn.
    func flushWaiting() {}
    /// Returns how many updates were waiting for the item's turn.
    func discardWaiting() -> Int { 0 }

    final func encoder(map: [Int]? = nil) -> ItemEncoder {
        subscription.view.updates.encoder(forItem: name, map: map ?? self.map)
    }
}
