import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// One try at a session, from the HTTP call to the end of the WebSocket. It is never used again after `ended`.
final class Attempt {
    enum Event {
        case opened(sessionID: String)
        case message(Arrival)
        case unreadable
        indirect case ended(Failure)
    }

    typealias Failure = Reconnector.Failure

    private enum Step {
        case authenticating(PendingAnswer)
        case upgrading(LinkID)
        case streaming(LinkID)
    }

    private let context: any UpstreamContext
    private let settings: DataBridgesSettings
    private var step: Step
    private var socket: SocketIO
    /// Nil once the router has named the session.
    private var giveUpAt: Instant?
    private var secrets: Secrets

    init(_ request: LinkRequest, appKey: String, settings: DataBridgesSettings, context: any UpstreamContext) {
        self.context = context
        self.settings = settings
        secrets = Secrets(appKey: appKey)
        step = .authenticating(PendingAnswer(request, context: context))
        socket = SocketIO(revision: settings.revision, maxEventSize: settings.common.maxFrameSize)
        giveUpAt = context.now + settings.connectionTimeout
    }

    var link: LinkID {
        switch step {
        case .authenticating(let answer): answer.link
        case .upgrading(let link), .streaming(let link): link
        }
    }

    var deadline: Instant? { .earliest(giveUpAt, socket.deadline) }
    var maxPayload: Int { socket.maxPayload }

    func send(_ message: Message) {
        secrets.noteSent(message)
        context.logTraffic(">", secrets.conceal(TrafficLog.describe(message, hidingPayload: message.kind.isJoin)))
        context.send(message.header, as: .text, on: link)
        context.send(socket.attachment(of: message), as: .binary, on: link)
    }

    func close() {
        if case .streaming = step { send(packet: SocketIO.farewell) }
        context.close(link)
    }

    func reported(_ event: LinkEvent) -> Event? {
        switch (step, event) {
        case (.authenticating(let answer), _): return answer.reported(event).flatMap(authenticated)
        case (_, .opened):
            step = .streaming(link)
            return nil
        case (_, .ended): return broken("the router closed the connection")
        case (_, .failed(let failure)): return broken("the connection to the router failed: \(failure.message)")
        }
    }

    func received(_ bytes: Span<UInt8>, as kind: PayloadKind) -> Event? {
        if case .authenticating(let answer) = step {
            answer.received(bytes)
            return nil
        }
        if kind == .text, context.logsTraffic {
            let packet = bytes.withUnsafeBufferPointer { Array($0) }
            context.logTraffic("<", TrafficLog.describe(packet: packet).map { secrets.conceal($0) })
        }
        return socket.received(bytes, as: kind, now: context.now).flatMap(carryOut)
    }

    func wake() -> Event? {
        guard let giveUpAt, giveUpAt <= context.now else { return socket.wake(now: context.now).flatMap(carryOut) }
        close()
        let wait = "within connectionTimeout (\(JSON(settings.connectionTimeout.seconds)) s)"
        guard case .authenticating = step else { return broken("the router opened no session \(wait)") }
        return .ended(Failure(kind: .authentication, error: .connectionLost("authentication got no answer \(wait)")))
    }

    private func authenticated(_ outcome: PendingAnswer.Outcome) -> Event? {
        switch Authentication.verdict(on: outcome, settings: settings) {
        case .keyRefused(let error): return .ended(Failure(kind: .loginRefused, error: error))
        case .failed(let error, let retryAfter):
            return .ended(Failure(kind: .authentication, error: error, retryAfter: retryAfter))
        case .router(let url, let key):
            secrets.keys.append(key)
            step = .upgrading(context.openAndLog(.webSocket(HTTPRequest(url: url))))
            giveUpAt = context.now + settings.connectionTimeout
            return nil
        }
    }

    private func send(packet: String) {
        context.logTraffic(">", secrets.conceal(packet))
        context.send(packet, on: link)
    }

    private func carryOut(_ action: SocketIO.Action) -> Event? {
        switch action {
        case .send(let text):
            send(packet: text)
            return nil
        case .unreadable: return .unreadable
        case .deliver(let arrival): return delivered(arrival)
        case .end(let ending):
            context.close(link)
            return ended(ending)
        }
    }

    private func delivered(_ arrival: Arrival) -> Event? {
        var message: Message { arrival.message }
        context.logTraffic(
            "<", secrets.conceal(TrafficLog.describe(message), answering: message.kind.isJoin ? message.sid : nil))
        guard arrival.message.kind == .system else {
            return giveUpAt == nil ? .message(arrival.message.kind.isJoin ? withoutSecrets(message) : arrival) : nil
        }
        switch message.subject {
        case "connection:success":
            guard giveUpAt != nil, !message.payload.isEmpty else { return nil }
            giveUpAt = nil
            answerProbe(message)
            return .opened(sessionID: message.text)
        case "rttping":
            if giveUpAt == nil { answerProbe(message) }
            return nil
        case "reconnect":
            close()
            let cause = VendorError("DBNET_CONNECT", "RECONNECT_REQUEST")
            let error = cause.error(.notConnected, "the router asked for a new connection")
            return .ended(Failure(kind: .connectionBreak, error: error))
        default: return .message(withoutSecrets(message))
        }
    }

    private func withoutSecrets(_ message: Message) -> Arrival {
        var message = message
        message.payload = Array(secrets.conceal(message.text, answering: message.sid).utf8)
        return Arrival(message)
    }

    private func answerProbe(_ probe: Message) {
        guard let time = probe.time else { return }
        var answer = probe
        answer.subject = "rttpong"
        answer.latency = Int(clamping: Int128(context.wallTime) - Int128(time))
        send(answer)
    }

    private func ended(_ ending: SocketIO.Ending) -> Event {
        switch ending {
        case .closed: return broken("the router closed the connection")
        case .silent: return broken("the router has gone silent: its heartbeat is overdue")
        case .violation(let what): return broken("the router broke the rules of Socket.IO: \(what)")
        case .refused(let reason):
            return broken("the router refused the connection: \(secrets.conceal(reason).quoted)")
        case .dismissed:
            let error = VendorError("DBNET_CONNECT", "DISCONNECT_REQUEST").error(
                .notConnected, "the router ended the session")
            return .ended(Failure(kind: .connectError, error: error))
        }
    }

    private func broken(_ message: String) -> Event {
        .ended(Failure(kind: giveUpAt == nil ? .connectionBreak : .connectError, error: .connectionLost(message)))
    }
}
