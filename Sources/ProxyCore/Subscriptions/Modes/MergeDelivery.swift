import Delivery
import Sharing
import UpstreamAPI

/// MERGE: each item's current state, and then its changes.
struct MergeDelivery: ModeDelivery {
    func begin(_ cached: [CachedItem], as start: Start, for subscription: Subscription) {
        let items = cached.compactMap { MergeItem(merging: $0, as: start, for: subscription) }
        for item in items where item.isFresh {
            if start == .resumed, item.itemCache.isReady { item.observe(.ready) } else { item.start() }
        }
    }
}

/// Items whose snapshots are made as the app reads, each from the state of that moment.
final class OwedSnapshots {
    fileprivate var items = Deque<MergeItem>()
    /// Updates that went by while an app that had fallen behind was still waiting for their items.
    fileprivate var missed = 0

    /// Takes the last place in the app's queue.
    fileprivate init(for subscription: Subscription) {
        subscription.waits.latestOwed = self
        subscription.queue.send(
            Backfill { [self] in
                nextLine(for: subscription)
            } onCut: { [self] _ in
                // The items still owe their snapshots, which the next process sends.
                items = Deque()
                return nil
            })
    }

    private func nextLine(for subscription: Subscription) -> [UInt8]? {
        if missed > 0, subscription.isActive {
            subscription.queue.lost += missed
            return subscription.view.bytes(of: .gap(Gap(reason: .slow, lost: exchange(&missed, with: 0))))
        }
        while let item = items.popFirst() {
            guard item.owed === self else { continue }
            item.wait = nil
            if let snapshot = item.takeSnapshot() { return item.encoder().bytes(of: snapshot) }
        }
        if subscription.waits.latestOwed === self { subscription.waits.latestOwed = nil }
        return nil
    }
}

private final class MergeItem: SubscribedItem {
    /// A detached item has none, since its rank may be another's by now.
    var wait: MergeWaits.Wait? {
        get { isAttached ? subscription.waits[rank] : nil }
        set { if isAttached { subscription.waits[rank] = newValue } }
    }
    var owed: OwedSnapshots? { if case .snapshot(let owed)? = wait { owed } else { nil } }
    private var pace: PacedItem? { if case .turn(let pace)? = wait { pace } else { nil } }
    private var cache: MergeCache { unsafeDowncast(itemCache, to: MergeCache.self) }

    init?(merging item: CachedItem, as start: Start, for subscription: Subscription) {
        guard let cache = item.cache as? MergeCache else { return nil }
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
        wait = nil
        super.detach()
    }

    override func observe(_ event: CacheEvent) {
        if case .ready = event {
            if subscription.keepsObserving, !owesSnapshot { (owesSnapshot, isCatchingUp) = (true, true) }
            // A new session's snapshot that only repeats the old values is no sign of life.
            if !isCatchingUp || cache.row?.hasChange(among: map) == true { subscription.noteEvent() }
            start()
        }
        if case .cleared = event, subscription.bufferSize != nil { flushWaiting() }
        super.observe(event)
    }

    override func merged(_ update: Update) {
        guard subscription.view.key.isUnfiltered || update.row.hasChange(among: map) else { return }
        subscription.noteEvent()
        let flow = subscription.flow
        if owesSnapshot {
            if flow.isLagging { return flow.lose(1) }
            if isCatchingUp, subscription.interval == nil { owed?.missed += 1 }
        } else if let pace {
            if let capacity = subscription.bufferSize {
                guard !flow.isLagging, pace.enqueue(update, through: map, capacity: capacity) else {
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
        if subscription.waits.latestOwed == nil, subscription.queue.hasSpareRoom, let snapshot = takeSnapshot() {
            return offer(first: snapshot)
        }
        listen()
        let snapshots = subscription.waits.latestOwed ?? OwedSnapshots(for: subscription)
        snapshots.items.append(self)
        wait = .snapshot(snapshots)
        subscription.demand.hub.askListenersAgain()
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
        if owed != nil { wait = nil }
        guard subscription.interval != nil else { return isFresh ? listen() : share() }
        guard subscription.mayGrow() else { return }
        let pace = PacedItem(fieldCount: map.count, for: subscription)
        if let row = cache.row { pace.see(row, through: map) }
        wait = .turn(pace)
        listen()
        if !isFresh { rest() }
    }

    private func offer(first update: Update) {
        guard let fanOut, subscription.view.leastSize(of: update, map: map) < View.largeEvent else {
            return subscription.offer(own: update, map: map, encoder())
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
        let ownOrder = Array(map.indices)
        var time: Int?
        while time == nil, let next = pace.dequeue() {
            if pace.see(next.row, through: ownOrder) { time = next.time }
        }
        if subscription.bufferSize == nil, !owesSnapshot, cache.isReady, let row = cache.row,
            pace.see(row, through: map)
        {
            time = cache.lastTime
        }
        guard let time else { return false }
        let update = Update(row: pace.seen, time: time, isAllChanged: exchange(&isFresh, with: false))
        subscription.offer(own: update, map: ownOrder, encoder(map: ownOrder))
        return true
    }
}
