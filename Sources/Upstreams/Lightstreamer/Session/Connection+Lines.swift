import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Reading what the links of a bind report.
extension Connection {
    /// The close code with which a server that is older than `wsok` answers it.
    private static let internalErrorCloseCode = 1011
    private static let usualKeepalive = Duration.seconds(5)
    private static let pauseAfterRepeats = Duration.milliseconds(250)

    func link(_ link: LinkID, reported event: LinkEvent) {
        if let socket, link == socket.link {
            socketReported(event, socket)
        } else if let response, link == response.link {
            responseReported(event, response)
        } else if credentials.owns(link) {
            credentialsAnswered(credentials.reported(event, now: context.now))
        } else if case .opened = event {
            return
        } else if link == finishedResponse {
            finishedResponse = nil
        } else if link == destroyRequest?.link {
            destroyRequestEnded(isLinkOpen: false)
        }
    }

    /// Bytes from a link that carries no bind.
    func link(_ link: LinkID, received bytes: Span<UInt8>) {
        if credentials.owns(link) {
            credentials.received(bytes)
        } else if let destroyRequest, link == destroyRequest.link, destroyRequest.isAnswered(by: bytes) {
            abandoned = nil
            reportCrashNote()
            destroyRequestEnded()
        }
    }

    private func socketReported(_ event: LinkEvent, _ exchange: Exchange) {
        switch event {
        case .opened(let head):
            dialer.keepCookies(from: head, of: exchange)
            socketOpened()
        case .ended(let closeCode):
            closeSocket(isOpen: false)
            if closeCode == Self.internalErrorCloseCode, retriedWithoutSocketCheck() { return }
            let code = closeCode.map { " with code \($0)" } ?? ""
            linkFailed(LinkFailure(.broken, "the server closed the WebSocket\(code)"))
        case .failed(let failure):
            if let head = failure.response { dialer.keepCookies(from: head, of: exchange) }
            closeSocket(isOpen: false)
            linkFailed(failure)
        }
    }

    private func responseReported(_ event: LinkEvent, _ exchange: Exchange) {
        switch event {
        case .opened(let head):
            dialer.keepCookies(from: head, of: exchange)
            if head.status != 200 { linkFailed(LinkFailure(unexpectedStatus: head.status)) }
        case .ended:
            response = nil
            let message =
                bind?.stage == .confirmed
                ? "the server ended the HTTP stream"
                : "the answer is not Lightstreamer's; check the address, and for a captive portal or proxy"
            linkFailed(LinkFailure(.broken, message))
        case .failed(let failure):
            response = nil
            linkFailed(failure)
        }
    }

    /// Takes the lines that concern the session itself.
    func handle(_ line: ServerLine) {
        switch line {
        case .bound(let greeting): confirm(greeting)
        case .bindRefused(let fault), .sessionEnded(let fault): serverEnded(with: fault)
        case .loop(let delay): loop(after: delay)
        case .progress(let count):
            if count < progress.received { bind?.repeatsUpTo = progress.received }
            if !progress.resume(after: count) {
                replaceSession(ServerFault.unusable("the recovery would skip updates").unusableLineError)
            }
        case .sync(let seconds): synchronize(seconds: seconds)
        case .webSocketWorks: if socketState == .checking { sendBindRequest() }
        case .unparsableRequest(let fault):
            let error = redacted(fault).requestError(server: serverName, what: "a request")
            if bind?.login == nil || bind?.stage == .confirmed {
                context.log(.warning, .protocol, error.message)
            } else if !retriedWithoutSocketCheck() {
                patience.requestMadeNoSession()
                attemptFailed(error)
            }
        case .serverName(let name): facts.socketName = String(name.prefix(256))
        case .clientAddress(let address):
            // Another network may allow what the last one did not.
            if let known = facts.clientAddress, known != address.prefix(256) { sense = StreamSense() }
            facts.clientAddress = String(address.prefix(256))
        case .bandwidth(let text): facts.bandwidth = String(text.prefix(64))
        default: break
        }
    }

    private func confirm(_ greeting: ServerLine.Greeting) {
        guard var bind, bind.stage == .sent else { return }
        bind.stage = .confirmed
        bind.deadline = nil
        self.bind = bind
        if socket != nil { socketState = .confirmed }
        if let login = bind.login { begin(greeting, login: login) }
        session?.requestLimit = greeting.requestLimit
        recovery = nil
        if bind.purpose != .resume { schedule.connected() }
        if bind.purpose == .recover { context.log(.info, .session, "the session was recovered") }

        if bind.transport.isPolling {
            if !bind.isPreflight { facts.idleTimeout = greeting.patience }
            silence.start(patience: greeting.patience + schedule.stepTimeout(options), grace: nil, now: context.now)
        } else {
            facts.keepaliveInterval = greeting.patience
            watchStream(since: context.now)
        }
        // A stream that was held back arrives only because it is being ended.
        if !bind.isPreflight, !bind.isRebindRequested { provenTransport = bind.transport }
        reportConnected()
        if bind.login != nil { observer?.sessionStarted() }
        if !bind.isPreflight, bind.transport != bestTransport || isComingToRest { requestRebind() }
    }

