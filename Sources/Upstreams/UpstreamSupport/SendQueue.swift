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
        public let deadline: Instant?
        public var payload: Payload
        /// Set by `SendTracker`.
        public internal(set) var isWritten = false
        fileprivate let size: Int
    }

    /// The sum of the entries' sizes. Every entry leaves through `remove`, which gives its size back.
    public private(set) var size = 0
    private var entries: [Int: Entry] = [:]
    /// A line may still name entries that have left; those are skipped when they come up.
    private var lines: [Lane: Deque<Int>] = [:]
    private var turns = Deque<Lane>()
    private var deadlines = Deadlines<Int>()
    private var lastNumber = 0

    public init() {}

    public var count: Int { entries.count }
    /// When `removeExpired` next has something to do.
    public var deadline: Instant? { deadlines.earliest }

    public mutating func append(_ payload: Payload, size: Int = 0, in lane: Lane, deadline: Instant?) {
        lastNumber += 1
        entries[lastNumber] = Entry(lane: lane, deadline: deadline, payload: payload, size: size)
        self.size += size
        if lines[lane] == nil { turns.append(lane) }
        lines[lane, default: Deque()].append(lastNumber)
        deadlines.set(deadline, for: lastNumber)
    }

    /// Takes the first send of the next lane whose first send `isReady`. Call `removeExpired` before.
    public mutating func next(where isReady: (Payload) -> Bool) -> Entry? {
        for _ in 0..<turns.count {
            guard let lane = turns.popFirst(), let number = lines[lane]?.first, let entry = entries[number] else {
                continue
            }
            turns.append(lane)
            if isReady(entry.payload) { return remove([number]).first }
        }
        return nil
    }

    public mutating func removeExpired(at now: Instant) -> [Entry] {
        remove(deadlines.removeExpired(at: now))
    }

    /// Removes the sends that match, oldest first.
    public mutating func removeAll(where matches: (Entry) -> Bool = { _ in true }) -> [Entry] {
        remove(entries.filter { matches($0.value) }.keys.sorted())
    }

    private mutating func remove(_ numbers: [Int]) -> [Entry] {
        guard !numbers.isEmpty else { return [] }
        let removed = numbers.compactMap { entries.removeValue(forKey: $0) }
        size -= removed.reduce(0) { $0 + $1.size }
        var emptied: Set<Lane> = []
        for lane in removed.map(\.lane) {
            while let number = lines[lane]?.first, entries[number] == nil { lines[lane]?.popFirst() }
            if lines[lane]?.isEmpty == true {
                lines[lane] = nil
                emptied.insert(lane)
            }
        }
        if emptied.count == 1, let last = turns.last, emptied.contains(last) {
            turns.popLast()
        } else if !emptied.isEmpty {
            turns = Deque(turns.filter { !emptied.contains($0) })
        }
        for number in numbers { deadlines.set(nil, for: number) }
        return removed
    }
}
