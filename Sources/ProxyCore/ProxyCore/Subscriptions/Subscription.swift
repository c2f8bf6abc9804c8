import ProxyProtocol

/// One `subscribe` of one app: its states and gaps, and what happens when the app falls behind.
/// What each mode delivers is in the extensions.
final class Subscription: DemandListener {
    let client: Client
    let view: View
    let request: SubscriptionRequest
    let options: SubscriptionOptions
    let demand: Demand
    let environment: Environment
    let mode: SubscriptionMode?
    let isMerge: Bool
    /// The least time between two updates of an item.
    let interval: Duration?

    private(set) var isActive = true
    /// While this is set, data is counted instead of queued.
    private(set) var isLagging = false
    /// The events that the next `slow` gap will report.
    private(set) var unreportedLoss = 0
    let announcer: StateAnnouncer
    /// Only with `staleAfter`.
    let quietWatch: QuietWatch?
    /// Set after a hand-over, when the app is in step but for the snapshots of the items at these ranks.
    var owedAfterHandOver: Set<Int>?
    var owedSnapshots: OwedSnapshots?
    var held = HeldLines()
    var place = ReadingPlace()

    init(client: Client, view: View, request: SubscriptionRequest, demand: Demand) {
        self.client = client
        self.view = view
        self.request = request
        self.demand = demand
        options = request.options
        environment = demand.server.environment
        mode = request.table?.mode
        isMerge = mode == .merge
        interval = request.table.flatMap { $0.frequency.rate.isFinite ? .seconds(1 / $0.frequency.rate) : nil }
        announcer = StateAnnouncer(environment: environment)
        quietWatch = request.options.staleAfter.map { QuietWatch(patience: $0, environment: demand.server.environment) }
        client.subscriptions[view.number] = self
        client.lastSubNumber = max(client.lastSubNumber, view.number)
    }

    func end() {
        guard isActive else { return }
        reportLoss()
        isActive = false
        announcer.cancel()
        quietWatch?.stop()
        discardHeldLines()
        owedSnapshots = nil
        demand.end()
        client.subscriptions[view.number] = nil
        environment.views.release(view)
    }

    // MARK: Lines

    @inline(__always) func offer(_ line: Line) {
        // Falling behind seals the outbox, so a lagging subscription never gets through here.
        if !client.outbox.extend(from: line.start, by: line.count, upTo: client.easyLimit) { offerApart(line) }
    }

    /// A line that was made for this app alone.
    func offer(own line: [UInt8]) {
        demand.server.totals.offered += 1
        guard admits(line.count) else { return }
        client.outbox.append(copying: line.span, from: .data(self))
        client.didQueue()
    }

    /// The first update of an item that the app gets, once the binding has its place.
    func offer(first update: Update, through binding: Binding) {
        guard let tap = binding.tap else { return offer(own: encode(update, for: binding)) }
        demand.server.totals.offered += 1
        queue(tap.firstLine(update, from: binding.source))
    }

    func line(_ event: String, _ members: JSONObject) -> [UInt8] {
        (["event": .string(event), "sub": JSON(view.number)] + members).line
    }

    func line(for gap: Gap, at cursor: Cursor? = nil) -> [UInt8] {
        var members: JSONObject = ["lost": gap.lost.map { JSON($0) } ?? .null, "reason": .string(gap.reason.rawValue)]
        members["item"] = gap.item.map(JSON.string)
        members["key"] = gap.key.map(JSON.string)
        members["cursor"] = cursor.map { .string($0.description) }
        return line("gap", members)
    }

    func line(_ event: String, about source: Source) -> [UInt8] { line(event, ["item": .string(source.name)]) }

    /// Queues an event other than data, or a backfill, at its place among the data.
    func send(_ entry: HeldLines.Entry) {
        reportLoss()
        owedSnapshots = nil
        sendInOrder(entry)
    }

    @inline(never) private func offerApart(_ line: Line) {
        noteEvent()
        queue(line)
    }

    private func queue(_ line: Line) {
        guard admits(line.count) else { return }
        client.outbox.append(line, from: .data(self))
        // The next line must come by here too, to be noted. Other subscriptions pay nothing for that.
        if quietWatch != nil { client.outbox.seal() }
        client.didQueue()
    }

    /// Call it when an event for this subscription arrives, before it is queued, paced or lost.
    func noteEvent() {
        // The event has the latest number, and is still owed.
        if quietWatch?.noteEvent() == true { reportState(asOf: environment.lastNumber - 1) }
    }

