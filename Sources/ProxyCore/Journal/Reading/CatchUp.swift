import CoreSupport
import Delivery
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// An ordinary `subscribe` whose `since` reaches further back than the caches. It gets what a stream has stored after
/// that cursor, with the cursors that those events had, and then becomes a `Subscription` from the last of them.
/// Wherever the journal cannot help, that happens at once, and the subscription says what is missing.
public final class CatchUp: PacedReader {
    struct Saved: Codable {
        let client: ClientID
        let sub: Int
        let server: String
        let feed: FeedRequest
        let scope: FeedScope
        let options: SubscriptionOptions
        let quota: Quota?
        let announced: SubscriptionStatus?
    }

    /// How far the daemon's time of a message may be from the server's, in milliseconds.
    private static let clockTolerance = 10_000

    public let sub: Int
    public let isOver = false
    let app: App
    let demand: Demand
    let request: SubscriptionRequest
    private unowned let journal: Journal
    private let charge: Charge
    private lazy var pump = Pump(on: app.account.worker) { [self] in run(steps: $0) }
    private var reading: (stream: StoredStream, walk: EventWalk, output: ReaderOutput)?
    /// Where the app stands.
    private var place: Cursor
    private var hasFoundPlace = false
    /// The walk has come to the cursor's epoch or, for a cursor with a mark, to its message.
    private var isNear = false
    private var sharesFeed = false
    /// The stream was being recorded at the cursor, and its events from then on are all there.
    private var isCovered = false
    private var hasJumped = false
    /// The stale spell before a `disk` gap stands between that gap and its cursor.
    private var isSourceForNext = false
    /// Up to the event with this number the stream lacked some of the items or fields.
    private var usableAfter = 0
    private var announced: SubscriptionStatus?

    init(
        _ request: SubscriptionRequest, since: Cursor, with demand: Demand, for app: App, as sub: Int,
        announced: SubscriptionStatus? = nil, in journal: Journal
    ) {
        (self.request, place, self.demand, self.app, self.sub) = (request, since, demand, app, sub)
        (self.announced, self.journal, charge) = (announced, journal, Charge(to: app.account))
    }

    public func open() {
        journal.whenOpen { [self] in
            guard !charge.isClosed else { return }
            guard let stream = journal.readers.recorder(covering: request, at: demand.hub.name)?.stream,
                let selection = try? Selection(
                    items: request.table?.items.list, fields: request.table?.fields.list, in: stream)
            else {
                goLive()
                return
            }
            let (items, fields) = (stream.layout.items.addedAfter, stream.layout.fields.addedAfter)
            usableAfter = (selection.items.map { items[$0] } + selection.fields.map { fields[$0] }).max() ?? 0
            let goal: BatchWalk.Goal =
                mark.map { .time($0.time - Self.clockTolerance) } ?? .source(epoch: place.epoch, number: place.number)
            let walk = EventWalk(
                in: stream, to: goal, selection: selection, takesUnwritten: true, disk: journal.disk,
                environment: journal.environment, onReady: pump.wake)
            let key = View.Key(
                fields: selection.fields.map { stream.layout.fields.all[$0] },
                isChangedOnly: request.options.isChangedOnly, like: request)
            reading = (
                stream, walk,
                ReaderOutput(to: app, sub: sub, key: key, layout: stream.layout, environment: journal.environment)
            )
            pump.wake()
        }
    }

    public func resume() { pump.wake() }

    /// The rules may have changed.
    func reconsider() {
        if journal.servers[demand.hub.name]?.access.allows(request.access, to: app.identity) == false {
            demand.fail(
                ProxyError(.forbidden, "the rules of \(demand.hub.name.quoted) no longer allow this subscription"))
        }
        resume()
    }

    public func end() {
        stop()
        demand.end()
    }

    private func stop() {
        if hasFoundPlace { place = latestPlace }
        reading.take()?.walk.stop()
        pump.stop()
        charge.close()
        app.readers[sub] = nil
    }

    /// A message from a server's history has no number, and one that came again after a crash has another.
    private var mark: HistoryMark? {
        place.mark.flatMap { $0.digest == nil || $0.digest == HistoryMark.unfindable ? nil : $0 }
    }

    private var latestPlace: Cursor {
        guard var source = reading?.walk.state.source,
            source.epoch != place.epoch || source.number >= place.number || mark != nil
        else { return place }
        source.fields = reading?.output.key.fieldsDigest
        return source
    }

    private var rest: SubscriptionOptions {
        var options = request.options
        options.since = place
        return options
    }

    @discardableResult private func goLive() -> Bool {
        stop()
        let subscription = app.subscribe(
            SubscriptionRequest(feed: request.feed, scope: request.scope, options: rest), with: demand, as: sub)
        subscription.announced = announced
        subscription.open()
        return false
    }

    /// A table's stream that is up to date vouches for the time since its last event, as the caches may not.
    private func goLiveFromEnd(of stream: StoredStream) -> Bool {
        if hasFoundPlace, request.table != nil, let recorder = journal.recorder(of: stream), recorder.isFlushed,
            recorder.status.state == .live, case let latest = latestPlace, latest.opening == nil,
            latest.epoch == journal.environment.state.epoch
        {
            place = latest
            place.number = journal.environment.lastNumber
        }
        return goLive()
    }

