import CoreSupport
import Delivery
import ProxyProtocol
import Sharing
import UpstreamAPI

/// One `subscribe` of one app: its states and gaps, and what it tells an app that has fallen behind.
/// What it delivers is up to its `ModeDelivery`.
public final class Subscription: DemandListener, FlowOwner {
    public let app: App
    public let view: View
    public let request: SubscriptionRequest
    public let demand: Demand
    let queue: ClientQueue
    let flow: Flow
    let held: HeldLines
    /// The least time between two updates of an item.
    let interval: Duration?
    var items = SubscribedItems()
    var waits = MergeWaits()

    private let delivery: any ModeDelivery
    private let announcer: StateAnnouncer
    /// Only with `staleAfter`.
    private let quietWatch: QuietWatch?
    private var place = ReadingPlace()
    /// It is about to fail for want of memory.
    private var isOverdrawn = false
    /// From a hand-over until the items begin: the ranks of those whose snapshots the app still lacks.
    private var owedAfterHandOver: Set<Int>?

    init(app: App, view: View, request: SubscriptionRequest, demand: Demand) {
        (self.app, self.view, self.request, self.demand, queue) = (app, view, request, demand, app.queue)
        let (mode, environment) = (request.table?.mode, demand.hub.environment)
        flow = Flow(in: queue, isReplaceable: mode == .merge, closesOnLoss: request.options.onOverflow == .disconnect)
        interval = request.table.flatMap { $0.frequency.rate.isFinite ? .seconds(1 / $0.frequency.rate) : nil }
        let lanes = interval.flatMap { mode == .distinct ? ItemLanes(interval: $0, account: app.account) : nil }
        held = HeldLines(flow: flow, view: view, lanes: lanes)
        delivery =
            switch mode {
            case .merge?: MergeDelivery()
            case .command?: CommandDelivery()
            case .distinct?, .raw?: StreamDelivery()
            case nil: ChannelDelivery()
            }
        announcer = StateAnnouncer(environment: environment)
        quietWatch = request.options.staleAfter.map { QuietWatch(patience: $0, environment: environment) }
        flow.owner = self
        demand.hub.subscriptionCount += 1
    }

    var options: SubscriptionOptions { request.options }
    var environment: Environment { demand.hub.environment }
    var isActive: Bool { flow.owner != nil }
    /// How many updates of a MERGE item may wait for their turn. Nil if only its current state does.
    var bufferSize: Int? {
        request.scope.bufferSize.flatMap { view.key.mode == .merge && interval != nil && $0 > 1 ? $0 : nil }
    }

    /// What the app was last told of the state. It is not told the same again.
    public var announced: SubscriptionStatus? {
        get { announcer.announced }
        set { announcer.announced = newValue }
    }

    /// Call it once the app has been told the subscription's number.
    public func open() { owedAfterHandOver == nil ? demand.open(for: self) : demand.reopen(for: self) }

    public func end() {
        guard isActive else { return }
        reportLoss()
        flow.end()
        demand.hub.subscriptionCount -= 1
        announcer.cancel()
        quietWatch?.stop()
        held.discard()
        waits.noteInterruption()
        demand.end()
        app.forget(self)
        // Until they are detached the items go on hearing events, which the ended flow does not pass on.
        var rest = items.takeAll()
        app.account.worker.keepDoing {
            for _ in 0..<min(rest.count, SubscribedItems.step) { rest.removeLast().detach() }
            return !rest.isEmpty
        }
    }

    // MARK: Events

    func wants(_ message: KeptMessage) -> Bool {
        (request.options.wantsEcho || message.origin != app.id) && request.options.wants(name: message.name)
    }

    /// A line that the view's apps share. `isEvent` is whether it counts for `staleAfter`.
    @inline(__always) func offer(_ line: Line, isEvent: Bool = true) {
        if !queue.extend(by: line) { offerApart(line, isEvent: isEvent) }
    }

