import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Sends apps' messages, and gives each exactly one outcome.
///
/// A message waits without a number until it can leave, so that one which times out there leaves no hole. Once it
/// has left it is sent again only within the same session, where the server drops duplicates by number.
final class MessageSender {
    private typealias Tracker = SendTracker<Message, OperationID>

    var sequences = Sequences()
    private let connection: Connection
    private let requests: RequestChannel
    private let context: any UpstreamContext
    private let tracker = Tracker()
    /// The written messages that await their outcome, by the position that the server names.
    private var operations: [Sequences.Position: OperationID] = [:]
    /// Apps that have left, whose sequences are released after their last message.
    private var departed: Set<ClientID> = []

    init(connection: Connection, requests: RequestChannel) {
        self.connection = connection
        self.requests = requests
        context = connection.context
        tracker.onSettled = { [unowned self] in settled($0.payload, $1) }
    }

    private var server: String { connection.serverName }

    var heldResources: [String: Int] {
        let own = [
            "numbered sends": operations.count, "departed apps": departed.count, "sequence names": sequences.namesInUse,
        ]
        return tracker.heldResources.merging(own, uniquingKeysWith: +)
    }

    func send(_ message: Message, isServerWaking: Bool) {
        let waits = message.waitsForConnection ?? isServerWaking
        var message = message
        message.waitsForConnection = waits
        if message.size > requests.largestForm, connection.session != nil {
            reply(to: message, Outcome.aborted.members, requests.tooLarge("the message", size: message.size))
        } else if var error = connection.unavailability, !waits || error.code == .sessionLimit {
            if error.code == .notConnected { error.message += "; try again later, or send with \"queue\":true" }
            reply(to: message, Outcome.aborted.members, error)
        } else {
            tracker.add(message, in: .app(message.client), deadline: message.deadline)
        }
    }

    /// Hands the ledger the next message that fits in `size`. Returns false if there is none.
    func submitNext(upTo size: Int, overWebSocket: Bool) -> Bool {
        guard tracker.waitingCount > 0 else { return false }
        let largest = requests.largestForm
        let isDue = { (message: Message) in message.size <= size || message.size > largest }
        var isSubmitted = false
        func write(_ send: inout Tracker.Send) throws(ProxyError) -> Tracker.Writing {
            guard send.payload.size <= largest else { throw requests.tooLarge("the message", size: send.payload.size) }
            submit(&send.payload, overWebSocket: overWebSocket)
            isSubmitted = true
            return .awaitsAnswer(send.payload.operation)
        }
        while !isSubmitted, tracker.writeNext(where: isDue, write) {}
        return isSubmitted
    }

    private func submit(_ message: inout Message, overWebSocket: Bool) {
        if !message.isFireAndForget { message.position = sequences.next(in: message.sequence, of: message.client) }
        var form = message.takeForm(overWebSocket: overWebSocket)
        if let position = message.position {
            operations[position] = message.operation
            if sequences.followsHole(position) { Message.skipMissing(&form) }
        }
        requests.ledger.submit(.message(message.operation), form)
    }

    func clientLeft(_ client: ClientID) {
        if tracker.hasSends(in: .app(client)) { departed.insert(client) } else { sequences.release(client) }
    }

    // MARK: Outcomes

    /// The message has been written to a WebSocket, or accepted over HTTP: all that fire and forget waits for.
    func delivered(_ operation: OperationID) {
        if tracker[operation]?.isFireAndForget == true { tracker.answer(operation, with: ["acknowledged": false]) }
    }

    func wasCut(_ operation: OperationID) {
        // Fire and forget is not resent: without a number, the server could not tell a copy from a new message.
        guard tracker[operation]?.isFireAndForget == true else { return }
        tracker.giveUp(operation, because: ProxyError(.notConnected, "the request failed"))
    }

    func request(_ operation: OperationID, wasAnswered fault: ServerFault?) {
        guard let fault else { return delivered(operation) }
        guard let message = tracker[operation], !fault.meansDuplicateMessage else { return }
        if let position = message.position {
            noteHole(at: position)
            sequences.skipped(position)
        }
        let error = fault.requestError(server: server, what: "the message")
        tracker.answer(operation, with: Outcome.failed.members, error: error)
    }

    func processed(_ position: Sequences.Position, response: String) {
        sequences.settled(position)
        guard let operation = operations[position] else { return }
        tracker.answer(operation, with: Outcome.processed.members.adding("response", .string(response)))
    }

    func failed(_ position: Sequences.Position, _ fault: ServerFault) {
        // A duplicate's error means that the first copy is being processed, and its outcome is still to come.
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
        for operation in failed { tracker.answer(operation, with: Outcome(failure: fault).members, error: error) }
    }

    /// Aborts every message but the unwritten ones that wait for a connection.
    func sessionEnded() {
        abortAll("the session ended") { $0.waitsForConnection != true }
        sequences = Sequences()
    }

    func abortAll(_ cause: String, where matches: (Message) -> Bool = { _ in true }) {
        tracker.giveUpAll(because: ProxyError(.notConnected, cause)) { $0.isWritten || matches($0.payload) }
    }

    func withdraw(_ operations: Set<OperationID>, _ error: ProxyError) {
        tracker.giveUpAll(because: error) { !$0.isWritten && operations.contains($0.payload.operation) }
    }

    var deadline: Instant? { tracker.deadline }

    func wake() { tracker.expire(at: context.now) }

    /// The message will not be sent again, so the next of its sequence must not wait for it.
    private func noteHole(at position: Sequences.Position) {
        guard position.sequence != Sequences.unordered else { return }
        sequences.gaveUp(position)
        let next = Sequences.Position(sequence: position.sequence, number: position.number + 1)
        if let operation = operations[next] { requests.ledger.amend(.message(operation), Message.skipMissing) }
    }

    private func settled(_ message: Message, _ outcome: SendOutcome) {
        if let position = message.position { operations[position] = nil }
        requests.ledger.withdraw(.message(message.operation))
        switch outcome {
        case .answered(let members, let error): reply(to: message, members, error)
        case .neverSent(var error):
            if error == SendOutcome.timeout {
                error.message = "the message could not be sent to \(server) within its timeout, and never will be"
            } else if error.code == .notConnected {
                error.message += " before the message was sent to \(server); it never will be"
            }
            reply(to: message, Outcome.aborted.members, error)
        case .unknown(let cause):
            message.position.map(noteHole)
            let text =
                "the message was sent, and \(cause.message) before \(server) answered; it may have been processed, "
                + "so check before sending it again"
            reply(to: message, Outcome.aborted.members, ProxyError(.outcomeUnknown, text))
        }
    }

    private func reply(to message: Message, _ members: JSONObject, _ error: ProxyError?) {
        let client = message.client
        context.log(.debug, .actions, "a message of app \(client) is \(members["outcome"]?.string ?? "sent")")
        context.report(.reply(message.operation, members: members, error: error))
        guard !tracker.hasSends(in: .app(client)) else { return }
        if departed.remove(client) != nil || sequences.count(of: client) > Sequences.keptPerApp {
            sequences.release(client)
        }
    }
}
