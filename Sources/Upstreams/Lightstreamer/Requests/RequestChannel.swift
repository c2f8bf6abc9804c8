import ProxyProtocol
import UpstreamAPI

protocol RequestChannelDelegate: AnyObject {
    /// Submits one waiting message of at most `size` bytes. Messages get their numbers only when they can leave.
    func submitMessage(upTo size: Int, overWebSocket: Bool) -> Bool
    /// The request has been written to a WebSocket.
    func requestWasWritten(_ purpose: Purpose)
    /// The request lost its answer, and will be sent again unless it is withdrawn.
    func requestWasCut(_ purpose: Purpose)
    func request(_ purpose: Purpose, wasAnswered fault: ServerFault?)
}

/// Carries control requests, messages and heartbeats to the session: at once on a WebSocket, or over HTTP in
/// batches, one at a time. Only `force_rebind` goes beside a batch, which a slow adapter can keep open.
final class RequestChannel {
    private final class Batch {
        let exchange: Exchange
        var ids: [Int]
        let deadline: Instant

        init(exchange: Exchange, ids: [Int], deadline: Instant) {
            (self.exchange, self.ids, self.deadline) = (exchange, ids, deadline)
        }
    }

    /// The bytes that a request's name, its id and the line ends add to its form.
    private static let framingSize = 32
    private static let longestAnswer = 1 << 20
    private static let repeatBackoff = Backoff(first: .milliseconds(250), cap: .seconds(15), steadyAttempts: 3)

    var ledger = RequestLedger()
    unowned var delegate: (any RequestChannelDelegate)?
    private let connection: Connection
    private let binder: Binder
    private let context: any UpstreamContext
    private var batches: [Batch] = []
    private var pausedUntil: Instant?
    /// How many ERROR lines have led to repeats lately, and the last time.
    private var repeats: (count: Int, last: Instant)?
    /// When the unanswered requests are sent again.
    private var repeatAt: Instant?
    /// Each timeout doubles the next, because a slow adapter's refusal comes only as the answer to its request.
    private var batchTimeouts = 0
    private var lastBatchName = RequestName.message
    private var lastRequestLimit = Session.usualRequestLimit

    init(connection: Connection) {
        (self.connection, binder, context) = (connection, connection.binder, connection.context)
    }

    /// The server's limit; a larger request would end the session.
    var requestLimit: Int { connection.session?.requestLimit ?? lastRequestLimit }

    /// The largest form that stays under the limit however it is sent.
    var largestForm: Int {
        requestLimit - Self.framingSize - "&LS_session=".utf8.count - (connection.session?.id.utf8.count ?? 64)
    }

    func tooLarge(_ what: String, size: Int) -> ProxyError {
        ProxyError(
            .tooLarge,
            "\(what) takes \(size) bytes once encoded, and \(connection.serverName) accepts \(max(largestForm, 0)) "
                + "(its request limit is \(requestLimit)); make it smaller")
    }

    /// Sends whatever can be sent.
    func flush() {
        guard let limit = connection.session?.requestLimit, let route = binder.route else { return }
        lastRequestLimit = limit
        switch route {
        case .webSocket(let link, let knowsSession):
            write(on: link, naming: knowsSession ? nil : connection.session?.id)
        case .http:
            guard let session = connection.session else { return }
            if pausedUntil == nil || !ledger.wasEverSent(.forceRebind), let rebind = ledger.take(.forceRebind) {
                post(.control, [(rebind.id, rebind.form.text)], to: session)
            }
            if batches.isEmpty, pausedUntil == nil { post(to: session) }
        }
    }

    private func write(on link: LinkID, naming session: String?) {
        repeat {
            for name in [RequestName.control, .message] {
                while var request = ledger.takeNext(name) {
                    request.form.add("LS_session", session)
                    connection.dialer.send(name, request.form, on: link)
                    binder.requestWasSent()
                    delegate?.requestWasWritten(request.purpose)
                    if request.purpose == .forceRebind { return }
                }
            }
        } while delegate?.submitMessage(upTo: .max, overWebSocket: true) == true
        if isHeartbeatDue {
            connection.dialer.send(.heartbeat, [:], on: link)
            binder.requestWasSent()
        }
    }

    /// Control requests and messages take turns, so that neither can starve the other.
    private func post(to session: Session) {
        for name in lastBatchName == .control ? [RequestName.message, .control] : [.control, .message] {
            let requests = fillBatch(name)
            guard !requests.isEmpty else { continue }
            lastBatchName = name
            return post(name, requests, to: session)
        }
        if isHeartbeatDue { post(.heartbeat, [], to: session) }
    }

    private func fillBatch(_ name: RequestName) -> [(id: Int, line: String)] {
        var requests: [(id: Int, line: String)] = []
        var room = largestForm
        while true {
            if name == .message, ledger.nextSize(name) == nil {
                _ = delegate?.submitMessage(upTo: room, overWebSocket: false)
            }
            guard let size = ledger.nextSize(name), size <= room || requests.isEmpty,
                let request = ledger.takeNext(name)
            else { return requests }
            requests.append((request.id, request.form.text))
            room -= size + Self.framingSize
        }
    }

