import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Keeps a session open: credentials, the slot, one attempt after another, and the status that follows from them.
final class Connection {
    enum Event {
        /// The router has named the session, and takes messages.
        case opened
        /// The session has lasted `minUptime`.
        case established
        case message(Message)
        case unreadable
        /// The session, if there was one, is gone, and another will be tried.
        case lost
        /// Likewise, but there will be no other until `connect`.
        case stopped(ProxyError)
    }

    private enum State {
        case idle
        case fetchingCredentials
        case connecting(Attempt)
        case settling(Attempt, until: Instant)
        case established(Attempt)
        case waiting(until: Instant, afterRefusal: Bool)
        case failed
    }

    private(set) var settings: DataBridgesSettings
    /// The configured login with whatever `credentialsCommand` last gave.
    private(set) var login: Login
    private(set) var sessionID: String?
    private(set) var reconnectAttempt = 0
    private(set) var maxPayload = SocketIO.defaultMaxPayload
    private(set) var throttle: Throttle
    /// The router's last notice in this attempt, which may explain why it then closes.
    private(set) var notice: VendorError?

    private let context: any UpstreamContext
    private let delayDraw: Double
    private var state = State.idle
    private var credentials: CredentialSource
    /// Why the last attempt or session ended, until another is established.
    private var cause: ProxyError?
    private var inheritedPause: Instant?

    init(settings: DataBridgesSettings, context: any UpstreamContext) {
        self.settings = settings
        self.context = context
        login = settings.login
        throttle = Throttle(rate: settings.maxSendRate)
        credentials = CredentialSource(command: settings.common.credentialsCommand)
        delayDraw = context.randomFraction()
    }

    var isEstablished: Bool { if case .established = state { true } else { false } }

    var deadline: Instant? {
        switch state {
        case .idle, .fetchingCredentials, .failed: nil
        case .connecting(let attempt), .established(let attempt): attempt.deadline
        case .settling(let attempt, let until): .earliest(attempt.deadline, until)
        case .waiting(let until, _): until
        }
    }

    var lockout: CredentialSource.Lockout {
        get {
            let isPaused = credentials.refusals >= CredentialSource.refusalsBeforePause
            guard isPaused, case .waiting(let until, afterRefusal: true) = state else {
                return .init(refusals: credentials.refusals, until: inheritedPause)
            }
            return .init(refusals: credentials.refusals, until: until)
        }
        set { (credentials.refusals, inheritedPause) = (newValue.refusals, newValue.until) }
    }

    /// Whether the key has opened a session, in this process or an earlier one.
    var hasWorked: Bool {
        get { credentials.hasWorked }
        set {
            credentials.hasWorked = newValue
            context.report(.crashNote(newValue ? settings.keyDigest : nil))
        }
    }

    private var attempt: Attempt? {
        switch state {
        case .connecting(let attempt), .settling(let attempt, _), .established(let attempt): attempt
        case .idle, .fetchingCredentials, .waiting, .failed: nil
        }
    }

    /// Sends at once, if there is a session. Only the outbox sends `paced`, when the throttle allows.
    func send(_ message: Message, paced: Bool = false) {
        guard sessionID != nil else { return }
        throttle.noteSend(at: context.now, paced: paced)
        attempt?.send(message)
    }

    // MARK: Orders

    func connect() -> Event? {
        if let until = inheritedPause.take(), until > context.now {
            state = .waiting(until: until, afterRefusal: true)
            let error = CredentialSource.Lockout.error
            report(UpstreamStatus(.disconnected, detail: "connect_error", error: error, retryAt: until))
            return nil
        }
        switch state {
        case .idle, .failed:
            reconnectAttempt = 0
            return begin()
        case .waiting: return begin()
        case .fetchingCredentials, .connecting, .settling, .established: return nil
        }
    }

    func networkChanged() -> Event? {
        if case .waiting(_, afterRefusal: false) = state { begin() } else { nil }
    }

    /// Ends the session and says nothing of it.
    func close() {
        credentials.cancel(context)
        attempt?.close()
        state = .idle
        (sessionID, cause) = (nil, nil)
        reconnectAttempt = 0
    }

    /// Returns whether `connect` should follow, in which case there is no session any more.
    func reconfigure(_ new: DataBridgesSettings) -> Bool {
        let keepsSession = new.allowsSession(of: settings)
        let keyHasWorked = hasWorked && new.keyDigest == settings.keyDigest
        settings = new
        throttle.rate = new.maxSendRate
        if keepsSession {
            if !credentials.hasCommand { login = new.login }
            if case .failed = state { return true }
            return false
        }
        let wasWanted = if case .idle = state { false } else { true }
        close()
        context.releaseSlot()
        login = new.login
        credentials = CredentialSource(command: new.common.credentialsCommand)
        hasWorked = keyHasWorked
        return wasWanted
    }

    // MARK: Events

