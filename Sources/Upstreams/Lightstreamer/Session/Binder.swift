import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Keeps a session bound to the best transport, one bind after another, until one fails beyond repair.
///
///     unbound → binding ⇄ pausing
///
/// An attempt starts on a WebSocket where that is allowed, and falls back on an HTTP preflight. After a preflight the
/// transports are tried from the best down.
final class Binder {
    enum Event {
        /// The session was created or recovered.
        case established
        /// Data can flow; the transport is nil while it is still being chosen.
        case flowing(Transport?)
        case stalled
        /// The session could not be created or recovered this time.
        case attemptFailed(ProxyError)
        /// The session is cut off, and may be recovered.
        case lost(ProxyError)
        /// A recovery would meet the same fault again.
        case unusable(ProxyError)
        /// The session limit allows no connection.
        case blocked(ProxyError)
        /// The last bind before a hand-over has ended.
        case rested
    }

    /// How requests reach the session.
    enum Route: Equatable {
        /// A socket knows its session only once the server has confirmed a bind on it.
        case webSocket(LinkID, knowsSession: Bool)
        case http
    }

    struct State: Codable {
        var version: TLCPVersion
        var transports: TransportChoice.State
    }

    private enum Phase {
        case unbound
        /// The exchange is the bind's WebSocket or HTTP request.
        case binding(Bind, Exchange)
        /// Between two polls, which may share a WebSocket.
        case pausing(until: Instant, socket: Exchange?)
    }

    /// A server forgets a session that stays unbound for ten seconds.
    private static let longestSocketCheck = Duration.seconds(4)
    private static let overloadedTimeout = Duration.seconds(60)
    private static let usualKeepalive = Duration.seconds(5)
    /// The close code with which a server that is older than `wsok` answers it.
    private static let internalErrorCloseCode = 1011

    var notify: (Event) -> Void = { _ in }
    unowned var observer: (any ConnectionObserver)?
    let transports: TransportChoice
    private(set) var options: Options
    /// A hand-over is near: the current bind is being ended, and no other is opened.
    private(set) var isComingToRest = false
    /// The phase's WebSocket, copied here so that the hot path touches no reference count.
    private(set) var socketLink: LinkID?
    private let record: SessionRecord
    private let dialer: Dialer
    private let context: any UpstreamContext
    private var phase = Phase.unbound {
        didSet { socketLink = bind?.transport.usesWebSocket == false ? nil : exchange?.link }
    }
    /// Runs only during a confirmed bind. It is outside the phase because every frame writes to it.
    private var silence = SilenceWatch()
    private var version = TLCPVersion.newest
    private var serverRejectsSocketCheck = false
    private var timeouts = 0
    private var lastRequestAt = Instant(microseconds: 0)
    /// A response that has said LOOP is left to end by itself, so that its TCP connection can be used again.
    private var finishedResponse: LinkID?

    init(options: Options, record: SessionRecord, dialer: Dialer, context: any UpstreamContext) {
        (self.options, self.record, self.dialer, self.context) = (options, record, dialer, context)
        transports = TransportChoice(forced: options.forcedTransport, context: context)
    }

    private var bind: Bind? { if case .binding(let bind, _) = phase { bind } else { nil } }
    private var checksSockets: Bool { version.knowsWebSocketCheck && !serverRejectsSocketCheck }
    var isBinding: Bool { bind != nil }
    var login: Login? { bind?.login }

    var exchange: Exchange? {
        switch phase {
        case .unbound: nil
        case .binding(_, let exchange): exchange
        case .pausing(_, let socket): socket
        }
    }

    /// With "auto", a slow server gets up to four times as long once two whole attempts have timed out.
    var stepTimeout: Duration { options.connectTimeout ?? options.currentConnectTimeout * (1 << min(timeouts / 4, 2)) }

    func resetStepTimeout() { timeouts = 0 }

    // MARK: Carrying requests

    var route: Route? {
        guard record.isReachable else { return nil }
        switch phase {
        case .binding(let bind, let socket) where bind.transport.usesWebSocket:
            guard bind.isSent, bind.loopDeadline == nil else { return nil }
            return .webSocket(socket.link, knowsSession: bind.stage == .confirmed || bind.reusesSocket)
        case .binding(let bind, _) where !bind.isPreflight: return .http
        case .pausing(_, let socket?): return .webSocket(socket.link, knowsSession: true)
        default: return (transports.proven ?? transports.best).usesWebSocket ? nil : .http
        }
    }

