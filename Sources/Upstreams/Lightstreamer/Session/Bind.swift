import ProxyProtocol
import UpstreamAPI

/// One `create_session` or `bind_session` request, from dialling to the LOOP that ends it.
final class Bind {
    enum Purpose: Equatable {
        case create(Login)
        case recover, resume

        var login: Login? { if case .create(let login) = self { login } else { nil } }
    }

    /// `checking` waits for the answer to `wsok`, and `sent` for CONOK.
    enum Stage { case opening, checking, sent, confirmed }

    /// How long after a `force_rebind` the server is asked to keep the session, whose LOOP may arrive very late.
    static let rebindAllowance = Duration.seconds(30)
    private static let pauseAfterRepeats = Duration.milliseconds(250)

    let purpose: Purpose
    let transport: Transport
    /// A preflight is an HTTP poll that waits for nothing: the surest way through any network.
    let isPreflight: Bool
    /// Whether the previous poll's WebSocket carries this bind too.
    let reusesSocket: Bool
    /// Why this attempt's WebSocket failed, if HTTP was then tried in its place.
    let socketError: ProxyError?
    var stage = Stage.opening
    /// When an unconfirmed bind is given up.
    var deadline: Instant?
    /// When to stop waiting for LOOP, once a `force_rebind` has left on this bind's WebSocket.
    var loopDeadline: Instant?
    var lag = LagMeter()
    /// If the server began by repeating notifications, the number of the last of those.
    var repeatsUpTo: Int?
    private(set) var isRebindRequested = false
    /// The reverse heartbeat that the request promised.
    private(set) var promisedHeartbeat = Duration.zero

    init(
        purpose: Purpose, transport: Transport, isPreflight: Bool = false, reusesSocket: Bool = false,
        socketError: ProxyError? = nil
    ) {
        (self.purpose, self.transport, self.isPreflight) = (purpose, transport, isPreflight)
        (self.reusesSocket, self.socketError) = (reusesSocket, socketError)
    }

    var login: Login? { purpose.login }
    var isSent: Bool { stage == .sent || stage == .confirmed }

    /// Returns how long the parameters allow the server to wait before it answers.
    func addTransportParameters(to form: inout Form, options: Options, transports: TransportChoice) -> Duration {
        if transport.isPolling {
            let idle = isPreflight || transports.state.isHeldToPolling ? .zero : options.idleTimeout
            form.add("LS_polling", "true")
            form.add("LS_polling_millis", milliseconds: isPreflight ? .zero : transports.pollingInterval(options))
            form.add("LS_idle_millis", milliseconds: idle)
            return idle
        }
        let unlessZero = { (duration: Duration) in duration > .zero ? duration : nil }
        promisedHeartbeat = options.reverseHeartbeatInterval
        form.add("LS_keepalive_millis", milliseconds: unlessZero(options.keepaliveInterval))
        form.add("LS_inactivity_millis", milliseconds: unlessZero(promisedHeartbeat))
        form.add("LS_send_sync", options.slowingEnabled ? nil : "false")
        form.add("LS_content_length", transport.usesWebSocket ? nil : String(options.contentLength))
        return .zero
    }

    /// The `force_rebind` that ends this bind; nil if it has been asked for already.
    func takeRebindRequest() -> Form? {
        guard !exchange(&isRebindRequested, with: true) else { return nil }
        var form: Form = ["LS_op": "force_rebind", "LS_close_socket": transport.usesWebSocket ? "true" : nil]
        form.add("LS_polling_millis", milliseconds: Self.rebindAllowance)
        return form
    }

    /// A server that repeats old notifications answers each poll at once, so a poll that brought nothing else pauses.
    func shortestPause(received: Int) -> Duration { repeatsUpTo == received ? Self.pauseAfterRepeats : .zero }

    /// Describes a link that has ended before LOOP.
    func earlyEnd(closeCode: Int?) -> LinkFailure {
        if transport.usesWebSocket {
            return LinkFailure(.broken, "the server closed the WebSocket\(closeCode.map { " with code \($0)" } ?? "")")
        }
        let foreign = "the answer is not Lightstreamer's; check the address, and for a captive portal or proxy"
        return LinkFailure(.broken, stage == .confirmed ? "the server ended the HTTP stream" : foreign)
    }
}
