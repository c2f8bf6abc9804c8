import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// What the parts that use a session need to hear of it.
protocol ConnectionObserver: AnyObject {
    func sessionStarted()
    /// Called before the status that follows from it is reported.
    func sessionEnded(_ reason: GapReason)
    /// Requests that were sent and have no answer yet will get none.
    func requestsWereCut()
    /// `request` is the `force_rebind` to send; nil withdraws an earlier one.
    func needsRebind(_ request: Form?)
    func factsChanged()
}

/// Decides when to create a session, recover it, replace it or stop, and reports the server's status.
///
///     idle → loggingIn → binding ⇄ waiting
///                ↑                    │ no session is left
///                └────────────────────┘
///
/// `LoginControl` supplies the login, `Binder` does the binding, and `SessionRecord` remembers the session.
final class Connection {
    private enum Phase {
        case idle
        case loggingIn
        /// `Binder` is reaching the session, or keeping it bound.
        case binding
        /// The next attempt is a recovery if there is a session, and else creates one.
        case waiting(until: Instant)
    }

    struct State: Codable {
        var record: SessionRecord.State
        var binder: Binder.State
        var gate: LoginGate.State
        var patience: LoginPatience
        var cookies: CookieJar
        var error: ProxyError?
    }

    let context: any UpstreamContext
    let serverName: String
    let dialer: Dialer
    let logins: LoginControl
    let record: SessionRecord
    let binder: Binder
    unowned var observer: (any ConnectionObserver)? {
        didSet { (record.observer, binder.observer) = (observer, observer) }
    }
    private var phase = Phase.idle
    private var status = UpstreamStatus(.initialized)
    private var schedule = RetrySchedule()
    private var destroyRequest: DestroyRequest?

    init(settings: LightstreamerSettings, context: any UpstreamContext) {
        self.context = context
        serverName = settings.common.name
        dialer = Dialer(context: context)
        dialer.cookies.preset(settings.cookies, wallTime: context.wallTime)
        logins = LoginControl(command: settings.common.credentialsCommand, dialer: dialer, context: context)
        record = SessionRecord(logins: logins, dialer: dialer, context: context)
        binder = Binder(options: settings.options, record: record, dialer: dialer, context: context)
        binder.notify = { [unowned self] in handle($0) }
    }

    var session: Session? { _read { yield record.session } }
    var options: Options { binder.options }

    /// Why a request cannot be sent at the moment; nil if it can.
    var unavailability: ProxyError? {
        guard status.state != .connected else { return nil }
        if let error = status.error, error.code == .sessionLimit { return error }
        let cause = status.error.map { " (\($0.message))" } ?? ""
        return ProxyError(.notConnected, "\(serverName) is not connected\(cause), so nothing was sent")
    }

    // MARK: Commands and time

    func connect() {
        switch phase {
        case .idle:
            // An idle connection is started by a hand-over or by new demand, and neither may cut a login pause short.
            if let until = logins.gate.pause(at: context.now) {
                return wait(until: until, error: status.error ?? LoginGate.pauseError)
            }
            schedule = RetrySchedule()
            binder.resetStepTimeout()
            if record.recovery == nil { status.error = nil }
            attempt()
        case .waiting: attempt()
        case .loggingIn, .binding: break
        }
    }

    func networkChanged() {
        if case .waiting = phase, logins.gate.pausedUntil == nil, status.error?.code != .refused { attempt() }
    }

    func disconnect() {
        shutDown()
        report(UpstreamStatus(destroyRequest == nil ? .closed : .closing, detail: "DISCONNECTED"))
    }

    var deadline: Instant? { earlier(retryAt, earlier(binder.deadline, destroyRequest?.deadline)) }
    private var retryAt: Instant? { if case .waiting(let until) = phase { until } else { nil } }

    func wake() {
        if let destroyRequest, destroyRequest.deadline <= context.now { destroyRequestEnded() }
        binder.wake()
        if let retryAt, retryAt <= context.now { attempt() }
    }

    // MARK: Events

    func link(_ link: LinkID, reported event: LinkEvent) {
        if logins.gate.owns(link) {
            proceed(with: logins.step(after: logins.gate.reported(event, now: context.now), options: options))
        } else if link == destroyRequest?.link {
            if case .opened = event { return }
            destroyRequestEnded(isLinkOpen: false)
        } else {
            binder.link(link, reported: event)
        }
    }