    private func cursor(after number: Int) -> Cursor? {
        place.cursor(after: number, in: demand, owedAfterHandOver: owedAfterHandOver)
    }

    // MARK: Falling behind

    func admits(_ count: Int) -> Bool {
        // Making room may itself cost this subscription its queued lines.
        if !isLagging, client.admits(count, for: self), !isLagging { return true }
        lose(1)
        return false
    }

    func lose(_ count: Int) {
        guard !client.isClosed else { return }
        unreportedLoss += count
        place.lostUpTo = environment.lastNumber
        client.lost += count
        demand.server.totals.lost += count
        guard !isLagging else { return }
        guard options.onOverflow == .gap else {
            return client.close(because: "it fell behind, and asked to be disconnected then")
        }
        isLagging = true
        client.outbox.seal()
        client.lagging.append(self)
        client.didQueue()
        environment.log(
            .warning, .stream, server: demand.server.name, "\(client.label) has fallen behind and is losing events")
    }

    /// The app reads again.
    func catchUp() {
        guard isActive else { return }
        discardBufferedUpdates()
        isLagging = false
        reportLoss()
        owedSnapshots = nil
        for binding in demand.bindings where binding.isAttached { catchUp(binding) }
    }

    private func reportLoss() {
        guard unreportedLoss > 0 else { return }
        let gap = Gap(reason: .slow, lost: exchange(&unreportedLoss, with: 0))
        sendInOrder(.gap(line(for: gap), cursor(after: place.lostUpTo)))
    }

    private func catchUp(_ binding: Binding) {
        switch mode {
        case .merge?, .command?:
            (binding.owesSnapshot, binding.isCatchingUp, binding.snapshotSent) = (true, true, 0)
            startItem(binding)
        case .distinct?, .raw?: listenAfresh(binding)
        case nil: sendRoster(through: binding, clearingFirst: true)
        }
    }

    // MARK: The demand

    func demandChanged() {
        if demand.hasStarted { quietWatch?.start { [self] in demandChanged() } }
        reportState(asOf: environment.lastNumber)
    }

    private func reportState(asOf number: Int) {
        let state = demand.state
        var members: JSONObject = ["state": .string(state.rawValue)]
        if state != .live { members["error"] = demand.error?.json }
        let isFiltered = mode == .distinct && state != .pending && demand.uses.contains { $0.feed.isFiltered == true }
        let cause = "the server does not allow these items unfiltered"
        if isFiltered, request.table?.frequency == .unfiltered { return demand.fail(ProxyError(.refused, cause)) }
        if state == .live, let wanted = request.table?.frequency {
            if isFiltered {
                members["filtered"] = true
                members["warning"] = "\(cause), so it may drop events without notice"
            }
            members["frequency"] = demand.uses.compactMap(\.feed.ceiling).min().flatMap {
                $0 < wanted.rate ? JSON($0) : nil
            }
        }
        if state == .live, quietWatch?.isQuiet == true {
            members = ["state": .string(SubscriptionState.stale.rawValue), "reason": "quiet"]
        }
        announcer.report(members, mayWait: state == .pending && demand.server.status.isFlowing) { [self] in
            announceState($0, asOf: number)
        }
    }

    func demandFailed(_ error: ProxyError) {
        // What is held must not overtake earlier messages that will never come.
        if held.isAwaitingHistory { discardHeldLines() }
        releaseHeldLines(ignoringPace: true)
        announceState(["state": .string(SubscriptionState.failed.rawValue), "error": error.json], asOf: 0)
        end()
    }

    /// A state goes ahead of the held lines. Without any, the app has had every event up to `number`.
    private func announceState(_ members: JSONObject, asOf number: Int) {
        reportLoss()
        owedSnapshots = nil
        let cursor: Cursor? =
            if members["state"] != "live" {
                nil
            } else if !place.hasBegun, owedAfterHandOver == nil {
                place.start(of: demand, options)
            } else {
                held.isEmpty && !held.isAwaitingHistory ? cursor(after: number) : place.lastReleased
            }
        client.notify(line("subscription", members), at: cursor, of: self)
    }

