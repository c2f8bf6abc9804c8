import UpstreamAPI

/// An item in DISTINCT or RAW.
final class EventSource: StreamSource {
    /// A late joiner's snapshot is made of the events after this number.
    var snapshotAfter = 0
    /// The server's snapshot while it arrives and is handed out; it may be longer than what is kept.
    var arriving: [KeptEvent] = []
    /// Snapshot events are numbered only as they are handed out, so that cursors grow in the order in which apps get them.
    private var unnumbered: [KeptEvent] = []
    private var arrivingSize = 0
    /// How many events the server would put into a snapshot now, as far as that can be known.
    var snapshotLength: Int
    private let hasSnapshot: Bool

    override init(name: String, feed: Feed) {
        hasSnapshot = feed.table?.hasSnapshot == true
        snapshotLength = feed.scope.snapshotLength ?? .max
        super.init(name: name, feed: feed)
    }

    var snapshot: [KeptEvent] {
        isReady && arriving.isEmpty ? events.filter { $0.number > snapshotAfter && $0.isData } : arriving
    }

    func update(for event: KeptEvent) -> Update? {
        guard case .row(let row, _) = event.content else { return nil }
        return Update(row: row, time: event.time, extra: Array(#","cursor":"\#(cursor(event.number))""#.utf8))
    }

    override func awaitSnapshot() {
        isReady = !hasSnapshot
        forgetSnapshot()
    }

    override func update(_ line: FieldRow) -> Bool {
        let content = KeptEvent.Content.row(FieldRow(copying: line), isOld: !isReady)
        let event = KeptEvent(number: environment.nextNumber(), time: noteArrival(), content: content)
        guard isReady else {
            unnumbered.append(event)
            arrivingSize += event.footprint
            noteSnapshotGrew()
            let limits = environment.limits
            return arriving.count + unnumbered.count <= limits.cacheEntries && arrivingSize <= limits.cacheSize
        }
        keep(event)
        if !taps.isEmpty, let update = update(for: event) {
            for tap in taps { tap.publish(update, from: self) }
        }
        tellListeners(.kept(event))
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
        (arriving, arrivingSize) = ([], 0)
    }

    override func clear() {
        forgetSnapshot()
        keep(KeptEvent(number: snapshotAfter, time: environment.platform.wallTime, content: .cleared))
        super.clear()
    }

    private func forgetSnapshot() {
        (arriving, unnumbered, arrivingSize) = ([], [], 0)
        snapshotAfter = environment.nextNumber()
    }

    private func numberArrivals() {
        for var event in exchange(&unnumbered, with: []) {
            event.number = environment.nextNumber()
            arriving.append(event)
            keep(event)
        }
        snapshotLength = max(snapshotLength, arriving.count)
    }
}
