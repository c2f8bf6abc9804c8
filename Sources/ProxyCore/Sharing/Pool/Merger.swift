import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// Has each MERGE item streamed once, with the fields of all its feeds. Feeds start alone, so that a refusal has one
/// cause. Once they have worked for a moment, those that share an item move to one subscription, a pack, and a pack
/// that has lost feeds is made again without what they wanted.
final class Merger {
    /// A subscription changes once in a round at most, however many apps come and go.
    private static let roundInterval = Duration.seconds(3)
    /// A `get` or a passing app is gone sooner than this.
    private static let leastAge = Duration.seconds(1.5)
    private static let leastAgeOfPack = Duration.seconds(5)
    /// To drop items, a large pack waits this long for each that it has, since all of them get a snapshot again.
    private static let restForEachItem = Duration.milliseconds(10)
    private static let restAfterRefusal = Duration.seconds(30)
    private static let tagLifetime = Duration.seconds(600)
    private static let mostAtOnce = 64

    private unowned(unsafe) let hub: FeedHub
    /// The feeds whose subscriptions the next round looks at.
    private var noted: Set<FeedID> = []
    private var unexamined = Deque<FeedID>()
    private var examined: Set<FeedID> = []
    private var timer: Timer?

    init(hub: FeedHub) { self.hub = hub }

    /// The feed shares an item with another, or its pack has lost one.
    func note(_ feed: Feed) {
        noted.insert(feed.id)
        if timer == nil { proceed(after: Self.roundInterval) }
    }

    /// The server does not say what it has against a pack, so its halves are tried apart for a while.
    func wasRefused(_ repack: Repack) {
        let (old, environment) = (repack.replaced, hub.environment)
        for half in [old.prefix(old.count / 2), old.dropFirst(old.count / 2)] {
            let apart = (tag: environment.nextNumber(), until: environment.now + Self.tagLifetime)
            for subscription in half {
                subscription.apart = apart
                subscription.restsUntil = environment.now + (old.count > 1 ? Self.restAfterRefusal : Self.tagLifetime)
                subscription.feeds.first.map(note)
            }
        }
    }

    private func proceed(after delay: Duration) {
        timer = hub.environment.after(delay) { [hub] in
            let merger = hub.merger
            if merger.unexamined.isEmpty {
                (merger.unexamined, merger.examined) = (Deque(exchange(&merger.noted, with: []).sorted()), [])
            }
            hub.environment.chores.later { hub.environment.chores.keepDoing { hub.merger.examineNext() } }
        }
    }

    /// Returns whether the round goes on at once.
    private func examineNext() -> Bool {
        guard hub.pool.repacks.count < Self.mostAtOnce else {
            proceed(after: .milliseconds(100))
            return false
        }
        guard hub.admission.isOpen, let id = unexamined.popFirst() else {
            (timer, examined) = (nil, [])
            if hub.admission.isOpen, !noted.isEmpty { proceed(after: Self.roundInterval) }
            return false
        }
        if let feed = hub.directory.feeds[id], !examine(feed) { noted.insert(id) }
        return true
    }

    /// Returns false if the feed has to be looked at again.
    private func examine(_ feed: Feed) -> Bool {
        guard let own = feed.subscription, hub.status.isFlowing else { return false }
        guard examined.insert(own.id).inserted, let kind = own.packKind else { return true }
        guard isRipe(own), hub.admission.hasPlaceToRepack else { return false }
        var group = MergeGroup(own, limits: hub.environment.limits)
        var isFinal = true
        group.gather(on: hub.index[feed.space]) { other in
            guard other == nil || other?.packKind == kind else { return false }
            let isReady = other.map { isRipe($0) && tag(of: $0) == tag(of: own) } ?? false
            isFinal = isFinal && isReady
            return isReady
        }
        var members = group.members
        var union = UpstreamSubscription.union(of: members.flatMap(\.feeds))
        while members.count > 1, union.map(hub.fitsInOneRequest) == false {
            members.removeLast(members.count / 2)
            union = UpstreamSubscription.union(of: members.flatMap(\.feeds))
        }
        guard let table = union, members.count > 1 || own.hasSurplus(beyond: table) else { return isFinal }
        if members.count == 1, !mayShrink(own) { return false }
        examined.formUnion(members.map(\.id))
        hub.pool.replace(members, as: table, newcomer: nil, isMerge: true)
        return false
    }

    private func isRipe(_ subscription: UpstreamSubscription) -> Bool {
        guard let since = subscription.confirmedAt, subscription.repack == nil else { return false }
        let now = hub.environment.now
        return now - since >= (subscription.direct == nil ? Self.leastAgeOfPack : Self.leastAge)
            && subscription.restsUntil.map { $0 <= now } ?? true
    }

    /// The last place is for making room.
    private func mayShrink(_ pack: UpstreamSubscription) -> Bool {
        let age = hub.environment.now - (pack.confirmedAt ?? hub.environment.now)
        return age >= (hub.admission.freePlaces > 1 ? Self.restForEachItem * pack.request.names.count : .seconds(60))
    }

    private func tag(of subscription: UpstreamSubscription) -> Int? {
        subscription.apart.flatMap { hub.environment.now < $0.until ? $0.tag : nil }
    }
}
