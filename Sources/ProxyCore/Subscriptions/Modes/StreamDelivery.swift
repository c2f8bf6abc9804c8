import Sharing

/// DISTINCT and RAW: a snapshot or what followed a cursor, and then every event.
struct StreamDelivery: ModeDelivery {
    func begin(_ cached: [CachedItem], as start: Start, for subscription: Subscription) {
        let items = cached.compactMap { EventItem(events: $0, as: start, for: subscription) }
        guard start == .new else { return }
        guard let cursor = subscription.options.since else { return Self.sendSnapshots(of: items, to: subscription) }
        Resumption(after: cursor, through: items, hub: subscription.demand.hub).send(to: subscription)
    }

    /// Sends what is owed of the items' snapshots, as far as they have come.
    fileprivate static func sendSnapshots(of items: [EventItem], to subscription: Subscription) {
        let length = subscription.options.snapshotLength
        // Which events are the last few is known only at the end of a snapshot.
        let owing = items.filter { $0.owesSnapshot && ($0.cache.isReady || length == nil) }
        let continuing = owing.filter { $0.snapshotSent > 0 }
        let runs = owing.map { item in
            let snapshot = item.cache.snapshotEvents(last: length)
            if item.cache.isCutShort(found: snapshot.count, wanted: length) {
                subscription.countGap(.expired)
                subscription.send(.gap(Gap(reason: .expired, item: item.name), nil))
            }
            item.owesSnapshot = !item.cache.isReady
            return Replay.Run(item, Array(snapshot.dropFirst(exchange(&item.snapshotSent, with: snapshot.count))))
        }
        let ending = owing.filter(\.cache.isReady)
        guard let backfill = Replay.backfill(of: runs, as: .snapshot, continuing: continuing, ending: ending) else {
            return
        }
        subscription.send(.backfill(backfill))
    }
}

/// An item whose past events can be replayed: one in DISTINCT or RAW, or a channel.
class StreamItem: SubscribedItem {
    struct OwedSnapshot {
        var events: [KeptEvent]
        var hasArrived = true
        /// Some of its events are no longer kept.
        var isCutShort = false
    }

    let stream: StreamCache

    init(_ item: CachedItem, stream: StreamCache, as start: Start, for subscription: Subscription) {
        self.stream = stream
        super.init(item, as: start, for: subscription)
    }

    /// A kept row or message as the app gets it, or nil if the app does not want it.
    func bytes(of event: KeptEvent, isFirst: Bool, in replay: Replay) -> [UInt8]? { nil }

    /// The snapshot that the app was owed at a cursor; nil if the item has none.
    func owedSnapshot(at position: Int, length: Int?) -> OwedSnapshot? { nil }

    final func wants(_ event: KeptEvent) -> Bool { event.message.map(subscription.wants) ?? event.isData }
}

private final class EventItem: StreamItem {
    let cache: EventCache
    /// How much of a snapshot that is still arriving the app has been given.
    var snapshotSent = 0

    init?(events item: CachedItem, as start: Start, for subscription: Subscription) {
        guard let cache = item.cache as? EventCache else { return nil }
        self.cache = cache
        super.init(item, stream: cache, as: start, for: subscription)
        // A snapshot that the outage cut short is over: the new session's would repeat its events.
        if owesSnapshot { subscription.send(.event(.snapshotEnd(item: name))) }
        owesSnapshot = options.wantsSnapshot && start != .resumed && options.since == nil
        guard case .handedOver(let owing) = start else { return }
        owesSnapshot = owing.contains(item.rank)
        if options.snapshotLength == nil { snapshotSent = cache.snapshot.arriving.count }
    }

    override func observe(_ event: CacheEvent) {
        switch event {
        case .ready, .snapshotGrew: StreamDelivery.sendSnapshots(of: [self], to: subscription)
        case .event(var update):
            update.isAllChanged = exchange(&isFresh, with: false)
            subscription.noteEvent()
            if let lanes = subscription.held.lanes {
                if subscription.mayGrow() { subscription.hold(.paced(lanes.event(update, of: self))) }
                return
            }
            subscription.offer(own: update, map: item.map, encoder())
            share()
        case .cleared:
            snapshotSent = 0
            super.observe(event)
        default: super.observe(event)
        }
    }

    /// The app has missed the item's latest event, so the next one is all new to it.
    override func catchUp() {
        isFresh = true
        listen()
    }

    override func bytes(of event: KeptEvent, isFirst: Bool, in replay: Replay) -> [UInt8]? {
        guard var update = cache.update(for: event) else { return nil }
        (update.isSnapshot, update.isAllChanged) = (replay.isSnapshot || event.isOld, isFirst)
        return encoder().bytes(of: update.at(update.cursor.map(replay.place)))
    }

    override func owedSnapshot(at position: Int, length: Int?) -> OwedSnapshot? {
        let earlier = cache.events.prefix { $0.number <= position }
        let later = cache.events.dropFirst(earlier.count)
        guard cache.isReady || !later.allSatisfy(\.isOld) else {
            // The snapshot is still arriving, and which events are its last few is known only at the end.
            let arrived = length == nil ? cache.snapshotEvents() : []
            (owesSnapshot, snapshotSent) = (true, arrived.count)
            return OwedSnapshot(events: arrived, hasArrived: false)
        }
        let after = cache.snapshot.after
        let start = earlier.lastIndex { after <= position ? $0.number <= after : !$0.isData }
        let snapshot = earlier.dropFirst(start.map { $0 + 1 } ?? 0).filter(\.isData) + later.prefix(while: \.isOld)
        return OwedSnapshot(
            events: snapshot.suffix(length ?? cache.snapshot.length).map(\.asOld),
            isCutShort: cache.isCutShort(found: snapshot.count, wanted: length))
    }
}
