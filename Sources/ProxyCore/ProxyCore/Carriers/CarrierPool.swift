import ProxyProtocol
import UpstreamAPI

/// One server's upstream subscriptions. It routes their events to feeds, and never has more than the vendor allows.
final class CarrierPool {
    unowned(unsafe) let server: Server
    private(set) var carriers: [FeedID: Carrier] = [:]
    /// Unsubscribed, but still counted by the server.
    var releasing: Set<FeedID> = []
    /// Feeds that wait for a place.
    var queue = Deque<Feed>()
    /// Feeds that have worked and are between two tries. New feeds leave them their places.
    private(set) var awaitingRetry: [FeedID: Feed] = [:]
    var repack: Repack?
    var packingPause = PackingPause()
    private(set) var admitsFeeds = true

    private var isAdmissionDue = false
    private var lastUpdated: Carrier?
    /// A confirmation waits for the grant that usually follows it, so that apps hear both as one event.
    private var unannounced: (carrier: Carrier, event: FeedEvent)?

    init(server: Server) { self.server = server }

    // MARK: Feeds

    func add(_ feed: Feed) {
        queue.append(feed)
        admit()
    }

    func keepPlace(for feed: Feed) { awaitingRetry[feed.id] = feed }

    func remove(_ feed: Feed) {
        if awaitingRetry.removeValue(forKey: feed.id) != nil { admitLater() }
        for carrier in [feed.carrier.take(), repack?.carrier] {
            guard let carrier, carriers[carrier.id] != nil else { continue }
            carrier.remove(feed)
            if carrier.riders.isEmpty { unsubscribe(carrier) } else { adjustFrequency(of: carrier) }
        }
    }

    func frequencyChanged(_ feed: Feed) {
        for case let carrier? in [feed.carrier, repack?.carrier] { adjustFrequency(of: carrier) }
    }

    func admitLater() {
        guard !queue.isEmpty, !isAdmissionDue else { return }
        isAdmissionDue = true
        server.environment.later { [server] in
            server.carriers.isAdmissionDue = false
            server.carriers.admit()
        }
    }

    /// The upstream is a new one that knows nothing of the old one's subscriptions.
    func startOver(because reason: GapReason) {
        announce()
        repack.take()?.abandon()
        let feeds = carriers.sortedValues.flatMap { carrier in carrier.riders.filter { $0.carrier === carrier } }
        (carriers, releasing, lastUpdated) = ([:], [], nil)
        requeue(feeds)
        for feed in feeds { feed.loseSubscription(because: reason) }
    }

    // MARK: Carriers

    func subscribe(_ carrier: Carrier) {
        restore(carrier)
        for feed in carrier.riders { awaitingRetry[feed.id] = nil }
        let (id, request) = (carrier.id, carrier.request)
        server.callUpstream {
            switch request {
            case .table(let table): ($0 as? any TableUpstream)?.subscribe(id, to: table)
            case .channel(let channel): ($0 as? any ChannelUpstream)?.subscribe(id, to: channel)
            }
        }
    }

    func restore(_ carrier: Carrier) { carriers[carrier.id] = carrier }

    func finishRepack() {
        guard let repack = repack.take() else { return }
        repack.finish()
        for old in repack.replaced { unsubscribe(old) }
        admitLater()
    }

    /// A repack is not handed over. One that the server has yet to confirm is given up, since its feeds would have a gap.
    func comeToRest() {
        admitsFeeds = false
        guard let repack, !repack.carrier.isConfirmed else { return finishRepack() }
        unsubscribe(repack.carrier)
        requeue(repack.newcomer.map { [$0] } ?? [])
    }

    private func unsubscribe(_ carrier: Carrier) {
        guard forget(carrier) else { return }
        let id = carrier.id
        releasing.insert(id)
        server.callUpstream { $0.unsubscribe(id) }
    }

    @discardableResult private func forget(_ carrier: Carrier) -> Bool {
        if lastUpdated === carrier { lastUpdated = nil }
        if repack?.carrier === carrier { repack.take()?.abandon() }
        admitLater()
        return carriers.removeValue(forKey: carrier.id) != nil
    }

    private func adjustFrequency(of carrier: Carrier) {
        guard let frequency = carrier.raiseOrLowerFrequency() else { return }
        let id = carrier.id
        server.callUpstream { ($0 as? any TableUpstream)?.setFrequency(frequency, of: id) }
    }

    private func requeue(_ feeds: [Feed]) {
        let feeds = feeds.filter { $0.carrier.take() != nil }
        queue = Deque(feeds + queue)
        admitLater()
    }

    // MARK: Events

    func handle(_ event: FeedEvent, of id: FeedID) {
        if case .granted = event, let carrier = unannounced?.carrier, carrier.id == id { return carrier.forward(event) }
        announce()
        guard let carrier = carriers[id] else {
            if case .released = event, releasing.remove(id) != nil { admitLater() }
            return
        }
        switch event {
        case .confirmed:
            unannounced = (carrier, event)
            server.environment.later { [server] in server.carriers.announce() }
        case .lost, .suspended:
            var affected = carrier
            if let repack, repack.involves(carrier) {
                affected = repack.carrier
                finishRepack()
            }
            affected.isConfirmed = false
            affected.forward(event)
        case .refused, .faulted, .refusedForNow:
            let refusedRepack = repack?.carrier === carrier ? repack : nil
            forget(carrier)
            if let refusedRepack {
                if case .refused = event { split(after: refusedRepack) }
                packingPause.begin(in: server)
                requeue(refusedRepack.newcomer.map { [$0] } ?? [])
            } else if carrier.direct == nil {
                // The server does not say which feed of a pack it refused, so each is tried alone.
                for feed in carrier.riders { feed.retry = feed.retry ?? FeedRetry(feed: feed) }
                carrier.forward(.lost(.upstream))
                requeue(carrier.riders.filter(\.hasWorked) + carrier.riders.filter { !$0.hasWorked })
            } else {
                carrier.forward(event)
            }
        default: carrier.forward(event)
        }
    }

    func announce() {
        guard let (carrier, event) = unannounced.take(), carriers[carrier.id] != nil else { return }
        carrier.isConfirmed = true
        carrier.forward(event)
        if let repack, repack.carrier === carrier {
            packingPause = PackingPause()
            repack.timer = server.environment.after(Repack.patience) { [server] in server.carriers.finishRepack() }
        }
        admitLater()
    }

    @inline(__always) func update(_ id: FeedID, item: Int, row: FieldRow) {
        // Another subscription's confirmation could start an app here, with this update already in its snapshot.
        if unannounced?.carrier.id == id { announce() }
        if lastUpdated?.id != id { lastUpdated = carriers[id] }
        guard let carrier = lastUpdated else { return }
        if let feed = carrier.direct { feed.update(item: item, row: row) } else { route(row, item: item, of: carrier) }
    }

    private func route(_ row: FieldRow, item: Int, of carrier: Carrier) {
        guard carrier.rows.indices.contains(item), row.fieldCount == carrier.table?.fields.list?.count else { return }
        let time = server.environment.platform.wallTime
        carrier.rows[item] = (row, time)
        for (feed, item) in carrier.routes[item] {
            guard let source = feed.source(item) as? MergeSource, let seat = carrier.seats[feed.id] else { continue }
            if (feed.carrier === carrier) != source.hasSwitched {
                source.absorb(row, through: seat.map, arrivedAt: time)
            }
            repack?.switchIfInStep(source, item: item, of: feed)
        }
        if repack?.isComplete == true { finishRepack() }
    }
}
