import CoreSupport

/// A new subscription that is taking over from older ones. Both run side by side, and each item changes over at a moment
/// when both show the same state, so that no app misses or repeats one.
final class Repack {
    /// How long an item that never comes into step is waited for.
    static let patience = Duration.seconds(2)

    let subscription: UpstreamSubscription
    let replaced: [UpstreamSubscription]
    /// A feed that joins without having been subscribed alone.
    let newcomer: Feed?
    /// Whether it only saves streams, and no feed waits for the place that it frees.
    let isMerge: Bool
    var timer: Timer?
    private var itemsLeft: Int

    init(subscription: UpstreamSubscription, replaced: [UpstreamSubscription], newcomer: Feed?, isMerge: Bool) {
        self.subscription = subscription
        self.replaced = replaced
        self.newcomer = newcomer
        self.isMerge = isMerge
        itemsLeft = replaced.flatMap(\.feeds).reduce(0) { $0 + $1.wantedItems.count }
        for old in replaced { old.stopBeingDirect() }
        for side in replaced + [subscription] { side.repack = self }
    }

    var isComplete: Bool { itemsLeft == 0 }

    func switchIfInStep(_ cache: MergeCache, item: Int, of feed: Feed) {
        guard !cache.hasSwitched, feed.subscription !== subscription, let placement = subscription.placements[feed.id],
            !feed.state.givenUpItems.contains(item), let position = placement.positions[item],
            let current = subscription.rows[position]
        else { return }
        if !cache.isReady { cache.absorb(current.row, through: placement.map, arrivedAt: current.time) }
        guard cache.row?.matches(current.row, through: placement.map) == true else { return }
        cache.hasSwitched = true
        itemsLeft -= 1
    }

    /// Moves every feed to the new subscription, in step or not.
    func finish() {
        defer { end() }
        for feed in subscription.feeds where feed.subscription !== subscription && !feed.isReleased {
            feed.subscription = subscription
            guard let placement = subscription.placements[feed.id] else { continue }
            for case (let cache as MergeCache, let position?) in zip(feed.caches, placement.positions) {
                if !cache.hasSwitched, feed.phase == .confirmed, let current = subscription.rows[position] {
                    cache.absorb(current.row, through: placement.map, arrivedAt: current.time)
                }
                cache.hasSwitched = false
            }
        }
    }

    /// After a refusal the feeds are packed only in smaller sets: by their fields first, then by halves.
    func keepFeedsApart(in environment: Environment) {
        if let newcomer {
            newcomer.packTag = environment.nextNumber()
            return
        }
        var sets = replaced.grouped(by: \.table?.fields)
        if sets.count == 1 {
            sets = [replaced.prefix(replaced.count / 2), replaced.dropFirst(replaced.count / 2)].map(Array.init)
        }
        for set in sets {
            let tag = environment.nextNumber()
            for feed in set.flatMap(\.feeds) { feed.packTag = tag }
        }
    }

    private func end() {
        timer.take()?.cancel()
        for side in replaced + [subscription] { side.repack = nil }
    }

    func abandon() {
        end()
        for case let cache as MergeCache in replaced.flatMap(\.feeds).flatMap(\.caches) {
            cache.hasSwitched = false
        }
    }
}
