import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// Brings back the feeds of a refused pack that have only the pack's own place between them, so that they cannot be
/// tried one by one. It tests halves of them in that place, with subscriptions that no feed follows, and the feeds that
/// the server accepts become a pack again.
final class PackRecovery {
    /// Enough to find two refused feeds among ten thousand.
    private static let mostTestsInARound = 64

    private let hub: FeedHub
    private var feeds: [Feed]
    private var refusal: (error: ProxyError, kind: FeedRetry.Refusal)
    private var history = RefusalHistory()
    private var timer: Timer?
    private var test: UpstreamSubscription?
    private var untested = Deque<[Feed]>()
    private var accepted: Set<FeedID> = []
    private var testsLeft = 0
    private var hasRetestedAll = false
    private var isOver = false

    init(_ feeds: [Feed], refusedWith error: ProxyError, _ kind: FeedRetry.Refusal, in hub: FeedHub) {
        (self.feeds, refusal, self.hub) = (feeds, (error, kind), hub)
    }

    /// Whether the place is empty just now, and must be kept from others.
    var keepsAPlace: Bool {
        test.map { hub.pool.subscriptions[$0.id] == nil && !hub.pool.releasing.contains($0.id) } ?? true
    }

    /// Tells the feeds why they wait, and tests them after a pause.
    func waitAndTest() {
        let environment = hub.environment
        history.note(refusal.kind, at: environment.now)
        for feed in feeds { feed.handle(.delayed(refusal.error)) }
        guard let delay = history.nextDelay(in: environment) else {
            for feed in finish(refusing: []) { feed.fail(refusal.error) }
            return
        }
        timer = environment.after(delay) { [self] in
            (untested, testsLeft) = (Deque([feeds]), Self.mostTestsInARound)
            testNext()
        }
    }

    /// Gives up a feed that nobody wants any more.
    func remove(_ feed: Feed) {
        feeds.removeAll { $0 === feed }
        if feeds.isEmpty { cancel() }
    }

    /// The feeds ask for places again.
    func cancel() { hub.admission.putFirst(finish(refusing: [])) }

    private func testNext() {
        hub.admission.afterReleases { [self] in
            guard !isOver else { return }
            guard testsLeft > 0, let group = untested.popFirst()?.filter({ !$0.isReleased }) else { return conclude() }
            guard let table = UpstreamSubscription.union(of: group) else { return testNext() }
            testsLeft -= 1
            test = hub.pool.test(table) { [self] event in
                if let answer = FeedRetry.refusal(in: event) {
                    wasRefused(group, answer)
                } else {
                    accepted.formUnion(group.map(\.id))
                }
                testNext()
            }
        }
    }

    private func wasRefused(_ group: [Feed], _ answer: (error: ProxyError, kind: FeedRetry.Refusal)) {
        refusal = answer
        guard group.count > 1, answer.kind == .lasting || history.isPersistent else { return }
        untested.append(Array(group.prefix(group.count / 2)))
        untested.append(Array(group.dropFirst(group.count / 2)))
    }

    private func conclude() {
        guard !accepted.isEmpty else { return waitAndTest() }
        let refused = feeds.filter { !accepted.contains($0.id) }
        // The server may have been refusing everything for a moment, which has passed during the tests.
        if !refused.isEmpty, !exchange(&hasRetestedAll, with: true) {
            (untested, testsLeft) = (Deque([feeds]), 1)
            return testNext()
        }
        hub.admission.putFirst(finish(refusing: refused))
        for feed in refused where !feed.isReleased { feed.refuse(refusal.error, refusal.kind) }
    }

    /// Frees the place, and returns the feeds other than `refused`.
    private func finish(refusing refused: [Feed]) -> [Feed] {
        isOver = true
        timer.take()?.cancel()
        if let test { hub.pool.unsubscribe(test) }
        hub.admission.recoveries.removeAll { $0 === self }
        let ids = Set(refused.map(\.id))
        return exchange(&feeds, with: []).filter { !ids.contains($0.id) }
    }
}
