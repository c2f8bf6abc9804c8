import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// What follows when the server refuses a feed: who fails, who asks again alone, and when the feed is tried again.
final class FeedRetry {
    /// As the three refusals of `FeedEvent`.
    enum Refusal { case lasting, fault, passing }

    struct State: Codable {
        fileprivate var attempts: UInt8 = 0
        fileprivate var lastRefusal: Instant?
        /// When the present run of lasting refusals began.
        fileprivate var refusedSince: Instant?
        fileprivate var hasSearched = false
        fileprivate var refusedItem: ExactString?
        /// The cause may be one item or field, so the feed serves only demands that need all of it.
        fileprivate(set) var isSuspect = false
    }

    private static let patience = Duration.seconds(15 * 60)
    private static let backoff = Backoff(first: .seconds(1), cap: .seconds(30))
    /// A passing error seldom lies in one item, and each demand that asks alone costs a subscription.
    private static let attemptsBeforeSuspicion = 3

    private(set) var state: State
    private unowned let feed: Feed
    private var timer: Timer?
    private var search: RefusedItemSearch?

    init(feed: Feed, state: State = State()) { (self.feed, self.state) = (feed, state) }

    /// The backoff carries on, in case the server takes the feed only to drop it again.
    func feedWasConfirmed() { state = State(attempts: state.attempts, lastRefusal: state.lastRefusal) }

    func cancel() {
        timer.take()?.cancel()
        search.take()?.cancel()
    }

    func feedWasRefused(_ error: ProxyError, _ refusal: Refusal) {
        let now = feed.environment.now
        if feed.state.error == nil, let last = state.lastRefusal, now - last > Self.backoff.cap * 2 {
            state.attempts = 0
        }
        state.attempts = min(state.attempts, .max - 1) + 1
        state.lastRefusal = now
        state.refusedSince = refusal == .lasting ? state.refusedSince ?? now : nil
        if refusal == .lasting || (refusal == .fault && feed.phase == .unconfirmed)
            || state.attempts >= Self.attemptsBeforeSuspicion
        {
            state.isSuspect = true
        }
        feed.subscription = nil
        dismissBystanders(isCauseInFeed: refusal == .lasting && error.code == .refused && error.keyPath != ["items"])
        feed.handle(.delayed(naming(error)))
        feed.loseSubscription(because: .upstream)
        guard !feed.isReleased else { return }
        guard !feed.uses.isEmpty else { return feed.hub.directory.release(feed) }
        if feed.hasWorked { feed.hub.admission.keepPlace(for: feed) }

        let isForApps = feed.allUses.contains { $0.demand.searchedFeed == nil }
        guard error.keyPath == ["items"], state.isSuspect, isForApps, !state.hasSearched,
            feed.table?.items.list?.count ?? 0 > 1
        else { return failOrRetry(naming(error), refusal) }
        search = RefusedItemSearch(in: feed, refusedWith: error) { [self] item in
            (search, state.hasSearched, state.refusedItem) = (nil, true, item)
            dismissBystanders(isCauseInFeed: false)
            feed.handle(.delayed(naming(error)))
            failOrRetry(naming(error), refusal)
        }
    }

    /// Each demand that asks alone may take a place. Where places are short, those that have worked stay together
    /// while the server may be refusing everything, or some would find no place once it stops.
    private func dismissBystanders(isCauseInFeed: Bool) {
        guard state.isSuspect else { return }
        let isWorthIt = isCauseInFeed || state.refusedItem != nil || feed.hub.admission.hasAmpleRoom
        feed.dismiss { !$0.needsWholeFeed && (isWorthIt || !$0.demand.hasWorked) }
    }

    private func failOrRetry(_ error: ProxyError, _ refusal: Refusal) {
        let (feed, now) = (feed, feed.environment.now)
        let end = state.refusedSince.map { $0 + Self.patience }
        if let end, end <= now { return feed.fail(error) }
        for use in feed.allUses where refusal != .passing && !use.demand.hasWorked { use.demand.fail(error) }
        guard !feed.isReleased else { return }
        let delay = Self.backoff.delay(attempt: Int(state.attempts), chance: feed.environment.chance())
        timer = feed.environment.after(min(delay, end.map { $0 - now } ?? delay)) { feed.hub.admission.add(feed) }
    }

    private func naming(_ error: ProxyError) -> ProxyError {
        var error = error
        if let item = state.refusedItem { error.message += "; the item \(item.text.quoted) is refused" }
        return error
    }
}
