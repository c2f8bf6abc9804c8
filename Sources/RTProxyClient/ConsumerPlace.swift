import ProxyProtocol

/// What a consumer's handler has had, and how much of it the daemon has on disk, without I/O.
///
/// A new connection starts after the last ack, and so may repeat events. Cursors are opaque and cannot be compared,
/// so those that could come again are kept.
package struct ConsumerPlace {
    /// The cursors that were handled, in order, from the last one that the daemon has confirmed.
    private var handled: [String] = []
    private var toConfirm: String?
    private var confirmed: String?
    /// The cursors of `handled` while a new connection may still be repeating them.
    private var repeatable: Set<String> = []
    /// The snapshot at a starting place is many lines with one cursor, told apart by what they are about.
    private var subjectsAtStart: Set<Subject>?
    private var isAtStart = true
    /// The cursor for the next ack.
    package var unsent: String?

    package var isConfirmed: Bool { toConfirm == confirmed }
    var unconfirmedCount: Int { handled.count }

    package init() {}

    package mutating func connected() {
        (repeatable, isAtStart, unsent) = (Set(handled), true, isConfirmed ? nil : toConfirm)
    }

    /// False for a line that the handler has had. States are told again, since it heard `stale` meanwhile.
    package mutating func isNew(_ delivery: Delivery) -> Bool {
        guard !repeatable.isEmpty, !delivery.isState, !delivery.isEnd, let cursor = delivery.cursor else { return true }
        guard repeatable.contains(cursor) else {
            if delivery.isData { repeatable = [] }
            return true
        }
        guard cursor == handled.last else { return false }
        guard let subjectsAtStart else { return Subject(delivery) == .gap && cursor != toConfirm }
        return !subjectsAtStart.contains(Subject(delivery))
    }

    package mutating func wasHandled(_ delivery: Delivery) {
        guard let cursor = delivery.cursor else { return }
        if cursor != handled.last, !repeatable.contains(cursor) {
            handled.append(cursor)
            subjectsAtStart = isAtStart ? [] : nil
        }
        isAtStart = false
        // A state needs no ack, and one would also cover a gap that follows with the same cursor.
        guard cursor == handled.last, !delivery.isState else { return }
        if cursor != toConfirm { (toConfirm, unsent) = (cursor, cursor) }
        if case .gap(_, let reason) = delivery.event, reason == .expired || reason == .disk { subjectsAtStart = [] }
        guard subjectsAtStart != nil, case let subject = Subject(delivery) else { return }
        subjectsAtStart?.insert(subject)
        // Rows that are not handed out again must not be cleared.
        if case .row(let item, _) = subject { subjectsAtStart?.insert(.clear(item: item)) }
    }

    package mutating func wasConfirmed(_ cursor: String) {
        guard let index = handled.firstIndex(of: cursor) else { return }
        handled.removeFirst(index)
        confirmed = cursor
    }
}

/// What a line is about. A channel's members count as the rows of no item.
private enum Subject: Hashable {
    case row(item: ExactString?, key: ExactString?)
    case clear(item: ExactString?)
    case snapshotEnd(item: ExactString)
    case gap, other

    init(_ delivery: Delivery) {
        switch delivery.event {
        case .update(let update): self = .row(item: ExactString(update.item), key: update.key.map { ExactString($0) })
        case .presence(let presence):
            let names = ["member", "connectionId", "sessionId"].map { presence.line[$0] ?? .null }
            self = .row(item: nil, key: ExactString(JSON.array(names).text))
        case .snapshotClear(let item): self = .clear(item: ExactString(item))
        case .presenceClear: self = .clear(item: nil)
        case .snapshotEnd(let item): self = .snapshotEnd(item: ExactString(item))
        case .gap: self = .gap
        default: self = .other
        }
    }
}

extension Delivery {
    fileprivate var isState: Bool { if case .subscription = event { true } else { false } }

    fileprivate var isData: Bool {
        switch event {
        case .update, .message, .presence: true
        default: false
        }
    }
}
