import CoreSupport
import Delivery
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// One `subscribe` with `stream`: it finds the starting place, shows the state there, and follows the events.
public final class StreamReader: PacedReader {
    struct Saved: Codable {
        let client: ClientID
        let sub: Int
        let request: StreamRequest
        let isInStep: Bool
        let hasEnded: Bool
    }

    private enum Phase {
        /// It goes through the events before its place, for their state.
        case seeking
        case showing(AnyIterator<StateEvents.Event>)
        case following
        case ended
    }

    public let sub: Int
    let app: App
    let consumer: Consumer?
    private(set) var stream: StoredStream
    private unowned let journal: Journal
    private let environment: Environment
    private let charge: Charge
    /// Its `since` or `from` is where the next walk starts.
    private var request: StreamRequest
    private var selection: Selection
    private var layoutVersion = -1
    private lazy var walk = makeWalk(to: .oldest)
    private lazy var output = makeOutput()
    private lazy var pump = Pump(on: app.account.worker) { [self] in run(steps: $0) }
    private var phase = Phase.seeking
    /// The app has the state at `request.since` already.
    private var isInStep = false
    /// The app may hold rows or members from an earlier subscription.
    private var hasPast: Bool
    private var owedGap: GapReason?
    /// Why no events come, as the app was last told in place of the stream's own state.
    private var toldTrouble: ProxyError?
    /// The last event that a consumer has to acknowledge.
    private var lastGiven = Position.beginning
    private var untilTimer: Timer?

    init(
        _ request: StreamRequest, of stream: StoredStream, selection: Selection, consumer: Consumer?, isResuming: Bool,
        for app: App, as sub: Int,
        in journal: Journal
    ) {
        (self.request, self.stream, self.selection, self.consumer) = (request, stream, selection, consumer)
        (self.app, self.sub, self.journal, environment) = (app, sub, journal, journal.environment)
        (charge, hasPast) = (Charge(request.footprint, to: app.account), isResuming)
    }

    public var isOver: Bool { if case .ended = phase { true } else { false } }

    /// Call it once the app knows the subscription's number.
    public func open() { restart() }

    public func resume() { pump.wake() }

    public func end() {
        advanceConsumer()
        stop()
        charge.close()
        app.readers[sub] = nil
        if consumer?.reader === self { consumer?.reader = nil }
    }

    func fail(_ error: ProxyError) {
        output.send(.status(SubscriptionStatus(.failed, error: error)))
        end()
    }

    /// The streams or the rules may have changed.
    func reconsider() {
        do {
            let (new, newSelection) = try journal.readers.resolve(request, for: app)
            guard !isOver, new !== stream || newSelection != selection || new.layout.version != layoutVersion else {
                return resume()
            }
            notePlace()
            if new !== stream || newSelection != selection { isInStep = false }
            if new !== stream { lastGiven = .beginning }
            (stream, selection) = (new, newSelection)
            restart()
        } catch {
            fail(error)
        }
    }

    public func acknowledge(_ cursor: Cursor, then answer: @escaping (ProxyError?) -> Void) throws(ProxyError) {
        guard let consumer else { throw ProxyError(.badRequest, "only a subscription with \"consumer\" takes an ack") }
        guard let position = stream.position(of: cursor), position <= max(stream.committed.position, walk.position)
        else {
            throw ProxyError(.badRequest, "\"cursor\" is of no event that the stream \(stream.name.quoted) has given")
        }
        consumer.advance(to: position, in: stream)
        consumer.ackedAt = environment.wallTime
        advanceConsumer()
        journal.consumers.store(consumer, then: answer)
    }

    // MARK: Starting

