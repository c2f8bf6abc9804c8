import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Requests that wait for the session, for their channel or RPC server, or for the send rate.
final class RequestQueue {
    struct Item {
        indirect enum Job {
            /// Something that the router does not answer.
            case post(Message)
            case call(Message, Calls.Call)
            /// A call that has been written.
            case awaitReply(sid: String)
            /// A durable send that has been written.
            case awaitReceipt
            case ping
            case listMembers(Destination)
        }

        var job: Job
        /// Nil for an exception that the daemon itself raises, and for a ping once `Probes` has it.
        var operation: OperationID?
        /// The session stays a member of this while the item waits.
        var destination: Destination?
        /// Whether it waits for a later session rather than fail with this one.
        var outlastsSession = false
        var isDurable = false

        var message: Message? {
            switch job {
            case .post(let message), .call(let message, _): message
            case .awaitReply, .awaitReceipt, .ping, .listMembers: nil
            }
        }

        /// The bytes of a call or a reply. The core counts those of sends.
        var callSize: Int {
            guard let message, message.kind != .publish else { return 0 }
            return message.payload.count + (message.subject?.utf8.count ?? 0)
        }
    }

    /// Only calls and durable sends await an answer, each under its operation.
    typealias Tracker = SendTracker<Item, OperationID>

    /// Bounds the exceptions that the daemon raises; the core bounds the apps' requests.
    private static let mostExceptions = 10_000
    private static let mostCallBytes = 16 << 20

    private let connection: Connection
    private let memberships: MembershipTable
    private let channels: Channels
    private let calls: Calls
    private let probes: Probes
    private let receipts: Receipts
    private var context: any UpstreamContext { connection.context }
    private var tracker: Tracker { calls.tracker }
    private var exceptionCount = 0
    private var waitingDurableCount = 0
    private var resumeAt: Instant?

    init(connection: Connection, memberships: MembershipTable, channels: Channels, calls: Calls, probes: Probes) {
        self.connection = connection
        self.memberships = memberships
        self.channels = channels
        self.calls = calls
        self.probes = probes
        receipts = Receipts(tracker: calls.tracker, probes: probes)
        tracker.onSettled = { [unowned self] in settled($0.payload, $1) }
    }

    var heldResources: [String: Int] {
        tracker.heldResources.merging(["exceptions": exceptionCount], uniquingKeysWith: +)
    }

    var deadline: Instant? { .earliest(tracker.deadline, resumeAt, receiptsDeadline) }
    private var receiptsDeadline: Instant? {
        receipts.deadline(whileMoreWait: resumeAt != nil && waitingDurableCount > 0)
    }

    func wake() {
        if let due = receiptsDeadline, due <= context.now { receipts.ask() }
    }

    func add(_ item: Item, in lane: Lane, timeout: Duration?) throws(ProxyError) {
        guard
            connection.isEstablished || item.outlastsSession || (item.destination == nil && connection.sessionID != nil)
        else {
            let advice = item.destination == nil ? "" : "; add \"queue\":true to wait for it"
            throw notSent(item, "there is no connection to \(connection.settings.common.name)\(advice)")
        }
        try checkSize(item)
        let own = if case .app(let client) = lane { context.openRequests(of: client) } else { (count: 1, size: 0) }
        let size = item.callSize
        guard
            size == 0
                || FairShare.admits(size, total: tracker.waitingSize, own: own.size - size, limit: Self.mostCallBytes)
        else {
            throw ProxyError(.limit, "16 MiB of calls and replies are waiting for maxSendRate; this one was not sent")
        }
        do {
            if let destination = item.destination { try memberships.hold(destination, own: own.count - 1) }
        } catch  where item.isDurable {
            // The channel is resting after a refusal that will pass, or there are too many just now.
            throw notSent(item, error.message)
        }
        if item.isDurable { waitingDurableCount += 1 }
        tracker.add(item, size: size, in: lane, deadline: timeout.map { context.now + $0 })
    }

    /// Answers a call of a client function with an exception, behind whatever waits in `lane`.
    func raise(_ exception: Message, in lane: Lane = .upstream) {
        guard exceptionCount < Self.mostExceptions else { return }
        exceptionCount += 1
        tracker.add(Item(job: .post(exception)), in: lane, deadline: nil)
    }

    /// Ends the requests whose time is up, and sends whatever may go now. Returns false if nothing left the queue.
    func pump() -> Bool {
        resumeAt = nil
        let before = tracker.waitingCount
        tracker.expire(at: context.now)
        while connection.isEstablished, tracker.waitingCount > 0 {
            if let time = connection.throttle.nextSend, time > context.now {
                resumeAt = time
                break
            }
            guard tracker.writeNext(where: isReady, write) else { break }
        }
        return tracker.waitingCount < before
    }

    func sessionLost() {
        let cause = ProxyError(.notConnected, "the session ended")
        tracker.giveUpAll(because: cause) { $0.isWritten || !$0.payload.outlastsSession }
    }

    /// The router does not say which message it has discarded, and still answers the ping behind it.
    func doubtUnconfirmed() {
        let cause = ProxyError(.refused, "the router discarded a message for exceeding its rate (lower maxSendRate)")
        tracker.giveUpAll(because: cause) { if case .awaitReceipt = $0.payload.job { true } else { false } }
    }

