import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Opening binds. An attempt starts on a WebSocket where that is allowed, and falls back on an HTTP preflight;
/// after a preflight, the transports are tried from the best down.
extension Connection {
    /// A server forgets a session that stays unbound for ten seconds.
    private static let longestSocketCheck = Duration.seconds(4)
    private static let overloadedTimeout = Duration.seconds(60)
    private static let strayBindLifetime = Duration.seconds(60)
    static let slowestForcedPolling = Duration.seconds(1)
    /// How long after a `force_rebind` the server is asked to keep the session, whose LOOP may arrive very late.
    static let rebindAllowance = Duration.seconds(30)

    func attempt() {
        guard !isComingToRest else {
            phase = .idle
            return
        }
        if let recovery, recovery.deadline <= context.now { dropSession(isEnded: false) }
        schedule.attemptStarted(at: context.now)
        socketError = nil
        lockedOutUntil = nil
        if session != nil {
            reportAway(error: status.error, retryAt: nil)
            if claimSlot(host: session?.origin) { start(.recover) }
        } else {
            phase = .loggingIn
            // The last error stays in view, or it would show only between attempts.
            report(UpstreamStatus(.connecting, detail: "CONNECTING", error: status.error))
            credentialsAnswered(credentials.fetch(context))
        }
    }

    func credentialsAnswered(_ answer: CredentialSource.Answer) {
        switch answer {
        case .waiting: break
        case .failed(let error): attemptFailed(error)
        case .refused(let error): if !pausedAfterRefusedLogin(error) { attemptFailed(error) }
        case .ready(let values):
            do {
                let login = try login(with: values)
                isHeldToPolling = false
                if claimSlot(host: login.address) { start(.create(login)) }
            } catch {
                credentials.discard()
                attemptFailed(ProxyError(.notConnected, "credentialsCommand gave no usable login: \(error.message)"))
            }
        }
    }

    private func login(with values: JSONObject) throws(ProxyError) -> Login {
        var reader = OptionReader(JSONObject(members: values.members.filter { !$0.value.isNull }))
        let merged = try options.applying(&reader)
        guard let address = merged.address else { throw reader.missing("address") }
        dialer.cookies.preset(try reader.cookies("cookies") ?? [], wallTime: context.wallTime)
        return Login(
            address: address, adapterSet: merged.adapterSet, user: merged.user, password: merged.password,
            headers: merged.extraHeaders == options.extraHeaders ? nil : merged.extraHeaders)
    }

    static func slot(for transport: Transport, at address: WebAddress) -> SlotClaim? {
        guard !transport.isPolling else { return nil }
        return SlotClaim(host: address.hostAndPort, isHTTPStream: transport == .httpStreaming, canPoll: true)
    }

    /// Returns false if the session limit has stopped the connection.
    private func claimSlot(host: WebAddress?) -> Bool {
        guard let host, let claim = Self.slot(for: bestTransport, at: host) else {
            context.releaseSlot()
            return true
        }
        switch context.claimSlot(claim) {
        case .granted: break
        case .usePolling: isHeldToPolling = true
        case .blocked(let error):
            fail(error)
            return false
        }
        return true
    }

    /// The first step of creating or recovering.
    func start(_ purpose: Bind.Purpose) {
        if bestTransport == .webSocketStreaming, options.earlyWSOpenEnabled || purpose == .recover {
            dial(Bind(purpose: purpose, transport: .webSocketStreaming, isPreflight: false))
        } else {
            preflight(purpose)
        }
    }

    func preflight(_ purpose: Bind.Purpose) {
        provenTransport = nil
        dial(Bind(purpose: purpose, transport: .httpPolling, isPreflight: true))
    }

    /// Binds again after a LOOP.
    func resume() {
        if bestTransport != provenTransport, !claimSlot(host: session?.origin) { return }
        if !bestTransport.usesWebSocket { closeSocket() }
        dial(Bind(purpose: .resume, transport: bestTransport, isPreflight: false))
    }

    private func dial(_ new: Bind) {
        guard let address = new.login?.address ?? session?.address else { return }
        context.log(.debug, .transport, "binding over \(new.transport.rawValue) at \(address.hostAndPort)")
        bind = new
        observer?.needsRebind(nil)
        guard new.transport.usesWebSocket, socket == nil else { return sendBindRequest() }
        let headers = session.map(laterHeaders) ?? new.login?.headers ?? options.extraHeaders
        socket = dialer.openWebSocket(to: address, version: version, headers: headers)
        socketState = .opening
        let timeout = schedule.stepTimeout(options)
        bind?.deadline = context.now + (new.purpose == .resume ? min(timeout, Self.longestSocketCheck) : timeout)
    }