    private func begin(_ greeting: ServerLine.Greeting, login: Login) {
        var address = login.address
        if let link = greeting.controlLink, !options.serverInstanceAddressIgnored {
            if let instance = Session.address(ofControlLink: link, origin: login.address) {
                address = instance
                facts.instanceAddress = instance.text
            } else {
                context.log(.warning, .session, "the server's control link is no valid address, and is ignored")
            }
        }
        session = Session(
            id: greeting.session, version: version, origin: login.address, address: address, loginHeaders: login.headers
        )
        progress = Progress()
        strayBindsUntil = nil
        abandoned = nil
        serverIsOverloaded = false
        patience = LoginPatience()
        credentials.loginAccepted()
        context.log(.debug, .session, "a new session speaks \(version.name)")
        reportCrashNote()
    }

    func watchStream(since lastHeard: Instant) {
        let keepalive = facts.keepaliveInterval.flatMap { $0 > .zero ? $0 : nil }
        silence.start(
            patience: (keepalive ?? max(options.keepaliveInterval, Self.usualKeepalive)) + options.stalledTimeout,
            grace: options.reconnectTimeout, now: lastHeard)
    }

    private func loop(after granted: Duration) {
        guard let bind, bind.stage == .confirmed else { return }
        silence.stop()
        hasReadToLoop = true
        observer?.needsRebind(nil)
        // After a force_rebind the server may be closing this socket, and a bind there could end the session. One that
        // came too late for an earlier bind ends this one, and shows in a poll by the long pause that it asked for.
        if bind.isRebindRequested || !bind.transport.isPolling || granted > pollingInterval { closeSocket() }
        if let finished = response.take() {
            finishedResponse.map(context.close)
            finishedResponse = finished.link
        }
        guard !isComingToRest else {
            phase = .idle
            return
        }
        var delay = Duration.zero
        if bind.transport.isPolling, !bind.isPreflight {
            let granted = bind.isRebindRequested ? .zero : granted
            if !bind.isRebindRequested { facts.pollingInterval = min(granted, pollingInterval) }
            // Nothing watches a pause, so a server cannot make it longer than was asked for.
            delay = max(min(granted, pollingInterval), isHeldToPolling ? Self.slowestForcedPolling : .zero)
            // A server that starts earlier than it was asked to answers every such poll at once.
            if bind.repeatsUpTo == progress.received { delay = max(delay, Self.pauseAfterRepeats) }
        }
        phase = .pausing(until: context.now + delay)
        if delay == .zero { resume() }
    }

    private func synchronize(seconds: Int) {
        guard options.slowingEnabled, var bind, !bind.transport.isPolling else { return }
        let isBehind = bind.lag.sync(serverSeconds: seconds, now: .microseconds(context.now.microseconds))
        self.bind = bind
        guard isBehind else { return }
        sense.fellBehind()
        slowedAt = context.now
        guard bestTransport != bind.transport else { return }
        context.log(.warning, .stream, "updates arrive more than 7 s late; changing to \(bestTransport.rawValue)")
        requestRebind()
    }

    /// A server may quote the request in its error text.
    func redacted(_ fault: ServerFault) -> ServerFault {
        ServerFault(code: fault.code, text: concealingSecrets(in: fault.text))
    }

    @inline(never)
    func log(_ line: Span<UInt8>) {
        let text = TrafficText.line(line)
        context.log(.debug, .protocol, concealingSecrets(in: text))
    }

    private func concealingSecrets(in text: String) -> String {
        let logins: [String?] = [session?.id, abandoned?.id, bind?.login?.password, options.password]
        let headers: [[HTTPHeader]?] = [options.extraHeaders, bind?.login?.headers, session?.loginHeaders]
        // A scheme such as "Bearer" may stand before the secret.
        let values = headers.flatMap { $0 ?? [] }.flatMap { [$0.value, String($0.value.drop { $0 != " " }).trimmed] }
        let cookies = dialer.cookies.all(at: context.wallTime).map(\.value)
        return text.concealing(logins.compactMap(\.self) + values + cookies)
    }
}

extension LinkFailure {
    init(unexpectedStatus status: Int) {
        let advice = (300..<400).contains(status) ? "redirects are not followed, so correct" : "check"
        self.init(.broken, "the server answered with HTTP status \(status); \(advice) the address")
    }
}
