import UpstreamAPI

/// The deadlines of many things, each of which may end before its time.
struct Deadlines<Key: Hashable & Comparable> {
    private struct Ticket: Comparable {
        let deadline: Instant
        let key: Key

        static func < (left: Ticket, right: Ticket) -> Bool { (left.deadline, left.key) < (right.deadline, right.key) }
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
