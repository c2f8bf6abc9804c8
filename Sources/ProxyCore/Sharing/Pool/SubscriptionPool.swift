import ProxyProtocol
import UpstreamAPI

/// One server's upstream subscriptions. It makes and ends them, and routes their events to feeds.
public final class SubscriptionPool {
    private unowned(unsafe) let hub: FeedHub
    public private(set) var subscriptions: [FeedID: UpstreamSubscription] = [:]
    /// Unsubscribed, but still counted by the server.
    public private(set) var releasing: Set<FeedID> = []
    /// By their new subscriptions.
    private(set) var repacks: [FeedID: Repack] = [:]

    private var lastUpdated: UpstreamSubscription?
    /// A confirmation waits for the grant that usually follows it, so that apps hear both as one event.
    private var heldConfirmation: (subscription: UpstreamSubscription, event: FeedEvent)?

    init(hub: FeedHub) { self.hub = hub }

    // MARK: Feeds

    func remove(_ feed: Feed) {
        hub.admission.stopKeepingPlace(for: feed)
        for recovery in hub.admission.recoveries { recovery.remove(feed) }
        let own = feed.subscription.take()
        for subscription in [own, own?.repack?.subscription] {
            guard let subscription, subscriptions[subscription.id] != nil else { continue }
            subscription.remove(feed)
            guard let other = subscription.anyFeed else {
                unsubscribe(subscription)
                continue
            }
            adjustFrequency(of: subscription)
            hub.merger.note(other)
        }
    }

    func frequencyChanged(_ feed: Feed) {
        for case let subscription? in [feed.subscription, feed.subscription?.repack?.subscription] {
            adjustFrequency(of: subscription)
        }
    }

    /// A pack that can serve a new feed with no request to the server.
    func pack(covering feed: Feed) -> UpstreamSubscription? {
        guard feed.phase == .unconfirmed, feed.retry == nil, let name = feed.request.names.first,
            let packs = hub.index[feed.space]?.packs[name], PackKind(feed) != nil
        else { return nil }
        return packs.first { $0.isConfirmed && $0.repack == nil && $0.covers(feed) }
    }

    /// The upstream is a new one that knows nothing of the old one's subscriptions.
    public func startOver(because reason: GapReason) {
        releaseConfirmation()
        let feeds = subscriptions.sortedValues.flatMap(\.followers)
        for subscription in subscriptions.sortedValues { forget(subscription) }
        releasing = []
        for recovery in hub.admission.recoveries { recovery.cancel() }
        requeue(feeds)
        for feed in feeds { feed.loseSubscription(because: reason) }
    }

    /// A repack is not handed over. One that the server has yet to confirm is given up, since its feeds would have a gap.
    public func prepareHandOver() {
        hub.admission.isOpen = false
        for recovery in hub.admission.recoveries { recovery.cancel() }
        for repack in repacks.sortedValues {
            if repack.subscription.isConfirmed { finish(repack) } else { giveUp(repack) }
        }
    }

    /// Subscribes the pack's feeds anew, each alone for good. Their apps get a gap.
    public func dissolve(_ pack: UpstreamSubscription) {
        guard subscriptions[pack.id] === pack else { return }
        if let repack = pack.repack { giveUp(repack) }
        let feeds = pack.followers
        for feed in pack.feeds { feed.staysAlone = true }
        unsubscribe(pack)
        requeue(feeds)
        for feed in feeds { feed.loseSubscription(because: .upstream) }
    }

    private func giveUp(_ repack: Repack) {
        unsubscribe(repack.subscription)
        requeue(repack.newcomer.map { [$0] } ?? [])
    }

    private func requeue(_ feeds: [Feed]) { hub.admission.putFirst(feeds.filter { $0.subscription.take() != nil }) }

    // MARK: Subscriptions

    func subscribe(_ subscription: UpstreamSubscription) {
        restore(subscription)
        for feed in subscription.feeds { hub.admission.stopKeepingPlace(for: feed) }
        hub.supplier?.subscribe(subscription.id, to: subscription.request)
    }

    func restore(_ subscription: UpstreamSubscription) {
        subscriptions[subscription.id] = subscription
        list(subscription)
    }

