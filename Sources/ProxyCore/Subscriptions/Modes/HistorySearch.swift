import ProxyProtocol
import Sharing
import UpstreamAPI

/// Completes a channel's `since` from earlier messages: those that have left the daemon's buffer, or those of a
/// `rewind` that the app was still owed.
struct HistorySearch {
    private enum Goal {
        case rewind
        case mark(HistoryMark)
    }

    /// How far the daemon's time of a message may be from the server's, in milliseconds.
    private static let clockTolerance = 10_000

    /// What to ask `ChannelRecall` for.
    let reach: Rewind
    private let goal: Goal
    private let item: StreamItem
    private var kept: Resumption
    private let isRewindLost: Bool
    /// Up to this Unix time, history is sure to hold all that followed the mark.
    private let historyLastsUntil: Int

    /// Nil if there is nothing to look for, or nowhere to look.
    init?(after cursor: Cursor, kept: inout Resumption, through item: StreamItem, hub: FeedHub) {
        let now = hub.environment.wallTime
        let age = { (time: Int) in Rewind.age(.milliseconds(max(now &- time, 0))) }
        let rewind: Rewind? =
            switch cursor.opening {
            case .lastMessages(let count)?: .count(min(max(count, 0), Cursor.largestValue) + kept.events.count)
            case .messagesSince(let time)?: age(time)
            case .snapshot?, nil: nil
            }
        let lifetime = hub.historyLifetime
        // Past a gap, nothing tells which messages came before the cursor.
        isRewindLost = rewind != nil && !(kept.isComplete && kept.events.allSatisfy(\.isData))
        // What a hub has kept of a server without history may have holes that its answer does not show.
        let needsHistory = !kept.isComplete && lifetime ?? .zero > .zero
        if isRewindLost { kept.isComplete = false }
        if let rewind, !isRewindLost {
            (reach, goal) = (rewind, .rewind)
        } else if let mark = cursor.mark, needsHistory {
            (reach, goal) = (age(mark.time &- Self.clockTolerance), .mark(mark))
        } else {
            return nil
        }
        historyLastsUntil = (cursor.mark?.time ?? 0) &+ (lifetime?.milliseconds ?? 0) &- Self.clockTolerance
        self.item = item
        self.kept = kept
    }

    /// The messages to send as a rewind, and then what followed the cursor.
    func conclude(from recalled: [KeptEvent], isComplete: Bool) -> (rewound: [KeptEvent], following: Resumption) {
        var result = kept
        guard case .mark(let mark) = goal else {
            result.isComplete = isComplete
            return (recalled.filter { $0.number <= kept.position }, result)
        }
        if let index = Self.index(of: mark, in: recalled) {
            result.runs = [Replay.Run(item, Array(recalled[(index + 1)...]))]
            result.isComplete = true
        } else {
            // What comes from history has no number.
            let later = recalled.filter { $0.number == 0 ? $0.time > mark.time : $0.number > kept.position }
            if later.contains(where: { $0.number == 0 }) { result.runs = [Replay.Run(item, later)] }
            // A time alone is proof only if no message is so near it that the two clocks could disagree on its side.
            result.isComplete =
                isComplete && mark.digest == nil && later.count == recalled.count
                && item.stream.environment.wallTime <= historyLastsUntil
        }
        if isRewindLost { result.isComplete = false }
        return ([], result)
    }

    /// A server may let an id be used again after a while, so the message nearest in time is the one.
    private static func index(of mark: HistoryMark, in events: [KeptEvent]) -> Int? {
        guard mark.digest != nil, mark.digest != HistoryMark.unfindable else { return nil }
        let distance = { (index: Int) in (events[index].time &- mark.time).magnitude }
        return events.indices.filter { events[$0].message?.cursor.mark?.digest == mark.digest }.min {
            distance($0) < distance($1)
        }
    }
}