    private func restart() {
        let layout = stream.layout
        if request.since == nil, request.from == .now {
            request.since = stream.cursor(at: journal.flushedEnd(of: stream))
        }
        let goal: BatchWalk.Goal =
            switch (request.since.map(stream.position), request.from) {
            case (let position??, _): .after(position)
            case (nil, .time(let time)): .time(time)
            default: .oldest
            }
        if let since = request.since, stream.position(of: since) == nil {
            (owedGap, request.since, request.from) = (stream.beginsWithLoss ? nil : .expired, nil, .start)
            hasPast = true
        }
        if layoutVersion >= 0 { walk.stop() }
        (walk, output) = (makeWalk(to: goal), makeOutput())
        (phase, layoutVersion) = (.seeking, layout.version)
        pump.wake()
    }

    private func makeWalk(to goal: BatchWalk.Goal) -> EventWalk {
        EventWalk(
            in: stream, to: goal, selection: selection, takesUnwritten: consumer == nil, disk: journal.disk,
            environment: environment, onReady: pump.wake)
    }

    private func makeOutput() -> ReaderOutput {
        let names = selection.fields.map { stream.layout.fields.all[$0] }
        let key = View.Key(fields: names, isChangedOnly: request.options.isChangedOnly)
        return ReaderOutput(to: app, sub: sub, key: key, layout: stream.layout, environment: environment)
    }

    /// A new consumer of a stream that has replaced a damaged one may well be an old one.
    func suspectLoss() { owedGap = .disk }

    private func notePlace() {
        switch phase {
        case .seeking: break
        case .showing: (request.since, isInStep, hasPast) = (cursor, false, true)
        case .following, .ended: (request.since, isInStep, hasPast) = (cursor, true, true)
        }
    }

    func stop() {
        walk.stop()
        pump.stop()
        untilTimer.take()?.cancel()
    }

    // MARK: Steps

    private var cursor: Cursor { stream.cursor(at: walk.position) }

    /// Returns whether there is more to do at once.
    private func run(steps: Int) -> Bool {
        guard !journal.isEnding else { return false }
        guard stream.layout.version == layoutVersion else {
            reconsider()
            return false
        }
        // A new consumer's place goes to the disk first, or a crash could move it.
        guard consumer?.isStored != false else { return false }
        let hasMore: Bool =
            switch phase {
            case .seeking: seek(steps: steps)
            case .showing(let events): show(events, steps: steps)
            case .following: follow(steps: steps)
            case .ended: false
            }
        if !hasMore { output.rest() }
        charge.bytes = request.footprint + walk.footprint
        guard let overdraft = app.account.overdraft, !charge.isClosed else { return hasMore }
        fail(overdraft)
        return false
    }

    private func seek(steps: Int) -> Bool {
        let goal = request.since.flatMap(stream.position)
        let time = if goal == nil, case .time(let time) = request.from { time } else { Int.min }
        for _ in 0..<steps {
            switch walk.peek() {
            case .event(let record):
                guard goal.map({ walk.nextPosition <= $0 }) ?? (record.time < time) else { return arrive() }
                walk.state.apply(record)
                walk.pass(record)
            case .jumped(let reason):
                if reason == .expired || goal.map({ walk.position > $0 }) ?? (walk.segmentTime >= time) {
                    owedGap = owedGap ?? reason
                }
                if reason == .disk { isInStep = false }
            case .atEnd: return arrive()
            case .waiting:
                if walk.hasState, walk.position == goal { return arrive() }
                tellTrouble(walk.failure ?? journal.disk.slowness ?? stream.writer?.failure)
                return false
            }
        }
        return true
    }

    private func arrive() -> Bool {
        if request.since == nil, request.from == .start, walk.position != .beginning, isPastUntil {
            owedGap = owedGap ?? .expired
        }
        if let consumer, consumer.startsAtTime {
            consumer.startTime = nil
            consumer.cursor = owedGap == nil ? cursor : stream.cursor(at: .beginning)
        }
        if owedGap != nil { lastGiven = max(lastGiven, walk.position) }
        guard !isInStep || owedGap != nil else {
            phase = .following
            return true
        }
        if sendOwedGap(), isPastUntil { return finish() }
        if walk.position >= (consumer == nil ? stream.end : stream.committed).position, let trouble {
            tellTrouble(trouble)
        } else {
            tellStatus()
        }
        showState()
        return true
    }