    func socketOpened() {
        guard let socket, let bind else { return }
        let checks = version.knowsWebSocketCheck && !serverRejectsSocketCheck
        if checks { context.send("wsok", on: socket.link) }
        // A plain bind that vanished in a proxy could lose data, so it waits for proof that frames get through.
        if checks, bind.purpose == .resume {
            socketState = .checking
        } else {
            sendBindRequest()
        }
    }

    func sendBindRequest() {
        guard var bind else { return }
        var form = bind.login.map(creationForm) ?? ["LS_session": session?.id]
        if bind.purpose == .recover, !hasReadToLoop { strayBindsUntil = context.now + Self.strayBindLifetime }
        hasReadToLoop = false
        if bind.login == nil, let strayBindsUntil, context.now < strayBindsUntil {
            form.add("LS_recovery_from", String(progress.received))
        }
        var timeout = schedule.stepTimeout(options)
        if bind.login != nil, serverIsOverloaded { timeout = max(timeout, Self.overloadedTimeout) }
        if bind.transport.isPolling {
            let idle = bind.isPreflight || isHeldToPolling ? .zero : options.idleTimeout
            form.add("LS_polling", "true")
            form.add("LS_polling_millis", milliseconds: bind.isPreflight ? .zero : pollingInterval)
            form.add("LS_idle_millis", milliseconds: idle)
            timeout += idle
        } else {
            addStreamParameters(to: &form, transport: bind.transport)
            bind.promisedHeartbeat = options.reverseHeartbeatInterval
        }
        bind.stage = .sent
        bind.deadline = context.now + timeout
        self.bind = bind
        // Polls travel on another connection than requests, so they put off no heartbeat.
        if bind.transport != .httpPolling || bind.isPreflight { lastRequestAt = context.now }
        if bind.login != nil {
            patience.requestWasSent(at: context.now)
            reportCrashNote()
        }
        transmit(form, of: bind)
        // The CONOK of a poll may come only with its end.
        if bind.transport.isPolling, !bind.isPreflight {
            provenTransport = bind.transport
            reportConnected()
        }
    }

    var pollingInterval: Duration { max(options.pollingInterval, isHeldToPolling ? Self.slowestForcedPolling : .zero) }

    private func transmit(_ form: Form, of bind: Bind) {
        if let socket {
            dialer.send(bind.login == nil ? .bind : .create, form.text, on: socket.link)
            if socketState != .confirmed { socketState = .carrying }
        } else if let login = bind.login {
            let headers = login.headers ?? options.extraHeaders
            response = dialer.post(.create, form.text, to: login.address, version: version, headers: headers)
        } else if let session {
            response = post(.bind, form.text, to: session)
        }
    }

    private func creationForm(_ login: Login) -> Form {
        [
            "LS_cid": Login.clientID, "LS_adapter_set": login.adapterSet, "LS_user": login.user,
            "LS_password": login.password,
            "LS_requested_max_bandwidth": options.requestedMaxBandwidth.map(Form.decimal),
            "LS_supported_diffs": options.diffsEnabled ? nil : "",
            "LS_ttl_millis": serverIsOverloaded && version.knowsTimeToLive ? "unlimited" : nil,
            "LS_old_session": abandoned?.origin == login.address ? abandoned?.id : nil,
        ]
    }

    private func addStreamParameters(to form: inout Form, transport: Transport) {
        let unlessZero = { (duration: Duration) in duration > .zero ? duration : nil }
        form.add("LS_keepalive_millis", milliseconds: unlessZero(options.keepaliveInterval))
        form.add("LS_inactivity_millis", milliseconds: unlessZero(options.reverseHeartbeatInterval))
        form.add("LS_send_sync", options.slowingEnabled ? nil : "false")
        form.add("LS_content_length", transport.usesWebSocket ? nil : String(options.contentLength))
    }

    func requestRebind() {
        guard bind?.isRebindRequested == false else { return }
        bind?.isRebindRequested = true
        var form: Form = ["LS_op": "force_rebind", "LS_close_socket": socket == nil ? nil : "true"]
        form.add("LS_polling_millis", milliseconds: Self.rebindAllowance)
        observer?.needsRebind(form)
    }

    /// The server closes the socket after LOOP, so further requests wait for the next one.
    func rebindWasWritten() { bind?.loopDeadline = context.now + Self.rebindAllowance + schedule.stepTimeout(options) }
}