    func failWaiting(_ cause: ProxyError) {
        let cause = cause.code == .sessionLimit ? cause : ProxyError(.notConnected, cause.message)
        tracker.giveUpAll(because: cause) { !$0.isWritten }
    }

    func withdraw(_ operations: Set<OperationID>, _ error: ProxyError) {
        tracker.giveUpAll(because: error) { !$0.isWritten && $0.payload.operation.map(operations.contains) == true }
    }

    func refuse(_ destination: Destination, _ refusal: Refusal) {
        if refusal.isPassing {
            tracker.giveUpAll(because: ProxyError(.notConnected, refusal.error.message)) {
                $0.payload.isDurable && $0.payload.destination == destination
            }
        }
        tracker.giveUpAll(because: refusal.error) { $0.payload.destination == destination }
    }

    /// The app's sends and replies still go out, but its calls end, since nobody awaits their answers.
    func clientLeft(_ client: ClientID) {
        tracker.giveUpAll(because: ProxyError(.notConnected, "the app has left")) { send in
            switch send.payload.job {
            case .call, .awaitReply: send.lane == .app(client)
            case .post, .awaitReceipt, .ping, .listMembers: false
            }
        }
    }

    private func isReady(_ item: Item) -> Bool {
        if case .listMembers(let channel) = item.job { return channels.isListed(channel) }
        return item.destination.map(memberships.isOnline) ?? true
    }

    private func write(_ send: inout Tracker.Send) throws(ProxyError) -> Tracker.Writing {
        try checkSize(send.payload)
        switch send.payload.job {
        case .post(let message):
            connection.send(message, paced: true)
            if let channel = send.payload.destination, case .app(let client) = send.lane {
                channels.sent(message, to: channel, by: client)
            }
            guard send.payload.isDurable, let operation = send.payload.operation else {
                return .done(JSONObject("acknowledged", false))
            }
            release(exchange(&send.payload, with: Item(job: .awaitReceipt, operation: operation)))
            receipts.noteWritten(operation, at: context.now)
            return .awaitsAnswer(operation)
        case .call(let message, let call):
            send.payload = Item(job: .awaitReply(sid: calls.start(call, with: message)), operation: call.operation)
            memberships.release(call.destination, needed: send.deadline)
            return .awaitsAnswer(call.operation)
        case .listMembers(let channel):
            let members = try channels.members(of: channel)
            if let operation = send.payload.operation.take() { context.reply(to: operation, with: members) }
        case .ping: probes.send(for: send.payload.operation.take())
        case .awaitReply, .awaitReceipt: break
        }
        return .done([:])
    }

    private func settled(_ item: Item, _ outcome: SendOutcome) {
        var reply: (members: JSONObject, error: ProxyError?) = ([:], nil)
        switch outcome {
        case .answered(let members, let error): reply = (members, error)
        case .neverSent(SendOutcome.timeout): reply.error = timedOut(item)
        case .neverSent(let cause): reply.error = cause.code == .notConnected ? notSent(item, cause.message) : cause
        case .unknown(let cause): reply.error = abandon(item, cause)
        }
        release(item)
        if let operation = item.operation {
            context.report(.reply(operation, members: reply.members, error: reply.error))
        } else if case .post = item.job {
            exceptionCount -= 1
        }
    }

    /// Gives back what an item has held while it waited.
    private func release(_ item: Item) {
        if let destination = item.destination { memberships.release(destination) }
        if item.isDurable { waitingDurableCount -= 1 }
    }

    private func abandon(_ written: Item, _ cause: ProxyError) -> ProxyError {
        if case .awaitReply(let sid) = written.job { return calls.abandon(sid, cause) }
        return ProxyError(.outcomeUnknown, "it was written and may have arrived, but \(cause.message)")
    }

    /// Checked here, because the router silently drops the connection over one message that is too large.
    private func checkSize(_ item: Item) throws(ProxyError) {
        // Room for the type byte of Engine.IO 3, and for a call's id.
        guard let message = item.message,
            message.payload.count + 1 >= connection.maxPayload || message.headerReaches(connection.maxPayload - 8)
        else { return }
        throw ProxyError(
            .tooLarge, "the router takes messages below \(connection.maxPayload) bytes; send less at a time")
    }

    private func timedOut(_ item: Item) -> ProxyError {
        var cause = "there was no connection"
        if connection.isEstablished {
            cause = "the requests before it used up maxSendRate"
            if let destination = item.destination, !isReady(item) { cause = "\(destination.label) was not online" }
        }
        return ProxyError(.timeout, "not sent within the timeout: \(cause)")
    }

    private func notSent(_ item: Item, _ cause: String) -> ProxyError {
        let source =
            switch item.job {
            case .post, .awaitReceipt: item.destination == nil ? "DBLIB_CF_CALL" : "DBLIB_CHANNEL_PUBLISH"
            case .call, .awaitReply: "DBNET_RPC_CALL"
            case .ping: "DBLIB_RTTPING"
            case .listMembers: "DBLIB_CHANNEL_CONNECT"
            }
        return VendorError.disconnected(source).error(.notConnected, "not sent: \(cause)")
    }
}