    /// Whether the walk began, or has jumped to, a place whose state is from after `until`.
    private var isPastUntil: Bool { walk.segmentTime >= request.until ?? .max }

    /// Returns whether there was one. It goes first: the lines after it have the same cursor, and an ack of one of
    /// those would skip it.
    private func sendOwedGap() -> Bool {
        guard let reason = owedGap.take() else { return false }
        journal.servers[stream.layout.server]?.hub.tally.countGap(reason)
        send(Notice(.gap(Gap(reason: reason)), time: walk.segmentTime))
        return true
    }

    private func showState() {
        output.makeAllFresh()
        phase = .showing(
            StateEvents.all(
                of: walk.state, for: selection, in: stream.layout, clearsFirst: hasPast, time: walk.segmentTime)
        )
    }

    private func show(_ events: AnyIterator<StateEvents.Event>, steps: Int) -> Bool {
        let commandColumn = walk.state.column(of: stream.layout.commandField)
        for _ in 0..<steps {
            guard output.hasRoom() else { return false }
            switch events.next() {
            case .row(let row, let item)?:
                if row.key != nil, let commandColumn { row.values.set(commandColumn, to: RowCommand.add.rawValue) }
                let detail = detail(for: row, command: .add)
                output.send(
                    Update(row: row.values, time: row.time, isSnapshot: true, isAllChanged: true, detail: detail),
                    of: item)
            case .notice(let notice)?: send(notice)
            case nil:
                phase = .following
                return true
            }
        }
        return true
    }

    private func follow(steps: Int) -> Bool {
        let (walk, output, until) = (walk, output, request.until ?? .max)
        let commandColumn = walk.state.column(of: stream.layout.commandField)
        let skipsUnchanged = stream.layout.subject.mode == .merge && request.fields != nil
        for _ in 0..<steps {
            guard output.hasRoom() else { return false }
            switch walk.peek() {
            case .event(let record):
                guard record.time < until else { return finish() }
                if toldTrouble != nil { tellStatus() }
                walk.pass(record)
                guard record.kind == .update else {
                    give(record)
                    continue
                }
                guard let change = walk.state.apply(update: record), case let isFresh = output.isFresh(change.item),
                    change.hasChangedAny || isFresh || !skipsUnchanged
                else { continue }
                let (flags, row) = (change.flags, change.row)
                let command: RowCommand = flags.contains(.adds) ? .add : flags.contains(.deletes) ? .delete : .update
                // A snapshot has shown the row as an ADD, whatever was stored.
                if let commandColumn { row.values.set(commandColumn, to: command.rawValue) }
                let update = Update(
                    row: row.values, time: row.time, isSnapshot: flags.contains(.snapshot),
                    isAllChanged: row.key == nil && (isFresh || flags.contains(.snapshot)),
                    detail: detail(for: row, command: command))
                output.send(update, of: change.item)
                lastGiven = walk.position
            case .jumped(let reason):
                (owedGap, hasPast, lastGiven) = (reason, true, walk.position)
                if sendOwedGap(), isPastUntil { return finish() }
                tellStatus()
                showState()
                return true
            case .waiting: return rest(isAtEnd: false)
            case .atEnd: return rest(isAtEnd: true)
            }
        }
        return true
    }

    private func give(_ record: Record) {
        if record.kind == .message {
            let stored = StoredMessage(record)
            let message = stored.message(at: cursor)
            guard request.options.wants(name: message.name) else { return }
            lastGiven = walk.position
            return output.send(.message(message, time: stored.time, isRewound: stored.isRewound))
        }
        guard let notice = Notice(record) else { return }
        let told = walk.state.status?.value ?? SubscriptionStatus(.pending)
        walk.state.apply(notice)
        if case .status(let status) = notice.event { return status == told ? () : tellStatus() }
        if send(notice) { lastGiven = walk.position }
    }

