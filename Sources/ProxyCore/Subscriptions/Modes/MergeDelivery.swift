import Delivery
import Sharing
import UpstreamAPI

/// MERGE: each item's current state, and then its changes.
final class MergeDelivery: ModeDelivery {
    /// Items whose snapshots are made as the app reads, each from the state of that moment.
    fileprivate final class OwedSnapshots {
        var items = Deque<MergeItem>()
        /// Updates that went by while an app that had fallen behind was still waiting for their items.
        var missed = 0
    }

    /// Those at the end of the app's queue, which more items can join.
    fileprivate var latestOwed: OwedSnapshots?

    func begin(_ cached: [CachedItem], as start: Start, for subscription: Subscription) {
        let items = cached.compactMap { MergeItem($0, as: start, for: subscription, in: self) }
        for item in items where item.isFresh {
            if start == .resumed, item.item.cache.isReady { item.observe(.ready) } else { item.start() }
        }
    }

    func noteInterruption() { latestOwed = nil }

    fileprivate func owedSnapshots(for subscription: Subscription) -> OwedSnapshots {
        if let latestOwed { return latestOwed }
        let owed = OwedSnapshots()
        latestOwed = owed
        subscription.queue.send(
            Backfill { [self] in
                if owed.missed > 0, subscription.isActive {
                    subscription.queue.lost += owed.missed
                    return subscription.view.bytes(of: .gap(Gap(reason: .slow, lost: exchange(&owed.missed, with: 0))))
                }
                while let item = owed.items.popFirst() {
                    guard item.owed === owed else { continue }
                    item.owed = nil
                    if let snapshot = item.takeSnapshot() { return item.encoder().bytes(of: snapshot) }
                }
                if latestOwed === owed { latestOwed = nil }
                return nil
            } onCut: { _ in
                // The items still owe their snapshots, which the next process sends.
                owed.items = Deque()
                return nil
            })
        return owed
    }
}

private final class MergeItem: SubscribedItem {
    /// Where the item's snapshot waits in the app's queue.
    weak var owed: MergeDelivery.OwedSnapshots?
    private let cache: MergeCache
    private let delivery: MergeDelivery
    /// Only under the app's own `maxFrequency`.
    private var pace: PacedItem?

    init?(_ item: CachedItem, as start: Start, for subscription: Subscription, in delivery: MergeDelivery) {
        guard let cache = item.cache as? MergeCache else { return nil }
        (self.cache, self.delivery) = (cache, delivery)
        super.init(item, as: start, for: subscription)
        owesSnapshot = options.wantsSnapshot || cache.awaitsSnapshot
        guard case .handedOver(let owing) = start else { return }
        owesSnapshot = owing.contains(item.rank)
        isCatchingUp = owesSnapshot
        guard !owesSnapshot, cache.isReady, options.wantsSnapshot else { return }
        isFresh = false
        follow()
    }

    override func detach() {
        super.detach()
        pace = nil
    }

    override func observe(_ event: CacheEvent) {
        if case .ready = event {
            if subscription.keepsObserving, !owesSnapshot { (owesSnapshot, isCatchingUp) = (true, true) }
            // A new session's snapshot that only repeats the old values is no sign of life.
            if !isCatchingUp || cache.row?.hasChange(among: item.map) == true { subscription.noteEvent() }
            start()
        }
        if case .cleared = event, subscription.bufferSize != nil { flushWaiting() }
        super.observe(event)
    }

    override func merged(_ update: Update) {
        guard subscription.view.key.isUnfiltered || update.row.hasChange(among: item.map) else { return }
        subscription.noteEvent()
        let flow = subscription.flow
        if owesSnapshot {
            if flow.isLagging { return flow.lose(1) }
            if isCatchingUp, subscription.interval == nil { owed?.missed += 1 }
        } else if let pace {
            if let capacity = subscription.bufferSize {
                guard !flow.isLagging, pace.enqueue(update, through: item.map, capacity: capacity) else {
                    return flow.lose(1)
                }
            }
            if pace.nextTurn == nil { takeTurnSoon() }
        } else if subscription.interval == nil || subscription.mayGrow() {
            isFresh = false
            follow()
            offer(first: Update(row: update.row, time: update.time, isAllChanged: true))
        }
    }

    override func catchUp() {
        (owesSnapshot, isCatchingUp) = (true, true)
        start()
    }

    func start() {
        guard cache.isReady else { return listen() }
        guard owesSnapshot else { return follow() }
        guard !subscription.flow.isLagging else { return listen() }
        if delivery.latestOwed == nil, subscription.queue.hasSpareRoom, let snapshot = takeSnapshot() {
            return offer(first: snapshot)
        }
        listen()
        let snapshots = delivery.owedSnapshots(for: subscription)
        snapshots.items.append(self)
        (owed, pace) = (snapshots, nil)
    }

    func takeSnapshot() -> Update? {
        guard isAttached, owesSnapshot, cache.isReady, let row = cache.row, let time = cache.lastTime else {
            return nil
        }
        (owesSnapshot, isCatchingUp, isFresh) = (false, false, false)
        follow()
        return Update(row: row, time: time, isSnapshot: true, isAllChanged: true)
    }

    /// Goes over to updates, since the app is in step with the item or has declined its snapshot.
    private func follow() {
        owed = nil
        guard subscription.interval != nil else { return isFresh ? listen() : share() }
        guard subscription.mayGrow() else { return }
        let pace = PacedItem(fieldCount: item.map.count, for: subscription)
        if let row = cache.row { pace.see(row, through: item.map) }
        self.pace = pace
        listen()
        if !isFresh { rest() }
    }

    private func offer(first update: Update) {
        guard let fanOut, subscription.view.leastSize(of: update, map: item.map) < View.largeEvent else {
            return subscription.offer(own: update, map: item.map, encoder())
        }
        subscription.offer(first: fanOut.firstLine(update))
    }

    // MARK: The app's own frequency

    override func flushWaiting() {
        while sendNext() {}
    }

    override func discardWaiting() -> Int { pace?.discardWaiting() ?? 0 }

    private func takeTurnSoon() {
        let worker = subscription.app.account.worker
        if worker.hasTime { worker.measure(takeTurn) } else { rest(for: .zero) }
    }

    private func takeTurn() {
        if sendNext() { rest() }
    }

    private func rest(for time: Duration? = nil) {
        pace?.rest(for: time ?? subscription.interval ?? .zero) { [weak self] in self?.takeTurn() }
    }

    /// Sends the next state that differs from what the app has seen, if there is one.
    private func sendNext() -> Bool {
        guard let pace, subscription.mayGrow() else { return false }
        let ownOrder = Array(item.map.indices)
        var time: Int?
        while time == nil, let next = pace.dequeue() {
            if pace.see(next.row, through: ownOrder) { time = next.time }
        }
        if subscription.bufferSize == nil, !owesSnapshot, cache.isReady, let row = cache.row,
            pace.see(row, through: item.map)
        {
            time = cache.lastTime
        }
        guard let time else { return false }
        let update = Update(row: pace.seen, time: time, isAllChanged: exchange(&isFresh, with: false))
        subscription.offer(own: update, map: ownOrder, encoder(map: ownOrder))
        return true
    }
}
