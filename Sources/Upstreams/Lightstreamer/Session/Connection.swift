import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// What the parts that use a session need to hear of it.
protocol ConnectionObserver: AnyObject {
    func sessionStarted()
    /// Comes before the status that follows from it.
    func sessionEnded(_ reason: GapReason)
    /// Requests that were sent and have no answer yet will get none.
    func requestsWereCut()
    /// The `force_rebind` request that is wanted; nil if none is any more.
    func needsRebind(_ request: Form?)
    func factsChanged()
}

/// Keeps one session alive: creates it, binds it to the best transport, recovers it, and replaces it.
///
///     idle → loggingIn → binding(create) ⇄ pausing ⇄ binding(resume)
///                ↑              ↓ any failure
///                └────────── waiting ⇄ binding(recover)
///
/// `+Dialling` opens binds, `+Lines` reads their answers, and `+Failures` decides what follows when they end badly.
final class Connection {
    enum Phase {
        case idle
        case loggingIn
        /// For the next attempt: a recovery if there is a session, else a new one.
        case waiting(until: Instant)
        case binding(Bind)
        /// Between two polls.
        case pausing(until: Instant)
    }

    /// How requests reach the session.
    enum Route: Equatable {
        /// A socket knows its session only once the server has confirmed a bind on it.
        case webSocket(LinkID, knowsSession: Bool)
        case http
    }

    enum SocketState { case opening, checking, carrying, confirmed }

    /// The session is cut off, and may be recovered until `deadline`.
    struct Recovery: Codable {
        var deadline: Instant
        /// What subscribers are told if it fails.
        var reason: GapReason
    }

    let context: any UpstreamContext
    let dialer: Dialer
    let serverName: String
    weak var observer: (any ConnectionObserver)?
    var options: Options
    var credentials: CredentialSource

    var phase = Phase.idle
    var status = UpstreamStatus(.initialized)
    var session: Session?
    /// Until then, a bind that a recovery gave up on may still reach the server between two of ours, and move its
    /// position in the stream.
    var strayBindsUntil: Instant?
    /// The last bind was read up to its LOOP and none has been sent since, so a plain bind loses nothing.
    var hasReadToLoop = false
    /// A hand-over is near: the current bind is ended, and no other is opened.
    var isComingToRest = false
    var progress = Progress()
    var recovery: Recovery?
    /// A session that may still count against the account; the next `create_session` ends it.
    var abandoned: Session?
    var facts = ServerFacts() {
        didSet { if facts != oldValue { observer?.factsChanged() } }
    }

    var version = TLCPVersion.newest
    var sense = StreamSense()
    /// When a stream last ran so late that the session turned to polling.
    var slowedAt: Instant?
    /// The transport of the last bind; nil from a preflight until a bind has got through.
    var provenTransport: Transport?
    /// The session limit's USE-POLLING applies to this session.
    var isHeldToPolling = false
    var schedule = RetrySchedule()
    var patience = LoginPatience()
    var silence = SilenceWatch()
    /// After refused logins, no attempt but an operator's is made before this.
    var lockedOutUntil: Instant?
    var serverIsOverloaded = false
    var serverRejectsSocketCheck = false
    /// Why this attempt's WebSocket failed, while HTTP is being tried in its place.
    var socketError: ProxyError?
    var lastRequestAt = Instant(microseconds: 0)

    var socket: Exchange? {
        didSet { socketLink = socket?.link }
    }
    /// `socket?.link`, which the hot path reads without touching a reference count.
    private(set) var socketLink: LinkID?
    var socketState = SocketState.opening
    /// The HTTP request of the current bind.
    var response: Exchange?
    /// A response that has said LOOP is left to end by itself, so that its TCP connection can be used again.
    var finishedResponse: LinkID?
    var destroyRequest: DestroyRequest?

    init(settings: LightstreamerSettings, context: any UpstreamContext) {
        self.context = context
        serverName = settings.common.name
        options = settings.options
        credentials = CredentialSource(command: settings.common.credentialsCommand)
        dialer = Dialer(context: context)
        dialer.cookies.preset(settings.cookies, wallTime: context.wallTime)
    }

    var bind: Bind? {
        get { if case .binding(let bind) = phase { bind } else { nil } }
        set { if let newValue { phase = .binding(newValue) } }
    }

    var bestTransport: Transport { isHeldToPolling ? .httpPolling : sense.best(forced: options.forcedTransport) }

    var route: Route? {
        guard session != nil, recovery == nil, bind?.loopDeadline == nil else { return nil }
        if response != nil, bind?.isPreflight == false { return .http }
        guard let socket else { return (provenTransport ?? bestTransport).usesWebSocket ? nil : .http }
        switch socketState {
        case .opening, .checking: return nil
        case .carrying, .confirmed: return .webSocket(socket.link, knowsSession: socketState == .confirmed)
        }
    }