    @inline(__always) private func detail(for row: StreamState.Row, command: RowCommand) -> Update.Detail {
        guard let key = row.key else {
            return .event(epoch: stream.identity, feed: walk.position.run, number: walk.position.number)
        }
        return .journaledRow(command, key: key, at: cursor)
    }

    /// Returns whether the app wanted it.
    @discardableResult private func send(_ notice: Notice) -> Bool {
        switch notice.event {
        case .presence, .snapshotClear(_, isChannel: true):
            guard request.wantsPresence ?? true else { return false }
        default:
            guard notice.item.map({ stream.layout.items.position(of: $0).map(walk.state.wants) == true }) ?? true else {
                return false
            }
        }
        output.send(.journaled(notice.timedEvent, time: notice.time, at: cursor))
        return true
    }

    // MARK: Waiting

    private func rest(isAtEnd: Bool) -> Bool {
        advanceConsumer()
        if let until = request.until, isAtEnd {
            if stream.writer == nil { return finish() }
            if environment.wallTime >= until {
                guard journal.flushedEnd(of: stream) == walk.position else { return true }
                if journal.recorder(of: stream)?.isFlushed != false { return finish() }
            } else if untilTimer == nil {
                untilTimer = environment.after(Duration(clampingMilliseconds: until - environment.wallTime)) { [self] in
                    untilTimer = nil
                    pump.wake()
                }
            }
        }
        let isHeldUp = isAtEnd || (consumer != nil && walk.position >= stream.committed.position)
        let trouble = walk.failure ?? (isHeldUp ? trouble : journal.disk.slowness)
        if trouble == nil, toldTrouble != nil { tellStatus() } else { tellTrouble(trouble) }
        return false
    }

    /// Why a reader at the end of the stream may be missing what happens now.
    private var trouble: ProxyError? {
        guard let writer = stream.writer, journal.recorder(of: stream) != nil else {
            return ProxyError(.unknownStream, "the stream \(stream.name.quoted) is no longer in the configuration")
        }
        return consumer != nil || writer.isFull ? writer.failure ?? journal.disk.slowness : nil
    }

    private func tellTrouble(_ error: ProxyError?) {
        guard let error, exchange(&toldTrouble, with: error) != error else { return }
        output.send(.status(SubscriptionStatus(.stale, error: journal.readers.wording(of: error, for: app))))
    }

    private func tellStatus() {
        var (status, time) = walk.state.status ?? (SubscriptionStatus(.pending), stream.oldest.startedAt)
        if request.items != nil, let error = status.error, !journal.readers.mayRead(stream, app) {
            status.error = ProxyError(error.code, "the stream is not live; those who may read all of it can see why")
        }
        toldTrouble = nil
        send(Notice(.status(status), time: time))
    }

    private func finish() -> Bool {
        output.send(.end(at: cursor))
        phase = .ended
        if consumer == nil { end() } else { stop() }
        advanceConsumer()
        return false
    }

    /// Events that a consumer leaves out need no ack, or it would seem to lag and to expire.
    private func advanceConsumer() {
        guard let consumer, let acked = consumer.cursor.flatMap(stream.position), acked >= lastGiven else { return }
        if case .seeking = phase { return }
        consumer.advance(to: walk.position, in: stream)
    }

    // MARK: Restarts

    var saved: Saved {
        notePlace()
        return Saved(client: app.id, sub: sub, request: request, isInStep: isInStep, hasEnded: isOver)
    }

    func open(as saved: Saved) {
        (isInStep, hasPast, lastGiven) = (saved.isInStep, true, request.since.flatMap(stream.position) ?? .beginning)
        if saved.hasEnded { phase = .ended } else { restart() }
    }
}