    /// When a reverse heartbeat is due: a little early, since the server counts its arrival. Polls promise none, but
    /// over HTTP it keeps the connection for requests open.
    var nextHeartbeat: Instant? {
        let wanted = options.reverseHeartbeatInterval
        if transports.proven == .httpPolling { return wanted > .zero ? lastRequestAt + wanted : nil }
        guard let bind, bind.stage == .confirmed, bind.promisedHeartbeat > .zero else { return nil }
        return lastRequestAt + (wanted > .zero ? min(wanted, bind.promisedHeartbeat) : bind.promisedHeartbeat) * 0.9
    }

    func requestWasSent() { lastRequestAt = context.now }

    /// The server closes the socket after LOOP, so further requests wait for the next socket.
    func rebindWasWritten() { bind?.loopDeadline = context.now + Bind.rebindAllowance + stepTimeout }
    func rebindWasRefused() { bind?.loopDeadline = nil }

    // MARK: Opening binds

    /// Creates or recovers a session.
    func start(_ purpose: Bind.Purpose) {
        if purpose != .recover { transports.state.isHeldToPolling = false }
        if claimSlot(at: purpose.login?.address ?? record.session?.origin) { open(purpose) }
    }

    private func claimSlot(at address: WebAddress?) -> Bool {
        guard let error = transports.claimSlot(at: address) else { return true }
        notify(.blocked(error))
        return false
    }

    private func open(_ purpose: Bind.Purpose, socketError: ProxyError? = nil) {
        if transports.best == .webSocketStreaming, options.earlyWSOpenEnabled || purpose == .recover {
            dial(Bind(purpose: purpose, transport: .webSocketStreaming, socketError: socketError))
        } else {
            preflight(purpose, socketError: socketError)
        }
    }

    private func preflight(_ purpose: Bind.Purpose, socketError: ProxyError?) {
        transports.proven = nil
        dial(Bind(purpose: purpose, transport: .httpPolling, isPreflight: true, socketError: socketError))
    }

    /// Binds again after a LOOP.
    private func resume() {
        if transports.best != transports.proven, !claimSlot(at: record.session?.origin) { return }
        if !transports.best.usesWebSocket { unbind() }
        dial(Bind(purpose: .resume, transport: transports.best, reusesSocket: socketLink != nil))
    }

    private func dial(_ bind: Bind) {
        guard let address = bind.login?.address ?? record.session?.address else { return }
        context.log(.debug, .transport, "binding over \(bind.transport.rawValue) at \(address.hostAndPort)")
        observer?.needsRebind(nil)
        guard bind.transport.usesWebSocket, !bind.reusesSocket else { return send(bind, on: exchange) }
        let headers = record.session?.headers(options) ?? bind.login?.headers ?? options.extraHeaders
        phase = .binding(bind, dialer.openWebSocket(to: address, version: version, headers: headers))
        bind.deadline =
            context.now + (bind.purpose == .resume ? min(stepTimeout, Self.longestSocketCheck) : stepTimeout)
    }

    private func socketOpened(_ socket: Exchange, for bind: Bind) {
        if checksSockets { context.send("wsok", on: socket.link) }
        // A plain bind that vanished in a proxy could lose data, so it waits for proof that frames get through.
        if checksSockets, bind.purpose == .resume { bind.stage = .checking } else { send(bind, on: socket) }
    }

    private func send(_ bind: Bind, on socket: Exchange?) {
        var form = record.beginRequest(for: bind.purpose, version: version, options: options)
        let idleTime = bind.addTransportParameters(to: &form, options: options, transports: transports)
        let timeout = bind.login?.isServerOverloaded == true ? max(stepTimeout, Self.overloadedTimeout) : stepTimeout
        (bind.stage, bind.deadline) = (.sent, context.now + timeout + idleTime)
        // Polls travel on another connection than requests, so they put off no heartbeat.
        if bind.transport != .httpPolling || bind.isPreflight { requestWasSent() }
        if let socket {
            phase = .binding(bind, socket)
            dialer.send(bind.login == nil ? .bind : .create, form, on: socket.link)
        } else if let login = bind.login {
            let headers = login.headers ?? options.extraHeaders
            phase = .binding(
                bind, dialer.post(.create, form.text, to: login.address, version: version, headers: headers))
        } else if let session = record.session {
            phase = .binding(bind, dialer.post(.bind, form.text, to: session, options: options))
        }
        // The CONOK of a poll may come only at its end, so a poll counts as working once it is sent.
        if bind.transport.isPolling, !bind.isPreflight {
            transports.proven = bind.transport
            notify(.flowing(transports.proven))
        }
    }