    /// Lets the index know the items of a subscription that has more than its feeds want.
    func list(_ subscription: UpstreamSubscription) {
        guard subscription.direct == nil, subscription.listedIn == nil, let space = subscription.anyFeed?.space else {
            return
        }
        subscription.listedIn = space
        hub.index.add(pack: subscription, in: space)
    }

    /// Subscribes only to learn whether the server accepts the request, and unsubscribes again.
    func test(_ table: TableRequest, then onAnswer: @escaping (FeedEvent) -> Void) -> UpstreamSubscription {
        let test = UpstreamSubscription(id: FeedID(hub.environment.nextNumber()), packing: [], as: table)
        test.onAnswer = onAnswer
        subscribe(test)
        return test
    }

    /// Begins to move the feeds of `old`, and one that has no subscription yet, to one subscription of `table`.
    func replace(_ old: [UpstreamSubscription], as table: TableRequest, newcomer: Feed?, isMerge: Bool = false) {
        let feeds = (newcomer.map { [$0] } ?? []) + old.flatMap(\.feeds)
        let subscription = UpstreamSubscription(id: FeedID(hub.environment.nextNumber()), packing: feeds, as: table)
        newcomer?.subscription = subscription
        repacks[subscription.id] = Repack(
            subscription: subscription, replaced: old, newcomer: newcomer, isMerge: isMerge)
        subscribe(subscription)
    }

    private func finish(_ repack: Repack) {
        guard repacks.removeValue(forKey: repack.subscription.id) != nil else { return }
        repack.finish()
        for old in repack.replaced { unsubscribe(old) }
        hub.admission.admitLater()
    }

    func unsubscribe(_ subscription: UpstreamSubscription) {
        guard forget(subscription) else { return }
        releasing.insert(subscription.id)
        hub.supplier?.unsubscribe(subscription.id)
    }

    @discardableResult private func forget(_ subscription: UpstreamSubscription) -> Bool {
        subscription.end()
        if let space = subscription.listedIn.take() { hub.index.remove(pack: subscription, in: space) }
        if lastUpdated === subscription { lastUpdated = nil }
        repacks.removeValue(forKey: subscription.id)?.abandon()
        hub.admission.admitLater()
        return subscriptions.removeValue(forKey: subscription.id) != nil
    }

    private func adjustFrequency(of subscription: UpstreamSubscription) {
        guard let frequency = subscription.raiseOrLowerFrequency() else { return }
        hub.supplier?.setFrequency(frequency, of: subscription.id)
    }

    // MARK: Events

    public func handle(_ event: FeedEvent, of id: FeedID) {
        if case .granted = event, let held = heldConfirmation?.subscription, held.id == id {
            return held.forward(event)
        }
        releaseConfirmation()
        guard let subscription = subscriptions[id] else {
            if case .released = event, releasing.remove(id) != nil { hub.admission.admitLater() }
            return
        }
        switch event {
        case .confirmed where subscription.onAnswer != nil:
            let onAnswer = subscription.onAnswer
            unsubscribe(subscription)
            onAnswer?(event)
        case .confirmed:
            heldConfirmation = (subscription, event)
            hub.environment.later { [hub] in hub.pool.releaseConfirmation() }
        case .lost, .suspended:
            var affected = subscription
            if let repack = subscription.repack {
                affected = repack.subscription
                finish(repack)
            }
            affected.confirmedAt = nil
            affected.forward(event)
        case .resumed:
            subscription.confirmedAt = hub.environment.now
            subscription.forward(event)
            hub.admission.admitLater()
        case .refused(let error): wasRefused(subscription, by: .refused(guarded(error, of: subscription)))
        case .faulted(let error): wasRefused(subscription, by: .faulted(guarded(error, of: subscription)))
        case .refusedForNow(let error): wasRefused(subscription, by: .refusedForNow(guarded(error, of: subscription)))
        case .delayed(let error): subscription.forward(.delayed(guarded(error, of: subscription)))
        default: subscription.forward(event)
        }
    }

