import ProxyProtocol
import UpstreamAPI

/// An event of a stream, kept for `since`, `rewind` and snapshots.
struct KeptEvent {
    enum Content {
        /// `isOld` if it came in the server's snapshot.
        case row(FieldRow, isOld: Bool)
        case message(ChannelMessage, encoded: [UInt8])
        case gap(Gap)
        case cleared
    }

    var number: Int
    let time: Int
    let content: Content

    var isData: Bool {
        switch content {
        case .row, .message: true
        case .gap, .cleared: false
        }
    }

    var isOld: Bool { if case .row(_, isOld: true) = content { true } else { false } }

    var footprint: Int {
        switch content {
        case .row(let row, _): row.footprint
        case .message(_, let encoded): 256 + 2 * encoded.count
        case .gap, .cleared: 128
        }
    }

    /// What `maxKeptEventSize` counts.
    var size: Int {
        switch content {
        case .row(let row, _): row.storageSize
        case .message(_, let encoded): encoded.count
        case .gap, .cleared: 0
        }
    }
}

/// A source whose events each count, and whose latest ones are kept.
class StreamSource: Source {
    private(set) var events = Deque<KeptEvent>()
    /// Every event with a higher number is still here.
    var completeAfter: Int
    var openedAtNumber: Int
    /// When another subscription to the same item last ended. It gave the same events other numbers.
    var twinEndedAt = 0
    private var size = 0
    private var footprint = 0
    private let ledger: MemoryLedger

    override init(name: String, feed: Feed) {
        completeAfter = feed.environment.nextNumber()
        openedAtNumber = completeAfter
        ledger = feed.environment.delivery.ledger
        super.init(name: name, feed: feed)
    }

    deinit { ledger.kept -= footprint }

    final var hasDroppedEvents: Bool { completeAfter > openedAtNumber }

    final func cursor(_ number: Int) -> Cursor { Cursor(epoch: environment.epoch, feed: feed.number, number: number) }

    /// The cursor of a place that need not be an event of this source.
    func cursor(after number: Int) -> Cursor { cursor(number) }

    final func keep(_ event: KeptEvent) {
        // The number of a snapshot's event leads to the rest of that snapshot, so it must never stand for "now".
        if event.isOld { _ = environment.nextNumber() }
        events.append(event)
        account(for: event, sign: 1)
        while events.count > environment.limits.keptEvents || size > environment.limits.keptEventSize { dropOldest() }
    }

    final func dropOldestQuarter() {
        for _ in 0..<(events.count + 3) / 4 { dropOldest() }
    }

    /// Keeps a gap that the feed announces for all its items at once.
    final func keep(_ gap: Gap, number: Int) {
        keep(KeptEvent(number: number, time: environment.platform.wallTime, content: .gap(gap)))
    }

    override func noteGap(_ gap: Gap) {
        keep(gap, number: environment.nextNumber())
        super.noteGap(gap)
    }

    private func dropOldest() {
        guard let event = events.popFirst() else { return }
        account(for: event, sign: -1)
        completeAfter = event.number
    }

    private func account(for event: KeptEvent, sign: Int) {
        size += sign * event.size
        footprint += sign * event.footprint
        ledger.kept += sign * event.footprint
    }
}