    // MARK: The server's lines

    /// Call it whenever bytes come on the bind's link.
    @inline(__always)
    func heard() { if silence.heard(at: context.now) { notify(.flowing(transports.proven)) } }

    func handle(_ line: ServerLine) {
        switch (line, bind) {
        case (.bound(let greeting), let bind?) where bind.stage == .sent: confirm(bind, greeting)
        case (.loop(let delay), let bind?) where bind.stage == .confirmed: loop(bind, granted: delay)
        case (.webSocketWorks, let bind?) where bind.stage == .checking: send(bind, on: exchange)
        case (.sync(let seconds), let bind?) where options.slowingEnabled && !bind.transport.isPolling:
            guard bind.lag.sync(serverSeconds: seconds, now: .microseconds(context.now.microseconds)) else { return }
            transports.fellBehind()
            guard transports.best != bind.transport else { return }
            context.log(.warning, .stream, "updates arrive more than 7 s late; changing to \(transports.best.rawValue)")
            requestRebind(of: bind)
        case (.progress(let count), let bind):
            if count < record.received { bind?.repeatsUpTo = record.received }
            if record.resume(after: count) { return }
            notify(.unusable(ServerFault.unusable("the recovery would skip updates").unusableLineError))
        case (.serverName(let name), _): record.facts.socketName = String(name.prefix(256))
        case (.clientAddress(let address), _):
            // Another network may allow transports that the last one did not.
            if let known = record.facts.clientAddress, known != address.prefix(256) { transports.forgetFailures() }
            record.facts.clientAddress = String(address.prefix(256))
        case (.bandwidth(let text), _): record.facts.bandwidth = String(text.prefix(64))
        default: break
        }
    }

    private func confirm(_ bind: Bind, _ greeting: ServerLine.Greeting) {
        (bind.stage, bind.deadline) = (.confirmed, nil)
        record.confirm(greeting, of: bind.purpose, version: version, options: options)
        if bind.purpose != .resume {
            resetStepTimeout()
            notify(.established)
        }
        if bind.transport.isPolling {
            if !bind.isPreflight { record.facts.idleTimeout = greeting.patience }
            silence.start(patience: greeting.patience + stepTimeout, grace: nil, now: context.now)
        } else {
            record.facts.keepaliveInterval = greeting.patience
            watchStream(since: context.now)
        }
        // A stream that a proxy held back arrives only because it is being ended, which proves nothing.
        if !bind.isPreflight, !bind.isRebindRequested { transports.proven = bind.transport }
        notify(.flowing(transports.proven))
        if bind.login != nil { observer?.sessionStarted() }
        if !bind.isPreflight, bind.transport != transports.best || isComingToRest { requestRebind(of: bind) }
    }

    private func watchStream(since lastHeard: Instant) {
        let keepalive = record.facts.keepaliveInterval.flatMap { $0 > .zero ? $0 : nil }
        silence.start(
            patience: (keepalive ?? max(options.keepaliveInterval, Self.usualKeepalive)) + options.stalledTimeout,
            grace: options.reconnectTimeout, now: lastHeard)
    }

    private func loop(_ bind: Bind, granted: Duration) {
        let pollingInterval = transports.pollingInterval(options)
        silence.stop()
        record.reachedLoop()
        observer?.needsRebind(nil)
        if !bind.transport.usesWebSocket {
            finishedResponse.map(context.close)
            finishedResponse = exchange?.link
            phase = .unbound
        }
        // After a force_rebind the server may be closing this socket, and a bind there could end the session. A
        // force_rebind that came too late for an earlier bind ends this one, and shows in a poll as a long pause.
        if bind.isRebindRequested || !bind.transport.isPolling || granted > pollingInterval { unbind() }
        guard !isComingToRest else {
            unbind()
            return notify(.rested)
        }
        var delay = Duration.zero
        if bind.transport.isPolling, !bind.isPreflight {
            // Nothing watches a pause, so a server may not make it longer than was asked for.
            let granted = bind.isRebindRequested ? .zero : min(granted, pollingInterval)
            if !bind.isRebindRequested { record.facts.pollingInterval = granted }
            delay = max(granted, transports.shortestPause, bind.shortestPause(received: record.received))
        }
        phase = .pausing(until: context.now + delay, socket: exchange)
        if delay == .zero { resume() }
    }