    private func post(_ name: RequestName, _ requests: [(id: Int, line: String)], to session: Session) {
        let timeout = binder.stepTimeout * (1 << min(batchTimeouts, 4))
        let body = requests.map(\.line).joined(separator: "\r\n")
        let batch = Batch(
            exchange: connection.dialer.post(name, body, to: session, options: binder.options),
            ids: requests.map(\.id), deadline: context.now + timeout)
        batches.append(batch)
        binder.requestWasSent()
    }

    // MARK: Answers

    func owns(_ link: LinkID) -> Bool { batches.contains { $0.exchange.link == link } }

    /// REQOK or REQERR, from either route.
    func answered(_ id: Int, fault: ServerFault?) {
        guard let purpose = ledger.answered(id) else { return }
        if repeatAt == nil { batchTimeouts = 0 }
        let fault = fault.map(connection.redacted)
        if let fault, fault.meansSessionIsGone {
            return connection.replaceSession(fault.requestError(server: connection.serverName, what: "a request"))
        }
        delegate?.request(purpose, wasAnswered: fault)
    }

    /// Plans to repeat the unanswered requests after an ERROR, which names none. A repeated `add` gets ERROR while the
    /// adapter is still handling the first, and only a later copy then learns whether the adapter refused it.
    func repeatLater() {
        guard repeatAt == nil else { return }
        let now = context.now
        let count = 1 + (repeats.flatMap { now - $0.last < Self.repeatBackoff.cap * 2 ? $0.count : nil } ?? 0)
        repeats = (count, now)
        repeatAt = now + Self.repeatBackoff.delay(attempt: count, chance: context.randomFraction())
    }

    func link(_ link: LinkID, received bytes: Span<UInt8>) {
        guard let batch = batches.first(where: { $0.exchange.link == link }) else { return }
        let outcome = batch.exchange.lines.split(bytes, limit: Self.longestAnswer) { line in
            if context.logsTraffic { connection.log(line) }
            switch try? ServerLine(line) {
            case .accepted(let id?): answered(id, fault: nil)
            case .refused(let id, let fault): answered(id, fault: fault)
            case .unparsableRequest(let fault) where fault.isFailure:
                // Any request of the batch may have been carried out. The repeatable ones are sent again after a pause,
                // and the rest when the batch ends.
                batch.ids.removeAll(where: ledger.isRepeatable)
                repeatLater()
            case .unparsableRequest(let fault): for id in batch.ids { answered(id, fault: fault) }
            default: break
            }
            return owns(batch.exchange.link)
        }
        if outcome == .lineTooLong { end(batch, isLinkOpen: true, problem: "its answer is not Lightstreamer's") }
    }

    func link(_ link: LinkID, reported event: LinkEvent) {
        guard let batch = batches.first(where: { $0.exchange.link == link }) else { return }
        switch event {
        case .opened(let head):
            connection.dialer.keepCookies(from: head, of: batch.exchange)
            guard head.status != 200 else { return }
            if head.status == 413 {
                let fault = ServerFault(code: 413, text: "the request is too large for the server or a proxy")
                for id in batch.ids { answered(id, fault: fault) }
            }
            end(batch, isLinkOpen: true, problem: LinkFailure(unexpectedStatus: head.status).message)
        case .ended: end(batch, isLinkOpen: false, problem: "it got no answer")
        case .failed(let failure): end(batch, isLinkOpen: false, problem: failure.message)
        }
    }

    /// `problem` matters only if some request of the batch is still unanswered.
    private func end(_ batch: Batch, isLinkOpen: Bool, problem: String) {
        guard let ended = batches.firstIndex(where: { $0 === batch }).map({ batches.remove(at: $0) }) else { return }
        if isLinkOpen { context.close(ended.exchange.link) }
        let cut = ledger.requeue(ended.ids)
        guard !cut.isEmpty else { return }
        context.log(.warning, .transport, "a request over HTTP failed, and will be sent again: \(problem)")
        pausedUntil = context.now + connection.options.retryDelay
        for purpose in cut { delegate?.requestWasCut(purpose) }
    }

    /// Queues every sent request again, because the connection that would bring its answer is gone.
    func cut() {
        for batch in exchange(&batches, with: []) { context.close(batch.exchange.link) }
        pausedUntil = nil
        for purpose in ledger.requeue() { delegate?.requestWasCut(purpose) }
    }

    func sessionEnded() {
        for batch in exchange(&batches, with: []) { context.close(batch.exchange.link) }
        (pausedUntil, repeatAt, batchTimeouts) = (nil, nil, 0)
        ledger = RequestLedger()
    }

    // MARK: Time

    private var isHeartbeatDue: Bool { binder.nextHeartbeat.map { $0 <= context.now } ?? false }

    var deadline: Instant? {
        let isBusy = !batches.isEmpty || pausedUntil != nil
        let heartbeat = binder.nextHeartbeat.flatMap { isBusy || binder.route == nil ? nil : $0 }
        return earlier(batches.reduce(repeatAt) { earlier($0, $1.deadline) }, earlier(pausedUntil, heartbeat))
    }

    func wake() {
        if let pausedUntil, pausedUntil <= context.now { self.pausedUntil = nil }
        if let repeatAt, repeatAt <= context.now {
            self.repeatAt = nil
            ledger.repeatUnanswered()
        }
        for batch in batches where batch.deadline <= context.now {
            batchTimeouts += 1
            end(batch, isLinkOpen: true, problem: "it timed out")
        }
    }
}
