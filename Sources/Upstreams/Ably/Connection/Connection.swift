import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

protocol ConnectionObserver: AnyObject {
    /// `isNew` is true on `connected` if the server knows nothing of an earlier connection.
    func connection(entered state: ConnectionState, isNew: Bool)
    func connection(received frame: Frame)
    /// A frame was thrown away. If `mayRepeat`, resuming would bring it again.
    func connectionLostFrame(mayRepeat: Bool)
}

/// Carries out what `ConnectionMachine` decides, and turns the socket's events into the machine's.
final class Connection {
    /// A weak reference would slow every retain of the upstream, which owns this object.
    unowned var observer: (any ConnectionObserver)?
    private(set) var session: Session?
    let dialer: Dialer
    private let renewal: TokenRenewal
    let environment: Environment
    private let authenticator: Authenticator
    private var machine: ConnectionMachine
    private var login: Call?
    private var lastHeard: Instant
    private var isNewSession = true
    /// The session comes from another process.
    private var isRecovering = false
    /// The key of a connection that a crashed process left open; it is closed before a new one is made.
    private var abandonedKey: String?
    private var isClosingAbandoned = false

    init(authenticator: Authenticator) {
        self.authenticator = authenticator
        environment = authenticator.environment
        dialer = Dialer(environment: environment)
        renewal = TokenRenewal(authenticator: authenticator)
        machine = ConnectionMachine(timeouts: environment.timeouts)
        lastHeard = environment.now
        renewal.present = { [weak self] in self?.write(Frame(.auth, ["auth": ["accessToken": JSON($0)]])) }
    }

    var state: ConnectionState { machine.state }
    var deadline: Instant? { Instant.earliest(machine.deadline, dialer.deadline, idleDeadline, renewal.deadline) }

    /// The connection's `clientId`, unless it may act as any client.
    var identity: String? { (session?.clientID ?? authenticator.clientID).flatMap { $0 == "*" ? nil : $0 } }

    /// Why nothing can be sent now.
    var unavailable: ProxyError {
        let cause = machine.status.error.map { ": " + $0.message } ?? ""
        let code: ErrorCode = machine.status.error?.code == .sessionLimit ? .sessionLimit : .notConnected
        return ProxyError(code, "\(environment.name) is \(state)\(cause)", upstream: machine.status.error?.upstream)
    }

    func handle(_ event: ConnectionMachine.Event) {
        machine.timeouts = environment.timeouts
        machine.pauseEnd = authenticator.gate.pause(at: environment.now)
        if let ttl = session?.stateTTL { machine.timeouts.connectionState = ttl }
        for action in machine.handle(event, now: environment.now, chance: environment.context.randomFraction()) {
            switch action {
            case .dial: dial()
            case .hangUp: hangUp()
            case .sendClose: write(Frame(.close))
            case .announce(let status): announce(status)
            }
        }
        // Without a socket no CLOSED can come, so closing ends at once.
        if state == .closing, dialer.link == nil { lose("closed") }
    }

    func write(_ frame: Frame) { write(JSON.object(frame.fields).bytes, action: frame.action) }

    func write(_ frame: [UInt8], action: Frame.Action?) {
        guard let link = dialer.link else { return }
        environment.traffic?.note(
            "sent \(action.map { Frame($0).label } ?? "a frame")",
            json: try? JSONReader.parse(frame, maxDepth: JSONReader.deepestNesting))
        environment.context.send(frame, as: .text, on: link)
    }

    func wake() {
        let now = environment.now
        if let due = dialer.deadline, due <= now {
            hostFailed(AblyError(50003, status: 504, "no answer within realtimeRequestTimeout"))
        } else if let due = idleDeadline, due <= now {
            lose("nothing has come for \(Int((now - lastHeard).seconds)) s")
        }
        if let due = renewal.deadline, due <= now { renewal.start() }
        if let due = machine.deadline, due <= now { handle(.tick) }
    }

    func channel(_ name: ChannelName, wasRefused cause: AblyError, hasWorked: Bool) {
        if state == .connected { renewal.channel(name, wasRefused: cause, hasWorked: hasWorked) }
    }

    func hangUp() {
        login.take()?.cancel()
        renewal.cancel()
        authenticator.rest.client.socketHost = nil
        isClosingAbandoned = false
        dialer.hangUp()
    }

