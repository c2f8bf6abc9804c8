import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Sends apps' messages, and gives each exactly one outcome.
///
/// A message waits without a number until it can leave, so that one which times out there leaves no hole. Once it
/// has left it is sent again only within the same session, where the server drops duplicates by number.
final class MessageDesk {
    private struct Flight {
        let client: ClientID
        /// Nil for fire and forget.
        let position: Sequences.Position?
    }

    private struct Expiry: Comparable {
        let deadline: Instant
        let operation: OperationID

        static func < (left: Expiry, right: Expiry) -> Bool {
            (left.deadline, left.operation) < (right.deadline, right.operation)
        }
    }

    var sequences = Sequences()
    private let connection: Connection
    private let requests: RequestChannel
    private let context: any UpstreamContext
    private var waiting = SendQueue<Message>()
    private var flights: [OperationID: Flight] = [:]
    private var operations: [Sequences.Position: OperationID] = [:]
    /// May still name flights that are over; those are skipped.
    private var expiries = Heap<Expiry>()
    private var openCounts: [ClientID: Int] = [:]
    private var departed: Set<ClientID> = []

    init(connection: Connection, requests: RequestChannel) {
        self.connection = connection
        self.requests = requests
        context = connection.context
    }

    private var server: String { connection.serverName }

    var heldResources: [String: Int] {
        [
            "sends": waiting.count + flights.count, "numbered sends": operations.count,
            "apps with sends": openCounts.count + departed.count, "sequence names": sequences.namesInUse,
        ]
    }

    func send(_ message: Message, isServerWaking: Bool) {
        let waits = message.waitsForConnection ?? isServerWaking
        var message = message
        message.waitsForConnection = waits
        openCounts[message.client, default: 0] += 1
        if connection.session != nil, message.size > requests.largestForm {
            abort(message, requests.tooLarge("the message", size: message.size))
        } else if var error = connection.unavailability, !waits || error.code == .sessionLimit {
            if error.code == .notConnected { error.message += "; try again later, or send with \"queue\":true" }
            abort(message, error)
        } else {
            waiting.append(message, from: message.client, deadline: message.deadline)
        }
    }

    func submitNext(upTo size: Int, overWebSocket: Bool) -> Bool {
        let largest = requests.largestForm
        while let message = waiting.next(where: { $0.size <= size || $0.size > largest })?.payload {
            guard message.size <= largest else {
                abort(message, requests.tooLarge("the message", size: message.size))
                continue
            }
            let position = message.isFireAndForget ? nil : sequences.next(in: message.sequence, of: message.client)
            flights[message.operation] = Flight(client: message.client, position: position)
            if let position { operations[position] = message.operation }
            expiries.insert(Expiry(deadline: message.deadline, operation: message.operation))
            var form = message.form(at: position, overWebSocket: overWebSocket)
            if let position, sequences.followsHole(position) { Message.skipMissing(&form) }
            requests.ledger.submit(.message(message.operation), form)
            return true
        }
        return false
    }

    func clientLeft(_ client: ClientID) {
        if openCounts[client] == nil {
            sequences.release(client)
        } else {
            departed.insert(client)
        }
    }

    // MARK: Outcomes

    /// The message has been written to a WebSocket, or accepted over HTTP: all that fire and forget waits for.
    func delivered(_ operation: OperationID) {
        if let flight = flights[operation], flight.position == nil { land(operation, ["acknowledged": false]) }
    }

    func wasCut(_ operation: OperationID) {
        // With no number, the server could not tell a second copy from a new message.
        if let flight = flights[operation], flight.position == nil { giveUp(operation, "the request failed") }
    }

    func request(_ operation: OperationID, wasAnswered fault: ServerFault?) {
        guard let fault else { return delivered(operation) }
        guard let flight = flights[operation], !fault.meansDuplicateMessage else { return }
        if let position = flight.position {
            noteHole(at: position)
            sequences.skipped(position)
        }
        land(operation, .failed, fault.requestError(server: server, what: "the message"))
    }

