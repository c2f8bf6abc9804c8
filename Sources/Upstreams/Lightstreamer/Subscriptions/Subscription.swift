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
        var rows: [[String?]?]
        var patchedFields: [[Int]]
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

    convenience init(_ saved: Saved) throws(ServerFault) {
        self.init(saved.state)
        guard (0...SubscriptionTable.mostFields).contains(state.fieldCount),
            saved.rows.allSatisfy({ $0 == nil || $0?.count == saved.state.fieldCount })
        else { throw .unusable("a saved row has the wrong number of fields") }
        items = zip(saved.rows, saved.patchedFields).map { Item(row: $0.map { FieldRow($0) }, patchedFields: Set($1)) }
    }

    var saved: Saved {
        Saved(state: state, rows: items.map { $0.row?.values }, patchedFields: items.map { $0.patchedFields.sorted() })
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
