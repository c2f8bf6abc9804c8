import Codecs
import ProxyProtocol
import UpstreamAPI

/// One feed as a subscription at the hub: its states, its gaps, and its way back after a cut.
final class RelayedFeed {
    struct State: Codable {
        let id: FeedID
        fileprivate(set) var request: FeedRequest
        /// The id of the latest `subscribe`, until it is answered.
        fileprivate var asking: Int?
        /// The hub's subscription that has yet to start, and the one whose events are passed on.
        fileprivate(set) var next: Int?
        fileprivate(set) var current: Int?
        /// `next` has started stale while all else is live. The core cannot confirm a feed so, and it is asked for again.
        fileprivate var hasMissedStart = false
        fileprivate var isConfirmed = false
        fileprivate(set) var isAway = false
        /// Nothing but the state has come since the subscription began from a cursor.
        fileprivate(set) var isResuming = false
        fileprivate var cursor: [UInt8] = []
    }

    struct Saved: Codable {
        fileprivate var state: State
        fileprivate var table: RelayedTable.Saved?
        fileprivate var channel: RelayedChannel.State?
    }

    private(set) var state: State
    /// Of a table, once it is confirmed.
    private(set) var table: RelayedTable?
    let channel: RelayedChannel?
    private unowned let feeds: RelayedFeeds
    private let context: any UpstreamContext

    init(_ id: FeedID, _ request: FeedRequest, in feeds: RelayedFeeds) {
        (state, self.feeds, context) = (State(id: id, request: request), feeds, feeds.connection.context)
        channel = if case .channel(let channel) = request { RelayedChannel(id, channel, in: feeds) } else { nil }
    }

    convenience init(_ saved: Saved, rows: SavedRows, in feeds: RelayedFeeds) throws {
        self.init(saved.state.id, saved.state.request, in: feeds)
        state = saved.state
        if let request = state.request.table, let saved = saved.table {
            table = try RelayedTable(id, request, saved: saved, rows: rows, context: context)
        }
        saved.channel.map { channel?.state = $0 }
    }

    func save(rows: SavedRows) -> Saved { Saved(state: state, table: table?.save(rows: rows), channel: channel?.state) }

    var id: FeedID { state.id }
    private var isStream: Bool { state.request.table.map { $0.mode == .distinct || $0.mode == .raw } ?? true }

    /// Whether the two want an item in modes that cannot be live together.
    func isRival(of other: RelayedFeed) -> Bool {
        guard let own = state.request.table, let other = other.state.request.table, own.mode != other.mode,
            own.mode != .raw, other.mode != .raw
        else { return false }
        return !Set(own.items.list ?? []).isDisjoint(with: other.items.list ?? [])
    }

    // MARK: Subscribing

    /// The hub hears of the new subscription before the end of any old one, so it keeps its own at the vendor.
    func ask() {
        var members = state.request.table.map(RelayedTable.request) ?? channel?.request ?? [:]
        state.isResuming = state.isConfirmed && isStream
        if state.isResuming { members["since"] = .string(String(decoding: state.cursor, as: UTF8.self)) }
        if !state.isConfirmed, !state.isAway { channel?.attachWithRewind() }
        state.asking = feeds.connection.ask("subscribe", members, for: .subscribe(id))
        feeds.end(state.next.take())
        state.hasMissedStart = false
    }

    /// Returns false if the reply is to a request that another has replaced.
    func answered(request: Int, sub: Int?, error: ProxyError?) -> Bool {
        guard state.asking == request else { return false }
        (state.asking, state.next) = (nil, sub)
        if sub == nil { failed(error, isCurrent: false) }
        return true
    }

    /// The hub cannot change a subscription's frequency, so another one takes over.
    func setFrequency(_ frequency: Frequency) {
        guard var table = state.request.table else { return }
        let before = RelayedTable.request(table)
        table.frequency = frequency
        state.request = .table(table)
        if feeds.server.isReady, RelayedTable.request(table) != before { ask() }
    }

    func unsubscribe() {
        feeds.end(state.next.take())
        feeds.end(state.current.take())
    }

    /// The hub has forgotten the subscription.
    func connectionClosed(_ reason: GapReason) {
        (state.asking, state.next, state.current) = (nil, nil, nil)
        channel?.connectionClosed()
        // A cursor from within a snapshot does not lead to its end.
        if isStream, !state.cursor.isEmpty, table?.isInSnapshot != true { goAway() } else { lose(reason) }
    }