    func processed(_ position: Sequences.Position, response: String) {
        sequences.settled(position)
        guard let operation = operations[position] else { return }
        land(operation, ["outcome": .string(Outcome.processed.rawValue), "response": .string(response)])
    }

    func failed(_ position: Sequences.Position, _ fault: ServerFault) {
        // The first copy is being processed, and its outcome is still to come.
        guard !fault.meansDuplicateMessage else { return }
        sequences.settled(position)
        var failed = operations[position].map { [$0] } ?? []
        // The text of error 39 counts the messages that were skipped, up to this one.
        if fault.code == 39, let count = Int(fault.text), count > 1 {
            failed = operations.filter {
                $0.key.sequence == position.sequence && (0..<count).contains(position.number - $0.key.number)
            }.values.sorted()
        }
        let error = fault.requestError(server: server, what: "the message")
        for operation in failed { land(operation, Outcome(failure: fault), error) }
    }

    /// Messages that wait for a connection stay.
    func sessionEnded() {
        abortAll("the session ended") { $0.waitsForConnection != true }
        sequences = Sequences()
    }

    func abortAll(_ cause: String, where matches: (Message) -> Bool = { _ in true }) {
        for operation in flights.keys.sorted() { giveUp(operation, cause) }
        let error = ProxyError(.notConnected, "\(cause) before the message was sent to \(server); it never will be")
        for entry in waiting.removeAll(where: { matches($0.payload) }) { abort(entry.payload, error) }
    }

    var deadline: Instant? { earlier(waiting.deadline, expiries.first?.deadline) }

    func wake() {
        for entry in waiting.removeExpired(at: context.now) {
            let message = "the message could not be sent to \(server) within its timeout, and never will be"
            abort(entry.payload, ProxyError(.timeout, message))
        }
        while let expiry = expiries.first, expiry.deadline <= context.now {
            expiries.removeFirst()
            giveUp(expiry.operation, "its timeout passed")
        }
    }

    private func giveUp(_ operation: OperationID, _ cause: String) {
        let message =
            "the message was sent, and \(cause) before \(server) answered; it may have been processed, "
            + "so check before sending it again"
        flights[operation]?.position.map(noteHole)
        land(operation, .aborted, ProxyError(.outcomeUnknown, message))
    }

    /// The message will not be sent again, so the next of its sequence must not wait for it.
    private func noteHole(at position: Sequences.Position) {
        guard position.sequence != Sequences.unordered else { return }
        sequences.gaveUp(position)
        let next = Sequences.Position(sequence: position.sequence, number: position.number + 1)
        if let operation = operations[next] { requests.ledger.amend(.message(operation), Message.skipMissing) }
    }

    private func abort(_ message: Message, _ error: ProxyError) {
        reply(message.operation, of: message.client, ["outcome": .string(Outcome.aborted.rawValue)], error)
    }

    private func land(_ operation: OperationID, _ outcome: Outcome, _ error: ProxyError) {
        land(operation, ["outcome": .string(outcome.rawValue)], error: error)
    }

    private func land(_ operation: OperationID, _ members: JSONObject, error: ProxyError? = nil) {
        guard let flight = flights.removeValue(forKey: operation) else { return }
        if let position = flight.position { operations[position] = nil }
        requests.ledger.withdraw(.message(operation))
        while let expiry = expiries.first, flights[expiry.operation] == nil { expiries.removeFirst() }
        if expiries.count > 2 * flights.count + 64 { expiries = expiries.filter { flights[$0.operation] != nil } }
        reply(operation, of: flight.client, members, error)
    }

    private func reply(_ operation: OperationID, of client: ClientID, _ members: JSONObject, _ error: ProxyError?) {
        context.log(.debug, .actions, "a message of app \(client) is \(members["outcome"]?.string ?? "sent")")
        context.report(.reply(operation, members: members, error: error))
        openCounts[client]? -= 1
        guard openCounts[client] == 0 else { return }
        openCounts[client] = nil
        if departed.remove(client) != nil || sequences.count(of: client) > Sequences.keptPerApp {
            sequences.release(client)
        }
    }
}
