import ProxyProtocol
import UpstreamAPI

/// Keeps the server's subscriptions in step with what is wanted, across sessions.
///
///     waiting → adding → accepted → active → deleting → gone, or waiting again after unusable data
///
/// Requests may overtake one another, so a subscription has only one open at a time.
final class SubscriptionTable {
    static let mostFields = 10_000

    private let context: any UpstreamContext
    private let requests: RequestChannel
    var common: CommonSettings
    var limit: Int?
    weak var pushDevices: PushDevices?

    /// The subscriptions that the server has or may have.
    private(set) var byID: [Int: Subscription] = [:]
    /// A cache of `byID` that spares the hot path a hash. Ids are consecutive, so they seldom collide here.
    private var recent = [Subscription?](repeating: nil, count: 1024)
    private var byOwner: [Subscription.Owner: Subscription] = [:]
    /// Subscriptions that have yet to be added. One that has lost its owner meanwhile is skipped.
    private var waiting = Deque<Subscription>()
    private var paused: [Subscription] = []
    private var hasSession = false
    private var lastID = 0
    private var lastOrder = 0
    private(set) var pushCount = 0

    init(settings: LightstreamerSettings, requests: RequestChannel, context: any UpstreamContext) {
        self.context = context
        self.requests = requests
        common = settings.common
        limit = settings.maxSubscriptions
    }

    /// Push subscriptions are numbered from the same counter.
    func nextID() -> Int {
        lastID += 1
        return lastID
    }

    @inline(__always)
    func subscription(_ id: Int) -> Subscription? {
        if let known = recent[id & 1023], known.state.id == id { return known }
        recent[id & 1023] = byID[id]
        return recent[id & 1023]
    }

    // MARK: What is wanted

    func subscribe(_ owner: Subscription.Owner, to request: TableRequest) {
        guard byOwner[owner] == nil else { return }
        lastOrder += 1
        let subscription = Subscription(Subscription.State(owner: owner, request: request, order: lastOrder))
        adopt(subscription, for: owner)
        waiting.append(subscription)
        startWaiting()
    }

    func unsubscribe(_ owner: Subscription.Owner) {
        guard let subscription = byOwner[owner] else { return report(.released, to: owner) }
        disown(subscription)
        subscription.state.formerOwner = owner
        let stage = subscription.state.stage
        if stage == .waiting || (stage == .adding && !requests.ledger.wasEverSent(.add(subscription.state.id))) {
            ended(subscription)
        } else {
            advance(subscription)
        }
        if waiting.count > 2 * byOwner.count + 64 { waiting = Deque(waiting.filter { $0.state.owner != nil }) }
    }

    func setFrequency(_ frequency: Frequency, of owner: Subscription.Owner) {
        guard let subscription = byOwner[owner] else { return }
        subscription.state.request.frequency = frequency
        advance(subscription)
    }

    private func adopt(_ subscription: Subscription, for owner: Subscription.Owner) {
        byOwner[owner] = subscription
        if case .push = owner { pushCount += 1 }
    }

    private func disown(_ subscription: Subscription) {
        guard let owner = subscription.state.owner.take() else { return }
        byOwner[owner] = nil
        if case .push = owner { pushCount -= 1 }
    }

    private func report(_ event: FeedEvent, to owner: Subscription.Owner?) {
        switch owner {
        case .feed(let feed): context.report(event, of: feed)
        case .push(let feed): pushDevices?.feed(feed, reported: event)
        case nil: break
        }
    }

    // MARK: Requests

    func startWaiting() {
        while hasSession, byID.count < limit ?? .max, let subscription = waiting.popFirst() {
            guard subscription.state.owner != nil else { continue }
            subscription.state.id = nextID()
            subscription.state.frequency = subscription.wantedFrequency
            let form = addForm(of: subscription)
            guard form.size <= requests.largestForm else {
                refuse(subscription, requests.tooLarge("the subscription", size: form.size))
                continue
            }
            context.log(.debug, .subscriptions, "adding \(subscription.summary)")
            subscription.state.stage = .adding
            byID[subscription.state.id] = subscription
            requests.ledger.submit(.add(subscription.state.id), form)
        }
    }

    private func addForm(of subscription: Subscription) -> Form {
        AddRequest(table: subscription.state.request).form(
            id: subscription.state.id, frequency: subscription.state.frequency)
    }

    /// Makes the next request that a subscription needs, once the server is known to have it.
    private func advance(_ subscription: Subscription) {
        let state = subscription.state
        guard state.stage == .active || state.stage == .accepted else { return }
        if state.owner == nil {
            delete(subscription)
        } else if state.stage == .active, state.frequency != subscription.wantedFrequency, state.request.mode != .raw,
            !requests.ledger.isOpen(.reconfigure(state.id))
        {
            reconfigure(subscription)
        }
    }