    // MARK: Ending a bind early

    private func requestRebind(of bind: Bind) { bind.takeRebindRequest().map { observer?.needsRebind($0) } }

    func change(to changed: Options) {
        let previous = options
        (options, transports.forced) = (changed, changed.forcedTransport)
        if changed.keepaliveInterval != previous.keepaliveInterval { record.facts.keepaliveInterval = nil }
        if changed.idleTimeout != previous.idleTimeout { record.facts.idleTimeout = nil }
        if changed.pollingInterval != previous.pollingInterval { record.facts.pollingInterval = nil }
        guard let bind, !bind.isPreflight, record.isReachable else { return }
        let streamChanged =
            changed.keepaliveInterval != previous.keepaliveInterval || changed.slowingEnabled != previous.slowingEnabled
            || changed.reverseHeartbeatInterval != previous.reverseHeartbeatInterval
        if bind.stage == .confirmed, !bind.transport.isPolling, !silence.isStalled {
            watchStream(since: silence.lastHeard)
        }
        if bind.isSent, bind.transport != transports.best || (streamChanged && !bind.transport.isPolling) {
            requestRebind(of: bind)
        }
    }

    /// Asks the server to end the bind, so that it can be read to its LOOP: a server keeps too little for a recovery
    /// to bridge a busy feed. Returns false if there is no bind to wait for.
    func comeToRest() -> Bool {
        isComingToRest = true
        guard let bind, bind.isSent, !silence.isStalled else { return false }
        if !bind.isPreflight, record.isReachable { requestRebind(of: bind) }
        return true
    }

    /// Gives up the bind or the pause, and closes its link.
    func unbind(isLinkOpen: Bool = true) {
        let (link, wasSocket) = (exchange?.link, socketLink != nil)
        phase = .unbound
        silence.stop()
        if isLinkOpen { link.map(context.close) }
        if wasSocket { observer?.requestsWereCut() }
    }

    func closeAllLinks() {
        unbind()
        finishedResponse.take().map(context.close)
    }

    /// Leaves the WebSocket open, for the caller to close.
    func releaseSocket() { phase = .unbound }

    // MARK: Failures

    func link(_ link: LinkID, reported event: LinkEvent) {
        guard let exchange, exchange.link == link else {
            if case .opened = event { return }
            if link == finishedResponse { finishedResponse = nil }
            return
        }
        switch event {
        case .opened(let head):
            dialer.keepCookies(from: head, of: exchange)
            if socketLink == nil, head.status != 200 { return linkFailed(LinkFailure(unexpectedStatus: head.status)) }
            if socketLink != nil, let bind { socketOpened(exchange, for: bind) }
        case .ended(let closeCode):
            if closeCode == Self.internalErrorCloseCode, retriedWithoutSocketCheck(isLinkOpen: false) { return }
            guard let bind else { return socketEndedInPause() }
            linkFailed(bind.earlyEnd(closeCode: closeCode), isLinkOpen: false)
        case .failed(let failure):
            if socketLink != nil, let head = failure.response { dialer.keepCookies(from: head, of: exchange) }
            if isBinding { linkFailed(failure, isLinkOpen: false) } else { socketEndedInPause() }
        }
    }

    /// Between polls nothing is on its way, so the next poll simply opens a new socket.
    private func socketEndedInPause() {
        guard case .pausing(let until, _) = phase else { return }
        unbind(isLinkOpen: false)
        phase = .pausing(until: until, socket: nil)
    }

