import ProxyProtocol
import UpstreamAPI

/// Gives the core one channel's events in order and once. At a suspected gap it holds back live events, fills in what
/// history has, and reports a gap unless it found the last delivered message there.
final class FeedStream {
    enum Item: Codable {
        case message(Message)
        case presence(PresenceChange)
        case suspectedGap(SuspectedGap)
    }

    struct State: Codable {
        let feed: FeedID
        /// Nil until the feed is first confirmed.
        fileprivate var record: DeliveryRecord?
        fileprivate var firstSerial: String?
        fileprivate var held = Deque<Item>()
        fileprivate var heldSize = 0
        fileprivate var isLive = false
        /// What to ask of Ably with the attachment, until the feed has begun.
        fileprivate(set) var rewind: Rewind?
        fileprivate var window: RewindWindow?

        init(feed: FeedID, rewind: Rewind?) { (self.feed, self.rewind) = (feed, rewind) }
    }

    private(set) var state: State
    private let channel: ChannelName
    private let services: ChannelServices
    private var isAttached = false
    private var search: HistoryWalk?
    private var collector: RewindCollector?
    private let backlogs: Backlogs

    init(_ state: State, channel: ChannelName, services: ChannelServices) {
        self.state = state
        self.channel = channel
        self.services = services
        backlogs = Backlogs(channel: channel, authenticator: services.authenticator)
        backlogs.answer = { [weak self] ticket, messages, isComplete in
            guard let self else { return }
            report(.backlog(ticket: ticket, messages.map { self.event(for: $0, isPast: true) }, isComplete: isComplete))
        }
        backlogs.foundPredecessor = { [weak self] in if self?.state.record?.anchor == nil { self?.anchor(at: $0) } }
    }

    var hasBegun: Bool { state.record != nil }
    var isRewinding: Bool { collector != nil }
    var deadline: Instant? { Instant.earliest(search?.deadline, collector?.deadline, backlogs.deadline) }

    func wake() {
        search?.wake()
        collector?.wake(at: services.environment.now)
        backlogs.wake()
    }

    /// Takes the answer to an ATTACH with `rewind`. The feed begins only once the rewound messages are in, so that they
    /// reach none but those who ask. After a repeated ATTACH, the lack of a backlog does not show that there is none.
    func expect(_ rewind: Rewind, after attached: Frame, isRepeat: Bool) {
        var window = RewindWindow(asked: rewind, attachedAt: services.environment.context.wallTime)
        window.isWhole = attached.fields["error"]?.object == nil
        guard attached.flags.contains(.hasBacklog) else {
            state.window = isRepeat ? nil : window
            return
        }
        collector = RewindCollector(window, services: services) { [weak self] window in
            guard let self else { return }
            (collector, state.window) = (nil, window)
            resume(at: attached.channelSerial, gap: nil)
        }
    }

    /// The channel is attached at `serial`; `gap` is nil if nothing was missed.
    func resume(at serial: String?, gap: SuspectedGap?) {
        if isRewinding {
            // Rewinding goes on, unless the channel was attached already and has now lost messages.
            guard isAttached, gap != nil else {
                isAttached = true
                return
            }
            collector = nil
        }
        isAttached = true
        if !hasBegun {
            begin(at: serial)
        } else if let gap {
            hold(.suspectedGap(gap))
        }
        drain()
    }

    func pause() {
        isAttached = false
        search.take()?.cancel()
        if collector.take() != nil { (state.held, state.heldSize) = (Deque(), 0) }
        setLive(false)
    }

    func accept(_ messages: [Message]) {
        if let collector { return collector.accept(messages) }
        for message in messages {
            if state.isLive { deliver(message, isPast: false) } else { accept(.message(message)) }
        }
    }

    func accept(_ item: Item) {
        if state.isLive { emit(item) } else if hasBegun || isRewinding { hold(item) }
    }

