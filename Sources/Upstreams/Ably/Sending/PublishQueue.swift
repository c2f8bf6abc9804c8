import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Paces frames onto the connection, resends them after a cut, and matches ACK and NACK to them.
///
/// What has never been written fails as not sent, and is gone. What has been written can only be accepted, refused
/// or end as `outcome_unknown`.
final class PublishQueue {
    /// Gets the message's `serial`, if Ably gave one, or the error. It runs once, and never inside `submit`.
    typealias Completion = (JSONObject, ProxyError?) -> Void

    /// Only an app's `send` has an `operation` here.
    private typealias Item = (outgoing: Outgoing, operation: OperationID?, completion: Completion)

    struct State: Codable {
        fileprivate var nextSerial = 0
        /// In the order of their serials.
        fileprivate var unacknowledged = Deque<Written>()
        fileprivate var origins = RecentValues<ClientID>(capacity: 10_000)

        /// Whether arithmetic on the serials of a saved state is safe.
        var isPlausible: Bool {
            (0..<1 << 53).contains(nextSerial) && unacknowledged.allSatisfy { (0..<nextSerial).contains($0.serial) }
        }
    }

    fileprivate struct Written: Codable {
        let outgoing: Outgoing
        let ticket: Int
        let firstWrittenAt: Instant
        var serial: Int
        /// An earlier connection had it too, so a NACK does not prove that it was not published.
        var wasRenumbered = false
    }

    private static let maxUnacknowledged = 1000
    private static let maxHeldSize = 64 << 20
    /// Ably knows a message's id for two minutes; past that, a new connection could publish it twice.
    static let resendWindow = Duration.seconds(110)

    var state = State()
    /// Whether a frame may go. Holding it back while its channel attaches lets a subscriber see its own first message.
    var isReady: (Outgoing) -> Bool = { _ in true }
    var presenceSettled: (ChannelName) -> Void = { _ in }
    private let environment: Environment
    private let connection: Connection
    /// Written sends are named by their ticket.
    private let tracker = SendTracker<Item, Int>()
    /// Unacknowledged frames from this serial on have yet to be written on the current socket.
    private var resendFrom: Int?
    private var pacer = Pacer(rate: 50)
    private var nextFlush: Instant?
    private var isStopped = false

    init(connection: Connection) {
        environment = connection.environment
        self.connection = connection
        tracker.onSettled = { [unowned self] in settled($0.payload.outgoing, $0.payload.completion, $1) }
    }

    var heldResources: [String: Int] { tracker.heldResources }
    var isOpen: Bool { !isStopped && connection.state.acceptsRequests }
    var deadline: Instant? { Instant.earliest(nextFlush, tracker.deadline) }

    func origin(of messageID: String) -> ClientID? { state.origins[messageID] }

    func checkSize(_ size: Int) throws(ProxyError) {
        guard let limit = connection.session?.maxMessageSize, size > limit else { return }
        throw AblyError(40009, "it has \(size) bytes, and maxMessageSize is \(limit)")
            .reported(as: .tooLarge, "the message is too large")
    }

    func checkRoom(for size: Int, from client: ClientID) throws(ProxyError) {
        try checkSize(size)
        let own = environment.context.openRequests(of: client).size
        guard FairShare.admits(size, total: tracker.waitingSize, own: own - size, limit: Self.maxHeldSize) else {
            throw ProxyError(.limit, "too much is waiting to be sent to \(environment.name); wait for the replies")
        }
    }

    func send(_ request: SendRequest, for operation: Operation, isServerWaking: Bool, mayEcho: (ChannelName) -> Bool)
        throws(ProxyError)
    {
        var outgoing = request.outgoing
        outgoing.waitsForConnection =
            request.waitsForConnection ?? (isServerWaking || environment.settings.queueMessages)
        try checkSize(outgoing.size)
        guard connection.state == .connected || (isOpen && outgoing.waitsForConnection) else {
            throw connection.unavailable
        }
        if mayEcho(outgoing.channel) { state.origins.remember(operation.client, as: request.messageID) }
        submit(outgoing, for: operation.id, in: .app(operation.client), deadline: request.deadline) {
            [environment, id = operation.id, messageID = request.messageID] members, error in
            var reply = JSONObject("messageId", .string(messageID))
            reply.members += members.members
            environment.reply(id, reply, error: error)
        }
    }

    /// Call `flush` afterwards.
    func submit(
        _ outgoing: Outgoing, for operation: OperationID? = nil, in lane: Lane, deadline: Instant?,
        then: @escaping Completion
    ) {
        tracker.add((outgoing, operation, then), size: outgoing.size, in: lane, deadline: deadline)
    }

    /// Ends the sends whose time is up, and writes what the rate allows.
    func flush() {
        nextFlush = nil
        tracker.expire(at: environment.now)
        while connection.state == .connected, resendFrom != nil || tracker.waitingCount > 0 {
            guard pacer.allowsSend(at: environment.now) else {
                nextFlush = pacer.nextSend
                return
            }
            guard resendNext() || writeNext() else { return }
        }
    }