    /// When a reverse heartbeat is due: a little early, since the promise counts on arrival. Polls promise none, but
    /// over HTTP it keeps the connection for requests open.
    var nextHeartbeat: Instant? {
        let wanted = options.reverseHeartbeatInterval
        if provenTransport == .httpPolling { return wanted > .zero ? lastRequestAt + wanted : nil }
        guard let bind, bind.stage == .confirmed, bind.promisedHeartbeat > .zero else { return nil }
        return lastRequestAt + (wanted > .zero ? min(wanted, bind.promisedHeartbeat) : bind.promisedHeartbeat) * 0.9
    }

    /// The extra headers of every request but the one that creates the session.
    func laterHeaders(of session: Session) -> [HTTPHeader] {
        options.extraHeadersOnCreationOnly ? [] : session.loginHeaders ?? options.extraHeaders
    }

    func post(_ name: RequestName, _ body: String, to session: Session) -> Exchange {
        dialer.post(
            name, body, to: session.address, version: session.version, session: name == .bind ? nil : session.id,
            headers: laterHeaders(of: session))
    }

    // MARK: Commands

    func connect() {
        switch phase {
        case .idle:
            // A hand-over or a lack of demand leaves a lockout on an idle connection; neither is an operator's request.
            if let until = lockedOutUntil, until > context.now {
                return wait(until: until, error: status.error ?? CredentialSource.Lockout.error)
            }
            schedule = RetrySchedule()
            if recovery == nil { status.error = nil }
            attempt()
        case .waiting: attempt()
        case .loggingIn, .binding, .pausing: break
        }
    }

    func networkChanged() {
        if case .waiting = phase, lockedOutUntil == nil, status.error?.code != .refused { attempt() }
    }

    func disconnect() {
        shutDown()
        report(UpstreamStatus(destroyRequest == nil ? .closed : .closing, detail: "DISCONNECTED"))
    }

    func change(to changed: Options) {
        let previous = options
        options = changed
        if changed.keepaliveInterval != previous.keepaliveInterval { facts.keepaliveInterval = nil }
        if changed.idleTimeout != previous.idleTimeout { facts.idleTimeout = nil }
        if changed.pollingInterval != previous.pollingInterval { facts.pollingInterval = nil }
        guard let bind, !bind.isPreflight, session != nil, recovery == nil else { return }
        let streamChanged =
            changed.keepaliveInterval != previous.keepaliveInterval || changed.slowingEnabled != previous.slowingEnabled
            || changed.reverseHeartbeatInterval != previous.reverseHeartbeatInterval
        if bind.stage == .confirmed, !bind.transport.isPolling, !silence.isStalled {
            watchStream(since: silence.lastHeard)
        }
        if bind.stage != .dialling, bind.transport != bestTransport || (streamChanged && !bind.transport.isPolling) {
            requestRebind()
        }
    }

    // MARK: Time

    var deadline: Instant? { earlier(phaseDeadline, earlier(silence.deadline, destroyRequest?.deadline)) }

    private var phaseDeadline: Instant? {
        switch phase {
        case .idle, .loggingIn: nil
        case .waiting(let until), .pausing(let until): until
        case .binding(let bind): earlier(bind.deadline, bind.loopDeadline)
        }
    }

    func wake() {
        let now = context.now
        if let destroyRequest, destroyRequest.deadline <= now { destroyRequestEnded() }
        if let due = silence.deadline, due <= now { checkSilence() }
        guard let due = phaseDeadline, due <= now else { return }
        switch phase {
        case .idle, .loggingIn: break
        case .waiting: attempt()
        case .pausing: resume()
        case .binding(let bind): timedOut(bind)
        }
    }

    /// Something came on the link of the current bind.
    @inline(__always)
    func heard() {
        if silence.heard(at: context.now) { reportConnected() }
    }

    // MARK: Status

    func report(_ new: UpstreamStatus) {
        guard new != status else { return }
        status = new
        context.report(.status(new))
    }

    func reportConnected() {
        report(UpstreamStatus(.connected, detail: "CONNECTED:\(provenTransport?.rawValue ?? "STREAM-SENSING")"))
    }

    func reportAway(error: ProxyError?, retryAt: Instant?) {
        let detail = session == nil ? "DISCONNECTED:WILL-RETRY" : "DISCONNECTED:TRYING-RECOVERY"
        report(UpstreamStatus(.disconnected, detail: detail, error: error, retryAt: retryAt))
    }

    /// Why a request cannot be sent at the moment; nil if it can.
    var unavailability: ProxyError? {
        guard status.state != .connected else { return nil }
        if let error = status.error, error.code == .sessionLimit { return error }
        let cause = status.error.map { " (\($0.message))" } ?? ""
        return ProxyError(.notConnected, "\(serverName) is not connected\(cause), so nothing was sent")
    }
}
