import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The session with the router. Makes an `Attempt` whenever the `Reconnector` asks for one.
final class Connection: SessionOpener {
    enum Event {
        /// The router has named the session, and takes messages.
        case opened
        case message(Arrival)
        case unreadable
        /// The router has discarded some message for exceeding its rate.
        case discarded
        indirect case changed(Reconnector.Event)
    }

    let context: any UpstreamContext
    let reconnector: Reconnector
    let sids = SidPool()
    private(set) var settings: DataBridgesSettings
    /// The configured login with whatever `credentialsCommand` last gave.
    private(set) var login: Login
    private(set) var sessionID: String?
    private(set) var maxPayload = SocketIO.defaultMaxPayload
    private(set) var throttle: Throttle
    /// The router's last notice in this attempt, which may explain why it then closes.
    private(set) var notice: VendorError?

    private var attempt: Attempt?

    init(settings: DataBridgesSettings, context: any UpstreamContext) {
        self.settings = settings
        self.context = context
        login = settings.login
        throttle = Throttle(rate: settings.maxSendRate)
        reconnector = Reconnector(
            policy: settings.reconnection, command: settings.common.credentialsCommand,
            givingUpCause: VendorError("DBLIB_CONNECT", "RECONNECT_ATTEMPT_EXCEEDED").json, context: context)
        reconnector.opener = self
    }

    var isEstablished: Bool { reconnector.isEstablished }
    var deadline: Instant? { .earliest(reconnector.deadline, attempt?.deadline) }

    /// Tells the next process, should this one crash, whether the key has opened a session.
    func reportCrashNote() { context.report(.crashNote(reconnector.gate.hasWorked ? settings.keyDigest : nil)) }

    /// Sends at once, if there is a session. Only the request queue sends `paced`, when the throttle allows.
    func send(_ message: Message, paced: Bool = false) {
        guard sessionID != nil else { return }
        throttle.noteSend(at: context.now, paced: paced)
        attempt?.send(message)
    }

    /// Ends the session, and reports no status.
    func close() {
        reconnector.close()
        attempt.take()?.close()
        sessionID = nil
    }

    /// Returns whether `connect` should follow, in which case there is no session any more.
    func reconfigure(_ new: DataBridgesSettings) -> Bool {
        let keepsSession = new.allowsSession(of: settings)
        let keyHasWorked = reconnector.gate.hasWorked && new.keyDigest == settings.keyDigest
        settings = new
        throttle.rate = new.maxSendRate
        reconnector.policy = new.reconnection
        if keepsSession {
            if !reconnector.gate.hasCommand { login = new.login }
            return reconnector.hasFailed
        }
        let wasWanted = !reconnector.isIdle
        close()
        context.releaseSlot()
        login = new.login
        reconnector.gate = LoginGate(command: new.common.credentialsCommand)
        reconnector.gate.hasWorked = keyHasWorked
        reportCrashNote()
        return wasWanted
    }

    func prepareLogin(with credentials: JSONObject) throws(ProxyError) -> SlotClaim? {
        notice = nil
        login = try settings.login.replacing(with: credentials)
        guard let slot = login.slot else {
            throw ProxyError(.badRequest, "\"address\" and \"appKey\" must come from it or from the configuration")
        }
        return slot
    }

    func openSession() {
        guard let address = login.address, let appKey = login.appKey else { return }
        let request = Authentication.request(address: address, appKey: appKey)
        attempt = Attempt(request, appKey: appKey, settings: settings, context: context)
    }

    // MARK: Events

    func link(_ link: LinkID, reported event: LinkEvent) -> Event? {
        guard let attempt, attempt.link == link else {
            return reconnector.link(link, reported: event).map(Event.changed)
        }
        return attempt.reported(event).flatMap(handle)
    }

    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) -> Event? {
        if let attempt, attempt.link == link { return attempt.received(bytes, as: kind).flatMap(handle) }
        reconnector.link(link, received: bytes)
        return nil
    }

    func wake() -> Event? {
        if let event = attempt?.wake() { handle(event) } else { reconnector.wake().map(Event.changed) }
    }

    private func handle(_ event: Attempt.Event) -> Event? {
        switch event {
        case .opened(let id):
            (sessionID, maxPayload) = (id, attempt?.maxPayload ?? maxPayload)
            let isFirstSession = !reconnector.gate.hasWorked
            reconnector.opened()
            if isFirstSession { reportCrashNote() }
            return .opened
        case .message(let arrival) where arrival.message.kind == .system && arrival.message.subject != "rttpong":
            noticed(VendorError("DBNET_CONNECT", tag: arrival.message.subject ?? "unknown", arrival.message.text))
            return notice?.code == "ERR_SOCKET_RATELIMIT_EXCEEDED" ? .discarded : nil
        case .message(let arrival): return .message(arrival)
        case .unreadable: return .unreadable
        case .ended(var failure):
            (attempt, sessionID) = (nil, nil)
            if let notice, notice.code == "ERR_CONCURRENT_CONNECTION_LIMIT" {
                failure.error = notice.error(
                    .refused, "the account has no connection to spare; close another, or raise its limit")
            }
            return .changed(reconnector.failed(failure))
        }
    }

    private func noticed(_ notice: VendorError) {
        self.notice = notice
        context.log(.warning, .session, "the router gave notice: \(notice.summary)")
        context.report(.property(name: "notice", value: .object(notice.json)))
    }
}
