import Delivery
import ProxyProtocol
import Sharing
import UpstreamAPI

/// A channel: who is present and the earlier messages that the app asks for, and then all that comes.
struct ChannelDelivery: ModeDelivery {
    func begin(_ cached: [CachedItem], as start: Start, for subscription: Subscription) {
        for item in cached.compactMap({ ChannelItem(channel: $0, as: start, for: subscription) }) {
            if start == .new { item.start() } else { item.share() }
        }
    }
}

private final class ChannelItem: StreamItem {
    private let cache: ChannelCache
    private var held: HeldLines { subscription.held }

    init?(channel item: CachedItem, as start: Start, for subscription: Subscription) {
        guard let cache = item.cache as? ChannelCache else { return nil }
        self.cache = cache
        super.init(item, stream: cache, as: start, for: subscription)
    }

    func start() {
        sendRoster(clearingFirst: false)
        if let cursor = options.since { return resume(after: cursor) }
        guard let rewind = options.rewind else { return share() }
        recall(rewind) { [self] events, isComplete in
            let reason: GapReason =
                subscription.demand.hub.historyLifetime ?? .zero == .zero && cache.hasDroppedEvents
                ? .expired : .upstream
            if !isComplete { subscription.releaseGap(reason, at: held.lastReleased) }
            sendRewound(events)
        }
    }

    /// The item hears messages and presence itself only while it waits for history.
    override func observe(_ event: CacheEvent) {
        switch event {
        case .message(let message, let time) where subscription.wants(message): hold(.message(message, time: time))
        case .presence(let change, let time) where options.wantsPresence:
            hold(.presence(change, channel: name, time: time))
        case .cleared: sendRoster(clearingFirst: true)
        default: super.observe(event)
        }
    }

    override func catchUp() { sendRoster(clearingFirst: true) }

    override func bytes(of event: KeptEvent, isFirst: Bool, in replay: Replay) -> [UInt8]? {
        guard let message = event.message, subscription.wants(message) else { return nil }
        return subscription.view.bytes(of: .message(message, time: event.time, isRewound: replay.isRewind))
    }

    private func hold(_ event: SubscriptionEvent) {
        subscription.noteEvent()
        subscription.hold(.data(subscription.view.bytes(of: event)))
    }

    /// Like `since` on a table, but what has left the buffer may still be in the server's history.
    private func resume(after cursor: Cursor) {
        let hub = subscription.demand.hub
        var kept = Resumption(after: cursor, through: [self], hub: hub)
        guard let search = HistorySearch(after: cursor, kept: &kept, through: self, hub: hub) else {
            kept.send(to: subscription)
            return share()
        }
        recall(search.reach) { [self] events, isComplete in
            var (rewound, following) = search.conclude(from: events, isComplete: isComplete)
            if !rewound.isEmpty, !exchange(&following.isComplete, with: true) {
                subscription.releaseGap(.expired, at: cursor)
            }
            sendRewound(rewound)
            following.send(to: subscription)
        }
    }

    /// Live messages wait until `send` has queued the earlier ones.
    private func recall(_ rewind: Rewind, then send: @escaping ChannelRecall.Answer) {
        held.isAwaitingHistory = true
        subscription.demand.uses.first?.feed.recall?.find(rewind) { [self] events, isComplete in
            guard isAttached, held.isAwaitingHistory else { return }
            send(events, isComplete)
            held.isAwaitingHistory = false
            held.releaseDue()
            share()
        }
    }

    private func sendRewound(_ events: [KeptEvent]) {
        guard let backfill = Replay.backfill(of: [Replay.Run(self, events)], as: .rewind) else { return }
        held.release(.backfill(backfill))
    }

    private func sendRoster(clearingFirst: Bool) {
        guard options.wantsPresence else { return }
        let (roster, charge) = (
            Roster(of: cache, in: subscription.view, clearingFirst: clearingFirst), subscription.makePin()
        )
        cache.lend(to: charge)
        subscription.send(.backfill(subscription.backfill(of: roster, charge: charge, outlastsHandOver: true)))
    }
}

/// The members of a channel at one moment.
private final class Roster: PastEvents {
    private let channel: String
    private let view: View
    private var members: OrderedTable<ChannelCache.Member>.Snapshot
    private var isClearDue: Bool

    init(of cache: ChannelCache, in view: View, clearingFirst: Bool) {
        (channel, self.view, members, isClearDue) = (cache.name, view, cache.roster, clearingFirst)
    }

    func next() -> [UInt8]? {
        if exchange(&isClearDue, with: false) { return view.bytes(of: .snapshotClear(item: channel, isChannel: true)) }
        guard let member = members.next() else { return nil }
        var change = member.change
        change.action = .present
        return view.bytes(of: .presence(change, channel: channel, time: member.time, isSnapshot: true))
    }

    func abandon() -> Int { exchange(&members, with: .init()).count }
}
