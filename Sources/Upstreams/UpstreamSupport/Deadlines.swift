import UpstreamAPI

/// The deadlines of many things, each of which may end before its time.
@usableFromInline struct Deadlines<Key: Hashable & Comparable> {
    @usableFromInline struct Ticket: Comparable {
        @usableFromInline let deadline: Instant
        @usableFromInline let key: Key

        @inlinable static func < (left: Ticket, right: Ticket) -> Bool {
            left.deadline == right.deadline ? left.key < right.key : left.deadline < right.deadline
        }
    }

    /// Stored, since the core reads it in every turn of the loop.
    private(set) var earliest: Instant?
    private var current: [Key: Instant] = [:]
    /// A heap cannot remove from its middle, so it may hold outdated tickets, though never at its top.
    private var heap = Heap<Ticket>()

    mutating func set(_ deadline: Instant?, for key: Key) {
        current[key] = deadline
        if let deadline { heap.insert(Ticket(deadline: deadline, key: key)) }
        while let ticket = heap.first, current[ticket.key] != ticket.deadline { heap.removeFirst() }
        if heap.count > 2 * current.count + 64 { heap = heap.filter { current[$0.key] == $0.deadline } }
        earliest = heap.first?.deadline
    }

    /// Returns the keys in ascending order.
    mutating func removeExpired(at now: Instant) -> [Key] {
        var keys: [Key] = []
        while let ticket = heap.first, ticket.deadline <= now {
            keys.append(ticket.key)
            set(nil, for: ticket.key)
        }
        return keys.sorted()
    }
}