    private func run(steps: Int) -> Bool {
        guard let (stream, walk, output) = reading else { return false }
        guard demand.failure == nil, journal.recorder(of: stream) != nil else { return goLive() }
        defer { if !charge.isClosed { charge.bytes = walk.footprint } }
        for _ in 0..<steps {
            guard output.hasRoom() else { return false }
            switch walk.peek() {
            case .event(let record):
                guard take(record, from: walk, to: output) else { return goLive() }
            case .jumped:
                (isCovered, hasJumped) = (false, true)
                if hasFoundPlace { sendGap(.expired, to: output) }
            case .waiting: return walk.failure == nil && journal.disk.slowness == nil ? false : goLive()
            case .atEnd: if journal.flushedEnd(of: stream) == walk.position { return goLiveFromEnd(of: stream) }
            }
        }
        return true
    }

    /// Returns false if the journal turns out to be of no use for this cursor.
    private func take(_ record: Record, from walk: EventWalk, to output: ReaderOutput) -> Bool {
        let (state, hasOwnSource) = (walk.state, exchange(&isSourceForNext, with: false) || walk.hasOwnSource)
        if !hasFoundPlace, let before = state.source {
            isCovered = isCovered || (before.epoch == place.epoch ? before.number <= place.number : !hasJumped)
        }
        walk.pass(record)
        let change = record.kind == .update ? state.apply(update: record) : nil
        let message = record.kind == .message ? StoredMessage(record) : nil
        let notice = record.kind == .notice ? Notice(record) : nil
        if case .status(let status)? = notice?.event, status.error?.code == .disk { isSourceForNext = hasOwnSource }
        if let message { state.note(message.source) }
        if !hasFoundPlace {
            guard let isPast = isPastPlace(state, message: message, notice: notice, hasOwnSource: hasOwnSource) else {
                return false
            }
            guard isPast else { return true }
            guard walk.position.number > usableAfter else {
                (isCovered, hasJumped) = (false, true)
                return true
            }
            begin(output)
        }
        if let change, let source = state.lastEvent, !change.flags.contains(.snapshot) {
            let detail = Update.Detail.event(epoch: state.epoch, feed: source.feed, number: source.number)
            output.send(
                Update(
                    row: change.row.values, time: change.row.time, isAllChanged: output.isFresh(change.item),
                    detail: detail),
                of: change.item)
        } else if let message, case let kept = message.message(at: message.source.cursor(in: state.epoch)) {
            if request.options.wants(name: kept.name) { output.send(.message(kept, time: message.time)) }
        } else if let notice,
            notice.item.map({ reading?.stream.layout.items.position(of: $0).map(state.wants) == true }) ?? true
        {
            give(notice, hasOwnSource: hasOwnSource, to: output)
        }
        return true
    }

    /// Whether the event that has just been applied came after the cursor; nil if that cannot be told.
    private func isPastPlace(_ state: StreamState, message: StoredMessage?, notice: Notice?, hasOwnSource: Bool)
        -> Bool?
    {
        if let mark {
            if isNear { return true }
            guard let message else { return false }
            (isNear, isCovered) = (message.source.mark?.digest == mark.digest, true)
            return isNear || message.time <= mark.time + Self.clockTolerance ? false : nil
        }
        guard state.epoch == place.epoch else { return isNear && sharesFeed ? true : nil }
        (isNear, sharesFeed) = (true, request.table == nil || state.feeds.contains(place.feed))
        guard let source = state.source, source.epoch == place.epoch else { return false }
        let isPast = source.number > place.number || (notice != nil && !hasOwnSource && source.number == place.number)
        // Another feed of the same items numbers the same events differently.
        return isPast && !sharesFeed ? nil : isPast
    }

    private func begin(_ output: ReaderOutput) {
        if announced == nil {
            let status = SubscriptionStatus(
                demand.hub.status.isFlowing ? .live : .stale, error: demand.hub.status.error)
            announced = status
            output.send(
                status.state == .live
                    ? .journaled(.status(status), time: nil, at: output.key.stamp(place)) : .status(status))
        }
        // The snapshot or rewind that the cursor was still owed is not in the journal.
        if !isCovered || place.opening != nil {
            demand.hub.tally.countGap(.expired)
            output.send(.gap(Gap(reason: .expired), at: output.key.stamp(place)))
        }
        hasFoundPlace = true
    }

    private func give(_ notice: Notice, hasOwnSource: Bool, to output: ReaderOutput) {
        switch notice.event {
        case .gap(var gap, _):
            if gap.reason == .disk { gap.reason = .expired }
            output.makeAllFresh()
            output.send(.gap(gap, at: hasOwnSource ? latestPlace : nil))
        case .snapshotClear(_, isChannel: false): output.send(notice.event)
        default: break
        }
    }

    private func sendGap(_ reason: GapReason, to output: ReaderOutput) {
        demand.hub.tally.countGap(reason)
        output.makeAllFresh()
        output.send(.gap(Gap(reason: reason), at: latestPlace))
    }

    var saved: Saved {
        if hasFoundPlace { place = latestPlace }
        return Saved(
            client: app.id, sub: sub, server: demand.hub.name, feed: request.feed, scope: request.scope, options: rest,
            quota: demand.quota, announced: announced)
    }
}
