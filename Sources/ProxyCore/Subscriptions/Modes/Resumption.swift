import Sharing

/// What followed a cursor, as far as the caches have kept it.
struct Resumption {
    var runs: [Replay.Run] = []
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
        let isOwn = cursor.epoch == hub.environment.state.epoch
        position = isOwn ? cursor.number : 0
        isComplete = position <= lastNumber
        let stragglers = Dictionary(isOwn ? cursor.stragglers.map { ($0.item, $0.number) } : [], uniquingKeysWith: min)
        let hasOtherFields = cursor.fields.map { $0 != items.first?.subscription.view.key.fieldsDigest } ?? false
        let isFromTheseFeeds = !hasOtherFields && items.contains { $0.stream.feed.number == cursor.feed }
        let wasReadingSnapshot =
            isOwn && cursor.opening == nil && items.count > 1 && items[0].options.wantsSnapshot
            && isFromTheseFeeds
            && items.contains { item in
                let had = item.stream.events.lazy.prefix { $0.number <= cursor.number }
                return !had.isEmpty && had.allSatisfy(\.isOld)
            }
        for item in items {
            let stream = item.stream
            let position = stragglers.isEmpty ? position : stragglers[Cursor.digest(ofItem: item.name)] ?? position
            if stream.kept.completeAfter > position { isComplete = false }
            var events: [KeptEvent] = []
            if case .snapshot(let length)? = cursor.opening, let owed = item.owedSnapshot(at: position, length: length)
            {
                events = owed.events
                if owed.hasArrived { snapshots.append(item) }
                if owed.isCutShort { isComplete = false }
            } else if stream.feed.number != cursor.feed || (hasOtherFields && items.count > 1),
                stream.kept.openedAtNumber <= position, case let twins = hub.directory.twins(of: stream),
                twins.lastEndedAt > position || (twins.exist && !isFromTheseFeeds)
            {
                // The app may have had these events from another feed of the item, under other numbers.
                (isComplete, hasSkippedTwin) = (false, true)
                continue
            }
            // The server's snapshots repeat old events. So only the rest of the one that the app was reading is sent,
            // and the other items' first ones, which were to follow it.
            var isInSnapshot =
                wasReadingSnapshot && max(stream.kept.openedAtNumber, stream.kept.completeAfter) <= position
                && stream.events.first?.number ?? 0 > position
            for event in stream.events.suffix(stream.events.reversed().prefix { $0.number >= position }.count) {
                isInSnapshot = event.isOld && (isInSnapshot || event.number == position)
                if event.number > position, isInSnapshot || !event.isOld { events.append(event) }
            }
            runs.append(Replay.Run(item, events))
        }
    }

    /// In no particular order, unless there is only one item.
    var events: some Collection<KeptEvent> { runs.lazy.flatMap(\.events) }

    /// Sends the events ahead of any that are held, after a gap if some are missing.
    func send(to subscription: Subscription) {
        if !isComplete { subscription.releaseGap(.expired, at: gapCursor) }
        guard let backfill = Replay.backfill(of: runs, as: .after(cursor), ending: snapshots) else { return }
        subscription.held.release(.backfill(backfill))
    }

    /// The cursor of a gap that goes before the events.
    private var gapCursor: Cursor? {
        let isOwedSnapshot = if case .snapshot? = cursor.opening { true } else { false }
        let next = runs.compactMap { $0.events.first { !isOwedSnapshot || !$0.isOld } }.min { $0.number < $1.number }
        // Only the cursor itself leads to the rest of a snapshot, or to a place in the server's history.
        if let next, next.isOld || next.number == 0 { return cursor }
        guard var before = stream?.cursor(after: next.map { $0.number - 1 } ?? lastNumber) else { return nil }
        if hasSkippedTwin, next != nil { (before.feed, before.fields) = (cursor.feed, cursor.fields) }
        // History may have taken the app further than this cache has come.
        if let mark = cursor.mark, mark.time > before.mark?.time ?? .max { before.mark = mark }
        if isOwedSnapshot { before.opening = cursor.opening }
        return cursor.advanced(to: before)
    }
}
