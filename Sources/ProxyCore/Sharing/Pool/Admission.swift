import ProxyProtocol
import UpstreamAPI

/// Decides who gets a place under the vendor's limit. A feed is subscribed alone wherever possible, so that a refusal
/// has one cause. The last place is kept for packing the MERGE feeds that are known to be good into fewer subscriptions.
final class Admission {
    /// A pack may have been refused for a cause that has passed, so its feeds are not kept apart for longer than this.
    private static let tagLifetime = Duration.seconds(60)

    /// False during a hand-over.
    var isOpen = true
    var packingPause = PackingPause()
    var recoveries: [PackRecovery] = []
    /// When a refused pack last gave feeds tags that keep them apart.
    var taggedAt: Instant?
    private unowned(unsafe) let hub: FeedHub
    /// Feeds that wait for a place.
    private var queue = Deque<Feed>()
    /// Feeds that have worked and are between two tries. New feeds leave them their places.
    private var awaitingRetry: [FeedID: Feed] = [:]
    private var awaitingReleases: [() -> Void] = []
    private var isDue = false

    init(hub: FeedHub) { self.hub = hub }

    /// Whether each demand could have a subscription of its own, beside those that exist.
    var hasAmpleRoom: Bool { freePlaces > hub.demands.count }

    /// Whether a change-over in the background would take no place that a new feed needs.
    var hasPlaceToRepack: Bool { queue.isEmpty && awaitingRetry.count + (pool.repacks.isEmpty ? 0 : 2) < freePlaces }

    private var pool: SubscriptionPool { hub.pool }
    var freePlaces: Int {
        (hub.feedLimit ?? .max) - pool.subscriptions.count - pool.releasing.count
            - recoveries.count(where: \.keepsAPlace)
    }

    func add(_ feed: Feed) {
        queue.append(feed)
        // A pack confirms a feed at once, which must not happen while its demand is being placed.
        if isDue || pool.pack(covering: feed) != nil { admitLater() } else { admit() }
    }

    /// The feeds go ahead of those that wait.
    func putFirst(_ feeds: [Feed]) {
        queue = Deque(feeds + queue)
        admitLater()
    }

    /// Runs `step` later, once the server has let go of all that was unsubscribed.
    func afterReleases(_ step: @escaping () -> Void) {
        awaitingReleases.append(step)
        admitLater()
    }

    /// Lets feeds be packed together again that a refused pack had set apart.
    func forgetTags() {
        guard taggedAt.take() != nil else { return }
        for feed in hub.directory.feeds.values { feed.packTag = 0 }
    }

    func keepPlace(for feed: Feed) { awaitingRetry[feed.id] = feed }

    func stopKeepingPlace(for feed: Feed) {
        if awaitingRetry.removeValue(forKey: feed.id) != nil { admitLater() }
    }

    func admitLater() {
        guard !queue.isEmpty || !awaitingReleases.isEmpty, !exchange(&isDue, with: true) else { return }
        hub.environment.later { [hub] in
            let admission = hub.admission
            admission.isDue = false
            admission.admit()
            guard admission.isOpen, hub.pool.releasing.isEmpty else { return }
            for step in exchange(&admission.awaitingReleases, with: []) { step() }
        }
    }

    /// An app has left a feed that others still use. If that leaves most of its items unwanted for `linger`, the
    /// rest move to a narrower subscription: one item of interest must not keep ten thousand streaming.
    func narrowLater(_ feed: Feed) {
        guard feed.narrowingTimer == nil, PackKind(feed) != nil, feed.caches.count > 1 else { return }
        feed.narrowingTimer = hub.environment.after(max(hub.linger, Repack.patience)) {
            feed.narrowingTimer = nil
            feed.hub.admission.narrow(feed)
        }
    }

    private func narrow(_ feed: Feed) {
        let unwanted = Set(feed.caches.indices).subtracting(feed.allUses.flatMap { $0.items ?? [] }.map(\.position))
        guard 2 * (unwanted.count - feed.state.givenUpItems.count) >= feed.wantedItems.count else { return }
        guard let old = feed.subscription, old.isConfirmed, hub.status.isFlowing, old.repack == nil, hasPlaceToRepack,
            !packingPause.isRunning
        else { return narrowLater(feed) }
        hub.directory.giveUp(unwanted, of: feed)
        if let table = UpstreamSubscription.union(of: old.feeds) {
            pool.replace([old], as: table, newcomer: nil, isMerge: true)
            pool.list(old)
        }
    }

    private func admit() {
        while isOpen, let feed = queue.first {
            if feed.isReleased {
                queue.popFirst()
            } else if let pack = pool.pack(covering: feed) {
                queue.popFirst()
                pack.adopt(feed)
                pool.frequencyChanged(feed)
            } else if hub.rivalry.holdsBack(feed) {
                queue.popFirst()
            } else if !decide(on: feed) {
                return
            }
        }
    }

