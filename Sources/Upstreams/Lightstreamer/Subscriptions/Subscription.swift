import ProxyProtocol
import UpstreamAPI

/// One TLCP subscription, and the last values of its items, against which updates are decoded.
final class Subscription {
    enum Owner: Hashable, Codable {
        case feed(FeedID)
        case push(PushFeed)
    }

    enum Stage: Equatable, Codable {
        /// Waits for a session, for a place under `maxSubscriptions`, or for the end of a pause.
        case waiting
        case adding
        /// REQOK has come and SUBOK has not.
        case accepted
        case active
        case deleting
    }

    struct State: Codable {
        /// Nil once the subscription is no longer wanted and only waits to be deleted.
        var owner: Owner?
        /// The owner that has left, and is told once the server has let the subscription go.
        var formerOwner: Owner?
        var request: TableRequest
        /// Subscriptions are made again in this order.
        let order: Int
        var stage = Stage.waiting
        /// `LS_subId`; every `add` takes a new one.
        var id = 0
        /// The frequency that the server was last asked for.
        var frequency = Frequency.unlimited
        var isUnfilteredBarred = false
        var fieldCount = 0

        var liveFeed: FeedID? { if stage == .active, case .feed(let feed) = owner { feed } else { nil } }
    }

    struct Item {
        var row: FieldRow?
        /// See `UpdateDecoder.apply`.
        var patchedFields: Set<Int> = []
    }

    struct Saved: Codable {
        var state: State
        /// Their numbers among the `SavedRows`.
        var rows: [Int]
        /// By item.
        var patchedFields: [Int: [Int]]
    }

    var state: State {
        didSet { liveFeed = state.liveFeed }
    }
    /// A copy of `state.liveFeed` for the hot path: the core's feed that gets the updates.
    private(set) var liveFeed: FeedID?
    var items: [Item] = []
    /// How many times in a row its data was unusable or a push report was refused, and the last time.
    var breakages: (count: Int, last: Instant)?
    var pausedUntil: Instant?

    init(_ state: State) {
        self.state = state
        liveFeed = state.liveFeed
    }

    convenience init(_ saved: Saved, rows: SavedRows) throws(ServerFault) {
        self.init(saved.state)
        items = saved.rows.enumerated().map { Item(row: rows[$1], patchedFields: Set(saved.patchedFields[$0] ?? [])) }
        let fieldCount = state.fieldCount
        guard (0...SubscriptionTable.mostFields).contains(fieldCount),
            items.allSatisfy({ $0.row?.fieldCount ?? fieldCount == fieldCount })
        else { throw .unusable("a saved row has the wrong number of fields") }
    }

    func save(rows: SavedRows) -> Saved {
        let patched = items.enumerated().filter { !$1.patchedFields.isEmpty }.map { ($0, $1.patchedFields.sorted()) }
        return Saved(
            state: state, rows: items.map { rows.number(of: $0.row) },
            patchedFields: Dictionary(uniqueKeysWithValues: patched))
    }

    @inline(never)
    func makeRow(item: Int) -> FieldRow {
        let row = FieldRow(fieldCount: state.fieldCount)
        items[item].row = row
        return row
    }

    var summary: String {
        "subscription \(state.id) (\(state.request.mode.rawValue) \(state.request.items.wireText.quoted))"
    }

    var wantedFrequency: Frequency { state.isUnfilteredBarred ? .unlimited : state.request.frequency }
}
