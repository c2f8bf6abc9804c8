import ProxyProtocol
import UpstreamAPI

/// The part of connecting that depends on the protocol.
public protocol SessionOpener: AnyObject {
    /// Takes what `credentialsCommand` printed, which is empty without one. Returns the slot that the session needs.
    func prepareLogin(with credentials: JSONObject) throws(ProxyError) -> SlotClaim?
    /// Starts one attempt. Later, tell the `Reconnector` that the session `opened` or that the attempt `failed`.
    func openSession()
}

/// Keeps a session open for a protocol that starts each one afresh: the credentials, the slot, one attempt after
/// another, and the status that follows from them.
public final class Reconnector {
    public enum Event: Equatable {
        /// The session has lasted `minUptime`.
        case established
        /// The session, if there was one, is gone, and another will be tried.
        case lost
        /// The session is gone, and there will be no other until `connect`.
        case stopped(ProxyError)
    }

    public struct Failure {
        public enum Kind {
            /// The server could not be reached, or ended the session on purpose.
            case connectError
            /// An open session broke.
            case connectionBreak
            /// The login could not be carried out, which says nothing about the credentials.
            case authentication
            case loginRefused
        }

        public var kind: Kind
        public var error: ProxyError
        public var retryAfter: Duration?

        public init(kind: Kind, error: ProxyError, retryAfter: Duration? = nil) {
            (self.kind, self.error, self.retryAfter) = (kind, error, retryAfter)
        }
    }

    private enum State: Equatable {
        case idle, fetchingCredentials, connecting, established, failed
        case settling(until: Instant)
        case waiting(until: Instant, afterRefusal: Bool)
    }

    public weak var opener: (any SessionOpener)?
    public var policy: ReconnectionPolicy
    public var gate: LoginGate
    /// The attempts that have failed since a session was last established.
    public private(set) var retries = 0

    private let context: any UpstreamContext
    private let givingUpCause: JSONObject?
    private let delayDraw: Double
    private var state = State.idle
    /// Why the last attempt or session ended, until another is established.
    private var cause: ProxyError?

    /// `givingUpCause` is the vendor's own error for having used up `maxReconnectionRetries`, if it has one.
    public init(
        policy: ReconnectionPolicy, command: Command?, givingUpCause: JSONObject? = nil, context: any UpstreamContext
    ) {
        self.policy = policy
        self.givingUpCause = givingUpCause
        self.context = context
        gate = LoginGate(command: command)
        delayDraw = context.randomFraction()
    }

    public var isIdle: Bool { state == .idle }
    public var isEstablished: Bool { state == .established }
    public var hasFailed: Bool { state == .failed }

    public var deadline: Instant? {
        switch state {
        case .settling(let until), .waiting(let until, _): until
        case .idle, .fetchingCredentials, .connecting, .established, .failed: nil
        }
    }

    // MARK: The core's calls

    public func connect() -> Event? {
        switch state {
        case .idle, .failed:
            retries = 0
            guard let until = gate.pause(at: context.now) else { return begin() }
            state = .waiting(until: until, afterRefusal: true)
            report(.disconnected, "connect_error", LoginGate.pauseError, retryAt: until)
            return nil
        case .waiting: return begin()
        case .fetchingCredentials, .connecting, .settling, .established: return nil
        }
    }

    public func networkChanged() -> Event? {
        if case .waiting(_, afterRefusal: false) = state { begin() } else { nil }
    }

    /// Stops trying, and reports no status. The opener closes its own links.
    public func close() {
        gate.cancel(context)
        (state, cause, retries) = (.idle, nil, 0)
    }

    public func link(_ link: LinkID, reported event: LinkEvent) -> Event? {
        gate.owns(link) ? proceed(gate.reported(event, now: context.now)) : nil
    }

    public func link(_ link: LinkID, received bytes: Span<UInt8>) {
        if gate.owns(link) { gate.received(bytes) }
    }

    public func wake() -> Event? {
        guard let deadline, deadline <= context.now else { return nil }
        guard case .settling = state else { return begin() }
        if retries > 0 { report(.connected, "reconnected") }
        (state, cause, retries) = (.established, nil, 0)
        report(.connected, "connected")
        return .established
    }

    // MARK: The opener's calls

    public func opened() {
        state = .settling(until: context.now + policy.minUptime)
        gate.loginAccepted()
    }

    /// The attempt, or the session that it opened, is over.
    public func failed(_ failure: Failure) -> Event {
        var error = failure.error
        let isRefusal = failure.kind == .loginRefused
        let pauseEnd = isRefusal ? gate.loginRefused(at: context.now) : nil
        if isRefusal, !gate.hasCommand, !gate.hasWorked { return stop(error, detail: "connect_error") }
        guard policy.isAutomatic else {
            error.message += "; autoReconnect is off, so use \"connect\" to try again"
            return stop(error, detail: "disconnected")
        }
        if let most = policy.maxRetries, retries >= most {
            error.message += "; gave up after maxReconnectionRetries (\(most)), so use \"connect\" to try again"
            error.upstream = givingUpCause ?? error.upstream
            return stop(error, detail: "reconnect_failed")
        }
        let detail =
            switch failure.kind {
            case .connectionBreak: "connection_break"
            case .connectError: "connect_error"
            case .authentication, .loginRefused: retries > 0 ? "reconnect_error" : "connect_error"
            }
        retries += 1
        let delay = policy.delay(attempt: retries, draw: delayDraw, chance: context.randomFraction())
        let retryAt = max(context.now + delay, pauseEnd ?? context.now + (failure.retryAfter ?? .zero))
        (state, cause) = (.waiting(until: retryAt, afterRefusal: isRefusal), error)
        report(.disconnected, detail, error, retryAt: retryAt)
        return .lost
    }

    // MARK: Steps

    private func begin() -> Event? {
        state = .fetchingCredentials
        gate.endPause()
        return proceed(gate.fetch(context))
    }

    private func proceed(_ answer: LoginGate.Answer) -> Event? {
        switch answer {
        case .waiting: break
        case .failed(let error): return failed(Failure(kind: .authentication, error: error))
        case .refused(let error): return failed(Failure(kind: .loginRefused, error: error))
        case .ready(let credentials):
            do {
                let slot = try opener?.prepareLogin(with: credentials)
                if case .blocked(let error) = slot.map(context.claimSlot) { return stop(error, detail: "disconnected") }
            } catch {
                gate.discard()
                return proceed(LoginGate.failure(error.message))
            }
            state = .connecting
            opener?.openSession()
        }
        report(.connecting, retries > 0 ? "reconnecting" : "connecting", cause)
        return nil
    }

    private func stop(_ error: ProxyError, detail: String) -> Event {
        (state, cause) = (.failed, nil)
        gate.endPause()
        report(.failed, detail, error)
        return .stopped(error)
    }

    private func report(_ state: ConnectionState, _ detail: String, _ error: ProxyError? = nil, retryAt: Instant? = nil)
    {
        context.report(.status(UpstreamStatus(state, detail: detail, error: error, retryAt: retryAt)))
    }
}