    /// Returns false if the feed, which is the first in the queue, has to wait.
    private func decide(on feed: Feed) -> Bool {
        let free = freePlaces - placesKept(from: feed)
        guard free < 2 else { return subscribeAlone(feed) }
        let packable = pool.subscriptions.sortedValues.filter { $0.packKind != nil }
        let placesWanted = packable.isEmpty && PackKind(feed) == nil ? 1 : 2
        guard free < placesWanted else { return subscribeAlone(feed) }
        guard pool.repacks.isEmpty else { return false }
        // Places are freed for all that wait at once, since each takes a round trip.
        if free + pool.releasing.count < placesWanted + queue.count - 1, hub.releaseLingeringFeed() { return true }
        guard pool.releasing.isEmpty else { return false }
        guard free == 1 else { return turnAway(feed) }
        if packingPause.isRunning { return packingPause.isLong && takeLastPlace(for: feed) }
        if let taggedAt, hub.environment.now - taggedAt > Self.tagLifetime { forgetTags() }
        let sets = packable.grouped(by: \.packKind)
        let company = sets.first { $0[0].packKind == PackKind(feed) } ?? []
        let preferred = sets.flatMap { $0.grouped(by: \.table?.fields) } + sets
        if preferred.contains(where: { pack($0.filter(\.isConfirmed), with: nil) }) { return false }
        if (sets.filter { $0.count > 1 }.flatMap { $0 } + company).contains(where: { !$0.isConfirmed }) { return false }
        guard pack(company, with: feed) else { return takeLastPlace(for: feed) }
        queue.popFirst()
        return true
    }

    private func placesKept(from feed: Feed) -> Int {
        guard !awaitingRetry.isEmpty, hub.feedLimit != nil, !feed.hasWorked else { return 0 }
        // A search for a refused item uses the place of its own feed.
        let searched = feed.allUses.first?.demand.searchedFeed
        let waiting = awaitingRetry.values.filter { $0.id != searched }
        let packable = waiting.count { PackKind($0) != nil }
        // Those that can be packed need one place between them, and one to pack in.
        return waiting.count - packable + min(packable, 2)
    }

    private func turnAway(_ feed: Feed) -> Bool {
        queue.popFirst()
        let cause = "all \(hub.feedLimit ?? 0) subscriptions that \(hub.name.quoted) allows are in use"
        let earlier = feed.retry?.state.serverError.map { " (this one lost its place: \($0.message))" } ?? ""
        var error = ProxyError(.limit, "\(cause); unsubscribe from something first\(earlier)")
        error.discretion = feed.retry?.state.serverError?.discretion.map { .init(names: $0.names, message: cause) }
        // A feed that lost its place to a refusal goes on trying; one that a lowered limit leaves out does not.
        if feed.phase == .away, feed.retry == nil { feed.fail(error) } else { feed.refuse(error, .lasting) }
        return true
    }

    /// Nothing can be packed once the last place is taken, so waiting feeds that have worked take it together.
    private func takeLastPlace(for feed: Feed) -> Bool {
        let isTrusted = { (feed: Feed) in !feed.isReleased && feed.hasWorked && feed.retry?.state.isSuspect != true }
        guard let kind = PackKind(feed), isTrusted(feed) else { return subscribeAlone(feed) }
        var feeds = queue.filter { isTrusted($0) && PackKind($0) == kind }
        while feeds.count > 1, !fitInOneRequest(feeds) { feeds.removeLast(feeds.count / 2) }
        guard feeds.count > 1, let table = UpstreamSubscription.union(of: feeds) else { return subscribeAlone(feed) }
        let pack = UpstreamSubscription(id: FeedID(hub.environment.nextNumber()), packing: feeds, as: table)
        for feed in feeds { feed.subscription = pack }
        queue = Deque(queue.filter { $0.subscription !== pack })
        pool.subscribe(pack)
        return true
    }

    private func subscribeAlone(_ feed: Feed) -> Bool {
        queue.popFirst()
        let subscription = UpstreamSubscription(id: FeedID(hub.environment.nextNumber()), for: feed)
        feed.subscription = subscription
        pool.subscribe(subscription)
        return true
    }

    /// Packs as many as fit into one request, the smallest first. Returns false if that would free no place.
    private func pack(_ candidates: [UpstreamSubscription], with newcomer: Feed?) -> Bool {
        let size = { (subscription: UpstreamSubscription) in subscription.table?.items.list?.count ?? 0 }
        var feeds = newcomer.map { [$0] } ?? []
        var replaced: [UpstreamSubscription] = []
        for candidate in candidates.sorted(by: { (size($0), $0.id) < (size($1), $1.id) }) {
            // A large pack waits until the others have grown to its size, so that an item is resubscribed only a few times.
            guard replaced.count < 2 || size(candidate) <= replaced.map(size).reduce(0, +),
                fitInOneRequest(feeds + candidate.feeds)
            else { break }
            feeds += candidate.feeds
            replaced.append(candidate)
        }
        guard replaced.count >= (newcomer == nil ? 2 : 1), let table = UpstreamSubscription.union(of: feeds) else {
            return false
        }
        pool.replace(replaced, as: table, newcomer: newcomer)
        return true
    }

    private func fitInOneRequest(_ feeds: [Feed]) -> Bool {
        UpstreamSubscription.union(of: feeds).map(hub.fitsInOneRequest) ?? false
    }
}
