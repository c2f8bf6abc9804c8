import Apps
import CoreSupport
import Delivery
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// Keeps one configured stream subscribed. It is an app without a socket, so it gets all that apps are promised.
final class Recorder {
    struct Saved: Codable {
        let name: String
        fileprivate let identity: String
        fileprivate let layout: StreamLayout
        fileprivate let debts: Intake.Debts
        fileprivate let app: App.Saved
    }

    private static let backoff = Backoff(first: .seconds(1), cap: .seconds(30))

    private(set) var settings: StreamSettings
    /// Nil if the server cannot read the stream's keys.
    private(set) var wish: SubscriptionRequest?
    private(set) var stream: StoredStream?
    /// Of its subscription, whether or not that is on disk.
    private(set) var status = SubscriptionStatus(.pending)
    let intake = Intake()
    private let app: App
    private let encoder: RecordEncoder
    private let servers: ServerRegistry
    private let environment: Environment
    /// Placed before the journal is open, so that apps share the stream's feeds and not the other way round.
    private var demand: Demand?
    /// The stream that the last process's subscription was for.
    private var inheritedIdentity: String?
    /// Of the last subscription's fields; see `Cursor.fields`.
    private var fieldsDigest: Int?
    private var failures = 0
    private var retryTimer: Timer?
    private var hasBegun = false

    init(
        _ settings: StreamSettings, saved: Saved? = nil, servers: ServerRegistry, apps: AppRegistry,
        environment: Environment
    ) {
        (self.settings, self.servers, self.environment) = (settings, servers, environment)
        encoder = RecordEncoder(environment: environment)
        let state = App.State(
            id: ClientID(-environment.nextNumber()), peer: Peer(pid: 0, user: 0, groups: []),
            connectedAt: environment.wallTime)
        app = App(saved?.app.state ?? state, encoder: encoder, output: apps.output, views: apps.views, sink: intake)
        app.state.name = settings.name
        intake.onStatus = { [unowned self] in noteStatus($0) }
        intake.onGap = { [unowned self] in servers[self.settings.server]?.hub.tally.countGap($0) }
        wish = try? readWish()
    }

    var layout: StreamLayout? { encoder.layout }
    private var subscription: Subscription? { app.subscriptions.first?.value }

    /// Whether all that it has received is in the stream.
    var isFlushed: Bool { app.queue.backlog == 0 && !app.queue.hasBackfills && !app.queue.isLagging }

    var isSubscribed: Bool { subscription != nil }

    /// How many events the disk has cost, with those whose gap is yet to be written.
    var lost: Int { app.queue.lost }

    func flush() { app.queue.write(makingBackfill: false) }

    // MARK: The stream

    func apply(_ new: StreamSettings) {
        let old = subscription?.request ?? wish
        let isSameServer = (subscription?.demand.hub.name ?? settings.server) == new.server
        settings = new
        wish = try? readWish()
        guard !isSameServer || !isSame(old, wish) else { return }
        replaceSubscription(because: .reconnect)
    }

    /// The layout that a hand-over has brought is at least as new as the stored one.
    func attach(to new: StoredStream?) {
        let carriesOn = new != nil && inheritedIdentity.take() == new?.identity
        if carriesOn, let layout { new?.layout = layout }
        (stream, intake.writer, hasBegun) = (new, nil, carriesOn)
        (encoder.layout, intake.layout) = (new?.layout, new?.layout)
        guard !carriesOn, subscription != nil || !isFlushed else { return }
        replaceSubscription(because: nil)
        app.queue.discardOutput()
    }

    /// Call it when the stream's writer may take more.
    func resume() {
        guard let stream, let writer = stream.writer, !writer.isFull else { return }
        intake.writer = writer
        if !exchange(&hasBegun, with: true) { begin(stream, with: writer) }
        if app.queue.isBlocked { app.queue.becameWritable() }
        if subscription == nil, retryTimer == nil { subscribe() }
    }

    func stop() {
        flush()
        if let writer = intake.writer, !intake.isClosed {
            intake.note(SubscriptionStatus(.pending), at: environment.wallTime, into: writer)
        }
        retryTimer.take()?.cancel()
        demand.take()?.end()
        (stream, intake.writer, intake.onStatus, intake.onGap) = (nil, nil, { _ in }, { _ in })
        app.close()
    }

    private func begin(_ stream: StoredStream, with writer: StreamWriter) {
        let hasPast = stream.end.position.number > 0
        if hasPast { intake.note(SubscriptionStatus(.pending), at: stream.end.time, into: writer) }
        if !hasPast, stream.layout.followsLoss {
            writer.append(Notice(.gap(Gap(reason: .disk)), time: environment.wallTime))
        }
        intake.debts = Intake.Debts(gap: hasPast ? .restart : nil)
    }

    // MARK: The subscription

    private func readWish() throws(ProxyError) -> SubscriptionRequest {
        guard let server = servers[settings.server] else { throw Server.removal(of: settings.server) }
        return try StreamKeys.read(settings, scope: server.requests.scope, limits: environment.limits)
    }