    /// Takes the bytes of a link that carries no bind.
    func link(_ link: LinkID, received bytes: Span<UInt8>) {
        if logins.gate.owns(link) {
            logins.gate.received(bytes)
        } else if let destroyRequest, link == destroyRequest.link, destroyRequest.isAnswered(by: bytes) {
            record.abandonedSessionEnded()
            destroyRequestEnded()
        }
    }

    /// Takes the lines that concern the session itself.
    func handle(_ line: ServerLine) {
        switch line {
        case .bindRefused(let fault), .sessionEnded(let fault): serverEnded(with: redacted(fault))
        case .unparsableRequest(let fault):
            binder.requestWasUnreadable(redacted(fault).requestError(server: serverName, what: "a request"))
        default: binder.handle(line)
        }
    }

    private func handle(_ event: Binder.Event) {
        switch event {
        case .established: schedule.connected()
        case .flowing(let transport):
            report(UpstreamStatus(.connected, detail: "CONNECTED:\(transport?.rawValue ?? "STREAM-SENSING")"))
        case .stalled: report(UpstreamStatus(.connected, detail: "STALLED", isStalled: true))
        case .attemptFailed(let error): attemptFailed(error)
        case .lost(let error): connectionLost(error)
        case .unusable(let error): replaceSession(error)
        case .blocked(let error): fail(error)
        case .rested: phase = .idle
        }
    }

    // MARK: Attempts

    private func attempt() {
        guard !binder.isComingToRest else {
            phase = .idle
            return
        }
        dropSessionIfPastRecovery()
        schedule.attemptStarted(at: context.now)
        logins.gate.endPause()
        if session != nil {
            reportAway(error: status.error, retryAt: nil)
            phase = .binding
            binder.start(.recover)
        } else {
            phase = .loggingIn
            // The last error stays in the status, or it would show only between attempts.
            report(UpstreamStatus(.connecting, detail: "CONNECTING", error: status.error))
            proceed(with: logins.step(after: logins.gate.fetch(context), options: options))
        }
    }

    private func proceed(with step: LoginControl.Step) {
        switch step {
        case .pending: break
        case .ready(let login):
            phase = .binding
            binder.start(.create(login))
        case .retry(let error): attemptFailed(error)
        case .wait(let until, let error): wait(until: until, error: error)
        case .stop(let error): fail(error)
        }
    }

    /// Handles CONERR and END.
    private func serverEnded(with fault: ServerFault) {
        let isCreating = session == nil
        record.requestMadeNoSession()
        if isCreating { record.reportCrashNote() }
        if isCreating, fault.refusesVersion, binder.retriedWithOlderVersion() { return }
        let error = fault.sessionError(server: serverName, isCreating: isCreating)
        let wasConnected = status.state == .connected
        dropSession(isEnded: !fault.leavesSessionAlive)

        let (step, secondTry) = logins.judge(fault, error, isCreating: isCreating, retryDelay: options.retryDelay)
        switch step {
        case .retry where !isCreating && wasConnected: connectionLost(error)
        // A refused recovery shows that the server is there, so a new session is asked for at once.
        case .retry where !isCreating: wait(until: context.now + .milliseconds(1), error: error)
        default: proceed(with: step)
        }
        guard let secondTry else { return }
        var status = status
        status.secondTryAt = secondTry
        status.error?.message += "; it is tried once more in a minute, in case an earlier session is the cause"
        report(status)
    }

    /// Gives the session up, though the server may still have it.
    func replaceSession(_ error: ProxyError) {
        guard session != nil else { return attemptFailed(error) }
        dropSession(isEnded: false)
        connectionLost(error)
    }

    private func attemptFailed(_ error: ProxyError) {
        let chance = context.randomFraction()
        wait(until: schedule.afterFailedAttempt(now: context.now, options: options, chance: chance), error: error)
    }

    private func connectionLost(_ error: ProxyError) {
        record.wasCutOff(recoverableFor: options.sessionRecoveryTimeout)
        let chance = context.randomFraction()
        wait(until: schedule.afterLostConnection(now: context.now, options: options, chance: chance), error: error)
    }

