import ProxyProtocol

/// One connection's requests and what has come for them, without I/O.
struct Wire {
    private struct Pending {
        var size: Int
        var answers: ArraySlice<Incoming.Answer> = []
    }

    var hasEnded = false
    private var events: ArraySlice<Result<Delivery, ClientError>> = []
    private var pending: [Int: Pending] = [:]
    private var lastID = 0

    mutating func begin(_ request: JSONObject) -> (id: Int, line: [UInt8]) {
        lastID += 1
        let line = JSON.object(["id": JSON(lastID)] + request).bytes + [UInt8(ascii: "\n")]
        pending[lastID] = Pending(size: line.count)
        return (lastID, line)
    }

    mutating func forget(_ id: Int) { pending[id] = nil }
    mutating func takeAnswer(to id: Int) -> Incoming.Answer? { pending[id]?.answers.popFirst() }
    mutating func takeEvent() -> Result<Delivery, ClientError>? { events.popFirst() }

    mutating func received(_ line: Line) {
        guard !hasEnded else { return }
        switch try? Incoming(line) {
        case .event(let event, let line): events.append(.success(Delivery(event: event, line: line)))
        case .subscriptionFailed(let error): events.append(.failure(error))
        case .answer(let answer):
            guard let id = answer.id else { return refusedUnread(answer) }
            pending[id]?.answers.append(answer)
        case nil:
            events.append(
                .failure(ClientError(.unsupported, "cannot read the daemon's line \(line.description.quoted)")))
            hasEnded = true
        }
    }

    /// A line that the daemon could not read is refused without an id. Never blame a request that went through.
    private mutating func refusedUnread(_ refusal: Incoming.Answer) {
        let waiting = pending.filter { $0.value.answers.isEmpty }
        guard waiting.count == 1 || ClientError(in: refusal.line).code == .tooLarge,
            let longest = waiting.max(by: { ($0.value.size, $1.key) < ($1.value.size, $0.key) })
        else {
            hasEnded = true
            return
        }
        pending[longest.key]?.answers.append(refusal)
    }
}