    func acknowledge(_ frame: Frame) {
        guard let first = frame.fields["msgSerial"]?.int, first >= 0 else { return }
        let (count, results) = (frame.fields["count"]?.int ?? 1, frame.fields["res"]?.array ?? [])
        var cause: AblyError {
            environment.error(from: frame.fields["error"]) ?? AblyError(50000, status: 500, "no reason given")
        }
        while let written = state.unacknowledged.first, written.serial - first < count {
            state.unacknowledged.popFirst()
            let index = written.serial - first
            if index < 0 {
                giveUp(written, "the server passed it over")
            } else if frame.action == .ack {
                let serial = index < results.count ? results[index]["serials"]?.array?.first?.string : nil
                tracker.answer(written.ticket, with: serial.map { JSONObject("serial", .string($0)) } ?? JSONObject())
            } else if written.wasRenumbered {
                let error = cause.reported(as: .outcomeUnknown, "sent before a cut, and refused after it")
                tracker.answer(written.ticket, error: error)
            } else {
                let error = cause.reported(as: .refused, "\(environment.name) refused the message")
                tracker.answer(written.ticket, error: error)
            }
        }
    }

    func connection(entered connectionState: ConnectionState, isNew: Bool) {
        switch connectionState {
        case .connected:
            adoptRate()
            if isNew { renumber() }
            resendFrom = state.unacknowledged.first?.serial
        case .disconnected:
            tracker.giveUpAll(because: connection.unavailable) {
                !$0.isWritten && !$0.payload.outgoing.waitsForConnection
            }
            if !environment.settings.queueMessages { giveUpWritten("the connection was lost") }
        case .closing:
            tracker.giveUpAll(because: connection.unavailable) { !$0.isWritten }
        case .suspended, .closed, .failed:
            tracker.giveUpAll(because: connection.unavailable) { !$0.isWritten }
            giveUpWritten("the connection is \(connectionState)")
        case .initialized, .connecting:
            break
        }
    }

    func failWaiting(in lane: Lane, _ error: ProxyError) {
        tracker.giveUpAll(because: error) { !$0.isWritten && $0.lane == lane }
    }

    func withdraw(_ operations: Set<OperationID>, _ error: ProxyError) {
        tracker.giveUpAll(because: error) { !$0.isWritten && $0.payload.operation.map(operations.contains) == true }
    }

    /// Answers every send before a hand-over. Written frames stay, so that the next process skips no serial.
    func stop(_ error: ProxyError) {
        isStopped = true
        tracker.giveUpAll(because: error) { !$0.isWritten }
        for written in state.unacknowledged { giveUp(written, "the daemon is restarting") }
    }

    private func writeNext() -> Bool {
        guard state.unacknowledged.count < Self.maxUnacknowledged else { return false }
        let mayGo = { [isReady] (item: Item) in isReady(item.outgoing) }
        return tracker.writeNext(where: mayGo) { send throws(ProxyError) in
            try checkSize(send.payload.outgoing.size)
            let written = Written(
                outgoing: send.payload.outgoing, ticket: environment.context.uniqueNumber(),
                firstWrittenAt: environment.now, serial: state.nextSerial)
            state.nextSerial += 1
            state.unacknowledged.append(written)
            write(written)
            return .awaitsAnswer(written.ticket)
        }
    }

    private func resendNext() -> Bool {
        guard let serial = resendFrom.take(), let written = state.unacknowledged.first(where: { $0.serial >= serial })
        else { return false }
        if let expiresAt = written.outgoing.expiresAt, expiresAt <= environment.now {
            // A resumed connection may skip no serial, and a new one begins without this frame.
            connection.abandon(because: "a send has expired on the old connection")
            return false
        }
        if written.serial != state.unacknowledged.last?.serial { resendFrom = written.serial + 1 }
        write(written)
        return true
    }

    private func write(_ written: Written) {
        adoptRate()
        pacer.noteSend(at: environment.now)
        connection.write(written.outgoing.frame(serial: written.serial), action: written.outgoing.action)
    }

    /// Any CONNECTED may change the rate, even in the middle of a connection.
    private func adoptRate() { pacer.rate = connection.session?.maxInboundRate ?? pacer.rate }

    /// A new connection numbers frames from 0, and only message ids keep it from publishing them twice.
    private func renumber() {
        let earlier = state.unacknowledged
        (state.unacknowledged, state.nextSerial) = (Deque(), 0)
        for var written in earlier where tracker[written.ticket] != nil {
            let turn = Duration.seconds(pacer.rate > 0 ? Double(state.nextSerial) / max(pacer.rate, 0.001) : 0)
            guard written.outgoing.isPresence || environment.now + turn - written.firstWrittenAt < Self.resendWindow
            else {
                giveUp(written, "it is too old to be sent again safely")
                continue
            }
            (written.serial, written.wasRenumbered) = (state.nextSerial, true)
            state.nextSerial += 1
            state.unacknowledged.append(written)
        }
    }

    private func giveUpWritten(_ cause: String) {
        while let written = state.unacknowledged.popFirst() { giveUp(written, cause) }
    }

    private func giveUp(_ written: Written, _ cause: String) {
        tracker.giveUp(written.ticket, because: ProxyError(.notConnected, cause))
    }

    private func settled(_ outgoing: Outgoing, _ completion: Completion, _ outcome: SendOutcome) {
        switch outcome {
        case .answered(let members, let error): completion(members, error)
        case .neverSent(SendOutcome.timeout):
            completion([:], ProxyError(.timeout, "it was not sent within its timeout, and never will be"))
        case .neverSent(let cause): completion([:], cause)
        case .unknown(SendOutcome.timeout): completion([:], unknown("no answer came within its timeout"))
        case .unknown(let cause): completion([:], unknown(cause.message))
        }
        if outgoing.isPresence { presenceSettled(outgoing.channel) }
    }

    private func unknown(_ cause: String) -> ProxyError {
        ProxyError(.outcomeUnknown, "it was sent to \(environment.name), but \(cause); it may have been published")
    }
}
