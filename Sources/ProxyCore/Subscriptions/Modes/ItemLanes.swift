import CoreSupport
import Sharing
import UpstreamAPI

/// Paces each DISTINCT item of one subscription alone. An event may then overtake those of other items, so its cursor
/// also says where each of those stands.
final class ItemLanes {
    struct Event {
        let item: StreamItem
        let update: Update
        /// What it counts as backlog.
        let size: Int

        fileprivate var number: Int { update.cursor?.number ?? 0 }
    }

    private struct Lane {
        let rank: Int
        let digest: Int
        /// Never empty.
        var events: Deque<Event>
    }

    /// About what a lane adds to a cursor.
    private static let stragglerSize = 16
    private static let restSize = 200

    /// Hears each event when its turn has come.
    var onTurn: (Event, Cursor?) -> Void = { _, _ in }
    /// Hears that there may be room for more.
    var onRest: () -> Void = {}
    private let interval: Duration
    private let worker: Worker
    private var lanes: [Lane] = []
    /// By the ranks of the items that have just had their turn.
    private var rests: [Int: Timer] = [:] { didSet { charge.bytes = rests.count * Self.restSize } }
    private let charge: Charge
    private var lastTaken = 0

    init(interval: Duration, account: Account) {
        (self.interval, worker, charge) = (interval, account.worker, Charge(to: account))
    }

    var isEmpty: Bool { lanes.isEmpty }

    func event(_ update: Update, of item: StreamItem) -> Event {
        Event(item: item, update: update, size: update.row.footprint + 100 + Self.stragglerSize * lanes.count)
    }

    /// Takes events in the order of their arrival. Returns false if this one has to wait for a free lane.
    func take(_ event: Event, ignoringPace: Bool) -> Bool {
        let rank = event.item.item.rank
        let lane = lanes.firstIndex { $0.rank == rank }
        let isDue = lane == nil && (rests[rank] == nil || ignoringPace || !event.item.isAttached)
        guard lane != nil || isDue || lanes.count < Cursor.mostStragglers else { return false }
        lastTaken = event.number
        if let lane {
            lanes[lane].events.append(event)
        } else if isDue {
            if rests[rank] == nil { rest(rank) }
            send(event)
        } else {
            lanes.append(Lane(rank: rank, digest: Cursor.digest(ofItem: event.item.name), events: Deque([event])))
        }
        return true
    }

    /// Sends at once all that waits.
    func flush() {
        while !lanes.isEmpty { sendFirst(of: lanes.count - 1) }
    }

    func removeAll() -> [Event] { exchange(&lanes, with: []).flatMap(\.events) }

    func end() {
        for timer in exchange(&rests, with: [:]).values { timer.cancel() }
    }

    private func rest(_ rank: Int) {
        rests[rank] = worker.after(interval) { [self] in
            rests[rank] = nil
            // The events of an item that a new session has replaced do not hold up that session's gap.
            while let lane = lanes.firstIndex(where: { $0.rank == rank }),
                rests[rank] == nil || lanes[lane].events[0].item.isAttached == false
            {
                if rests[rank] == nil { rest(rank) }
                sendFirst(of: lane)
            }
            onRest()
        }
    }

    private func sendFirst(of lane: Int) {
        guard let event = lanes[lane].events.popFirst() else { return }
        if lanes[lane].events.isEmpty { lanes.remove(at: lane) }
        send(event)
    }

    private func send(_ event: Event) {
        var cursor = event.update.cursor
        cursor?.number = lastTaken
        cursor?.stragglers = lanes.map { Cursor.Straggler(item: $0.digest, number: $0.events[0].number - 1) }
        onTurn(event, cursor)
    }
}
