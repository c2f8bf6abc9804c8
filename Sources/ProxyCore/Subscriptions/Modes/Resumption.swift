import Sharing

/// What followed a cursor, as far as the caches have kept it.
struct Resumption {
    /// In the order of their arrival.
    var events: [Replay.Entry] = []
    var isComplete: Bool
    /// The cursor's place among this daemon's numbers.
    let position: Int

    /// The items whose whole snapshots are among the events, because the cursor was still owed them.
    private var snapshots: [StreamItem] = []
    private let cursor: Cursor
    private let stream: StreamCache?
    private let lastNumber: Int
    private var hasSkippedTwin = false

    init(after cursor: Cursor, through items: [StreamItem], hub: FeedHub) {
        self.cursor = cursor
        stream = items.first?.stream
        lastNumber = hub.environment.lastNumber
        // Everything that this daemon has kept came after the events of an earlier one.
        let position = cursor.epoch == hub.environment.state.epoch ? cursor.number : 0
        self.position = position
        isComplete = position <= lastNumber
        let isFromTheseFeeds = items.contains { $0.stream.feed.number == cursor.feed }
        for item in items {
            let stream = item.stream
            if stream.kept.completeAfter > position { isComplete = false }
            if case .snapshot(let length)? = cursor.opening,
                let isWhole = item.addSnapshot(at: position, length: length, to: &events)
            {
                if isWhole { snapshots.append(item) }
            } else if stream.feed.number != cursor.feed, stream.kept.openedAtNumber <= position,
                stream.kept.twinEndedAt > position || (!isFromTheseFeeds && hub.directory.hasTwin(stream))
            {
                // The app may have had these events from another feed of the item, under other numbers.
                (isComplete, hasSkippedTwin) = (false, true)
                continue
            }
            // The server's snapshots repeat old events, so only the rest of the one that the app was reading is sent.
            var isInSnapshot = false
            for event in stream.events {
                isInSnapshot = event.isOld && (isInSnapshot || event.number == position)
                if event.number > position, isInSnapshot || !event.isOld { events.append(Replay.Entry(item, event)) }
            }
        }
        events.sort { $0.event.number < $1.event.number }
    }

    /// Sends the events ahead of any that are held, after a gap if some are missing.
    func send(to subscription: Subscription) {
        if !isComplete { subscription.held.release(.gap(Gap(reason: .expired), gapCursor)) }
        guard let backfill = Replay(events: events, kind: .afterCursor, ending: snapshots).backfill() else { return }
        subscription.held.release(.backfill(backfill))
    }

    /// The cursor of a gap that goes before the events.
    private var gapCursor: Cursor? {
        let isOwedSnapshot = if case .snapshot? = cursor.opening { true } else { false }
        let next = events.first { !isOwedSnapshot || !$0.event.isOld }?.event
        // Only the cursor itself leads to the rest of a snapshot, or to a place in the server's history.
        if let next, next.isOld || next.number == 0 { return cursor }
        guard var before = stream?.cursor(after: next.map { $0.number - 1 } ?? lastNumber) else { return nil }
        if hasSkippedTwin, next != nil { before.feed = cursor.feed }
        // History may have taken the app further than this cache has come.
        if let mark = cursor.mark, mark.time > before.mark?.time ?? .max { before.mark = mark }
        if isOwedSnapshot { before.opening = cursor.opening }
        return before
    }
}