    /// The line that an item starts with.
    func offer(first line: Line) {
        demand.hub.totals.offered += 1
        append(line)
    }

    /// An update that is encoded for this app alone.
    func offer(own update: Update, map: [Int], _ encoder: @autoclosure () -> ItemEncoder) {
        demand.hub.totals.offered += 1
        guard flow.admits(view.leastSize(of: update, map: map)) else { return }
        let bytes = encoder().bytes(of: update)
        if flow.admits(bytes.count) { flow.append(copying: bytes) }
    }

    /// An event that is not worth encoding, since the app has fallen behind.
    func miss() {
        demand.hub.totals.offered += 1
        flow.lose(1)
    }

    func hold(_ entry: HeldLines.Entry) {
        demand.hub.totals.offered += 1
        held.hold(entry)
        demand.hub.askListenersAgain()
    }

    /// Queues an event other than data, or a backfill, at its place among the data.
    func send(_ entry: HeldLines.Entry) {
        guard isActive else { return }
        reportLoss()
        waits.noteInterruption()
        held.append(entry)
    }

    /// For a loss that is this subscription's alone.
    func countGap(_ reason: GapReason) {
        switch reason {
        case .slow where app.isInternal: demand.hub.tally.countGap(.disk)
        // The journal counts it, under the reason for which the stream had to go on from a cursor.
        case .expired where app.isInternal: break
        default: demand.hub.tally.countGap(reason)
        }
    }

    /// Such a loss, which the app hears of ahead of the events that are held.
    func releaseGap(_ reason: GapReason, at cursor: Cursor?) {
        countGap(reason)
        held.release(.gap(Gap(reason: reason), cursor))
    }

    /// Call it when an event for this subscription arrives, before it is queued, paced or lost.
    func noteEvent() {
        // The event has the latest number and is still owed, so `live` gets the cursor before it.
        if let quietWatch, isActive, quietWatch.noteEvent() { reportState(asOf: environment.lastNumber - 1) }
    }

    @inline(never) private func offerApart(_ line: Line, isEvent: Bool) {
        if isEvent { noteEvent() }
        append(line)
    }

    /// With `staleAfter` each line is sealed, so that the next one takes the slow way too and is noted.
    private func append(_ line: Line) {
        if flow.admits(line.count) { flow.append(line, sealed: quietWatch != nil) }
    }

    private func cursor(after number: Int) -> Cursor? {
        owedAfterHandOver?.isEmpty == false ? nil : place.cursor(after: number, in: demand, items: items)
    }

    // MARK: Memory

    /// Ask before holding more for the app's own pace. If the answer is no, the subscription is about to fail.
    func mayGrow() -> Bool {
        if !isOverdrawn, let error = app.account.overdraft {
            isOverdrawn = true
            environment.later { [demand] in demand.fail(error) }
        }
        return !isOverdrawn
    }

    /// For what a backfill keeps alive.
    func makePin() -> Charge { Charge(as: .pinned, to: app.account) }

    /// If it has to be cut short, a gap stands for the rest, and the app catches up as after any loss.
    func backfill(of events: some PastEvents, charge: Charge, outlastsHandOver: Bool = false) -> Backfill {
        var notice: [UInt8]?
        return Backfill(charge: charge) {
            notice.take() ?? events.next()
        } onCut: { [self] cause in
            guard cause == .memory || !(outlastsHandOver || flow.closesOnLoss), case let lost = events.abandon(),
                lost > 0
            else { return nil }
            queue.lost += lost
            countGap(.slow)
            notice = view.bytes(of: .gap(Gap(reason: .slow, lost: lost)))
            return flow
        }
    }

    // MARK: Falling behind

    public var holdsEvents: Bool { !held.isEmpty }
    public var isWaitedFor: Bool { demand.hub.supplier?.waitsForReaders == true }

