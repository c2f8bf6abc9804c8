import Delivery
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// Takes the place of a socket for a stream's own subscription, and makes one stream of its successive subscriptions.
/// While the disk is behind it takes nothing, and the subscription then loses events like that of any slow app.
final class Intake: ClientIO {
    /// What the next subscription has to make up for.
    struct Debts: Codable {
        /// Why events are missing, unless it can go on from a cursor.
        var gap: GapReason?
        /// Its tables and members replace those that the stream has.
        var isNew = false
        var hasCursor = false
        /// Its request is another, so there is a gap even if it goes on from a cursor.
        var isChanged = false
        /// False from the end of one subscription until the next is made.
        var isSubscribed = false
        /// The present one has left out the snapshot or rewind that the configuration asks for.
        var skipsPast: Bool?
    }

    var writer: StreamWriter?
    var layout: StreamLayout?
    var debts = Debts()
    /// For a hand-over: what comes from now on goes to the next process.
    var isClosed = false
    var onStatus: (SubscriptionStatus) -> Void = { _ in }
    /// Hears of the gaps that lie between two subscriptions.
    var onGap: (GapReason) -> Void = { _ in }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        guard let writer, !writer.isFull, !isClosed else { return 0 }
        writer.prepare()
        let (state, isMerge) = (writer.state, layout?.subject.mode == .merge)
        var (size, followsSource) = (0, false)
        for piece in pieces {
            let bytes = Record.Bytes(start: piece.start, count: piece.count)
            var position = 0
            while let record = Record(in: bytes, at: position) {
                position &+= record.bytes.count
                if !exchange(&followsSource, with: record.kind == .source) { writer.beginSegmentIfDue() }
                if debts.isChanged, record.kind == .update || record.kind == .message {
                    markChange(in: writer, at: record.time)
                }
                switch record.kind {
                case .update:
                    guard let change = state.apply(update: record) else { continue }
                    let isRepeat =
                        isMerge && change.flags.contains(.snapshot) && !change.isFirst && !change.hasChangedAny
                    if !isRepeat { writer.store(record) }
                case .notice: Notice(record).map { take($0, into: writer) }
                default:
                    state.apply(record)
                    writer.store(record)
                }
            }
            size += piece.count
        }
        if debts.isChanged { markChange(in: writer, at: writer.end.time) }
        return size
    }

    func watch(_ client: ClientID, reading: Bool, writing: Bool) {}
    func close(_ client: ClientID) {}

    private func appendOwedGap(to writer: StreamWriter, at time: Int) {
        guard let reason = debts.gap.take() else { return }
        onGap(reason)
        writer.append(Notice(.gap(Gap(reason: reason)), time: time))
    }

    /// By now a new subscription has given its own gap, if it has one.
    private func markChange(in writer: StreamWriter, at time: Int) {
        guard debts.isSubscribed, !debts.isNew else { return }
        debts.isChanged = false
        appendOwedGap(to: writer, at: time)
    }

    private func take(_ notice: Notice, into writer: StreamWriter) {
        switch notice.event {
        case .status(let status):
            onStatus(status)
            if status.state == .live || status.state == .stale { payDebts(at: notice.time, into: writer) }
            note(status, at: notice.time, into: writer)
        case .gap(let gap, _) where gap.reason == .slow:
            // The stale spell tells a reader who stops within the lost time, and the gap one who starts there.
            let status = writer.state.status?.value
            let error = ProxyError(.disk, "the journal's disk could not keep up, so events are lost")
            note(SubscriptionStatus(.stale, error: error), at: writer.end.time, into: writer)
            writer.append(Notice(.gap(Gap(reason: .disk, lost: gap.lost)), time: notice.time))
            if let status { note(status, at: notice.time, into: writer) }
        case .gap(var gap, _):
            if gap.reason == .expired {
                gap.reason = debts.gap.take() ?? .expired
                onGap(gap.reason)
            }
            writer.append(Notice(.gap(gap), time: notice.time))
        default: writer.append(notice)
        }
    }

    /// A stream never fails, and once it has been live it is not pending again.
    func note(_ new: SubscriptionStatus, at time: Int, into writer: StreamWriter) {
        let old = writer.state.status?.value
        var status = new
        status.error = new.error.map { ProxyError($0.code, $0.message, upstream: $0.upstream) }
        if status.state == .pending || status.state == .failed {
            status.state = old?.state ?? .pending == .pending ? .pending : .stale
            // Another try is no news.
            if status.error == nil, status.state == old?.state, old?.isQuiet == false { return }
        }
        if status != old { writer.append(Notice(.status(status), time: time)) }
    }

    private func payDebts(at time: Int, into writer: StreamWriter) {
        guard exchange(&debts.isNew, with: false), let layout else { return }
        if !debts.hasCursor { appendOwedGap(to: writer, at: time) }
        for item in layout.items.all.indices
        where item < writer.state.tables.count && writer.state.tables[item].rows.count > 0 {
            writer.append(Notice(.snapshotClear(item: layout.items.all[item].text), time: time))
        }
        if writer.state.members.count > 0, let channel = layout.subject.channel {
            writer.append(Notice(.snapshotClear(item: channel.text, isChannel: true), time: time))
        }
    }
}