    /// The server's words may name any item of the subscription, and they reach apps that asked for only some.
    private func guarded(_ error: ProxyError, of subscription: UpstreamSubscription) -> ProxyError {
        guard error.discretion == nil, let items = subscription.table?.items.list, items.count > 1 else { return error }
        var error = error
        error.discretion = ProxyError.Discretion(
            names: items.map(\.text),
            message: "\(hub.name.quoted) has not accepted a subscription that this one shares with other apps")
        return error
    }

    private func wasRefused(_ subscription: UpstreamSubscription, by event: FeedEvent) {
        let refusedRepack = repacks[subscription.id]
        if refusedRepack == nil, let repack = subscription.repack { giveUp(repack) }
        let onAnswer = subscription.onAnswer
        forget(subscription)
        if let onAnswer {
            onAnswer(event)
        } else if let refusedRepack, refusedRepack.isMerge {
            hub.merger.wasRefused(refusedRepack)
        } else if let refusedRepack {
            if case .refused = event {
                refusedRepack.keepFeedsApart(in: hub.environment)
                hub.admission.taggedAt = hub.environment.now
            }
            hub.admission.packingPause.begin(in: hub)
            requeue(refusedRepack.newcomer.map { [$0] } ?? [])
        } else if subscription.direct == nil {
            packWasRefused(subscription, by: event)
        } else {
            // A server that refuses single feeds too may have had nothing against the packs that it refused.
            hub.admission.forgetTags()
            subscription.forward(event)
        }
    }

    /// The server does not say which feed of a pack it refused, so each is tried alone if there is room for that.
    private func packWasRefused(_ pack: UpstreamSubscription, by event: FeedEvent) {
        for feed in pack.feeds { feed.retry = feed.retry ?? FeedRetry(feed: feed) }
        pack.forward(.lost(.upstream))
        let (worked, new) = (pack.followers.filter(\.hasWorked), pack.followers.filter { !$0.hasWorked })
        guard hub.admission.freePlaces == 1, worked.count > 1, let (error, kind) = FeedRetry.refusal(in: event) else {
            return requeue(worked + new)
        }
        for feed in worked { feed.subscription = nil }
        let recovery = PackRecovery(worked, refusedWith: error, kind, in: hub)
        hub.admission.recoveries.append(recovery)
        requeue(new)
        recovery.waitAndTest()
    }

    /// Call it before anything that apps must not hear ahead of a confirmation.
    public func releaseConfirmation() {
        guard let (subscription, event) = heldConfirmation.take(), subscriptions[subscription.id] != nil else { return }
        subscription.confirmedAt = hub.environment.now
        subscription.forward(event)
        if let repack = repacks[subscription.id] {
            hub.admission.packingPause = PackingPause()
            repack.timer = hub.environment.after(Repack.patience) { [hub] in hub.pool.finish(repack) }
        }
        hub.admission.admitLater()
    }

    public func update(_ id: FeedID, item: Int, row: FieldRow) {
        // Another subscription's confirmation stays held: it could start an app here, with this update in its snapshot.
        if heldConfirmation?.subscription.id == id { releaseConfirmation() }
        if lastUpdated?.id != id { lastUpdated = subscriptions[id] }
        guard let subscription = lastUpdated else { return }
        guard let feed = subscription.direct else { return route(row, item: item, of: subscription) }
        feed.update(item: item, row: row)
    }

    private func route(_ row: FieldRow, item: Int, of pack: UpstreamSubscription) {
        guard pack.rows.indices.contains(item), row.fieldCount == pack.table?.fields.list?.count else { return }
        let time = hub.environment.arrivalTime
        pack.keep(row, of: item, at: time)
        for route in pack.routes[item] where !route.feed.isReleased {
            guard let cache = route.feed.cache(route.item).map({ unsafeDowncast($0, to: MergeCache.self) }) else {
                continue
            }
            if (route.feed.subscription === pack) != cache.hasSwitched {
                cache.absorb(row, through: route.map, arrivedAt: time)
            }
            pack.repack?.switchIfInStep(cache, item: route.item, of: route.feed)
        }
        if let repack = pack.repack, repack.isComplete { finish(repack) }
    }
}