    func begin(_ bindings: [Binding], isResuming: Bool) {
        let owed = owedAfterHandOver.take()
        let isStart = !isResuming && owed == nil
        if isStart { place.lastReleased = place.start(of: demand, options) }
        place.hasBegun = true
        for binding in bindings {
            binding.source.listen(binding)
            binding.isFresh = true
            binding.isCatchingUp = isResuming
            switch mode {
            case .merge?:
                binding.owesSnapshot = options.wantsSnapshot || (binding.source as? MergeSource)?.awaitsSnapshot == true
            case .command?: binding.owesSnapshot = options.wantsSnapshot || isResuming
            case .distinct?:
                // A snapshot that the outage cut short is over: the new session's would repeat its events.
                if binding.owesSnapshot { send(.control(line("snapshot-end", about: binding.source))) }
                binding.owesSnapshot = options.wantsSnapshot && !isResuming && options.since == nil
            case .raw?, nil: break
            }
            if let owed { carryOn(binding, owesSnapshot: owed.contains(binding.rank)) }
        }
        switch mode {
        case .merge?, .command?: bindings.filter(\.isFresh).forEach(isResuming ? sourceBecameReady : startItem)
        case .distinct?, .raw?: if isStart { beginStreams(bindings) }
        case nil: for binding in bindings { beginChannel(binding, replaying: isStart) }
        }
    }

    /// Picks up after a hand-over. A COMMAND table that was joined, or that only this app had seen, was not saved, so
    /// it is sent again.
    private func carryOn(_ binding: Binding, owesSnapshot: Bool) {
        let wasSaved =
            mode != .command || (interval == nil && options.wantsSnapshot && request.scope.secondLevel == nil)
        binding.owesSnapshot = owesSnapshot || (!wasSaved && binding.source.isReady)
        binding.isCatchingUp = binding.owesSnapshot
        if options.snapshotLength == nil {
            binding.snapshotSent = (binding.source as? EventSource)?.arriving.count ?? 0
        }
        guard !binding.owesSnapshot, binding.source.isReady, mode == .command || (isMerge && options.wantsSnapshot)
        else { return }
        (binding.isFresh, binding.joinedAt) = (false, environment.lastNumber)
        if isMerge { placeMerge(binding) } else { binding.source.share(binding, of: self) }
    }

    func sourceBecameReady(_ binding: Binding) {
        // A new session's DISTINCT snapshot is not for this app.
        if binding.source.isReady, mode != .distinct { noteEvent() }
        startItem(binding)
    }

    private func startItem(_ binding: Binding) {
        guard binding.source.isReady else {
            binding.source.listen(binding)
            return sendSnapshotPart(through: binding)
        }
        switch mode {
        case .merge?: startMerge(binding)
        case .command?: startTable(binding)
        case .distinct?: sendSnapshots(of: [binding])
        case .raw?, nil: break
        }
    }

    func observe(_ event: SourceEvent, through binding: Binding) {
        switch event {
        case .merged(let update): observe(update, through: binding)
        case .row(let change):
            noteEvent()
            observe(change, through: binding)
        case .kept(let event): observe(event, through: binding)
        case .presence(let change, let time):
            if options.wantsPresence { noteEvent() }
            observe(change, at: time, through: binding)
        case .gap(let gap): announce(gap)
        case .notice(let name, let members): send(.control(line(name, members)))
        case .snapshotGrew:
            if binding.owesSnapshot, mode != .distinct { noteEvent() }
            sendSnapshotPart(through: binding)
        case .cleared where mode == nil: sendRoster(through: binding, clearingFirst: true)
        case .cleared:
            flushBufferedUpdates(of: [binding])
            binding.snapshotSent = 0
            (binding.personal as? PersonalTable)?.clear()
            if !isLagging || mode != .command { send(.control(line("snapshot-clear", about: binding.source))) }
        }
    }

    private func sendSnapshotPart(through binding: Binding) {
        if mode == .distinct { sendSnapshots(of: [binding]) } else { sendTable(through: binding) }
    }

    func announce(_ gap: Gap) {
        if gap.item == nil { flushBufferedUpdates(of: demand.bindings) }
        send(.gap(line(for: gap), cursor(after: environment.lastNumber)))
    }

    func encode(_ update: Update, for binding: Binding, map: [Int]? = nil) -> [UInt8] {
        environment.delivery.encoder.bytes(
            of: update, as: Layout(view: view, item: binding.source.name, map: map ?? binding.map))
    }

    /// Runs `action` when the item may have its next update, unless the binding has ended by then.
    func afterInterval(_ binding: Binding, _ action: @escaping (Subscription, Binding) -> Void) {
        _ = environment.after(interval ?? .zero) { [weak binding] in
            guard let binding, binding.isAttached, let subscription = binding.listener as? Subscription else { return }
            action(subscription, binding)
        }
    }
}