    func linkFailed(_ failure: LinkFailure, isLinkOpen: Bool = true) {
        guard let bind else { return }
        unbind(isLinkOpen: isLinkOpen)
        // A recovery would bring the same oversized line again.
        if failure.cause == .tooLarge, record.session != nil { return notify(.unusable(failure.error)) }
        if bind.stage == .confirmed { return notify(.lost(failure.error)) }
        if [.dns, .connect, .tls, .proxy].contains(failure.cause) { record.requestMadeNoSession() }
        if bind.purpose == .resume { return resumeFailed(bind, failure.error) }

        // Where the host cannot be reached or trusted, HTTP would fare no better.
        let mayBeBlockedSocket = bind.transport.usesWebSocket && ![.dns, .connect, .tls].contains(failure.cause)
        if mayBeBlockedSocket, options.forcedTransport == nil {
            context.log(.debug, .transport, "the WebSocket failed (\(failure.message)); trying HTTP")
            return preflight(bind.purpose, socketError: failure.error)
        }
        var error = bind.socketError ?? failure.error
        if error.message != failure.message { error.message += "; over HTTP: \(failure.message)" }
        notify(.attemptFailed(error))
    }

    private func resumeFailed(_ bind: Bind, _ error: ProxyError) {
        // The transport is to blame only if a preflight has just shown that the server is there.
        if transports.proven == nil { transports.failed(bind.transport) }
        guard !bind.isSent, transports.best != bind.transport else { return notify(.lost(error)) }
        context.log(.info, .transport, "the WebSocket failed (\(error.message)); changing to HTTP")
        resume()
    }

    /// Handles an ERROR line, which names no request.
    func requestWasUnreadable(_ error: ProxyError) {
        guard login != nil, bind?.stage != .confirmed else { return context.log(.warning, .protocol, error.message) }
        if retriedWithoutSocketCheck() { return }
        record.requestMadeNoSession()
        notify(.attemptFailed(error))
    }

    /// A server too old for `wsok` breaks off before it can say which version it wants.
    private func retriedWithoutSocketCheck(isLinkOpen: Bool = true) -> Bool {
        guard let bind, bind.login != nil, bind.transport.usesWebSocket, bind.stage == .sent, checksSockets else {
            return false
        }
        serverRejectsSocketCheck = true
        record.requestMadeNoSession()
        unbind(isLinkOpen: isLinkOpen)
        open(bind.purpose, socketError: bind.socketError)
        return true
    }

    /// Returns false once every version has been refused.
    func retriedWithOlderVersion() -> Bool {
        guard let bind else { return false }
        guard let older = version.older else {
            version = .newest
            return false
        }
        context.log(.debug, .protocol, "\(version.name) was refused; trying \(older.name)")
        version = older
        unbind()
        open(bind.purpose, socketError: bind.socketError)
        return true
    }

    // MARK: Time

    var deadline: Instant? { earlier(phaseDeadline, silence.deadline) }

    private var phaseDeadline: Instant? {
        switch phase {
        case .unbound: nil
        case .binding(let bind, _): earlier(bind.deadline, bind.loopDeadline)
        case .pausing(let until, _): until
        }
    }

    func wake() {
        if let due = silence.deadline, due <= context.now {
            switch silence.check(now: context.now) {
            case .alive: break
            case .stalled: notify(.stalled)
            case .dead: notify(.lost(ProxyError(.notConnected, "the connection stalled: the server fell silent")))
            }
        }
        guard let due = phaseDeadline, due <= context.now else { return }
        if let bind { timedOut(bind) } else { resume() }
    }

    private func timedOut(_ bind: Bind) {
        if bind.transport == .httpStreaming, transports.proven != .httpStreaming, !bind.isRebindRequested {
            transports.failed(.httpStreaming)
            if transports.best != .httpStreaming {
                // A proxy that buffers the stream passes it on once it ends, so nothing is lost by ending it.
                context.log(.info, .transport, "the HTTP stream is held back on its way; changing to polling")
                (transports.proven, bind.deadline) = (nil, context.now + stepTimeout)
                return requestRebind(of: bind)
            }
        }
        let waited = JSON(seconds: stepTimeout)
        if bind.purpose != .resume { timeouts += 1 }
        linkFailed(LinkFailure(.broken, "timed out: no answer from the server within \(waited) s (connectTimeout)"))
    }

    // MARK: Hand-over

    var state: State { State(version: version, transports: transports.state) }

    func takeOver(_ saved: State) {
        (version, transports.state) = (saved.version, saved.transports)
        // The session claims its slot now, before a server that the session limit held back can take it.
        if let claim = record.session.flatMap({ transports.best.slot(at: $0.origin) }) { _ = context.claimSlot(claim) }
    }
}
