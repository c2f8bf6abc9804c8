import CoreSupport
import ProxyProtocol

/// Goes through a stream's events one by one, and keeps the state that they lead to.
final class EventWalk {
    enum Step {
        /// It comes again until `pass` is called. Applying it to `state` is up to the caller.
        case event(Record)
        /// Events are missing before this place, whose state has been read.
        case jumped(GapReason)
        /// `onReady` is due.
        case waiting
        /// Likewise, and no later event has been recorded.
        case atEnd
    }

    private static let retryDelay = Duration.seconds(1)

    private(set) var state: StreamState
    private(set) var position = Position.beginning
    /// When the segment began at which the walk started, or to which it has jumped.
    private(set) var segmentTime = 0
    /// Why the last read has failed. It is tried again.
    private(set) var failure: ProxyError?
    /// Whether a `source` record has come since the last event.
    private(set) var hasOwnSource = false
    private var onReady: (() -> Void)?
    private let stream: StoredStream
    private let batches: BatchWalk
    private let environment: Environment
    private let makeState: () -> StreamState
    private var batch: Batch?
    private var offset = 0
    /// Only the state at the start of the walk, or after a jump, is needed.
    private var isReadingState = false
    private var jump: GapReason?
    private var isWaitingForStream = false
    private var retryTimer: Timer?

    init(
        in stream: StoredStream, to goal: BatchWalk.Goal, selection: Selection?, takesUnwritten: Bool, disk: Disk,
        environment: Environment,
        onReady: @escaping () -> Void
    ) {
        (self.stream, self.environment, self.onReady) = (stream, environment, onReady)
        makeState = {
            StreamState(stream.layout, fields: selection?.fields, items: selection.map { $0.items + $0.formerItems })
        }
        state = makeState()
        batches = BatchWalk(in: stream, to: goal, takesUnwritten: takesUnwritten, disk: disk)
        batches.onReady = { [weak self] in self?.onReady?() }
    }

    var footprint: Int { state.footprint + batches.footprint }

    func stop() {
        onReady = nil
        retryTimer.take()?.cancel()
    }

    @inline(__always) func peek() -> Step {
        guard let batch, !batch.isState, jump == nil, let record = Record(in: batch.records.written, at: offset),
            record.kind.isEvent
        else { return findEvent() }
        return .event(record)
    }

    /// Where the walk will stand after the event that `peek` has given.
    @inline(__always) var nextPosition: Position {
        Position(run: batch?.end.position.run ?? 0, number: position.number &+ 1)
    }

    @inline(__always) func pass(_ record: Record) {
        position = nextPosition
        offset &+= record.bytes.count
        hasOwnSource = false
    }

    private func findEvent() -> Step {
        while true {
            while let batch, let record = Record(in: batch.records.written, at: offset) {
                if !batch.isState, let reason = jump.take() { return .jumped(reason) }
                guard batch.isState || !record.kind.isEvent else { return .event(record) }
                state.apply(record)
                offset += record.bytes.count
                hasOwnSource = record.kind == .source && !batch.isState
            }
            guard retryTimer == nil else { return .waiting }
            switch batches.next() {
            case .segment(let start, let missing):
                (state, position, batch, isReadingState) = (makeState(), start.position, nil, true)
                (jump, segmentTime) = (missing ?? jump, start.time > 0 ? start.time : stream.oldest.startedAt)
            case .batch(let next):
                isReadingState = isReadingState && next.isState
                (batch, offset, failure) = (next.isState && !isReadingState ? nil : next, 0, nil)
            case .reading: return .waiting
            case .failed(let error):
                failure = error
                retryTimer = environment.after(Self.retryDelay) { [self] in
                    retryTimer = nil
                    onReady?()
                }
            case .nothingYet:
                if isReadingState, batches.isAtEnd, let reason = jump.take() { return .jumped(reason) }
                awaitStream()
                return batches.isAtEnd ? .atEnd : .waiting
            }
        }
    }

    /// Whether `state` is the whole state at `position`.
    var hasState: Bool { batch != nil && !isReadingState }

    var isStuckAtDamage: Bool { batches.isStuckAtDamage }

    func awaitStream() {
        guard !exchange(&isWaitingForStream, with: true) else { return }
        stream.awaitChange(for: self)
    }

    func streamChanged() {
        isWaitingForStream = false
        onReady?()
    }
}