    func report(_ event: FeedEvent) { services.environment.context.report(event, of: state.feed) }

    func fetchBacklog(_ rewind: Rewind, ticket: Int) {
        let place = Backlogs.Place(window: state.window, last: state.record?.anchor, firstSerial: state.firstSerial)
        backlogs.fetch(rewind, ticket: ticket, from: place)
    }

    /// Stops all requests. Backlogs are answered as incomplete.
    func cancelRequests() {
        if isRewinding { pause() }
        search.take()?.cancel()
        backlogs.cancel()
    }

    private func begin(at serial: String?) {
        state.record = DeliveryRecord(beginningAt: services.environment.context.wallTime)
        (state.firstSerial, state.rewind) = (serial, nil)
        for message in state.window?.messages ?? [] { anchor(at: message) }
    }

    private func hold(_ item: Item) {
        state.held.append(item)
        state.heldSize += Self.size(of: item)
        guard isAttached, hasBegun, state.held.count > HistoryWalk.maxMessages || state.heldSize > HistoryWalk.maxSize
        else {
            return
        }
        // Too much is held while history is read, so stop reading and report each suspected gap as a gap.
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
            if case .suspectedGap(let gap) = item {
                setLive(false)
                return state.record?.anchor == nil ? findAnchor(thenFill: gap) : fill(gap)
            }
            setLive(true)
            popHeld().map(emit)
        }
        setLive(true)
    }

    /// A feed that has had no message yet is anchored to the last one from before it began.
    private func findAnchor(thenFill gap: SuspectedGap) {
        guard let serial = state.firstSerial else { return fill(gap) }
        search = HistoryWalk(channel, from: serial, limit: 1, authenticator: services.authenticator) {
            [weak self] outcome in
            guard let self else { return }
            if outcome.isExact, outcome.isComplete {
                if outcome.messages.isEmpty { state.record?.settledUntil = 0 }
                anchor(at: outcome.messages.first)
            }
            fill(gap)
        }
    }

    private func anchor(at message: Message?) {
        guard let message else { return }
        state.record?.note(message)
        if let timestamp = message.timestamp { state.record?.settledUntil = timestamp }
    }

    private func fill(_ gap: SuspectedGap) {
        guard let isLast = state.record?.endOfSearch(for: gap) else { return }
        search = HistoryWalk(channel, from: gap.endSerial, authenticator: services.authenticator, until: isLast) {
            [weak self] outcome in
            guard let self, let repair = state.record?.repair(gap, from: outcome) else { return }
            search = nil
            _ = popHeld()
            apply(repair, to: gap)
            drain()
        }
    }

    private func apply(_ repair: DeliveryRecord.Repair, to gap: SuspectedGap) {
        setLive(true)
        if !repair.isProven || repair.lostEarlier > 0 {
            reportGap(at: gap, lost: repair.isProven ? repair.lostEarlier : nil)
            if let told = state.record?.anchor?.timestamp { state.record?.settledUntil = told }
        }
        // History that was not cut at the suspected gap's end runs on into what came live.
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
        case .suspectedGap(let gap): reportGap(at: gap, lost: nil)
        }
    }

    private func reportGap(at gap: SuspectedGap, lost: Int?) {
        state.window = nil
        report(.gap(gap.reason, lost: lost, item: nil))
    }

    private func deliver(_ message: Message, isPast: Bool) {
        guard state.record?.note(message, unlessDelivered: true) == true else { return }
        if state.window?.add(live: message) == false { state.window = nil }
        report(.message(event(for: message, isPast: isPast)))
    }

    private func event(for message: Message, isPast: Bool) -> ChannelMessage {
        message.event(isPast: isPast, origin: message.id.flatMap(services.publishQueue.origin))
    }

    private static func size(of item: Item) -> Int {
        switch item {
        case .message(let message): message.size
        case .presence(let change): JSON.object(change.body).bytes.count
        case .suspectedGap: 0
        }
    }
}
