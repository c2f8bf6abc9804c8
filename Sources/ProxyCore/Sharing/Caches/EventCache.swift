import CoreSupport
import UpstreamAPI

/// An item in DISTINCT or RAW.
public final class EventCache: StreamCache {
    public struct State {
        /// A late joiner's snapshot is made of the events after this number.
        public var after = 0
        /// How many events the server would put into a snapshot now, as far as that can be known.
        public var length: Int
        /// The server's snapshot while it arrives and is handed out; it may be longer than what is kept.
        public var arriving: [KeptEvent] = []
        /// Its events are numbered only as they are handed out, so that cursors grow in the order in which apps get them.
        var unnumbered: [KeptEvent] = []
    }

    public private(set) var snapshot: State
    private var arrivingSize = 0 { didSet { charge.bytes += arrivingSize - oldValue } }
    private let hasSnapshot: Bool

    override init(name: String, feed: Feed) {
        hasSnapshot = feed.table?.hasSnapshot == true
        snapshot = State(length: feed.scope.snapshotLength ?? .max)
        super.init(name: name, feed: feed)
    }

    /// The last `count` events of the snapshot so far; by default, as many as the server would send.
    public func snapshotEvents(last count: Int? = nil) -> [KeptEvent] {
        let count = count ?? snapshot.length
        guard isReady, snapshot.arriving.isEmpty else { return snapshot.arriving.suffix(count) }
        var latest: [KeptEvent] = []
        for event in events.reversed() where event.isData {
            guard event.number > snapshot.after, latest.count < count else { break }
            latest.append(event)
        }
        return latest.reversed()
    }

    /// Whether a snapshot of `found` events is shorter than `wanted` only because the others are no longer kept.
    public func isCutShort(found: Int, wanted: Int?) -> Bool {
        isReady && snapshot.arriving.isEmpty && kept.completeAfter > snapshot.after && found < wanted ?? snapshot.length
    }

    public func update(for event: KeptEvent) -> Update? {
        let detail = Update.Detail.event(epoch: environment.state.epoch, feed: feed.number, number: event.number)
        return event.row.map { Update(row: $0, time: event.time, detail: detail) }
    }

    public override func currentUpdates(last count: Int?) -> AnySequence<Update> {
        AnySequence(snapshotEvents(last: count).lazy.compactMap(update))
    }

    override func awaitSnapshot() {
        isReady = !hasSnapshot
        forgetSnapshot()
    }

    override func update(_ line: FieldRow) -> Bool {
        let content = KeptEvent.Content.row(FieldRow(copying: line), isOld: !isReady)
        let event = KeptEvent(number: environment.nextNumber(), time: noteArrival(), content: content)
        guard isReady else {
            snapshot.unnumbered.append(event)
            arrivingSize += event.footprint
            noteSnapshotGrew()
            let (limits, count) = (environment.limits, snapshot.arriving.count + snapshot.unnumbered.count)
            return count <= limits.cacheEntries && arrivingSize <= limits.cacheSize
        }
        keep(event)
        if let update = update(for: event) { publish(.event(update)) }
        return true
    }

    override func publishSnapshotPart() {
        numberArrivals()
        super.publishSnapshotPart()
    }

    override func endSnapshot() {
        guard !isReady else { return }
        numberArrivals()
        becomeReady()
        for event in snapshot.arriving where event.number <= kept.completeAfter {
            noteDropped(size: event.footprint, number: event.number)
        }
        (snapshot.arriving, arrivingSize) = ([], 0)
    }

    override func clear() {
        forgetSnapshot()
        keep(KeptEvent(number: snapshot.after, time: environment.wallTime, content: .cleared))
        super.clear()
    }

    private func forgetSnapshot() {
        (snapshot, arrivingSize) = (State(after: environment.nextNumber(), length: snapshot.length), 0)
    }

    private func numberArrivals() {
        for var event in exchange(&snapshot.unnumbered, with: []) {
            event.number = environment.nextNumber()
            snapshot.arriving.append(event)
            keep(event)
        }
        snapshot.length = max(snapshot.length, snapshot.arriving.count)
    }

    override func save(to writer: StateWriter) {
        super.save(to: writer)
        writer.put(snapshot.after)
        writer.put(snapshot.length)
        for events in [snapshot.arriving, snapshot.unnumbered] { writer.put(all: events) { $0.save(to: writer) } }
    }

    override func restore(from reader: StateReader, fieldCount: Int) throws(UnreadableState) {
        try super.restore(from: reader, fieldCount: fieldCount)
        snapshot = State(
            after: try reader.number(), length: max(try reader.number(), 0),
            arriving: try readEvents(from: reader, fieldCount: fieldCount),
            unnumbered: try readEvents(from: reader, fieldCount: fieldCount))
        arrivingSize = (snapshot.arriving + snapshot.unnumbered).reduce(0) { $0 + $1.footprint }
    }
}
