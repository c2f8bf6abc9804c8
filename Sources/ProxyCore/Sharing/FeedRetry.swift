import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// What follows when the server refuses a feed: who fails, who asks again alone, and when the feed is tried again.
final class FeedRetry {
    /// As the three refusals of `FeedEvent`.
    enum Refusal { case lasting, fault, passing }

    struct State: Codable {
        fileprivate var history = RefusalHistory()
        /// The attempt after which the items were last searched.
        fileprivate var searchedAt: Int?
        fileprivate var refusedItem: ExactString?
        /// The cause may be one item or field, so the feed serves only demands that need all of it.
        fileprivate(set) var isSuspect = false
        /// What the server last said, as against the daemon's own limit.
        fileprivate(set) var serverError: ProxyError?
    }

    /// A search finds nothing while the server refuses everything, so it is repeated after so many attempts.
    private static let attemptsBetweenSearches = 4

    private(set) var state: State
    private unowned let feed: Feed
    private var timer: Timer?
    private var search: RefusedItemSearch?

    init(feed: Feed, state: State = State()) { (self.feed, self.state) = (feed, state) }

    static func refusal(in event: FeedEvent) -> (error: ProxyError, kind: Refusal)? {
        switch event {
        case .refused(let error): (error, .lasting)
        case .faulted(let error): (error, .fault)
        case .refusedForNow(let error): (error, .passing)
        default: nil
        }
    }

    func feedWasConfirmed() {
        state = State(history: state.history)
        state.history.noteConfirmation()
    }

    func cancel() {
        timer.take()?.cancel()
        search.take()?.cancel()
    }

    func feedWasRefused(_ error: ProxyError, _ refusal: Refusal) {
        state.history.note(refusal, at: feed.environment.now)
        if error.upstream != nil { state.serverError = error }
        // A passing error seldom lies in one item, and each demand that asks alone costs a subscription.
        if refusal == .lasting || (refusal == .fault && feed.phase == .unconfirmed) || state.history.isPersistent {
            state.isSuspect = true
        }
        feed.subscription = nil
        dismissBystanders(isCauseInFeed: refusal == .lasting && error.code == .refused && error.keyPath != ["items"])
        feed.handle(.delayed(naming(error)))
        feed.loseSubscription(because: .upstream)
        guard !feed.isReleased else { return }
        guard !feed.uses.isEmpty else { return feed.hub.directory.release(feed) }
        if feed.hasWorked { feed.hub.admission.keepPlace(for: feed) }
        guard error.keyPath == ["items"], isSearchDue else { return failOrRetry(naming(error), refusal) }
        search = RefusedItemSearch(in: feed, refusedWith: error) { [self] item, hasAcceptedAny in
            (search, state.searchedAt, state.refusedItem) = (nil, state.history.attempts, item)
            dismissBystanders(isCauseInFeed: hasAcceptedAny)
            feed.handle(.delayed(naming(error)))
            failOrRetry(naming(error), refusal)
        }
    }

    private var isSearchDue: Bool {
        guard state.isSuspect, state.refusedItem == nil, feed.table?.items.list?.count ?? 0 > 1,
            feed.allUses.contains(where: { $0.demand.searchedFeed == nil })
        else { return false }
        guard let last = state.searchedAt else { return true }
        // Only demands that are held up by another's item make a further search worth its requests.
        return !(0..<Self.attemptsBetweenSearches).contains(state.history.attempts &- last)
            && feed.allUses.contains { !$0.needsAllItems }
    }

    /// Each demand that asks alone may take a place. Where places are short, those that have worked stay together
    /// while the server may be refusing everything, or some would find no place once it stops.
    private func dismissBystanders(isCauseInFeed: Bool) {
        guard state.isSuspect else { return }
        let isWorthIt = isCauseInFeed || state.refusedItem != nil || feed.hub.admission.hasAmpleRoom
        feed.dismiss { !$0.needsWholeFeed && (isWorthIt || !$0.demand.hasWorked) }
    }

    private func failOrRetry(_ error: ProxyError, _ refusal: Refusal) {
        let feed = feed
        guard let delay = state.history.nextDelay(in: feed.environment) else { return feed.fail(error) }
        for use in feed.allUses where refusal != .passing && !use.demand.hasWorked { use.demand.fail(error) }
        guard !feed.isReleased else { return }
        timer = feed.environment.after(delay) { feed.hub.admission.add(feed) }
    }

    private func naming(_ error: ProxyError) -> ProxyError {
        var error = error
        if let item = state.refusedItem { error.message += "; the item \(item.text.quoted) is refused" }
        return error
    }
}