    /// A snapshot that is made as the app reads would swallow MERGE updates, and a held event could be overtaken.
    public var hasRoom: Bool {
        !queue.takesOutput
            || (queue.hasSpareRoom && !queue.hasBackfills && !flow.isLagging && held.isEmpty && items.unbegun.isEmpty)
    }

    public func flowLost(_ count: Int, isFirstLoss: Bool) {
        place.lostUpTo = environment.lastNumber
        demand.hub.totals.lost += count
        if !flow.isLagging { countGap(.slow) }
        guard isFirstLoss else { return }
        environment.log(
            .warning, .stream, server: demand.hub.name, "\(app.label) has fallen behind and is losing events")
    }

    public func flowWasShed() { dropHeldEvents(afterShedding: true) }

    func dropHeldEvents(afterShedding: Bool = false) {
        discardBufferedUpdates()
        held.dropData(afterShedding: afterShedding)
    }

    public func catchUp() {
        discardBufferedUpdates()
        flow.resume()
        reportLoss()
        waits.noteInterruption()
        for item in items.all where item.isAttached { item.catchUp() }
    }

    private func discardBufferedUpdates() {
        let count = bufferSize == nil ? 0 : items.all.reduce(0) { $0 + $1.discardWaiting() }
        if count > 0 { flow.lose(count) }
    }

    private func reportLoss() {
        let count = flow.takeLoss()
        if count > 0 { held.append(.gap(Gap(reason: .slow, lost: count), cursor(after: place.lostUpTo))) }
    }

    // MARK: The demand

    /// Such an app loses nothing if an item begins after `live`, since the snapshot stands for all that came before.
    private var wantsOnlyLatestState: Bool {
        view.key.mode == .merge && options.wantsSnapshot && !view.key.isUnfiltered
    }

    public var keepsObserving: Bool { wantsOnlyLatestState }

    public func demandChanged() {
        if demand.hasStarted { quietWatch?.start { [self] in demandChanged() } }
        reportState(asOf: environment.lastNumber)
    }

    public func begin(_ cached: [CachedItem], isResuming: Bool) {
        let owed = owedAfterHandOver.take()
        let start = owed.map(Start.handedOver) ?? (isResuming ? .resumed : .new)
        if start == .new { held.lastReleased = place.start(of: demand, options) }
        place.hasBegun = true
        items.reserve(cached.count)
        if wantsOnlyLatestState, owed == nil, cached.count > SubscribedItems.step {
            return beginInSteps(cached, as: start)
        }
        delivery.begin(cached, as: start, for: self)
        if let owed { items.unfinishedSnapshots = owed.subtracting(cached.map(\.rank)) }
    }

    private func beginInSteps(_ cached: [CachedItem], as start: Start) {
        for first in stride(from: 0, to: cached.count, by: SubscribedItems.step) {
            let step = Array(cached[first...].prefix(SubscribedItems.step))
            items.unbegun.append((step, start))
            app.account.worker.run(items: step.count) { [self] in
                if let next = items.unbegun.popFirst() { delivery.begin(next.items, as: next.start, for: self) }
            }
        }
    }

    /// When the demand ends, so does the subscription, which then lets go of its items in steps.
    public func release(_ ranks: [Int]?) {
        if !demand.isOver { _ = items.remove(ranks) }
    }

    public func announce(_ gap: Gap) {
        // Buffered updates are from before the gap, which must not overtake them.
        if gap.item == nil, bufferSize != nil { for item in items.all { item.flushWaiting() } }
        send(.gap(gap, cursor(after: environment.lastNumber)))
    }

    public func demandFailed(_ error: ProxyError) {
        // Held messages must not overtake earlier ones that will never come.
        if held.isAwaitingHistory { held.discard() }
        held.releaseDue(ignoringPace: true)
        demand.hub.tally.countFailedSubscription()
        announce(SubscriptionStatus(.failed, error: app.wording(of: error, at: demand.hub)), asOf: 0)
        end()
    }

