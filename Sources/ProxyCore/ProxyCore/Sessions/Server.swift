import ProxyProtocol
import UpstreamAPI

/// One configured server: when it should be connected, its state, and its feeds.
final class Server {
    /// A demand that comes right after another need not pay for a new session.
    private static let leastIdleTime = Duration.seconds(1)

    let name: String
    let environment: Environment
    unowned(unsafe) let proxy: Proxy
    private(set) var settings: ServerSettings
    private(set) var access: ServerAccess
    private(set) lazy var feeds = FeedDirectory(server: self)
    private(set) lazy var carriers = CarrierPool(server: self)
    private(set) lazy var session = UpstreamSession(server: self)
    var totals = Totals()
    var demands: [Int: Demand] = [:]

    private(set) var status = UpstreamStatus(.initialized)
    private(set) var previousState: ConnectionState?
    private(set) var stateChangedAt: Int
    private(set) var slotWarning: String?
    /// The slot that the server is waiting for, and what apps are told meanwhile.
    private(set) var blockage: (claim: SlotClaim, error: ProxyError)?
    /// An administrator has disconnected it.
    var isHeldClosed = false
    /// A connection is wanted as soon as the last one has closed.
    private var connectsWhenClosed = false
    private(set) var isMakingFirstAttempt = false
    private var idleTimer: Timer?

    init(settings: ServerSettings, proxy: Proxy) {
        name = settings.name
        environment = proxy.environment
        self.proxy = proxy
        self.settings = settings
        access = ServerAccess(settings: settings, environment: environment)
        stateChangedAt = environment.platform.wallTime
    }

    var upstream: any Upstream { session.upstream }
    var network: (any NetworkUpstream)? { upstream as? any NetworkUpstream }
    var tables: (any TableUpstream)? { upstream as? any TableUpstream }
    var historyLifetime: Duration? { (upstream as? any HistoryUpstream)?.historyLifetime }
    func callNetwork(_ action: @escaping (any NetworkUpstream) -> Void) {
        callUpstream { ($0 as? any NetworkUpstream).map(action) }
    }
    var feedLimit: Int? { upstream.feedLimit }

    func callUpstream(_ action: @escaping (any Upstream) -> Void) { session.call(action) }

    // MARK: Connecting

    /// Connects unless the server waits for demand or for an administrator.
    func start() {
        if !isHeldClosed, settings.connect == .always || isInDemand { connect() }
    }

    func connect() {
        isHeldClosed = false
        if session.isAtRest { isMakingFirstAttempt = true }
        connectsWhenClosed = session.state == .closing || proxy.isRetiring(name)
        if !connectsWhenClosed, !proxy.isStopping { callUpstream { $0.connect() } }
        noteLessDemand()
    }

    func disconnect() {
        (isHeldClosed, connectsWhenClosed, blockage) = (true, false, nil)
        callUpstream { $0.disconnect() }
    }

    func reconnect() {
        guard !session.isAtRest else { return connect() }
        disconnect()
        (isHeldClosed, connectsWhenClosed) = (false, true)
    }

    func predecessorClosed() {
        callNetwork { $0.expectLingeringSession() }
        if connectsWhenClosed { connect() } else { releaseSlot() }
    }

    /// An app needs the server. Throws if the session limit holds it back.
    func noteDemand() throws(ProxyError) {
        idleTimer.take()?.cancel()
        let isAsleep = session.state == .initialized || session.state == .closed || session.state == .closing
        if settings.connect == .onDemand, !isHeldClosed, isAsleep {
            connect()
            environment.settle()
        }
        noteLessDemand()
        if let blockage { throw blockage.error }
    }

    func noteLessDemand() {
        guard settings.connect == .onDemand, !isInDemand else { return }
        idleTimer?.cancel()
        idleTimer = environment.after(max(settings.linger, Self.leastIdleTime)) { [self] in
            guard settings.connect == .onDemand, !isInDemand, !isHeldClosed, !session.hasEnded else { return }
            guard !session.hasOpenOperations else { return noteLessDemand() }
            guard !session.isAtRest || blockage != nil else { return }
            let pause = network?.loginsPausedUntil
            disconnect()
            isHeldClosed = false
            // Otherwise each app that comes by would cause another refused login.
            callNetwork { $0.loginsPausedUntil = pause }
        }
    }

    private var isInDemand: Bool { !demands.isEmpty || !feeds.feeds.isEmpty || !session.operators.isEmpty }

    // MARK: The session limit

    func claimSlot(_ claim: SlotClaim) -> SlotAnswer {
        let (answer, warning) = proxy.slots.claim(claim, for: name)
        if let warning, warning != slotWarning { environment.log(.warning, .session, server: name, warning) }
        if warning != nil || !proxy.slots.isOverLimit(claim) { slotWarning = warning }
        blockage = nil
        if case .blocked(let error) = answer {
            blockage = (claim, error)
            environment.later { [self] in
                for demand in demands.sortedValues where !demand.hasStarted && blockage != nil { demand.fail(error) }
            }
        }
        proxy.offerSlots()
        return answer
    }

