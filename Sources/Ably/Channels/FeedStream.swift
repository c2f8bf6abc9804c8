import ProxyCore
import ProxyProtocol

/// Gives the core one channel's events in order and once. At a hole it holds back what is live, fills in what history
/// has, and reports a gap unless it found the last delivered message there.
final class FeedStream {
    enum Item: Codable {
        case message(Message)
        case presence(PresenceChange)
        case hole(Hole)
    }

    struct State: Codable {
        let feed: FeedID
        /// Nil until the feed is first confirmed.
        fileprivate var record: DeliveryRecord?
        fileprivate var firstSerial: String?
        fileprivate var held = Deque<Item>()
        fileprivate var heldSize = 0
        fileprivate var isLive = false

        init(feed: FeedID) { self.feed = feed }
    }

    private(set) var state: State
    private let channel: ChannelName
    private let services: ChannelServices
    private var isAttached = false
    private var search: HistoryWalk?
    private var backlogs: [Int: HistoryWalk] = [:]

    init(_ state: State, channel: ChannelName, services: ChannelServices) {
        self.state = state
        self.channel = channel
        self.services = services
    }

    var hasBegun: Bool { state.record != nil }
    var deadline: Instant? { Instant.earliest(search?.deadline, backlogs.values.lazy.compactMap(\.deadline).min()) }

    func wake() {
        search?.wake()
        for ticket in backlogs.keys.sorted() { backlogs[ticket]?.wake() }
    }

    /// The channel is attached at `serial`; `hole` is nil if nothing was missed.
    func resume(at serial: String?, hole: Hole?) {
        isAttached = true
        if !hasBegun {
            state.record = DeliveryRecord(beginningAt: services.environment.context.wallTime)
            state.firstSerial = serial
        } else if let hole {
            hold(.hole(hole))
        }
        drain()
    }

    func pause() {
        isAttached = false
        search.take()?.cancel()
        setLive(false)
    }

    func accept(_ item: Item) {
        if state.isLive { emit(item) } else if hasBegun { hold(item) }
    }

    func report(_ event: FeedEvent) { services.environment.context.report(event, of: state.feed) }

    func fetchBacklog(_ rewind: Rewind, ticket: Int) {
        var (limit, oldest) = (Int.max, Int.min)
        switch rewind {
        case .count(let count): limit = count
        case .age(let age): oldest = services.environment.context.wallTime &- age.milliseconds
        }
        guard limit > 0 else { return report(.backlog(ticket: ticket, [], isComplete: true)) }
        let isTooOld = { [oldest] (message: Message) in message.timestamp ?? .max < oldest }
        let last = state.record?.anchor
        backlogs[ticket] = HistoryWalk(
            channel, from: last == nil ? state.firstSerial : nil, notAfter: last, limit: limit,
            authenticator: services.authenticator, until: isTooOld
        ) { [weak self] outcome in
            guard let self else { return }
            backlogs[ticket] = nil
            if outcome.isExact, state.record?.anchor == nil { anchor(at: outcome.messages.first) }
            let messages = outcome.messages.filter { !isTooOld($0) }.reversed().map { event(for: $0, isPast: true) }
            report(.backlog(ticket: ticket, messages, isComplete: outcome.isComplete))
        }
    }

    /// Stops all requests. Backlogs are answered as incomplete.
    func cancelRequests() {
        search.take()?.cancel()
        for ticket in backlogs.keys.sorted() {
            backlogs.removeValue(forKey: ticket)?.cancel()
            report(.backlog(ticket: ticket, [], isComplete: false))
        }
    }

    private func hold(_ item: Item) {
        state.held.append(item)
        state.heldSize += Self.size(of: item)
        guard isAttached, state.held.count > HistoryWalk.maxMessages || state.heldSize > HistoryWalk.maxSize else {
            return
        }
        // History is too slow for this channel: each hole becomes a gap.
        search.take()?.cancel()
        setLive(true)
        while let item = popHeld() { emit(item) }
    }

    private func popHeld() -> Item? {
        guard let item = state.held.popFirst() else { return nil }
        state.heldSize -= Self.size(of: item)
        return item
    }

    private func drain() {
        guard isAttached, search == nil else { return }
        while let item = state.held.first {
            if case .hole(let hole) = item {
                setLive(false)
                return state.record?.anchor == nil ? findAnchor(thenFill: hole) : fill(hole)
            }
            setLive(true)
            popHeld().map(emit)
        }
        setLive(true)
    }

    /// A feed that has had no message yet is anchored to the last one from before it began.
    private func findAnchor(thenFill hole: Hole) {
        guard let serial = state.firstSerial else { return fill(hole) }
        search = HistoryWalk(channel, from: serial, limit: 1, authenticator: services.authenticator) {
            [weak self] outcome in
            guard let self else { return }
            if outcome.isExact, outcome.isComplete {
                if outcome.messages.isEmpty { state.record?.settledUntil = 0 }
                anchor(at: outcome.messages.first)
            }
            fill(hole)
        }
    }

    private func anchor(at message: Message?) {
        guard let message else { return }
        state.record?.note(message)
        if let timestamp = message.timestamp { state.record?.settledUntil = timestamp }
    }

    private func fill(_ hole: Hole) {
        guard let isLast = state.record?.endOfSearch(for: hole) else { return }
        search = HistoryWalk(channel, from: hole.endSerial, authenticator: services.authenticator, until: isLast) {
            [weak self] outcome in
            guard let self, let repair = state.record?.repair(hole, from: outcome) else { return }
            search = nil
            _ = popHeld()
            apply(repair, to: hole)
            drain()
        }
    }

    private func apply(_ repair: DeliveryRecord.Repair, to hole: Hole) {
        setLive(true)
        if !repair.isProven || repair.lostEarlier > 0 {
            report(.gap(hole.reason, lost: repair.isProven ? repair.lostEarlier : nil, item: nil))
            if let told = state.record?.anchor?.timestamp { state.record?.settledUntil = told }
        }
        // History that was not cut at the hole's end runs on into what came live.
        let firstLive = state.held.lazy.compactMap { if case .message(let message) = $0 { message.id } else { nil } }
            .first
        for message in repair.missed.prefix(while: { firstLive == nil || $0.id != firstLive }) {
            deliver(message, isPast: true)
        }
    }

    private func setLive(_ isLive: Bool) {
        guard isLive != state.isLive else { return }
        state.isLive = isLive
        report(isLive ? .confirmed(shape: nil) : .suspended)
    }

    private func emit(_ item: Item) {
        switch item {
        case .message(let message): deliver(message, isPast: false)
        case .presence(let change): report(.presence(change))
        case .hole(let hole): report(.gap(hole.reason, lost: nil, item: nil))
        }
    }

    private func deliver(_ message: Message, isPast: Bool) {
        guard state.record?.hasDelivered(message) == false else { return }
        state.record?.note(message)
        report(.message(event(for: message, isPast: isPast)))
    }

    private func event(for message: Message, isPast: Bool) -> ChannelMessage {
        message.event(isPast: isPast, origin: message.id.flatMap(services.outbox.origin))
    }

    private static func size(of item: Item) -> Int {
        switch item {
        case .message(let message): message.size
        case .presence(let change): JSON.object(change.body).bytes.count
        case .hole: 0
        }
    }
}
