/// Records what one feed has delivered, to tell which messages of history it has missed.
struct DeliveryRecord: Codable {
    struct Mark: Codable {
        var id: String
        var timestamp: Int?
    }

    struct Repair {
        /// Oldest first.
        var missed: [Message] = []
        /// Whether `missed` is known to be all that followed the last delivered message.
        var isProven = false
        /// Messages from before the last delivered one, which can no longer be put in order.
        var lostEarlier = 0
    }

    /// Ably drops a repeated id for this many milliseconds; after that it names a new message.
    private static let idLifetime = 120_000

    /// The last delivered message that history should hold, or else the last one before the feed began.
    var anchor: Mark?
    /// Messages up to this time are not owed: they came before the feed, or a gap has told of them.
    var settledUntil: Int
    private var delivered = RecentValues<Int>(capacity: 2000)

    init(beginningAt time: Int) { settledUntil = time }

    func hasDelivered(_ message: Message) -> Bool {
        message.identity.flatMap { delivered[$0] }.map { Self.isRepeat(message, ofOneAt: $0) } ?? false
    }

    /// With `unlessDelivered`, a repeat changes nothing and gives false.
    @discardableResult mutating func note(_ message: Message, unlessDelivered: Bool = false) -> Bool {
        if let identity = message.identity {
            let isNew = delivered.remember(message.timestamp ?? 0, as: identity) {
                !unlessDelivered || !Self.isRepeat(message, ofOneAt: $0)
            }
            guard isNew else { return false }
        }
        if message.isStored, let id = message.id { anchor = Mark(id: id, timestamp: message.timestamp) }
        return true
    }

    private static func isRepeat(_ message: Message, ofOneAt earlier: Int) -> Bool {
        guard let timestamp = message.timestamp, earlier != 0 else { return true }
        return (timestamp &- earlier).magnitude < idLifetime
    }

    /// Returns the test for the last message that a backward walk through history needs.
    func endOfSearch(for gap: SuspectedGap) -> (Message) -> Bool {
        let floor = (anchor?.timestamp ?? settledUntil) &- gap.span
        return { $0.timestamp ?? .max < floor }
    }

    func repair(_ gap: SuspectedGap, from history: HistoryWalk.Outcome) -> Repair {
        let messages = history.messages
        guard let anchor, let position = messages.firstIndex(where: { $0.id == anchor.id }) else {
            let floor = anchor?.timestamp ?? settledUntil
            return Repair(missed: messages.filter { $0.timestamp ?? .min >= floor }.reversed())
        }
        // An edit takes its original's place in history, however old.
        let isEditable = messages[position].isEditable == true
        let floor = max(settledUntil, (anchor.timestamp ?? 0) &- gap.span)
        return Repair(
            missed: messages[..<position].reversed(), isProven: history.isComplete && !isEditable,
            lostEarlier: messages[position...].count { $0.timestamp ?? .min > floor && !hasDelivered($0) })
    }
}
