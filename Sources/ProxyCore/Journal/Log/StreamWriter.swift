import CoreSupport
import JournalStore
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// Appends to one stream. What is not yet on disk stays in memory, and is tried again until it is.
final class StreamWriter {
    private static let batchSize = 60 << 10
    private static let usualSegmentSize = 256 << 10
    private static let largestCommit = 4 << 20
    /// So much of what is on disk stays in memory too, for consumers that keep up.
    private static let recentSize = 256 << 10
    /// A busy stream gathers events for this long, since a sync costs as much as a hundred of them.
    private static let timeBetweenCommits = Duration.milliseconds(5)
    private static let retryDelay = Duration.seconds(1)
    /// A time further ahead than this came from a clock that was wrong.
    private static let mostClockError = 3_600_000

    private(set) var state: StreamState
    private(set) var end: Mark
    /// Nothing may be appended until this run's number is on disk, or a crash could repeat its cursors.
    private(set) var isReady = false
    private(set) var failure: ProxyError?
    private(set) var segment = Segment()
    /// The most that may wait for the disk.
    var room = Int.max
    var keepSize = Int.max
    /// It is ready, or has written or failed to.
    var onProgress: () -> Void = {}
    private unowned let stream: StoredStream
    private let disk: Disk
    private let environment: Environment
    private let charge: Charge
    private var loading: EventWalk?
    private var hasMetDamage = false
    private var loadedSource: Cursor?
    private var batches = Deque<Batch>()
    /// The last of `batches`, until it is given to the disk.
    private var open: Batch?
    private var sizeOfBatches = 0
    private var sizeOfState = 0
    private var storedLayout: (object: ObjectIdentifier, version: Int)?
    private var isCommitting = false
    private var isTurnEndDue = false
    private var nextCommit: Instant
    private var timer: Timer?
    private var isAbandoned = false

    init(of stream: StoredStream, disk: Disk, environment: Environment) {
        (self.stream, self.disk, self.environment) = (stream, disk, environment)
        (state, end, nextCommit) = (StreamState(stream.layout), stream.committed, environment.now)
        charge = Charge(sharedIn: environment.ledger)
    }

    var unwritten: Int { end.offset - stream.committed.offset }
    var isFull: Bool { !isReady || unwritten > room }
    /// The stream's last events could not be read, so its `source` may be behind them, until a newer one is recorded.
    var hasLostSource: Bool { hasMetDamage && state.source == loadedSource }
    var isDrained: Bool { isReady && unwritten == 0 }

    func batch(_ serial: Int) -> Batch? {
        batches.first.map { serial - $0.end.serial }.flatMap { batches.indices.contains($0) ? batches[$0] : nil }
    }

    // MARK: Beginning and ending

    /// Reads the state at the end of the stream, and then begins a run.
    func start() {
        guard stream.committed.serial > 0 else { return beginRun() }
        loading = EventWalk(
            in: stream, to: .after(stream.committed.position), selection: nil, takesUnwritten: false, disk: disk,
            environment: environment,
            onReady: { [unowned self] in load() })
        load()
    }

    func abandon() {
        isAbandoned = true
        loading.take()?.stop()
        timer.take()?.cancel()
        charge.close()
    }

    private func load() {
        while let walk = loading {
            switch walk.peek() {
            case .event(let record):
                walk.state.apply(record)
                walk.pass(record)
            case .jumped: hasMetDamage = true
            case .waiting where !walk.isStuckAtDamage: return
            case .waiting, .atEnd:
                (state, loadedSource) = (walk.state, walk.state.source)
                hasMetDamage = hasMetDamage || walk.isStuckAtDamage
                loading.take()?.stop()
                beginRun()
            }
        }
    }

    private func beginRun() {
        stream.run += 1
        let epoch = RecordWriter.record(.epoch) { $0.put(text: environment.state.epoch) }
        state.widen()
        if state.epoch != environment.state.epoch { epoch.withRecord(state.apply) }
        let isNewEpoch = state.feeds.isEmpty
        beginSegment()
        // Readers that come from the segment before skip the state.
        if isNewEpoch { epoch.withRecord(store) }
        endTurnSoon()
    }

    // MARK: Appending

    /// Call it before some records are applied to `state` and stored.
    func prepare() {
        state.widen()
        endTurnSoon()
    }

    /// Call it between events, before the next is applied to `state`.
    @inline(__always) func beginSegmentIfDue() {
        let length = end.offset &- segment.start.offset &- sizeOfState
        // A large state is written less often, as far as the stream's size allows.
        guard length > min(Self.usualSegmentSize, keepSize / 16),
            length > min(4 * sizeOfState, max(keepSize / 4, sizeOfState))
        else { return }
        beginSegment()
    }

