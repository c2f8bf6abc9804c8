import UpstreamAPI

/// Sends that wait their turn: in order for each app, taking turns between apps, and each until its deadline.
/// The core bounds how many there can be.
public struct SendQueue<Payload> {
    public struct Entry {
        public let client: ClientID
        public let deadline: Instant?
        public var payload: Payload
    }

    private struct Ticket: Comparable {
        let deadline: Instant
        let number: Int

        static func < (left: Ticket, right: Ticket) -> Bool {
            (left.deadline, left.number) < (right.deadline, right.number)
        }
    }

    private var entries: [Int: Entry] = [:]
    /// Lines and deadlines may still name entries that have left; those are skipped when they come up.
    private var lines: [ClientID: Deque<Int>] = [:]
    private var turns = Deque<ClientID>()
    private var deadlines = Heap<Ticket>()
    private var lastNumber = 0

    public init() {}

    public var count: Int { entries.count }
    public var isEmpty: Bool { entries.isEmpty }
    /// When `removeExpired` next has something to do.
    public var deadline: Instant? { deadlines.first?.deadline }

    public mutating func append(_ payload: Payload, from client: ClientID, deadline: Instant?) {
        lastNumber += 1
        entries[lastNumber] = Entry(client: client, deadline: deadline, payload: payload)
        if lines[client] == nil { turns.append(client) }
        lines[client, default: Deque()].append(lastNumber)
        if let deadline { deadlines.insert(Ticket(deadline: deadline, number: lastNumber)) }
    }

    /// Takes the first send of the next app whose first send `isReady`. Call `removeExpired` before.
    public mutating func next(where isReady: (Payload) -> Bool = { _ in true }) -> Entry? {
        for _ in 0..<turns.count {
            guard let client = turns.popFirst(), let number = lines[client]?.first, let entry = entries[number] else {
                continue
            }
            turns.append(client)
            if isReady(entry.payload) { return remove([number]).first }
        }
        return nil
    }

    public mutating func removeExpired(at now: Instant) -> [Entry] {
        var numbers: [Int] = []
        while let ticket = deadlines.first, ticket.deadline <= now {
            deadlines.removeFirst()
            numbers.append(ticket.number)
        }
        return remove(numbers.sorted())
    }

    /// Removes the sends that match, oldest first.
    public mutating func removeAll(where matches: (Entry) -> Bool = { _ in true }) -> [Entry] {
        remove(entries.filter { matches($0.value) }.keys.sorted())
    }

    /// Whether any waiting send matches.
    public func contains(where matches: (Payload) -> Bool) -> Bool { entries.values.contains { matches($0.payload) } }

    private mutating func remove(_ numbers: [Int]) -> [Entry] {
        guard !numbers.isEmpty else { return [] }
        let removed = numbers.compactMap { entries.removeValue(forKey: $0) }
        var emptied: Set<ClientID> = []
        for client in removed.map(\.client) {
            while let number = lines[client]?.first, entries[number] == nil { lines[client]?.popFirst() }
            if lines[client]?.isEmpty == true {
                lines[client] = nil
                emptied.insert(client)
            }
        }
        if emptied.count == 1, let last = turns.last, emptied.contains(last) {
            turns.popLast()
        } else if !emptied.isEmpty {
            turns = Deque(turns.filter { !emptied.contains($0) })
        }
        while let ticket = deadlines.first, entries[ticket.number] == nil { deadlines.removeFirst() }
        if deadlines.count > 2 * entries.count + 64 { deadlines = deadlines.filter { entries[$0.number] != nil } }
        return removed
    }
}