    private func reconfigure(_ subscription: Subscription) {
        subscription.state.frequency = subscription.wantedFrequency
        let id = subscription.state.id
        let rate = subscription.state.frequency.wireText
        requests.ledger.submit(
            .reconfigure(id), ["LS_op": "reconf", "LS_subId": String(id), "LS_requested_max_frequency": rate])
    }

    private func delete(_ subscription: Subscription) {
        let id = subscription.state.id
        context.log(.debug, .subscriptions, "deleting \(subscription.summary)")
        subscription.state.stage = .deleting
        subscription.items = []
        requests.ledger.withdraw(.add(id))
        requests.ledger.withdraw(.reconfigure(id))
        requests.ledger.submit(.delete(id), ["LS_op": "delete", "LS_subId": String(id)])
    }

    /// An `add` from an abandoned connection may reach the server after the `delete`, and make the subscription again.
    private func deleteRecreated(_ id: Int) {
        guard id > 0, id <= lastID else { return }
        lastOrder += 1
        let unknown = TableRequest(mode: .raw, items: .list([]), fields: .list([]))
        let subscription = Subscription(Subscription.State(request: unknown, order: lastOrder, id: id))
        byID[id] = subscription
        delete(subscription)
    }

    func request(_ purpose: Purpose, wasAnswered fault: ServerFault?) {
        switch purpose {
        case .add(let id):
            guard let subscription = byID[id], subscription.state.stage == .adding else { return }
            if let fault { return addWasRefused(subscription, fault) }
            subscription.state.stage = .accepted
            advance(subscription)
        case .delete(let id):
            // A refusal is usually error 19, because an earlier copy of the request got through before a cut.
            if fault != nil, let subscription = byID[id] { ended(subscription) }
        case .reconfigure(let id):
            if let error = fault?.requestError(server: common.name, what: "a change of frequency") {
                context.log(.warning, .subscriptions, error.message)
            }
            byID[id].map(advance)
        default: break
        }
    }

    private func addWasRefused(_ subscription: Subscription, _ fault: ServerFault) {
        if fault.barsUnfiltered, subscription.state.frequency == .unfilteredIfAllowed {
            subscription.state.isUnfilteredBarred = true
            // The filtering is reported now, so that apps which need unfiltered data can leave before it starts.
            report(.granted(frequency: nil, filtered: true), to: subscription.state.owner)
        } else if case .push = subscription.state.owner {
            // The core asks again for its own feeds, but nobody else would for the reports on a device.
            pauseIfFailingOften(subscription)
            report(
                .faulted(fault.requestError(server: common.name, what: "the subscription")),
                to: subscription.state.owner)
        } else {
            var error = fault.requestError(server: common.name, what: "the subscription")
            if fault.mayLieInOneItem { error.keyPath = ["items"] }
            refuse(subscription, error, isFailure: fault.isFailure)
        }
        ended(subscription)
    }

    private func refuse(_ subscription: Subscription, _ error: ProxyError, isFailure: Bool = false) {
        let owner = subscription.state.owner
        disown(subscription)
        report(isFailure ? .faulted(error) : .refused(error), to: owner)
    }

    /// The server does not have the subscription, or no longer. If it is still wanted, it is made again.
    private func ended(_ subscription: Subscription) {
        let id = subscription.state.id
        if subscription.state.stage != .waiting {
            byID[id] = nil
            recent[id & 1023] = nil
            for purpose in [Purpose.add(id), .delete(id), .reconfigure(id)] { requests.ledger.withdraw(purpose) }
        }
        subscription.state.stage = .waiting
        subscription.items = []
        if subscription.state.owner == nil {
            report(.released, to: subscription.state.formerOwner.take())
        } else if subscription.pausedUntil != nil {
            paused.append(subscription)
        } else {
            waiting.append(subscription)
        }
        startWaiting()
    }

    // MARK: The server's notices

    func handle(_ notice: ServerLine.SubscriptionNotice, of id: Int) {
        guard let subscription = byID[id] else {
            if case .started = notice { deleteRecreated(id) }
            return
        }
        let stage = subscription.state.stage
        switch notice {
        case .ended:
            // An UNSUB that nobody asked for stops the data, so the subscription is made again.
            if stage != .deleting { renew(subscription, after: .unusable("the server ended a subscription by itself")) }
            ended(subscription)
        case .started(let items, let fields, let key, let command):
            guard stage == .adding || stage == .accepted else { return }
            let shape = TableShape(
                itemCount: items, fieldCount: fields, keyField: key.map { $0 - 1 },
                commandField: command.map { $0 - 1 })
            start(subscription, shape: shape)
        case .granted(let frequency, let filtered):
            guard stage != .deleting else { return }
            report(.granted(frequency: frequency, filtered: filtered), to: subscription.state.owner)
        case .snapshotEnded(let item): report(.snapshotEnded(item: item - 1), item: item, of: subscription)
        case .snapshotCleared(let item): report(.snapshotCleared(item: item - 1), item: item, of: subscription)
        case .overflowed(let item, let lost):
            report(.gap(.upstream, lost: lost, item: item - 1), item: item, of: subscription)
        }
    }