    /// The record has been applied to `state`.
    @inline(__always) func store(_ record: Record) {
        let batch = put(record.bytes, isState: false)
        if record.kind.isEvent {
            batch.eventCount &+= 1
            end.position = Position(run: stream.run, number: end.position.number &+ 1)
            end.time = max(end.time, record.time)
        }
        batch.end = end
    }

    func append(_ notice: Notice) {
        prepare()
        state.apply(notice)
        notice.record.withRecord(store)
    }

    var hasEventsInSegment: Bool { end.position > segment.start.position }

    func beginSegment() {
        end.time = min(end.time, environment.wallTime + Self.mostClockError)
        (segment, open) = (Segment(start: end, startedAt: environment.wallTime), nil)
        if end.serial == 0 { stream.oldest = segment }
        state.restate { put($0, isState: true).end = end }
        let source = state.source.flatMap { $0.epoch == state.epoch ? $0.number : nil } ?? 0
        open.take()?.segmentRow = Statement(
            "INSERT OR REPLACE INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [.int(stream.id)] + segment.start.columns + [.int(segment.startedAt), .text(state.epoch), .int(source)])
        sizeOfState = end.offset - segment.start.offset
        endTurnSoon()
    }

    /// A reader has found the batch after that one damaged, and can go on only at a later segment.
    func noteDamage(after serial: Int) {
        environment.log(
            .error, .actions, "the stream \(stream.name.quoted) has damaged events, which are read as a gap")
        if isReady, serial >= segment.start.serial { beginSegment() }
    }

    @inline(__always) private func put(_ bytes: Record.Bytes, isState: Bool) -> Batch {
        let batch = open.flatMap { $0.records.count < Self.batchSize ? $0 : nil } ?? openBatch(isState: isState)
        batch.records.put(bytes)
        end.offset &+= bytes.count
        sizeOfBatches &+= bytes.count
        return batch
    }

    private func openBatch(isState: Bool) -> Batch {
        let batch = Batch(after: end, isState: isState)
        (open, end) = (batch, batch.end)
        batches.append(batch)
        sizeOfBatches += batch.footprint
        return batch
    }

    // MARK: Committing

    private func endTurnSoon() {
        guard !exchange(&isTurnEndDue, with: true) else { return }
        environment.chores.later { [self] in
            isTurnEndDue = false
            guard !isAbandoned else { return }
            charge.bytes = sizeOfBatches + state.footprint
            commitIfDue()
            stream.noteChange()
        }
    }

    private func commitIfDue() {
        guard !isCommitting, unwritten > 0, timer == nil else { return }
        guard environment.now < nextCommit else { return commit() }
        timer = environment.timers.add(at: nextCommit) { [self] in
            timer = nil
            commit()
        }
    }

    private func commit() {
        let layout = (object: ObjectIdentifier(stream.layout), version: stream.layout.version)
        var statements = storedLayout.map { $0 == layout } == true ? [] : [stream.insertion]
        var last = stream.committed
        while last.offset - stream.committed.offset < Self.largestCommit, let batch = batch(last.serial + 1) {
            statements.append(batch.insertion(into: stream.id))
            if let row = batch.segmentRow { statements.append(row) }
            if batch === open { open = nil }
            last = batch.end
        }
        (isCommitting, nextCommit) = (true, environment.now + Self.timeBetweenCommits)
        disk.write(statements) { [self] error in
            guard !isAbandoned else { return }
            (isCommitting, failure) = (false, error)
            if error == nil {
                noteCommitted(upTo: last, layout: layout)
            } else {
                nextCommit = environment.now + Self.retryDelay
            }
            commitIfDue()
            stream.noteChange()
            onProgress()
        }
    }

    private func noteCommitted(upTo last: Mark, layout: (ObjectIdentifier, Int)) {
        (stream.committed, storedLayout, isReady) = (last, layout, true)
        while sizeOfBatches - unwritten > Self.recentSize, let first = batches.first, first.end.serial <= last.serial {
            sizeOfBatches -= first.footprint
            batches.popFirst()
        }
        charge.bytes = sizeOfBatches + state.footprint
    }
}

extension [UInt8] {
    /// For the bytes of one record.
    func withRecord(_ use: (Record) -> Void) {
        withUnsafeBufferPointer { Record(in: $0, at: 0).map(use) }
    }
}
