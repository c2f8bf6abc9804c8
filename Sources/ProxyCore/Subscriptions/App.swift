import CoreSupport
import Delivery
import ProxyProtocol
import Sharing
import UpstreamAPI

/// One connected app: who it is, and what it has asked for.
public final class App: QueueOwner {
    public struct State: Codable {
        public let id: ClientID
        public let peer: Peer
        /// Unix milliseconds.
        public let connectedAt: Int
        public var name: String?
        public var watchesAllServers = false
        public var watchedServers: [String] = []
        /// The `sub` numbers of a connection only grow, so none is ever used twice.
        fileprivate var lastSubNumber = 0

        public init(id: ClientID, peer: Peer, connectedAt: Int) {
            (self.id, self.peer, self.connectedAt) = (id, peer, connectedAt)
        }
    }

    public struct Saved: Codable {
        public let state: State
        fileprivate var lost: Int
        fileprivate var unwritten: Range<Int>
        fileprivate var subscriptions: [Subscription.Saved]
    }

    public var state: State
    public var isAdministrator = false
    /// Requests that an upstream or a probe has yet to answer.
    public var openOperations = 0
    public let queue: ClientQueue
    public private(set) var subscriptions: [Int: Subscription] = [:]
    public internal(set) var gets: [Int: GetRequest] = [:]
    private let encoder: any EventEncoder
    private let views: ViewTable

    public init(_ state: State, encoder: any EventEncoder, output: OutputScheduler, views: ViewTable) {
        (self.state, self.encoder, self.views) = (state, encoder, views)
        queue = output.addQueue(for: state.id, framing: encoder)
        queue.owner = self
    }

    public var id: ClientID { state.id }
    public var identity: Identity { Identity(peer: state.peer, isAdministrator: isAdministrator) }
    public var isWatching: Bool { state.watchesAllServers || !state.watchedServers.isEmpty }
    public var expectsNothing: Bool { subscriptions.isEmpty && gets.isEmpty && openOperations == 0 && !isWatching }

    public var label: String {
        "client \(id) (\(state.name.map { $0.quoted + ", " } ?? "")pid \(state.peer.pid), uid \(state.peer.user))"
    }

    /// Sends an event that belongs to no subscription.
    public func notify(_ members: JSONObject) { queue.notify(encoder.encode(members)) }

    /// `number` is for a subscription that comes from the last process.
    public func subscribe(_ request: SubscriptionRequest, with demand: Demand, as number: Int? = nil) -> Subscription {
        let floor = number.map { $0 - 1 } ?? state.lastSubNumber
        let view = views.acquire(View.Key(request), encoder: encoder, above: floor, exactly: number != nil)
        let subscription = Subscription(app: self, view: view, request: request, demand: demand)
        subscriptions[view.number] = subscription
        state.lastSubNumber = max(state.lastSubNumber, view.number)
        return subscription
    }

    func forget(_ subscription: Subscription) {
        subscriptions[subscription.view.number] = nil
        views.release(subscription.view)
    }

    public func endAllRequests() {
        for subscription in subscriptions.sortedValues { subscription.end() }
        for get in gets.sortedValues { get.end() }
    }

    public func dropHeldEvents(while isShortOfMemory: () -> Bool) {
        for subscription in subscriptions.sortedValues where isShortOfMemory() { subscription.dropHeldEvents() }
    }

    // MARK: Restarts

    public func sendAllThatIsOwed() {
        for subscription in subscriptions.sortedValues { subscription.sendAllThatIsOwed() }
    }

    /// Nil if the app turns out to have gone.
    public func save(into bytes: SavedBytes) -> Saved? {
        queue.write(makingBackfill: true)
        guard !queue.isClosed else { return nil }
        // The queue comes first, since making its backfills puts the subscriptions in step.
        let unwritten = bytes.store(queue.takeUnwritten())
        return Saved(
            state: state, lost: queue.lost, unwritten: unwritten, subscriptions: subscriptions.sortedValues.map(\.saved)
        )
    }

    /// Returns the steps that put the subscriptions back on their feeds. `hub` finds a server, or says why it is gone.
    public func restore(_ saved: Saved, from bytes: SavedBytes, hub: (String) -> Result<FeedHub, ProxyError>)
        throws(UnreadableState) -> [() -> Void]
    {
        try UnreadableState.check(counter: state.lastSubNumber)
        views.reserveNumbers(upTo: state.lastSubNumber)
        queue.lost = saved.lost
        queue.restore(unwritten: try bytes.load(saved.unwritten))
        var steps: [() -> Void] = []
        for old in saved.subscriptions {
            let isNumberFree = old.number > 0 && old.number <= state.lastSubNumber && subscriptions[old.number] == nil
            try UnreadableState.check(isNumberFree, "a subscription is inconsistent")
            switch hub(old.server) {
            case .success(let hub): steps.append(try Subscription.restore(old, of: self, on: hub))
            case .failure(let error):
                queue.notify(encoder.encode(.status(SubscriptionStatus(.failed, error: error)), sub: old.number))
            }
        }
        return steps
    }
}