    /// Ends the connection and makes a new one with the current settings, unless none is wanted.
    func startOver() {
        let isWanted = ![.initialized, .closing, .closed].contains(state)
        if state == .connected { write(Frame(.close)) }
        if isWanted { hangUp() }
        session = nil
        authenticator.startOver()
        guard isWanted else { return }
        handle(.lost(ProxyError(.notConnected, "the new settings need a new connection")))
        handle(.connect)
    }

    /// Ends a connection that is open, and makes a new one with the same credentials.
    func abandon(because cause: String) {
        write(Frame(.close))
        hangUp()
        session = nil
        handle(.lost(ProxyError(.notConnected, cause)))
        handle(.connect)
    }

    func recover(_ saved: Session?) {
        (session, isRecovering) = (saved, true)
        saved?.key.map(environment.conceal)
    }

    func endAbandonedSession(note: String) {
        let saved = try? JSONReader.parse(note)
        guard saved?["host"]?.string == environment.settings.hosts.primary.text else { return }
        authenticator.gate.hasWorked = true
        abandonedKey = saved?["key"]?.string
        abandonedKey.map(environment.conceal)
    }

    // MARK: The socket

    func socketReported(_ event: LinkEvent) {
        switch event {
        case .opened: break
        case .ended: hostFailed(AblyError(80003, "the server closed the socket"))
        case .failed(let failure):
            if failure.cause == .tooLarge, state == .connected { observer?.connectionLostFrame(mayRepeat: true) }
            guard let response = failure.response, !response.callsForFallback else {
                return hostFailed(AblyError(80003, failure.message))
            }
            // Without this header the refusal may be a proxy's or a captive portal's.
            guard let code = response.values(of: "X-Ably-Errorcode").first.flatMap({ Int($0) }) else {
                if response.status == 401 { authenticator.discard() }
                return lose(failure.message)
            }
            refused(AblyError(code, status: response.status, failure.message), isFatal: true)
        }
    }

    func socketReceived(_ bytes: Span<UInt8>) {
        lastHeard = environment.now
        let isFrame = Frame.read(bytes) { frame in
            if frame.action == .connected { frame.connectionKey.map(environment.conceal) }
            environment.traffic?.note(
                "received \(frame.label)",
                json: try? JSONReader.parse(bytes, maxDepth: Frame.maxDepth, replacingLoneSurrogates: true))
            received(frame)
        }
        guard !isFrame else { return }
        environment.context.log(.warning, .protocol, "the server sent a frame that is not a JSON object")
        if state == .connected { observer?.connectionLostFrame(mayRepeat: false) }
    }

    private func received(_ frame: Frame) {
        guard let action = frame.action else { return }
        switch action {
        case .connected: connected(frame)
        case .closed: hostFailed(AblyError(80017, "the server closed the connection"))
        case .auth: if state == .connected { renewal.start() }
        case .disconnected, .error:
            guard action == .disconnected || frame.channel?.text ?? "" == "" else { fallthrough }
            let error = environment.error(from: frame.fields["error"]) ?? AblyError(80003, "no reason given")
            refused(error, isFatal: action == .error)
        // An ACK may still come while the connection is closing.
        default:
            if state == .connected || (state == .closing && frame.channel == nil) {
                observer?.connection(received: frame)
            }
        }
    }

    private var idleDeadline: Instant? {
        guard state == .connected, let interval = session?.maxIdleInterval, interval > .zero else { return nil }
        return lastHeard + (interval + environment.timeouts.request)
    }

    private func dial() {
        authenticator.gate.endPause()
        guard AblyUpstream.plannedSlot(for: environment.settings).map(claim) ?? true else { return }
        let call = Call()
        login = call
        authenticator.credential(for: call) { [weak self] result in
            guard let self else { return }
            login = nil
            switch result {
            case .success(let credential): open(with: credential)
            case .failure(let failure): handle(authenticator.event(forTokenFailure: failure))
            }
        }
    }

    private func open(with credential: Credential) {
        let learnt = SlotClaim(host: environment.hosts.primary.hostAndPort, application: credential.application)
        guard claim(AblyUpstream.plannedSlot(for: environment.settings) ?? learnt) else { return }
        renewal.credential = credential
        var query = Parameters(["v": "6", "format": "json", "heartbeats": "true", "clientId": authenticator.clientID])
        query[isRecovering || abandonedKey != nil ? "recover" : "resume"] = abandonedKey ?? session?.key
        dialer.dial(
            query: query.overridden(by: environment.settings.transportParams).overridden(by: credential.parameters))
    }