    private func reportState(asOf number: Int) {
        let state = demand.state
        var status = SubscriptionStatus(
            state, error: state == .live ? nil : demand.error.map { app.wording(of: $0, at: demand.hub) })
        let isFiltered =
            view.key.mode == .distinct && state != .pending && demand.uses.contains { $0.feed.isFilteredStream }
        if isFiltered, request.table?.frequency == .unfiltered {
            return demand.fail(ProxyError(.refused, "the server does not allow these items unfiltered"))
        }
        if state == .live, quietWatch?.isQuiet == true {
            (status.state, status.isQuiet) = (.stale, true)
        } else if state == .live, let wanted = request.table?.frequency {
            status.isFiltered = isFiltered
            status.frequency = demand.uses.compactMap(\.feed.state.ceiling).min().flatMap {
                $0 < wanted.rate ? $0 : nil
            }
        }
        if state != .pending, let table = request.table, table.items.list == nil || table.fields.list == nil {
            status.shape = demand.uses.first?.feed.state.shape
            status.shape?.itemCount = demand.itemCount
        }
        announcer.report(status, mayWait: state == .pending && demand.hub.status.isFlowing) { [self] in
            announce($0, asOf: number)
        }
    }

    /// A state goes ahead of the held events. Without any, the app has had every event up to `number`.
    private func announce(_ status: SubscriptionStatus, asOf number: Int) {
        reportLoss()
        waits.noteInterruption()
        let cursor: Cursor? =
            if status.state != .live {
                nil
            } else if !place.hasBegun, owedAfterHandOver == nil {
                place.start(of: demand, options)
            } else {
                held.isEmpty && !held.isAwaitingHistory ? cursor(after: number) : held.lastReleased
            }
        held.notify(.status(status), at: cursor)
    }

    // MARK: Restarts

    /// Queues all that only this process knows the app should get.
    func sendAllThatIsOwed() {
        if exchange(&held.isAwaitingHistory, with: false) {
            releaseGap(.restart, at: held.lastReleased)
        }
        held.releaseDue(ignoringPace: true)
        if interval != nil { for item in items.all { item.flushWaiting() } }
    }

    /// An app that has fallen behind hears what it has lost. The next process sends its tables again.
    func settleLoss() {
        guard flow.isLagging else { return }
        guard view.key.mode == .merge || view.key.mode == .command else { return catchUp() }
        flow.resume()
        reportLoss()
        for item in items.all { item.owesSnapshot = true }
    }

    var saved: SavedSubscriptions.Entry {
        let kind = SavedSubscriptions.Kind(
            server: demand.hub.name, feed: request.feed, scope: request.scope, options: options,
            announced: announcer.announced, quota: demand.quota, isRecovering: demand.isRecovering)
        return SavedSubscriptions.Entry(
            kind: kind, number: view.number, owed: demand.hasStarted ? items.ranksOwingSnapshots : nil,
            lastEvent: quietWatch?.lastEvent, assignments: demand.assignments)
    }

    /// Returns the step that puts it back on its feeds; `open` comes after that.
    static func restore(_ saved: SavedSubscriptions.Entry, of app: App, on hub: FeedHub) throws(UnreadableState) -> ()
        -> Void
    {
        let kind = saved.kind
        let request = SubscriptionRequest(feed: kind.feed, scope: kind.scope, options: kind.options)
        try UnreadableState.check(request.isWellFormed, "a subscription is inconsistent")
        let demand = Demand(hub: hub, request: kind.feed, scope: kind.scope, account: app.account, quota: kind.quota)
        let subscription = app.subscribe(request, with: demand, as: saved.number)
        (subscription.announcer.announced, subscription.owedAfterHandOver) = (kind.announced, saved.owed.map(Set.init))
        subscription.quietWatch?.lastEvent = saved.lastEvent
        return { demand.place(asBefore: saved.assignments, isRecovering: kind.isRecovering) }
    }
}
