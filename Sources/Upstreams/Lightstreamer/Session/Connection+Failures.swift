import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// What follows when a bind ends badly: another transport, a recovery, a new session, or a stop.
extension Connection {
    /// A session that is lost this soon after its stream ran late is followed by one that polls.
    private static let slowingMemory = Duration.seconds(600)

    func timedOut(_ bind: Bind) {
        if bind.transport == .httpStreaming, provenTransport != .httpStreaming, !bind.isRebindRequested {
            sense.failed(.httpStreaming)
            if bestTransport != .httpStreaming {
                // A proxy that buffers the stream lets go of it once it ends.
                context.log(.info, .transport, "the HTTP stream is held back on its way; changing to polling")
                provenTransport = nil
                self.bind?.deadline = context.now + schedule.stepTimeout(options)
                return requestRebind()
            }
        }
        let waited = JSON(seconds: schedule.stepTimeout(options))
        if bind.purpose != .resume { schedule.stepTimedOut() }
        linkFailed(LinkFailure(.broken, "timed out: no answer from the server within \(waited) s (connectTimeout)"))
    }

    func checkSilence() {
        switch silence.check(now: context.now) {
        case .alive: break
        case .stalled: report(UpstreamStatus(.connected, detail: "STALLED", isStalled: true))
        case .dead: connectionLost(ProxyError(.notConnected, "the connection stalled: the server fell silent"))
        }
    }

    func linkFailed(_ failure: LinkFailure) {
        // Between polls nothing is on its way, and the next one opens a new socket.
        guard let bind else { return }
        // A recovery would bring the same oversized line again.
        if failure.cause == .tooLarge, session != nil { return replaceSession(failure.error) }
        if bind.stage == .confirmed { return connectionLost(failure.error) }
        closeLinks()
        if [.dns, .connect, .tls, .proxy].contains(failure.cause) { patience.requestMadeNoSession() }
        if bind.purpose == .resume { return resumeFailed(bind, failure.error) }

        // Where the host cannot be reached or trusted, HTTP would fare no better.
        let mayBeBlockedSocket = bind.transport.usesWebSocket && ![.dns, .connect, .tls].contains(failure.cause)
        if mayBeBlockedSocket, options.forcedTransport == nil {
            context.log(.debug, .transport, "the WebSocket failed (\(failure.message)); trying HTTP")
            socketError = failure.error
            return preflight(bind.purpose)
        }
        var error = socketError ?? failure.error
        if error.message != failure.message { error.message += "; over HTTP: \(failure.message)" }
        attemptFailed(error)
    }

    /// A transport is to blame only if a preflight has just shown that the server is there.
    private func resumeFailed(_ bind: Bind, _ error: ProxyError) {
        if provenTransport == nil { sense.failed(bind.transport) }
        guard bind.stage == .dialling, bestTransport != bind.transport else { return connectionLost(error) }
        context.log(.info, .transport, "the WebSocket failed (\(error.message)); changing to HTTP")
        resume()
    }

    /// A server too old for `wsok` breaks off before it can say which version it wants.
    func retriedWithoutSocketCheck() -> Bool {
        guard let bind, bind.login != nil, bind.transport.usesWebSocket, bind.stage == .sent,
            version.knowsWebSocketCheck, !serverRejectsSocketCheck
        else { return false }
        serverRejectsSocketCheck = true
        patience.requestMadeNoSession()
        closeLinks()
        start(bind.purpose)
        return true
    }

    /// CONERR or END.
    func serverEnded(with received: ServerFault) {
        let fault = redacted(received)
        let isCreating = session == nil
        patience.requestMadeNoSession()
        if isCreating { reportCrashNote() }
        if isCreating, fault.code == 65, let purpose = bind?.purpose {
            if let older = version.older {
                context.log(.debug, .protocol, "\(version.name) was refused; trying \(older.name)")
                version = older
                closeLinks()
                return start(purpose)
            }
            version = .newest
        }
        let error = fault.sessionError(server: serverName, isCreating: isCreating)
        let wasConnected = status.state == .connected
        serverIsOverloaded = isCreating && fault.code == 5
        // After these refusals of a bind the session itself lives on.
        dropSession(isEnded: ![3, 4, 21, 40, 65, 67, 68, 69].contains(fault.code))

        let action = fault.sessionAction(isCreating: isCreating)
        if isCreating, action != .retry, !fault.isFinal, waitedForRefusalToPass(fault, error) { return }
        switch action {
        case .stop: return fail(error)
        case .logInAgain:
            if !credentials.hasCommand { fail(error) }
            if !credentials.hasCommand || pausedAfterRefusedLogin(error) {
                if isCreating, fault.isAdapters { planSecondTry() }
                return
            }
        case .retry: break
        }
        if isCreating {
            attemptFailed(error)
        } else if wasConnected {
            connectionLost(error)
        } else {
            // A refused recovery shows that the server is there.
            wait(until: context.now + .milliseconds(1), error: error)
        }
    }

