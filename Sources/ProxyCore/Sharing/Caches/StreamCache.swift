import CoreSupport
import UpstreamAPI

/// A cache whose events each count, and whose latest ones are kept.
public class StreamCache: ItemCache {
    public struct State {
        public var events = Deque<KeptEvent>()
        /// Every event with a higher number is still here.
        public var completeAfter: Int
        public var openedAtNumber: Int
        /// See `FeedDirectory.twins`. This is what the last process knew.
        public var twinEndedAt = 0
    }

    public private(set) var kept: State
    private var size = 0
    /// What the kept events count against `totalBuffer`.
    public private(set) var footprint = 0

    override init(name: String, feed: Feed) {
        let number = feed.environment.nextNumber()
        kept = State(completeAfter: number, openedAtNumber: number)
        super.init(name: name, feed: feed)
    }

    deinit { environment.ledger.kept -= footprint }

    public final var events: Deque<KeptEvent> { kept.events }
    public final var hasDroppedEvents: Bool { kept.completeAfter > kept.openedAtNumber }

    public final func cursor(_ number: Int) -> Cursor {
        Cursor(epoch: environment.state.epoch, feed: feed.number, number: number)
    }

    /// The cursor of a place that need not be an event of this cache.
    public func cursor(after number: Int) -> Cursor { cursor(number) }

    final func keep(_ event: KeptEvent) {
        // The number of a snapshot's event leads to the rest of that snapshot, so it must never stand for "now".
        if event.isOld { _ = environment.nextNumber() }
        kept.events.append(event)
        account(for: event, sign: 1)
        let limits = environment.limits
        while kept.events.count > limits.keptEvents || size > limits.keptEventSize { dropOldest() }
    }

    /// Keeps a gap that the feed announces for all its items at once.
    final func keep(_ gap: Gap, number: Int) {
        keep(KeptEvent(number: number, time: environment.wallTime, content: .gap(gap)))
    }

    override func noteGap(_ gap: Gap) {
        keep(gap, number: environment.nextNumber())
        super.noteGap(gap)
    }

    final func noteTwinEnded(at number: Int) { kept.twinEndedAt = number }

    public final func dropOldestQuarter() {
        for _ in 0..<(events.count + 3) / 4 { dropOldest() }
    }

    private func dropOldest() {
        guard let event = kept.events.popFirst() else { return }
        account(for: event, sign: -1)
        kept.completeAfter = event.number
        noteDropped(size: event.footprint, number: event.number)
    }

    private func account(for event: KeptEvent, sign: Int) {
        let change = sign * event.footprint
        size += sign * event.size
        footprint += change
        environment.ledger.kept += change
    }

    override func save(to writer: StateWriter) {
        super.save(to: writer)
        for number in [kept.completeAfter, kept.openedAtNumber, kept.twinEndedAt] { writer.put(number) }
        writer.put(all: events) { $0.save(to: writer) }
    }

    override func restore(from reader: StateReader, fieldCount: Int) throws(UnreadableState) {
        try super.restore(from: reader, fieldCount: fieldCount)
        kept = State(
            completeAfter: try reader.number(), openedAtNumber: try reader.number(), twinEndedAt: try reader.number())
        try readEvents(from: reader, fieldCount: fieldCount).forEach(keep)
    }

    final func readEvents(from reader: StateReader, fieldCount: Int) throws(UnreadableState) -> [KeptEvent] {
        try reader.list { () throws(UnreadableState) in try KeptEvent(from: reader, fieldCount: fieldCount, of: self) }
    }
}