    private func wait(until due: Instant, error: ProxyError?) {
        binder.unbind()
        observer?.requestsWereCut()
        dropSessionIfPastRecovery()
        let due = min(due, record.recovery?.deadline ?? due)
        phase = .waiting(until: due)
        reportAway(error: error, retryAt: due)
    }

    private func dropSessionIfPastRecovery() {
        if let recovery = record.recovery, recovery.deadline <= context.now { dropSession(isEnded: false) }
    }

    private func dropSession(isEnded: Bool) {
        guard session != nil else { return }
        binder.transports.sessionEnded()
        record.drop(isEnded: isEnded)
    }

    // MARK: Stopping

    private func fail(_ error: ProxyError) {
        shutDown()
        report(UpstreamStatus(.failed, detail: "DISCONNECTED", error: error))
    }

    /// Ends the session in good order and stops trying.
    private func shutDown() {
        if let session { destroy(session) }
        binder.transports.forgetLag()
        dropSession(isEnded: false)
        becomeIdle()
        logins.gate.endPause()
    }

    private func becomeIdle() {
        binder.closeAllLinks()
        logins.gate.cancel(context)
        phase = .idle
    }

    private func destroy(_ session: Session) {
        destroyRequest.map { context.close($0.link) }
        destroyRequest = DestroyRequest(ending: session, binder: binder, dialer: dialer, now: context.now)
    }

    private func destroyRequestEnded(isLinkOpen: Bool = true) {
        guard let link = destroyRequest.take()?.link else { return }
        if isLinkOpen { context.close(link) }
        if status.state == .closing { report(UpstreamStatus(.closed, detail: "DISCONNECTED")) }
    }

    // MARK: Restarts

    func endAbandonedSession(note: String, isSameLogin: Bool) {
        guard let (session, cookies) = record.read(crashNote: note, isSameLogin: isSameLogin, address: options.address)
        else { return }
        let preset = exchange(&dialer.cookies, with: cookies)
        destroy(session)
        dialer.cookies = preset
    }

    func prepareHandOver() { if !binder.comeToRest() { becomeIdle() } }

    /// Lets go of every link and leaves the session alive on the server.
    func handOver() -> State {
        becomeIdle()
        destroyRequest.take().map { context.close($0.link) }
        return State(
            record: record.handOver(recoverableFor: options.sessionRecoveryTimeout), binder: binder.state,
            gate: logins.gate.state, patience: logins.patience, cookies: dialer.cookies, error: status.error)
    }

    func takeOver(_ saved: State) {
        dialer.cookies = saved.cookies
        (logins.gate.state, logins.patience) = (saved.gate, saved.patience)
        status.error = saved.error
        record.takeOver(saved.record)
        binder.takeOver(saved.binder)
    }

    // MARK: Reporting

    private func report(_ new: UpstreamStatus) {
        guard new != status else { return }
        status = new
        context.report(.status(new))
    }

    private func reportAway(error: ProxyError?, retryAt: Instant?) {
        let detail = session == nil ? "DISCONNECTED:WILL-RETRY" : "DISCONNECTED:TRYING-RECOVERY"
        report(UpstreamStatus(.disconnected, detail: detail, error: error, retryAt: retryAt))
    }

    /// Hides secrets in a fault's text, where a server may quote the request.
    func redacted(_ fault: ServerFault) -> ServerFault {
        ServerFault(code: fault.code, text: fault.text.concealing(secrets))
    }

    @inline(never)
    func log(_ line: Span<UInt8>) { context.log(.debug, .protocol, TrafficText.line(line).concealing(secrets)) }

    private var secrets: [String] {
        let words: [String?] = [session?.id, record.abandoned?.id, binder.login?.password, options.password]
        let headers: [[HTTPHeader]?] = [options.extraHeaders, binder.login?.headers, session?.loginHeaders]
        // A scheme such as "Bearer" may stand before the secret.
        let values = headers.flatMap { $0 ?? [] }.flatMap { [$0.value, String($0.value.drop { $0 != " " }).trimmed] }
        return words.compactMap(\.self) + values + dialer.cookies.all(at: context.wallTime).map(\.value)
    }
}
