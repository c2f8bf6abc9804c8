import ProxyProtocol

/// One connection's requests and what has come for them, without I/O.
struct Wire: ~Copyable {
    private struct Pending {
        var size: Int
        var answers: ArraySlice<Incoming.Answer> = []
    }

    var hasEnded = false
    var keepsEvents = true
    private var scanner = JSONScanner()
    private var events: [Result<Delivery, ClientError>] = []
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

    /// All that have come, or nil if none has.
    mutating func takeEvents() -> [Result<Delivery, ClientError>]? {
        defer { events = [] }
        return events.isEmpty ? nil : events
    }

    mutating func received(_ line: JSONView.Bytes) {
        guard !hasEnded else { return }
        switch try? scanner.scan(line, Incoming.init) {
        case .event(let event, let line): if keepsEvents { events.append(.success(Delivery(event: event, line: line))) }
        case .subscriptionFailed(let error): events.append(.failure(error))
        case .answer(let answer):
            guard let id = answer.id else { return refusedUnread(answer) }
            pending[id]?.answers.append(answer)
        case nil:
            let text = String(decoding: line, as: UTF8.self)
            events.append(.failure(ClientError(.unsupported, "cannot read the daemon's line \(text.quoted)")))
            hasEnded = true
        }
    }

    private mutating func refusedUnread(_ refusal: Incoming.Answer) {
        let sizes = pending.filter { $0.value.answers.isEmpty }.mapValues(\.size)
        if let id = UnreadRequest.id(refusedWith: ClientError(in: refusal.line).code, among: sizes) {
            pending[id]?.answers.append(refusal)
        } else {
            hasEnded = true
        }
    }
}