    func link(_ link: LinkID, reported event: LinkEvent) -> Event? {
        if credentials.owns(link) { return proceed(credentials.reported(event, now: context.now)) }
        guard let attempt, attempt.link == link else { return nil }
        return attempt.reported(event).flatMap(handle)
    }

    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) -> Event? {
        if credentials.owns(link) { credentials.received(bytes) }
        guard let attempt, attempt.link == link else { return nil }
        return attempt.received(bytes, as: kind).flatMap(handle)
    }

    func wake() -> Event? {
        if let event = attempt?.wake() { return handle(event) }
        switch state {
        case .waiting(let until, _) where until <= context.now: return begin()
        case .settling(let attempt, let until) where until <= context.now:
            (state, cause) = (.established(attempt), nil)
            if reconnectAttempt > 0 { report(UpstreamStatus(.connected, detail: "reconnected")) }
            reconnectAttempt = 0
            report(UpstreamStatus(.connected, detail: "connected"))
            return .established
        default: return nil
        }
    }

    // MARK: Steps

    private func begin() -> Event? {
        state = .fetchingCredentials
        notice = nil
        return proceed(credentials.fetch(context))
    }

    private func proceed(_ answer: CredentialSource.Answer) -> Event? {
        let detail = reconnectAttempt > 0 ? "reconnecting" : "connecting"
        let connecting = UpstreamStatus(.connecting, detail: detail, error: cause)
        switch answer {
        case .waiting: report(connecting)
        case .failed(let error): return failed(.init(kind: .authentication, error: error))
        case .refused(let error): return failed(.init(kind: .keyRefused, error: error))
        case .ready(let values):
            do {
                login = try settings.login.replacing(with: values)
            } catch {
                return credentialsUnusable(error.message)
            }
            guard let address = login.address, let appKey = login.appKey, let slot = login.slot else {
                return credentialsUnusable("\"address\" and \"appKey\" must come from it or from the configuration")
            }
            if case .blocked(let error) = context.claimSlot(slot) { return stop(error, detail: "disconnected") }
            let request = Authentication.request(address: address, appKey: appKey)
            state = .connecting(Attempt(request, appKey: appKey, settings: settings, context: context))
            report(connecting)
        }
        return nil
    }

    private func credentialsUnusable(_ cause: String) -> Event {
        credentials.discard()
        return failed(
            .init(kind: .authentication, error: ProxyError(.notConnected, "credentialsCommand failed: \(cause)")))
    }

    private func handle(_ event: Attempt.Event) -> Event? {
        switch event {
        case .opened(let id):
            guard let attempt else { return nil }
            state = .settling(attempt, until: context.now + settings.reconnection.minUptime)
            (sessionID, maxPayload) = (id, attempt.maxPayload)
            if !hasWorked { hasWorked = true }
            credentials.loginAccepted()
            return .opened
        case .message(let message) where message.kind == .system && message.subject != "rttpong":
            noticed(VendorError("DBNET_CONNECT", tag: message.subject ?? "unknown", message.text))
            return nil
        case .message(let message): return .message(message)
        case .unreadable: return .unreadable
        case .ended(let failure): return failed(failure)
        }
    }

    private func noticed(_ notice: VendorError) {
        self.notice = notice
        context.log(.warning, .session, "the router gave notice: \(notice.summary)")
        context.report(.property(name: "notice", value: .object(notice.json)))
    }

    private func failed(_ failure: Attempt.Failure) -> Event {
        var error = failure.error
        if let notice, notice.code == "ERR_CONCURRENT_CONNECTION_LIMIT" {
            error = notice.error(.refused, "the account has no connection to spare; close another, or raise its limit")
        }
        let policy = settings.reconnection
        let pause = failure.kind == .keyRefused ? credentials.loginRefused() : nil
        let isHopeless = failure.kind == .keyRefused && !credentials.hasCommand && !hasWorked
        if isHopeless { return stop(error, detail: "connect_error") }
        guard policy.isAutomatic else {
            error.message += "; autoReconnect is off, so use \"connect\" to try again"
            return stop(error, detail: "disconnected")
        }
        if let most = policy.maxRetries, reconnectAttempt >= most {
            let cause = VendorError("DBLIB_CONNECT", "RECONNECT_ATTEMPT_EXCEEDED")
            let message =
                "\(error.message); gave up after maxReconnectionRetries (\(most)), so use \"connect\" to try again"
            return stop(cause.error(error.code, message), detail: "reconnect_failed")
        }
        let detail =
            switch failure.kind {
            case .connectionBreak: "connection_break"
            case .connectError: "connect_error"
            case .authentication, .keyRefused: reconnectAttempt > 0 ? "reconnect_error" : "connect_error"
            }
        reconnectAttempt += 1
        let delay = policy.delay(attempt: reconnectAttempt, draw: delayDraw, chance: context.randomFraction())
        let retryAt = context.now + max(delay, pause ?? failure.retryAfter ?? .zero)
        state = .waiting(until: retryAt, afterRefusal: failure.kind == .keyRefused)
        (sessionID, cause) = (nil, error)
        report(UpstreamStatus(.disconnected, detail: detail, error: error, retryAt: retryAt))
        return .lost
    }

    private func stop(_ error: ProxyError, detail: String) -> Event {
        state = .failed
        (sessionID, cause) = (nil, nil)
        report(UpstreamStatus(.failed, detail: detail, error: error))
        return .stopped(error)
    }

    private func report(_ status: UpstreamStatus) { context.report(.status(status)) }
}
