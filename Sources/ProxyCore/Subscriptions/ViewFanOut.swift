import Delivery
import Sharing

/// The subscriptions of one view that are in step with one cache. It encodes each event once, for all of them.
final class ViewFanOut: CacheObserver {
    private let view: View
    private let map: [Int]
    private let encoder: ItemEncoder
    private let totals: Totals
    private let cache: ItemCache
    private var members: [SubscribedItem] = []
    /// Parallel to `members`, so that the fan-out touches nothing else.
    private var subscriptions: [Subscription] = []
    private var latestJoin = 0

    init(view: View, item: CachedItem) {
        (self.view, cache, totals, map) = (view, item.cache, item.cache.totals, item.map)
        encoder = view.updates.encoder(forItem: item.cache.name, map: item.map)
        super.init()
        view.fanOuts[ObjectIdentifier(cache)] = self
        cache.add(self, asGroup: true)
        cache.environment.ledger.caches += Footprint.fanOut
    }

    func add(_ member: SubscribedItem) {
        latestJoin = cache.environment.lastNumber
        (member.placeInFanOut, member.joinedAt) = (Int32(members.count), latestJoin)
        members.append(member)
        subscriptions.append(member.subscription)
        if members.count <= 2 { updateShortcut() }
    }

    func remove(_ member: SubscribedItem) {
        let place = member.placeInFanOut
        members.last?.placeInFanOut = place
        members.removeBySwapping(at: Int(place))
        subscriptions.removeBySwapping(at: Int(place))
        if view.soleReader?.subscription === member.subscription { view.soleReader = nil }
        if members.count == 1 { updateShortcut() }
        guard members.isEmpty else { return }
        view.fanOuts[ObjectIdentifier(cache)] = nil
        cache.environment.ledger.caches -= Footprint.fanOut
        detach()
    }

    private func updateShortcut() {
        guard view.key.mode == .merge, subscriptions.count == 1 else {
            return cache.setShortcut(nil, label: "", for: self)
        }
        if view.soleReader?.subscription !== subscriptions[0] || view.soleReader?.encoder !== encoder.rows {
            view.soleReader = SoleReader(subscriptions[0], map: map, encoder: encoder.rows, totals: totals)
        }
        cache.setShortcut(view.soleReader, label: encoder.item, for: self)
    }

    override func merged(_ update: Update) {
        if view.shows(update, map: map) { publish(update) }
    }

    override func observe(_ event: CacheEvent) {
        switch event {
        case .event(let update): publish(update)
        case .row(let change): publish(change)
        case .message(let message, let time):
            publish(.message(message, time: time), size: message.size) { $0.wants(message) }
        case .presence(let change, let time):
            publish(.presence(change, channel: cache.name, time: time), size: 0, to: \.options.wantsPresence)
        case .cleared, .gap, .rowFailed: for member in members { member.observe(event) }
        // Single observers hear the event next.
        case .ready: for member in members where member.subscription.keepsObserving { member.listen() }
        case .snapshotGrew: break
        }
    }

    /// The item's whole state, for an app that starts here. Apps that start together share the line.
    func firstLine(_ update: Update) -> Line {
        if let last = view.table.lastFirstLine, last.fanOut === self, last.number == cache.received,
            last.isSnapshot == update.isSnapshot
        {
            return last.line
        }
        let line = encode(update)
        view.table.lastFirstLine = (self, cache.received, update.isSnapshot, line)
        return line
    }

    @inline(__always) private func encode(_ update: Update) -> Line { view.write { encoder.encode(update, into: &$0) } }

    @inline(__always) private func publish(_ update: Update, isEvent: Bool = true) {
        totals.offered &+= subscriptions.count
        let size = view.leastSize(of: update, map: map)
        guard size < View.largeEvent, !subscriptions.allSatisfy(\.flow.isLagging) else {
            return offerIfAnyHasRoom(size, isEvent: isEvent, among: subscriptions) { encode(update) }
        }
        let line = encode(update)
        for subscription in subscriptions { subscription.offer(line, isEvent: isEvent) }
    }

    /// An app that got the row's previous version in its snapshot saw it as an ADD, so for that app `command` changes.
    private func publish(_ change: RowChange) {
        // A second level's snapshot is no event for `staleAfter`: either its ADD was one, or a new session repeats it.
        let isEvent = !change.isSnapshot
        guard let previous = change.previous?.version, latestJoin >= previous, let marked = change.updateAfterSnapshot
        else {
            return publish(change.update, isEvent: isEvent)
        }
        guard !subscriptions.allSatisfy(\.flow.isLagging) else { return publish(change.update, isEvent: isEvent) }
        let hasVeterans = members.contains { $0.joinedAt < previous }
        let (usual, first) = (hasVeterans ? encode(change.update) : nil, encode(marked))
        totals.offered += members.count
        for member in members {
            member.subscription.offer(member.joinedAt < previous ? usual ?? first : first, isEvent: isEvent)
        }
    }

    private func publish(_ event: SubscriptionEvent, size: Int, to isWanted: (Subscription) -> Bool) {
        func encode() -> Line { view.write { view.encoder.encode(event, sub: view.number, into: &$0) } }
        guard size < View.largeEvent, !subscriptions.allSatisfy(\.flow.isLagging) else {
            let wanting = subscriptions.filter(isWanted)
            totals.offered += wanting.count
            return offerIfAnyHasRoom(size, isEvent: true, among: wanting, encode)
        }
        let line = encode()
        for subscription in subscriptions where isWanted(subscription) {
            totals.offered += 1
            subscription.offer(line)
        }
    }

    /// One event may go to thousands of views, so memory is looked after between them.
    @inline(never) private func offerIfAnyHasRoom(
        _ size: Int, isEvent: Bool, among all: [Subscription], _ encode: () -> Line
    ) {
        var line: Line?
        for subscription in all {
            if isEvent { subscription.noteEvent() }
            guard subscription.flow.admits(size) else { continue }
            let encoded = line ?? encode()
            line = encoded
            subscription.offer(encoded, isEvent: false)
        }
        if line != nil { cache.environment.ledger.makeRoomIfNeeded() }
    }
}