    private func isSame(_ old: SubscriptionRequest?, _ new: SubscriptionRequest?) -> Bool {
        guard let old, let new else { return false }
        var options = old.options
        options.since = nil
        if intake.debts.skipsPast == true {
            (options.wantsSnapshot, options.rewind) = (new.options.wantsSnapshot, new.options.rewind)
        }
        return old.feed == new.feed && old.scope == new.scope && options == new.options
    }

    /// The new demand comes before the old one goes, so that feeds which serve both carry on.
    private func replaceSubscription(because reason: GapReason?) {
        let (oldDemand, old) = (demand.take(), subscription)
        retryTimer.take()?.cancel()
        if old != nil || oldDemand != nil { reserveFeeds() }
        oldDemand?.end()
        guard let old else { return subscribe() }
        old.end()
        intake.debts.gap = intake.debts.gap ?? reason
        (intake.debts.isChanged, intake.debts.isSubscribed) = (reason != nil, false)
        environment.later(subscribe)
    }

    func reserveFeeds() {
        guard demand == nil, let wish, let server = servers[settings.server] else { return }
        demand = Demand(hub: server.hub, request: wish.feed, scope: wish.scope, account: app.account)
        demand?.place()
    }

    /// The next subscription goes on from the stream's last cursor, so all of the last one must be in the stream.
    private func subscribe() {
        guard subscription == nil, let writer = intake.writer, !writer.isFull, !intake.isClosed else { return }
        app.queue.write(makingBackfill: true)
        guard isFlushed, retryTimer == nil else { return }
        do {
            wish = try readWish()
            try servers[settings.server]?.noteDemand()
        } catch {
            intake.note(SubscriptionStatus(.failed, error: error), at: environment.wallTime, into: writer)
            return noteStatus(SubscriptionStatus(.failed, error: error))
        }
        reserveFeeds()
        guard let wish, subscription == nil, let demand = demand.take() else { return }
        var options = wish.options
        if wish.table.map({ $0.mode == .distinct || $0.mode == .raw }) ?? true {
            options.since = writer.hasLostSource ? nil : writer.state.source
            options.since?.fields = fieldsDigest
            if writer.hasLostSource { (options.wantsSnapshot, options.rewind) = (false, nil) }
        }
        intake.debts.skipsPast =
            options.wantsSnapshot != wish.options.wantsSnapshot || options.rewind != wish.options.rewind
        (intake.debts.isNew, intake.debts.isSubscribed, intake.debts.hasCursor) = (true, true, options.since != nil)
        let new = app.subscribe(SubscriptionRequest(feed: wish.feed, scope: wish.scope, options: options), with: demand)
        fieldsDigest = new.view.key.fieldsDigest
        new.open()
    }

    private func noteStatus(_ new: SubscriptionStatus) {
        if new.state != .pending || new.error != nil || status.state == .live { status = new }
        if new.state == .live {
            failures = 0
            noteCommandField()
        }
        guard new.state == .failed else { return }
        status.state = intake.writer?.state.status?.value.state ?? .pending == .pending ? .pending : .stale
        if failures == 0 {
            let cause = new.error?.message ?? ""
            environment.log(
                .warning, .subscriptions, server: settings.server,
                "the stream \(settings.name.quoted) keeps trying: \(cause)")
        }
        if status.state == .stale { intake.debts.gap = intake.debts.gap ?? .upstream }
        failures += 1
        retryTimer?.cancel()
        retryTimer = environment.after(Self.backoff.delay(attempt: failures, chance: environment.chance())) { [self] in
            retryTimer = nil
            subscribe()
        }
    }

    private func noteCommandField() {
        guard let subscription, let use = subscription.demand.uses.first,
            let cache = use.feed.caches.first as? CommandCache,
            let column = use.map.map({ $0.firstIndex(of: cache.commandField) }) ?? cache.commandField
        else { return }
        let key = subscription.view.key
        let names = key.fields.labels(count: use.map?.count ?? cache.fieldCount, secondLevel: key.secondLevelFields)
        layout?.commandField = layout?.position(ofField: names[column])
    }

    // MARK: Restarts

    /// Nil unless all that the stream has taken is on disk. The next process then starts as after a crash.
    func save(to writer: StateWriter, chunks: SavedChunks) -> Saved? {
        let hasUnwritten = intake.writer.map { $0.unwritten > 0 } ?? false
        guard !hasUnwritten, subscription != nil, let identity = stream?.identity ?? inheritedIdentity, let layout,
            let saved = app.save(to: writer, chunks: chunks)
        else { return nil }
        return Saved(name: settings.name, identity: identity, layout: layout, debts: intake.debts, app: saved)
    }

    func sendAllThatIsOwed() { app.sendAllThatIsOwed(allowance: environment.limits.clientBuffer) }

    /// Returns the steps that put its subscription back on its feeds; `reopen` comes after those.
    func restore(
        _ saved: Saved, from reader: StateReader, chunks: SavedChunks, hub: (String) -> Result<FeedHub, ProxyError>
    )
        throws(UnreadableState) -> [() -> Void]
    {
        (encoder.layout, inheritedIdentity, intake.debts) = (saved.layout, saved.identity, saved.debts)
        return try app.restore(saved.app, from: reader, chunks: chunks, hub: hub)
    }

    func reopen() {
        fieldsDigest = subscription?.view.key.fieldsDigest
        status = subscription?.announced ?? status
        subscription?.open()
    }
}
