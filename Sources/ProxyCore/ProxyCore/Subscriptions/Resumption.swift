/// What followed a cursor, as far as the sources have kept it.
struct Resumption {
    /// In the order of their arrival.
    var events: [Subscription.Replayed] = []
    var isComplete: Bool
    /// The items whose whole snapshots are among the events, because the cursor was still owed them.
    private(set) var snapshots: [Binding] = []
    /// The cursor's place among this daemon's numbers.
    let position: Int

    private let cursor: Cursor
    private let source: StreamSource?
    private let lastNumber: Int
    private var hasSkippedTwin = false

    init(after cursor: Cursor, through bindings: [Binding], server: Server) {
        self.cursor = cursor
        source = bindings.first?.source as? StreamSource
        lastNumber = server.environment.lastNumber
        // Everything that this daemon has kept came after the events of an earlier one.
        let position = cursor.epoch == server.environment.epoch ? cursor.number : 0
        self.position = position
        isComplete = position <= lastNumber
        let isFromTheseFeeds = bindings.contains { $0.source.feed.number == cursor.feed }
        for binding in bindings {
            guard let source = binding.source as? StreamSource else { continue }
            if source.completeAfter > position { isComplete = false }
            if case .snapshot(let length)? = cursor.opening, let source = source as? EventSource {
                addSnapshot(of: source, length: length, through: binding)
            } else if source.feed.number != cursor.feed, source.openedAtNumber <= position,
                source.twinEndedAt > position || (!isFromTheseFeeds && server.feeds.hasTwin(source))
            {
                // The app may have had these events under other numbers.
                (isComplete, hasSkippedTwin) = (false, true)
                continue
            }
            // Of the server's snapshots, only the rest of the one that the app was reading is not old news to it.
            var isInSnapshot = false
            for event in source.events {
                isInSnapshot = event.isOld && (isInSnapshot || event.number == position)
                if event.number > position, isInSnapshot || !event.isOld { events.append((binding, event)) }
            }
        }
        events.sort { $0.event.number < $1.event.number }
    }

    /// The cursor of a gap that goes before the events.
    var gapCursor: Cursor? {
        let isOwedSnapshot = if case .snapshot? = cursor.opening { true } else { false }
        let next = events.first { !isOwedSnapshot || !$0.event.isOld }?.event
        // Only the cursor itself leads to the rest of a snapshot, or to a place in the server's history.
        if let next, next.isOld || next.number == 0 { return cursor }
        guard var before = source?.cursor(after: next.map { $0.number - 1 } ?? lastNumber) else { return nil }
        if hasSkippedTwin, next != nil { before.feed = cursor.feed }
        // History may have taken the app further than this source has come.
        if let mark = cursor.mark, mark.time > before.mark?.time ?? .max { before.mark = mark }
        if isOwedSnapshot { before.opening = cursor.opening }
        return before
    }

    /// The snapshot that the app would have got at the cursor.
    private mutating func addSnapshot(of source: EventSource, length: Int?, through binding: Binding) {
        let earlier = source.events.prefix { $0.number <= position }
        let later = source.events.dropFirst(earlier.count)
        guard source.isReady || !later.allSatisfy(\.isOld) else {
            // It is still arriving, and which events are the last few is known only at the end.
            let arrived = length == nil ? source.snapshot : []
            (binding.owesSnapshot, binding.snapshotSent) = (true, arrived.count)
            events += arrived.map { (binding, $0) }
            return
        }
        let start = earlier.lastIndex {
            source.snapshotAfter <= position ? $0.number <= source.snapshotAfter : !$0.isData
        }
        let snapshot = earlier.dropFirst(start.map { $0 + 1 } ?? 0).filter(\.isData) + later.prefix(while: \.isOld)
        for event in snapshot.suffix(length ?? source.snapshotLength) {
            guard case .row(let row, _) = event.content else { continue }
            events.append((binding, KeptEvent(number: event.number, time: event.time, content: .row(row, isOld: true))))
        }
        snapshots.append(binding)
    }
}
