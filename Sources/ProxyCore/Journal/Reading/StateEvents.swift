import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// The snapshot that shows a reader the state at its starting place, an event at a time.
enum StateEvents {
    enum Event {
        case row(StreamState.Row, item: Int)
        case notice(Notice)
    }

    /// With `clearsFirst`, the reader may hold rows or members from before. The state must not change meanwhile.
    static func all(
        of state: StreamState, for selection: Selection, in layout: StreamLayout, clearsFirst: Bool, time: Int
    )
        -> AnyIterator<Event>
    {
        func notice(_ event: SubscriptionEvent, if isDue: Bool) -> AnySequence<Event> {
            AnySequence(isDue ? [.notice(Notice(event, time: time))] : [])
        }
        func events(of item: Int) -> [AnySequence<Event>] {
            if layout.subject.mode == .merge, item < state.rows.count, let row = state.rows[item] {
                return [AnySequence([.row(row, item: item)])]
            }
            guard layout.subject.mode == .command else { return [] }
            let (table, name) = (
                item < state.tables.count ? state.tables[item] : StreamState.Table(), layout.items.all[item].text
            )
            return [
                notice(.snapshotClear(item: name), if: clearsFirst),
                AnySequence(table.rows.values.lazy.map { .row($0, item: item) }),
                notice(.snapshotEnd(item: name), if: table.hasWholeSnapshot),
            ]
        }
        // The table of an item that was removed is emptied at that moment. Its row in MERGE only grows old.
        let items =
            selection.items
            + selection.formerItems.filter { $0 < state.tables.count && state.tables[$0].rows.count > 0 }
        guard let channel = layout.subject.channel else {
            return AnyIterator(items.lazy.flatMap(events).joined().makeIterator())
        }
        let roster = [
            notice(.snapshotClear(item: channel.text, isChannel: true), if: clearsFirst && layout.hasPresence),
            AnySequence(state.members.values.lazy.map(Event.notice)),
        ]
        return AnyIterator(roster.joined().makeIterator())
    }
}