    func releaseSlot() {
        proxy.slots.release(for: name)
        proxy.offerSlots()
    }

    func takeFreeSlot() -> Bool {
        guard let blockage, proxy.slots.admits(blockage.claim) else { return false }
        self.blockage = nil
        callNetwork { $0.expectLingeringSession() }
        connect()
        return true
    }

    // MARK: State

    func setStatus(_ new: UpstreamStatus) {
        let old = exchange(&status, with: new)
        guard new != old else { return }
        let wasFirstAttempt = isMakingFirstAttempt
        if new.state != .connecting { isMakingFirstAttempt = false }
        if new.state != old.state {
            previousState = old.state
            stateChangedAt = environment.platform.wallTime
            if new.state == .connected { totals.connects += 1 }
        }
        if (new.state, new.detail, new.error) != (old.state, old.detail, old.error) {
            let cause = new.error.map { ": " + $0.message } ?? ""
            let level: LogLevel = new.state == .failed ? .error : new.error == nil ? .info : .warning
            environment.log(
                level, .session, server: name, new.state.rawValue + (new.detail.map { " (\($0))" } ?? "") + cause)
        }
        tellWatchers("state", stateMembers(previous: old.state))
        let isNewRefusal = new.error != old.error && new.error?.code == .refused
        if new.isFlowing != old.isFlowing || wasFirstAttempt != isMakingFirstAttempt || isNewRefusal {
            for demand in demands.sortedValues { demand.refresh() }
        }
        if let due = new.secondTryAt { scheduleSecondTry(at: due) }
        if new.state == .closed, connectsWhenClosed {
            connect()
        } else if new.state == .closed || new.state == .failed {
            releaseSlot()
        }
    }

    private func scheduleSecondTry(at due: Instant) {
        _ = environment.timers.add(at: due) { [weak self] in
            if let self, status.secondTryAt == due, !isHeldClosed { connect() }
        }
    }

    /// Starts from the state that the last process had announced.
    func restoreStatus(_ saved: UpstreamStatus) { status = saved }

    func stateMembers(previous: ConnectionState?) -> JSONObject {
        [
            "state": .string(status.state.rawValue), "previous": JSON(previous?.rawValue),
            "detail": JSON(status.detail),
            "error": status.error?.json ?? .null, "retryIn": retryIn,
        ]
    }

    var retryIn: JSON {
        status.retryAt.map { JSON(seconds: max($0 - environment.now, .zero)) } ?? .null
    }

    func tellWatchers(_ event: String, _ members: JSONObject) {
        let line = (["event": .string(event), "server": .string(name)] + members).line
        for client in proxy.watchers.sortedValues where client.watch.includes(name) && access.isVisible(to: client) {
            client.notify(line)
        }
    }

    // MARK: Reload

    /// Takes new settings of the same protocol, with a new session only if the old one cannot take them.
    func apply(_ new: ServerSettings) {
        let old = exchange(&settings, with: new)
        access = ServerAccess(settings: new, environment: environment)
        if !new.vendor.apply(to: upstream, previous: old.vendor) {
            environment.log(.info, .session, server: name, "the new settings need a new session")
            proxy.retire(session)
            replaceSession(because: .reconnect)
            start()
        } else if new.network != old.network {
            // The upstream stays, and with it what apps have registered there.
            environment.log(.info, .session, server: name, "the new network settings need a new session")
            if session.isAtRest { start() } else { reconnect() }
        } else if new.connect != old.connect {
            if session.isAtRest { start() } else { noteLessDemand() }
        }
        carriers.admitLater()
    }

    func replaceSession(because reason: GapReason) {
        session = UpstreamSession(server: self)
        (blockage, slotWarning) = (nil, nil)
        if !isHeldClosed, status.state != .initialized { setStatus(UpstreamStatus(.disconnected)) }
        carriers.startOver(because: reason)
    }

    /// Ends the session of an earlier process, whose settings had that fingerprint.
    func endSession(note: String, fingerprint: [UInt8]) {
        network?.endAbandonedSession(note: note, hasSameSettings: fingerprint == settings.fingerprint)
    }

    static func removal(of name: String) -> ProxyError {
        ProxyError(.unknownServer, "the server \(name.quoted) was removed from the configuration")
    }

    func remove() {
        let error = Self.removal(of: name)
        for demand in demands.sortedValues { demand.fail(error) }
        for feed in feeds.feeds.sortedValues { feeds.release(feed) }
        idleTimer.take()?.cancel()
        (isHeldClosed, connectsWhenClosed, blockage) = (true, false, nil)
        tellWatchers(
            "state",
            [
                "state": "closed", "previous": .string(status.state.rawValue), "detail": .null, "error": error.json,
                "retryIn": .null,
            ])
        proxy.retire(session)
    }
}