    private func claim(_ slot: SlotClaim) -> Bool {
        guard case .blocked(let error) = environment.context.claimSlot(slot) else { return true }
        handle(.fatal(error))
        return false
    }

    private func connected(_ frame: Frame) {
        authenticator.loginAccepted()
        if abandonedKey.take() != nil {
            isClosingAbandoned = true
            return write(Frame(.close))
        }
        let confirmed = Session(frame)
        isNewSession = confirmed.id != session?.id
        (session, isRecovering) = (confirmed, false)
        environment.maxMessageSize = confirmed.maxMessageSize
        dialer.succeeded()
        authenticator.rest.client.socketHost = dialer.host
        if let key = confirmed.key {
            let note: JSON = ["host": JSON(environment.settings.hosts.primary.text), "key": JSON(key)]
            environment.context.report(.crashNote(note.text))
        }
        let reason = environment.error(from: frame.fields["error"])
        handle(.connected(reason: reason?.reported(as: .refused, "the earlier connection was not resumed")))
    }

    private func announce(_ status: UpstreamStatus) {
        if status.state == .closed || status.state == .failed {
            (session, isRecovering) = (nil, false)
            environment.context.report(.crashNote(nil))
        }
        observer?.connection(entered: status.state, isNew: isNewSession)
        environment.context.report(.status(status))
    }

    // MARK: Failures

    private func lose(_ cause: String) { handle(.lost(lossError(AblyError(80003, cause)))) }

    private func lossError(_ cause: AblyError) -> ProxyError {
        cause.reported(as: .notConnected, state == .connected ? "the connection was lost" : "cannot connect")
    }

    private func hostFailed(_ cause: AblyError) {
        let error = lossError(cause)
        guard state == .connecting else { return handle(.lost(error)) }
        guard !isClosingAbandoned else { return redial() }
        dialer.tryAnotherHost { [weak self] in self?.handle(.lost(error)) }
    }

    private func redial() {
        hangUp()
        dial()
    }

    /// `isFatal` is for an ERROR, after which Ably's own clients would give up; otherwise it was DISCONNECTED.
    private func refused(_ cause: AblyError, isFatal: Bool) {
        let error = cause.reported(as: .refused, "\(environment.name) refused the connection")
        if isFatal, !cause.isTokenError, state == .connecting, abandonedKey.take() != nil { return redial() }
        if cause.isTokenError { return tokenRefused(cause, error) }
        if cause.code == AblyError.clockSkew || cause.code == AblyError.tokenConnectionLimit { authenticator.discard() }
        if isFatal, state == .connecting, cause.endsConnectionState || !cause.isPassing, session?.key.take() != nil {
            // The refusal may be of the resume alone, as after a change of key.
            if isRecovering || cause.endsConnectionState { return redial() }
        }
        if state == .connecting, cause.isServerTrouble { return hostFailed(cause) }
        guard isFatal || cause.isDenial else { return handle(.lost(lossError(cause))) }
        guard !cause.isPassing else { return handle(.turnedAway(error)) }
        let mayBeFinal = isFatal && !(cause.isDenial && authenticator.hasCommand)
        let event = authenticator.event(forRefusal: cause, error, mayBeFinal: mayBeFinal)
        handle(state == .connected && event != .fatal(error) ? .turnedAway(error) : event)
    }

    private func tokenRefused(_ cause: AblyError, _ error: ProxyError) {
        guard !authenticator.canRenew, cause.isSpentToken || !authenticator.gate.hasWorked else {
            return handle(authenticator.event(forRefusal: cause, error, mayBeFinal: false))
        }
        let stuck = AblyError(40171, status: 403, "\(cause.message) (\(cause.code)), and it cannot be renewed")
        handle(.fatal(stuck.reported(as: .refused, "\(environment.name) refused the token")))
    }
}

extension ConnectionState {
    /// Whether a connection is there or expected soon, so that requests may wait for it.
    var acceptsRequests: Bool { [.initialized, .connecting, .connected, .disconnected].contains(self) }
}
