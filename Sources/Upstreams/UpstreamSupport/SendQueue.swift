import ProxyProtocol
import UpstreamAPI

/// A line of sends that keep their order.
public enum Lane: Hashable, Sendable {
    case app(ClientID)
    /// What belongs to no app, or must not wait behind an app's sends.
    case upstream
    /// The presence changes of all apps on one channel, so that no enter overtakes another app's leave.
    case presence(channel: ExactString)
}

/// Sends that wait their turn: in order within each lane, taking turns between lanes, and each until its deadline.
/// The core bounds how many there can be.
public struct SendQueue<Payload> {
    public struct Entry {
        public let lane: Lane
        /// It may be changed as the send is written.
        public var deadline: Instant?
        public var payload: Payload
        /// Set by `SendTracker`.
        public internal(set) var isWritten = false
        fileprivate let size: Int
    }

    /// The sum of the entries' sizes.
    public private(set) var size = 0
    /// Most sends find the queue empty and leave at once. Such a one is in none of the tables below.
    private var lone: Entry?
    /// Apart from `lone`, so that the frequent look at it copies no entry.
    private var loneDeadline: Instant?
    private var entries: [Int: Entry] = [:]
    /// A line may still name entries that have left; those are skipped when they come up.
    private var lines: [Lane: Deque<Int>] = [:]
    private var turns = Deque<Lane>()
    private var deadlines = Deadlines<Int>()
    private var lastNumber = 0

    public init() {}

    public var count: Int { lone == nil ? entries.count : 1 }
    /// When `removeExpired` next has something to do.
    public var deadline: Instant? { lone == nil ? deadlines.earliest : loneDeadline }

    public mutating func append(_ payload: Payload, size: Int = 0, in lane: Lane, deadline: Instant?) {
        let entry = Entry(lane: lane, deadline: deadline, payload: payload, size: size)
        self.size += size
        guard count > 0 else {
            (lone, loneDeadline) = (entry, deadline)
            return
        }
        lineUpLone()
        lineUp(entry)
    }

    /// Takes the first send of the next lane whose first send `isReady`. Call `removeExpired` before.
    public mutating func next(where isReady: (Payload) -> Bool) -> Entry? {
        if let entry = lone {
            guard isReady(entry.payload) else { return nil }
            lone = nil
            size -= entry.size
            return entry
        }
        for _ in 0..<turns.count {
            guard let lane = turns.popFirst(), let number = lines[lane]?.first, let entry = entries[number] else {
                continue
            }
            turns.append(lane)
            guard isReady(entry.payload) else { continue }
            if remove(number, entry) { turns.popLast() }
            return entry
        }
        return nil
    }

    public mutating func removeExpired(at now: Instant) -> [Entry] {
        lineUpLone()
        return remove(deadlines.removeExpired(at: now))
    }

    /// Removes the sends that match, oldest first.
    public mutating func removeAll(where matches: (Entry) -> Bool = { _ in true }) -> [Entry] {
        lineUpLone()
        return remove(entries.filter { matches($0.value) }.keys.sorted())
    }

    private mutating func lineUpLone() {
        if let entry = lone.take() { lineUp(entry) }
    }

    private mutating func lineUp(_ entry: Entry) {
        lastNumber += 1
        entries[lastNumber] = entry
        if lines[entry.lane] == nil { turns.append(entry.lane) }
        lines[entry.lane, default: Deque()].append(lastNumber)
        deadlines.set(entry.deadline, for: lastNumber)
    }

    private mutating func remove(_ numbers: [Int]) -> [Entry] {
        guard !numbers.isEmpty else { return [] }
        var emptied: Set<Lane> = []
        let removed = numbers.compactMap { number -> Entry? in
            guard let entry = entries[number] else { return nil }
            if remove(number, entry) { emptied.insert(entry.lane) }
            return entry
        }
        if !emptied.isEmpty { turns = Deque(turns.filter { !emptied.contains($0) }) }
        return removed
    }

    /// Returns whether that has emptied the entry's lane, whose turn the caller must then take away.
    private mutating func remove(_ number: Int, _ entry: Entry) -> Bool {
        entries[number] = nil
        size -= entry.size
        if entry.deadline != nil { deadlines.set(nil, for: number) }
        guard var line = lines.removeValue(forKey: entry.lane) else { return false }
        while let first = line.first, first == number || entries[first] == nil { line.popFirst() }
        if !line.isEmpty { lines[entry.lane] = line }
        return line.isEmpty
    }
}
