import Sharing

/// What one mode delivers. A subscription chooses its own once.
protocol ModeDelivery {
    /// Makes a `SubscribedItem` of the mode's own kind for each item, and sends what the app starts with.
    func begin(_ items: [CachedItem], as start: Start, for subscription: Subscription)
    /// The app is being sent something other than data, which later snapshots must not overtake.
    func noteInterruption()
}

extension ModeDelivery {
    func noteInterruption() {}
}

/// Why items begin.
enum Start: Equatable {
    case new
    /// They replace those of a lost upstream subscription.
    case resumed
    /// The app is in step with them from the last process, but for the snapshots of those at these ranks.
    case handedOver(owing: Set<Int>)
}

/// One item of one subscription. It either observes its cache itself, or is a member of a `ViewFanOut`.
class SubscribedItem: CacheObserver {
    let subscription: Subscription
    let item: CachedItem
    private(set) var fanOut: ViewFanOut?
    /// The number of the last event or row from before the item joined its fan-out.
    var joinedAt = 0
    var placeInFanOut: Int32 = 0
    /// False once the subscription has ended or a new item has replaced this one.
    private(set) var isAttached = true
    var owesSnapshot = false
    /// The app has missed something here, rather than just begun.
    var isCatchingUp: Bool
    /// The app has had no update yet, so all fields will be new to it.
    var isFresh = true

    init(_ item: CachedItem, as start: Start, for subscription: Subscription) {
        (self.item, self.subscription, isCatchingUp) = (item, subscription, start == .resumed)
        super.init()
        subscription.items.add(self)
        listen()
    }

    final var name: String { item.cache.name }
    final var options: SubscriptionOptions { subscription.options }

    /// From now on the item hears each event itself, and makes lines of its own.
    final func listen() {
        fanOut.take()?.remove(self)
        item.cache.add(self)
    }

    /// From now on the app gets the same bytes as the others of its view.
    final func share() {
        fanOut.take()?.remove(self)
        super.detach()
        let view = subscription.view
        fanOut = view.fanOuts[ObjectIdentifier(item.cache)] ?? ViewFanOut(view: view, item: item)
        fanOut?.add(self)
    }

    override func detach() {
        isAttached = false
        fanOut.take()?.remove(self)
        super.detach()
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
        subscription.view.updates.encoder(forItem: name, map: map ?? item.map)
    }
}