    private func report(_ event: FeedEvent, item: Int, of subscription: Subscription) {
        guard subscription.items.indices.contains(item - 1) else { return }
        report(event, to: subscription.state.owner)
    }

    private func start(_ subscription: Subscription, shape: TableShape) {
        requests.ledger.withdraw(.add(subscription.state.id))
        subscription.state.stage = .active
        if let error = AddRequest(table: subscription.state.request).problem(with: shape, limits: common) {
            refuse(subscription, error)
        } else {
            subscription.state.fieldCount = shape.fieldCount
            subscription.items = Array(repeating: Subscription.Item(), count: shape.itemCount)
            report(.confirmed(shape: shape), to: subscription.state.owner)
        }
        advance(subscription)
    }

    /// Later updates build on the one that could not be read, so the subscription starts afresh. The vendor's client
    /// ends the whole session here, which would cost every other app a gap.
    @inline(never)
    func renew(_ subscription: Subscription, after fault: ServerFault) {
        pauseIfFailingOften(subscription)
        context.log(.warning, .protocol, "\(fault.unusableLineError) (error 61); renewing \(subscription.summary)")
        delete(subscription)
        report(.lost(.upstream), to: subscription.state.owner)
    }

    private func pauseIfFailingOften(_ subscription: Subscription) {
        let now = context.now
        let earlier = subscription.breakages.flatMap { now - $0.last < .seconds(300) ? $0.count : nil } ?? 0
        subscription.breakages = (earlier + 1, now)
        if earlier > 0 {
            let backoff = Backoff(first: .milliseconds(100), cap: .seconds(60), steadyAttempts: 5)
            subscription.pausedUntil = now + backoff.delay(attempt: earlier, chance: context.randomFraction())
        }
    }

    // MARK: Sessions

    func sessionStarted() {
        hasSession = true
        startWaiting()
    }

    func sessionEnded(_ reason: GapReason) {
        hasSession = false
        for subscription in all {
            if case .push = subscription.state.owner { disown(subscription) }
            if subscription.state.stage != .waiting { report(.lost(reason), to: subscription.state.owner) }
            subscription.state.isUnfilteredBarred = false
            subscription.pausedUntil = nil
            ended(subscription)
        }
        (waiting, paused, lastID) = (Deque(all), [], 0)
    }

    private var all: [Subscription] {
        (Array(byID.values) + byOwner.values.filter { $0.state.stage == .waiting })
            .sorted { $0.state.order < $1.state.order }
    }

    var deadline: Instant? { paused.lazy.compactMap(\.pausedUntil).min() }

    func wake() {
        for subscription in paused where subscription.pausedUntil.map({ $0 <= context.now }) ?? true {
            subscription.pausedUntil = nil
            waiting.append(subscription)
        }
        paused.removeAll { $0.pausedUntil == nil }
        startWaiting()
    }

    // MARK: Hand-over

    struct Saved: Codable {
        var subscriptions: [Subscription.Saved]
        var openReconfigurations: [Int]
        var lastID: Int
    }

    func save(rows: SavedRows) -> Saved {
        Saved(
            subscriptions: all.map { $0.save(rows: rows) },
            openReconfigurations: byID.keys.filter { requests.ledger.isOpen(.reconfigure($0)) }.sorted(), lastID: lastID
        )
    }

    /// Restores the subscriptions, and repeats the requests that had no answer.
    func takeOver(_ saved: Saved, rows: SavedRows, hasSession: Bool) throws(ServerFault) {
        let counters = 0..<Int.max / 2
        guard counters.contains(saved.lastID), saved.subscriptions.allSatisfy({ counters.contains($0.state.order) })
        else { throw .unusable("a saved counter is out of range") }
        self.hasSession = hasSession
        lastID = saved.lastID
        for entry in saved.subscriptions {
            let subscription = try Subscription(entry, rows: rows)
            lastOrder = max(lastOrder, entry.state.order)
            if let owner = entry.state.owner { adopt(subscription, for: owner) }
            if entry.state.stage != .waiting { byID[entry.state.id] = subscription }
            switch entry.state.stage {
            case .waiting: waiting.append(subscription)
            case .adding: requests.ledger.submit(.add(entry.state.id), addForm(of: subscription), wasEverSent: true)
            case .deleting: delete(subscription)
            case .accepted, .active: break
            }
        }
        for id in saved.openReconfigurations { byID[id].map(reconfigure) }
        startWaiting()
    }
}