    func forgetCursor() { state.cursor = [] }

    // MARK: Events

    @inline(__always) func note(cursor: JSONNode.Bytes?) {
        state.isResuming = false
        guard let cursor else { return }
        state.cursor.removeAll(keepingCapacity: true)
        state.cursor.append(contentsOf: cursor)
    }

    func stateChanged(_ event: JSON, of sub: Int) {
        let (new, error) = (event["state"]?.string.flatMap(SubscriptionState.init), event["error"].map(ProxyError.init))
        if new == .failed {
            feeds.forget(sub)
            let isCurrent = sub == state.current
            if isCurrent { state.current = nil } else { state.next = nil }
            return failed(error, isCurrent: isCurrent)
        }
        if sub == state.next {
            if new == .live, state.hasMissedStart { return ask() }
            let canStartStale = state.current == nil && !state.hasMissedStart && (state.isConfirmed || !feeds.isFlowing)
            guard new == .live || (new == .stale && canStartStale) else {
                state.hasMissedStart = state.hasMissedStart || new == .stale
                return state.current == nil ? delay(because: error) : ()
            }
            feeds.end(exchange(&state.current, with: state.next.take()))
            guard start(shape: event["shape"]) else { return }
        }
        guard new == .live else {
            delay(because: error)
            return goAway()
        }
        if let cursor = event["cursor"]?.string { state.cursor = Array(cursor.utf8) }
        if table != nil {
            let grant = FeedEvent.granted(
                frequency: event["frequency"]?.double, filtered: event["filtered"]?.bool == true)
            context.report(grant, of: id)
        }
        if exchange(&state.isAway, with: false) { context.report(.resumed, of: id) }
    }

    func gap(_ event: JSON) {
        var reason = event["reason"]?.string.flatMap(GapReason.init) ?? .upstream
        // The apps gave no cursor: for them it is the cut that has cost the events.
        if reason == .expired, state.isResuming {
            reason = .reconnect
            channel?.cursorExpired()
        }
        let (lost, item) = (event["lost"]?.int.map { max($0, 0) }, event["item"]?.string)
        // The hub may send only some of a table's items again, and the core waits for all. It keeps a new DISTINCT
        // snapshot from an old subscription, and later apps here need that.
        let needsSnapshot = !isStream || (state.request.table?.hasSnapshot == true && reason != .expired)
        if needsSnapshot, lost == nil, item == nil {
            lose(reason)
            ask()
            return feeds.end(state.current.take())
        }
        if item == nil { table?.forgetEvents() }
        context.report(.gap(reason, lost: lost, item: item.flatMap { table?.position(of: $0) }), of: id)
    }

    private func start(shape: JSON?) -> Bool {
        channel?.started(isFirstTime: state.cursor.isEmpty && !state.isAway)
        guard !exchange(&state.isConfirmed, with: true) else { return true }
        if let request = state.request.table {
            table = RelayedTable(id, request, shape: shape, context: context)
            guard table != nil else {
                feeds.refuse(self, ProxyError(.refused, "the hub has not said what the table holds; upgrade it"))
                return false
            }
        }
        state.isAway = false
        context.report(.confirmed(shape: table?.shape), of: id)
        return true
    }

    /// A failed change of frequency leaves the feed as it was.
    private func failed(_ error: ProxyError?, isCurrent: Bool) {
        guard isCurrent || state.current == nil else { return }
        if !state.isConfirmed, let error, feeds.makeRoom(for: self, refusedWith: error) { return }
        feeds.refuse(self, error ?? ProxyError(.refused, "the hub has ended the subscription"))
    }

    /// While the whole server is away, the core gives that as the cause.
    private func delay(because error: ProxyError?) {
        if let error, feeds.isFlowing { context.report(.delayed(error), of: id) }
    }

    private func goAway() {
        if state.isConfirmed, !exchange(&state.isAway, with: true) { context.report(.suspended, of: id) }
    }

    private func lose(_ reason: GapReason) {
        (table, state.cursor) = (nil, [])
        guard exchange(&state.isConfirmed, with: false) else { return }
        state.isAway = true
        context.report(.lost(reason), of: id)
    }
}
