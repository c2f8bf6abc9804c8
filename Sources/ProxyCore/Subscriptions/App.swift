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
        public fileprivate(set) var lastSubNumber = 0

        public init(id: ClientID, peer: Peer, connectedAt: Int) {
            (self.id, self.peer, self.connectedAt) = (id, peer, connectedAt)
        }
    }

    public struct Saved: Codable {
        public let state: State
        fileprivate var lost: Int
        fileprivate var unwritten: Range<Int>
        fileprivate var subscriptions: SavedSubscriptions
    }

    private static let sizeOfConnection = 1000

    public var state: State
    public var isAdministrator = false
    /// Requests that an upstream or a probe has yet to answer.
    public var openOperations = 0
    public let queue: ClientQueue
    public let account: Account
    /// Whether the rules of a server let the app use all these names.
    public var mayKnow: (_ names: [String], _ server: String, Identity) -> Bool = { _, _, _ in true }
    public private(set) var subscriptions: [Int: Subscription] = [:]
    public internal(set) var gets: [Int: GetRequest] = [:]
    public var readers: [Int: any PacedReader] = [:]
    public let encoder: any EventEncoder
    private let views: ViewTable
    private let charge: Charge

    /// One of the daemon's own has a number below zero. A `sink` gets the output in place of the socket.
    public init(
        _ state: State, encoder: any EventEncoder, output: OutputScheduler, views: ViewTable,
        sink: (any ClientIO)? = nil
    ) {
        (self.state, self.encoder, self.views) = (state, encoder, views)
        queue = output.addQueue(for: state.id, framing: encoder, sink: sink)
        account = Account(client: state.id, user: state.peer.user, environment: output.environment)
        charge = Charge(Self.sizeOfConnection, to: account)
        queue.owner = self
        // A weak reference would slow every retain of the queue. Closing it lets go of all that leads back here.
        account.onTooMuchPinned = { [queue, environment = output.environment] in
            environment.later { queue.cutBackfillsShort(because: .memory) }
        }
    }

    public var id: ClientID { state.id }
    public var isInternal: Bool { id.number < 0 }
    public var subscriptionCount: Int { subscriptions.count + readers.count }
    public var identity: Identity { Identity(peer: state.peer, isAdministrator: isAdministrator) }
    /// What counts against `maxMemoryPerConnection`.
    public var memory: Int { account.requests + account.pinned + queue.backlog }
    public var isWatching: Bool { state.watchesAllServers || !state.watchedServers.isEmpty }
    public var expectsNothing: Bool {
        subscriptions.isEmpty && gets.isEmpty && openOperations == 0 && !isWatching
            && readers.values.allSatisfy(\.isOver)
    }

    public var label: String {
        guard !isInternal else { return "the stream \((state.name ?? "").quoted)" }
        let traits = [state.name?.quoted, state.peer.pid.map { "pid \($0)" }, state.peer.user.description]
        return "client \(id) (\(traits.compactMap(\.self).joined(separator: ", ")))"
    }

    /// Sends an event that belongs to no subscription.
    public func notify(_ members: JSONObject) { queue.notify(encoder.encode(members)) }

    /// Tells the app why, as far as its socket takes it, and closes the connection.
    public func dismiss(_ error: ProxyError) {
        queue.reply(encoder.encode(["ok": false, "error": error.json]))
        queue.write(makingBackfill: false)
        queue.close(because: error.message)
    }

    func wording(of error: ProxyError, at hub: FeedHub) -> ProxyError { error.told { mayKnow($0, hub.name, identity) } }

    /// `number` is for a subscription that comes from the last process.
    public func subscribe(_ request: SubscriptionRequest, with demand: Demand, as number: Int? = nil) -> Subscription {
        let floor = number.map { $0 - 1 } ?? state.lastSubNumber
        let view = views.acquire(View.Key(request), encoder: encoder, above: floor, exactly: number != nil)
        let subscription = Subscription(app: self, view: view, request: request, demand: demand)
        subscriptions[view.number] = subscription
        state.lastSubNumber = max(state.lastSubNumber, view.number)
        return subscription
    }

    /// The `sub` for a `PacedReader`.
    public func takeSubNumber() -> Int {
        state.lastSubNumber += 1
        views.reserveNumbers(upTo: state.lastSubNumber)
        return state.lastSubNumber
    }

    func forget(_ subscription: Subscription) {
        subscriptions[subscription.view.number] = nil
        views.release(subscription.view)
    }

    /// It may take some turns.
    public func endAllRequests() {
        charge.close()
        for reader in readers.sortedValues { reader.end() }
        for subscription in subscriptions.sortedValues {
            account.worker.run(items: subscription.demand.itemCount, subscription.end)
        }
        for get in gets.sortedValues { account.worker.run(items: get.demand.itemCount, get.end) }
    }

    /// Ends one of the daemon's own.
    public func close() {
        queue.dropOutput()
        endAllRequests()
        (queue.owner, account.onTooMuchPinned) = (nil, {})
    }

    public func dropHeldEvents(while isShortOfMemory: () -> Bool) {
        for subscription in subscriptions.sortedValues where isShortOfMemory() && !subscription.isWaitedFor {
            subscription.dropHeldEvents()
        }
    }

    // MARK: Restarts

    public func failWaitingGets() {
        for get in gets.sortedValues { get.failForRestart() }
    }

    /// Queues all that only this process knows the app should get, but no more of its snapshots than `allowance` bytes.
    public func sendAllThatIsOwed(allowance: Int) {
        for subscription in subscriptions.sortedValues { subscription.sendAllThatIsOwed() }
        queue.write(makingBackfill: true)
        queue.makeBackfills(upTo: allowance)
        queue.cutBackfillsShort(because: .handOver)
        for subscription in subscriptions.sortedValues { subscription.settleLoss() }
        queue.makeBackfills(upTo: .max)
        queue.write(makingBackfill: false)
    }

    /// Nil if the app turns out to have gone.
    public func save(to writer: StateWriter, chunks: SavedChunks) -> Saved? {
        guard !queue.isClosed else { return nil }
        let unwritten = writer.section {
            queue.save(to: writer, chunks: chunks) { ($0.owner as? Subscription)?.view.number }
        }
        let saved = SavedSubscriptions(subscriptions.sortedValues.lazy.map(\.saved), to: writer)
        return Saved(state: state, lost: queue.lost, unwritten: unwritten, subscriptions: saved)
    }

    /// Returns the steps that put the subscriptions back on their feeds. `hub` finds a server, or says why it is gone.
    public func restore(
        _ saved: Saved, from reader: StateReader, chunks: SavedChunks, hub: (String) -> Result<FeedHub, ProxyError>
    )
        throws(UnreadableState) -> [() -> Void]
    {
        try UnreadableState.check(counter: state.lastSubNumber)
        views.reserveNumbers(upTo: state.lastSubNumber)
        queue.lost = saved.lost
        var failures: [[UInt8]] = []
        var steps: [() -> Void] = []
        for old in try saved.subscriptions.load(from: reader) {
            let isNumberFree = old.number > 0 && old.number <= state.lastSubNumber && subscriptions[old.number] == nil
            try UnreadableState.check(isNumberFree, "a subscription is inconsistent")
            switch hub(old.kind.server) {
            case .success(let hub): steps.append(try Subscription.restore(old, of: self, on: hub))
            case .failure(let error):
                failures.append(encoder.encode(.status(SubscriptionStatus(.failed, error: error)), sub: old.number))
            }
        }
        try reader.open(saved.unwritten)
        try queue.restore(from: reader, chunks: chunks) { subscriptions[$0]?.flow }
        failures.forEach(queue.notify)
        return steps
    }
}
