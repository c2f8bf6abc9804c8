import UpstreamAPI

/// What a request is for. There is at most one open request for each purpose.
enum Purpose: Hashable {
    case add(Int)
    case delete(Int)
    case reconfigure(Int)
    case constrain, forceRebind, push
    case message(OperationID)

    var requestName: RequestName { if case .message = self { .message } else { .control } }

    /// Whether a second copy does no harm while the first may still be under way.
    var isRepeatable: Bool {
        switch self {
        case .add, .delete, .reconfigure, .constrain: true
        case .forceRebind, .push, .message: false
        }
    }
}

/// The requests that have neither an answer nor an effect yet. Answers are not replayed after a cut, so these are
/// sent again, under new ids and in their first order.
struct RequestLedger {
    private struct Entry {
        var form: Form
        let order: Int
        var requestID: Int?
        /// The ids of earlier copies, whose answers may still come.
        var earlierIDs: [Int] = []
        var wasEverSent: Bool
    }

    private struct Unsent {
        private var control = Deque<(purpose: Purpose, order: Int)>()
        private var messages = Deque<(purpose: Purpose, order: Int)>()

        subscript(name: RequestName) -> Deque<(purpose: Purpose, order: Int)> {
            get { if case .message = name { messages } else { control } }
            _modify { if case .message = name { yield &messages } else { yield &control } }
        }
    }

    /// Ids are never used twice in a session, so a late answer cannot be taken for that of another request.
    var lastRequestID = 0
    private var entries: [Purpose: Entry] = [:]
    private var purposes: [Int: Purpose] = [:]
    /// The sending order. An entry that has been withdrawn meanwhile is skipped.
    private var unsent = Unsent()
    private var lastOrder = 0

    func isOpen(_ purpose: Purpose) -> Bool { entries[purpose] != nil }
    func isRepeatable(_ id: Int) -> Bool { purposes[id]?.isRepeatable == true }
    func wasEverSent(_ purpose: Purpose) -> Bool { entries[purpose]?.wasEverSent ?? true }

    mutating func submit(_ purpose: Purpose, _ form: Form, wasEverSent: Bool = false) {
        withdraw(purpose)
        lastOrder += 1
        entries[purpose] = Entry(form: form, order: lastOrder, wasEverSent: wasEverSent)
        unsent[purpose.requestName].append((purpose, lastOrder))
    }

    /// Forgets a request that has had its effect or is no longer wanted.
    mutating func withdraw(_ purpose: Purpose) {
        guard let entry = entries.removeValue(forKey: purpose) else { return }
        if let id = entry.requestID { purposes[id] = nil }
        for id in entry.earlierIDs { purposes[id] = nil }
    }

    /// Changes a request for whenever it is next sent.
    mutating func amend(_ purpose: Purpose, _ change: (inout Form) -> Void) {
        guard var form = entries[purpose]?.form else { return }
        change(&form)
        entries[purpose]?.form = form
    }

    /// Closes the request with that id, if it is open.
    mutating func answered(_ id: Int) -> Purpose? {
        guard let purpose = purposes[id] else { return nil }
        withdraw(purpose)
        return purpose
    }

    /// The size of the next request of that kind.
    mutating func nextSize(_ name: RequestName) -> Int? {
        while let (purpose, order) = unsent[name].first {
            if let entry = entries[purpose], entry.order == order, entry.requestID == nil { return entry.form.size }
            unsent[name].popFirst()
        }
        return nil
    }

    /// Gives the next request of that kind an id, and returns its parameters.
    mutating func takeNext(_ name: RequestName) -> (id: Int, purpose: Purpose, form: Form)? {
        nextSize(name) == nil ? nil : (unsent[name].popFirst()?.purpose).flatMap { take($0) }
    }

    /// Like `takeNext`, for one request out of its turn.
    mutating func take(_ purpose: Purpose) -> (id: Int, purpose: Purpose, form: Form)? {
        guard let index = entries.index(forKey: purpose), entries.values[index].requestID == nil else { return nil }
        // The server reads ids as text; they start again only long after the early ones were answered.
        lastRequestID = lastRequestID % (Int(Int32.max) - 1) + 1
        entries.values[index].requestID = lastRequestID
        entries.values[index].wasEverSent = true
        purposes[lastRequestID] = purpose
        return (lastRequestID, purpose, entries.values[index].form.numbered(lastRequestID))
    }

    /// Queues again those of `ids` that are still open, or all that were sent. Returns what they are for.
    @discardableResult mutating func requeue(_ ids: [Int]? = nil) -> [Purpose] {
        let cut = (ids ?? purposes.keys.sorted()).compactMap { purposes.removeValue(forKey: $0) }
        guard !cut.isEmpty else { return [] }
        for purpose in cut { entries[purpose]?.requestID = nil }
        queueUnsent()
        return cut
    }

    /// Queues another copy of each repeatable request that has no answer.
    mutating func repeatUnanswered() {
        for (id, purpose) in purposes where purpose.isRepeatable && entries[purpose]?.requestID == id {
            entries[purpose]?.earlierIDs.append(id)
            entries[purpose]?.requestID = nil
        }
        queueUnsent()
    }

    private mutating func queueUnsent() {
        unsent = Unsent()
        for (purpose, entry) in entries.filter({ $0.value.requestID == nil }).sorted(by: { $0.1.order < $1.1.order }) {
            unsent[purpose.requestName].append((purpose, entry.order))
        }
    }
}