    private func planSecondTry() {
        guard let due = patience.takeSecondTry(now: context.now) else { return }
        var status = status
        status.secondTryAt = due
        status.error?.message += "; it is tried once more in a minute, in case an earlier session is the cause"
        report(status)
    }

    /// Returns false if the refusal stands.
    private func waitedForRefusalToPass(_ fault: ServerFault, _ error: ProxyError) -> Bool {
        switch patience.refused(
            isAdapters: fault.isAdapters, hasWorked: credentials.hasWorked, retryDelay: options.retryDelay,
            chance: context.randomFraction())
        {
        case .retry(let delay, let isFirst):
            // The adapter may mean that a token has expired; a fresh one need not be fetched again.
            if isFirst, fault.isAdapters { credentials.discard() }
            wait(until: context.now + delay, error: error)
            return true
        case .pause:
            credentials.refusals = CredentialSource.refusalsBeforePause
            return pausedAfterRefusedLogin(error)
        case .stands: return false
        }
    }

    /// Counts the refusal. Returns false if the usual backoff will do.
    func pausedAfterRefusedLogin(_ cause: ProxyError) -> Bool {
        guard let pause = credentials.loginRefused() else { return false }
        lockedOutUntil = context.now + pause
        var error = cause
        error.message += "; after repeated refusals, logins are 15 minutes apart so that the account is not locked"
        wait(until: context.now + pause, error: error)
        return true
    }

    /// Gives the session up, though the server may still have it.
    func replaceSession(_ error: ProxyError) {
        guard session != nil else { return attemptFailed(error) }
        dropSession(isEnded: false)
        connectionLost(error)
    }

    func attemptFailed(_ error: ProxyError) {
        let chance = context.randomFraction()
        wait(until: schedule.afterFailedAttempt(now: context.now, options: options, chance: chance), error: error)
    }

    private func connectionLost(_ error: ProxyError) {
        if session != nil, recovery == nil {
            recovery = Recovery(deadline: context.now + options.sessionRecoveryTimeout, reason: .reconnect)
        }
        let chance = context.randomFraction()
        wait(until: schedule.afterLostConnection(now: context.now, options: options, chance: chance), error: error)
    }

    func wait(until due: Instant, error: ProxyError?) {
        closeLinks()
        observer?.requestsWereCut()
        if let recovery, recovery.deadline <= context.now { dropSession(isEnded: false) }
        let due = min(due, recovery?.deadline ?? due)
        phase = .waiting(until: due)
        reportAway(error: error, retryAt: due)
    }

    func fail(_ error: ProxyError) {
        shutDown()
        report(UpstreamStatus(.failed, detail: "DISCONNECTED", error: error))
    }

    /// Ends the session in good order and stops trying.
    func shutDown() {
        if let session { destroy(session) }
        slowedAt = nil
        dropSession(isEnded: false)
        closeLinks()
        finishedResponse.take().map(context.close)
        credentials.cancel(context)
        lockedOutUntil = nil
        phase = .idle
    }

    func dropSession(isEnded: Bool) {
        guard let old = session.take() else { return }
        let reason = recovery.take()?.reason ?? .reconnect
        abandoned = isEnded ? nil : old
        if isEnded { patience.sessionEnded(at: context.now) } else { patience.sessionWasAbandoned(at: context.now) }
        sense = StreamSense()
        if let slowedAt, context.now - slowedAt < Self.slowingMemory { sense.fellBehind() }
        provenTransport = nil
        observer?.sessionEnded(reason)
        facts = ServerFacts()
        reportCrashNote()
    }

    func closeLinks() {
        closeSocket()
        response.take().map { context.close($0.link) }
        silence.stop()
    }

    func closeSocket(isOpen: Bool = true) {
        guard let link = socketLink else { return }
        socket = nil
        if isOpen { context.close(link) }
        observer?.requestsWereCut()
    }
}
