import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// One configured server: when it should be connected, and the state of its session.
public final class Server {
    public struct State: Codable {
        public let name: String
        public let protocolName: String
        fileprivate var fingerprint: Range<Int>
        /// Nil if the upstream has no session to hand over.
        fileprivate var upstream: Range<Int>?
        fileprivate var crashNote: String?
        fileprivate var status: UpstreamStatus
        fileprivate var isHeldClosed: Bool
        fileprivate var slot: SlotClaim?
        fileprivate var operators: [ClientID]
    }

    /// An on-demand server stays connected this long at least, so that a request right after another needs no new session.
    private static let leastIdleTime = Duration.seconds(1)

    public let name: String
    public let hub: FeedHub
    public private(set) var settings: ServerSettings
    public private(set) var access: ServerAccess
    public private(set) var status = UpstreamStatus(.initialized)
    public private(set) var previousState: ConnectionState?
    /// Unix milliseconds.
    public private(set) var stateChangedAt: Int
    public private(set) var slotWarning: String?
    /// Of a server that a fleet shares.
    public var role: (isLeader: Bool, leader: String?)?

    let services: SessionServices
    let environment: Environment
    private(set) lazy var session = UpstreamSession(server: self)
    private(set) var isMakingFirstAttempt = false
    private lazy var supplier = UpstreamSupplier(server: self)
    /// The slot that the server is waiting for, and what apps are told meanwhile: nothing, while it is not yet known
    /// whether the slot is free.
    private var blockage: (claim: SlotClaim, error: ProxyError?)?
    /// An administrator has disconnected it.
    public private(set) var isHeldClosed = false
    /// A connection is wanted as soon as the last one has closed.
    private var connectsWhenClosed = false
    private var idleTimer: Timer?

    init(settings: ServerSettings, services: SessionServices) {
        (name, self.settings, self.services, environment) = (settings.name, settings, services, services.environment)
        hub = FeedHub(name: name, environment: environment)
        access = ServerAccess(settings: settings, users: services.platform, log: environment.log)
        stateChangedAt = environment.wallTime
        hub.supplier = supplier
    }

    public var requests: ServerRequests { ServerRequests(server: self) }
    public var waitingSends: Int { session.operations.waitingSends }
    public var durableSends: Int { services.backlog?.countOfSends(to: self) ?? 0 }

    public func statusDetails(for app: Identity) -> JSONObject {
        session.upstream.statusDetails { access.mayKnow($0, app) }
    }

    /// What the session and its upstream hold for apps, by name.
    public var heldResources: [String: Int] {
        ["operations": session.operations.count, "sends": waitingSends, "operators": session.operators.count]
            .merging(session.operating?.heldResources ?? [:], uniquingKeysWith: +)
    }

    // MARK: Connecting

    /// False while the server waits for demand or for an administrator.
    public var isWanted: Bool { !isHeldClosed && (settings.connect == .always || isInDemand) }

    func start() {
        if isWanted { connect() }
    }

    public func connect() {
        isHeldClosed = false
        if session.isAtRest { isMakingFirstAttempt = true }
        connectsWhenClosed = session.state == .closing || services.retiring.contains(name)
        if !connectsWhenClosed, !services.isStopping { session.call { $0.upstream.connect() } }
        demandDecreased()
    }

    public func disconnect() {
        (isHeldClosed, connectsWhenClosed, blockage) = (true, false, nil)
        session.call { $0.upstream.disconnect() }
    }

    public func reconnect() {
        guard !session.isAtRest else { return connect() }
        disconnect()
        (isHeldClosed, connectsWhenClosed) = (false, true)
    }

    /// An administrator's command overrides the pause after refused logins that an idle server has kept.
    public func forgetLoginPause() {
        if session.isAtRest { session.callNetwork { $0.loginsPausedUntil = nil } }
    }

    /// The end of the pause after refused logins. Set it before the server starts.
    public var loginsPausedUntil: Instant? {
        get { session.network?.loginsPausedUntil }
        set { session.network?.loginsPausedUntil = newValue }
    }

    /// The vendor may still count an earlier session of this login.
    public func expectLingeringSession() { session.callNetwork { $0.expectLingeringSession() } }

    func predecessorClosed() {
        expectLingeringSession()
        if connectsWhenClosed { connect() } else { releaseSlot() }
    }

    /// An app needs the server. Throws if the session limit holds it back.
    public func noteDemand() throws(ProxyError) {
        idleTimer.take()?.cancel()
        let isAsleep = session.state == .initialized || session.state == .closed || session.state == .closing
        if settings.connect == .onDemand, !isHeldClosed, isAsleep {
            connect()
            environment.settle()
        }
        demandDecreased()
        if let error = blockage?.error { throw error }
    }

    /// An on-demand server that nobody needs disconnects after `linger`.
    func demandDecreased() {
        guard settings.connect == .onDemand, !isInDemand else { return }
        idleTimer?.cancel()
        idleTimer = environment.after(max(settings.linger, Self.leastIdleTime)) { [self] in
            guard settings.connect == .onDemand, !isInDemand, !isHeldClosed, !session.hasEnded else { return }
            guard session.operations.isEmpty else { return demandDecreased() }
            guard !session.isAtRest || blockage != nil else { return }
            let pause = session.network?.loginsPausedUntil
            disconnect()
            isHeldClosed = false
            // The pause is kept, or each app that comes by would cause another refused login.
            session.callNetwork { $0.loginsPausedUntil = pause }
        }
    }

    /// Whether its upstream would refuse requests, although it is about to connect: it asks for a slot, or it is an
    /// on-demand server that was woken while it was closing.
    var isAboutToConnect: Bool {
        isAskingForSlot || !session.postponed.isEmpty
            || settings.connect == .onDemand && session.state == .closing && connectsWhenClosed
    }

    var isAskingForSlot: Bool { blockage.map { $0.error == nil } == true }

    private var isInDemand: Bool { hub.isInUse || !session.operators.isEmpty }

    // MARK: The session limit

    public func quota(of identity: Identity, for need: AccessNeed) -> Quota {
        Quota(user: identity.peer.user, limit: access.mostSubscriptions(need, for: identity))
    }

    func claimSlot(_ claim: SlotClaim) -> SlotAnswer {
        guard services.slots.holds(claim, for: name) || !services.slots.isPending(claim) else {
            blockage = (claim, nil)
            return .blocked(ProxyError(.sessionLimit, "it is not yet known whether a session slot is free"))
        }
        let (answer, warning) = services.slots.claim(claim, for: name, mayName: services.isOpenToAll)
        if let warning, warning != slotWarning { environment.log(.warning, .session, server: name, warning) }
        if warning != nil || !services.slots.isOverLimit(claim) { slotWarning = warning }
        blockage = nil
        if answer == .usePolling { services.slots.authority?.leaveLine() }
        if case .blocked(let error) = answer {
            blockage = (claim, error)
            environment.later { [self] in
                for demand in hub.orderedDemands where !demand.hasStarted && blockage != nil {
                    demand.fail(error)
                }
            }
        }
        services.slotsChanged()
        return answer
    }

    func releaseSlot() {
        services.slots.release(for: name)
        if blockage == nil { services.slots.authority?.leaveLine() }
        services.slotsChanged()
    }

    func takeFreeSlot() -> Bool {
        guard let (claim, error) = blockage,
            error == nil ? !services.slots.isPending(claim) : services.slots.admits(claim)
        else { return false }
        blockage = nil
        if error != nil { expectLingeringSession() }
        connect()
        return true
    }

    // MARK: State

    func setStatus(_ new: UpstreamStatus) {
        // An upstream knows only slots that are granted or not, so it has given up on one that is still being asked for.
        let new = new.state == .failed && isAskingForSlot ? UpstreamStatus(.connecting) : new
        let old = exchange(&status, with: new)
        guard new != old else { return }
        let wasFirstAttempt = isMakingFirstAttempt
        if new.state != .connecting { isMakingFirstAttempt = false }
        if new.state != old.state {
            (previousState, stateChangedAt) = (old.state, environment.wallTime)
            if new.state == .connected { hub.totals.connects += 1 }
            hub.tally.noteChangeOfState()
        }
        if (new.state, new.detail, new.error) != (old.state, old.detail, old.error) {
            let cause = new.error.map { ": " + $0.message } ?? ""
            let level: LogLevel = new.state == .failed ? .error : new.error == nil ? .info : .warning
            environment.log(
                level, .session, server: name, new.state.rawValue + (new.detail.map { " (\($0))" } ?? "") + cause)
        }
        services.observer?.server(self, announces: "state", describe(new, after: old.state), about: .these([]))
        services.backlog?.statusChanged(of: self)
        let isNewRefusal = new.error != old.error && new.error?.code == .refused
        if new.isFlowing != old.isFlowing || wasFirstAttempt != isMakingFirstAttempt || isNewRefusal {
            hub.refreshDemands()
        }
        if let due = new.secondTryAt {
            environment.timers.add(at: due) { [weak self] in
                if let self, status.secondTryAt == due, !isHeldClosed { connect() }
            }
        }
        if new.state == .closed, connectsWhenClosed {
            connect()
        } else if new.state == .closed || new.state == .failed {
            releaseSlot()
        }
    }

    /// The members of a `state` event.
    public func describe(_ status: UpstreamStatus, after previous: ConnectionState?) -> JSONObject {
        [
            "state": .string(status.state.rawValue), "previous": JSON(previous?.rawValue),
            "detail": JSON(status.detail),
            "error": status.error?.json ?? .null,
            "retryIn": status.retryAt.map { JSON(seconds: max($0 - environment.now, .zero)) } ?? .null,
        ]
    }

    // MARK: Reload

    /// Takes new settings of the same protocol, with a new session only if the old one cannot take them.
    func apply(_ new: ServerSettings) {
        // What they take must be known when the new access rules are applied.
        session.runPostponed()
        let old = exchange(&settings, with: new)
        if !new.isShared { role = nil }
        access = ServerAccess(settings: new, users: services.platform, log: environment.log)
        withdrawForbiddenOperations()
        if !new.vendor.apply(to: session.upstream, previous: old.vendor) {
            environment.log(.info, .session, server: name, "the new settings need a new session")
            let (holdings, operators) = (session.network?.releaseHoldings(), session.operators)
            services.retiring.add(session)
            replaceSession(because: .reconnect)
            session.operators = operators
            if let holdings { try? session.network?.takeOverHoldings(holdings) }
            start()
        } else if new.network != old.network {
            // The upstream stays, and with it what apps have registered there.
            environment.log(.info, .session, server: name, "the new network settings need a new session")
            if session.isAtRest { start() } else { reconnect() }
        } else if new.connect != old.connect {
            if session.isAtRest { start() } else { demandDecreased() }
        }
        hub.limitChanged()
    }

    private func withdrawForbiddenOperations() {
        let forbidden = session.operations.forbidden(by: access)
        let error = ProxyError(.forbidden, "the rules of \(name.quoted) no longer allow this request")
        if !forbidden.isEmpty { session.operating?.withdraw(forbidden, because: error) }
    }

    private func replaceSession(because reason: GapReason) {
        hub.upstreamCharge.bytes = 0
        session = UpstreamSession(server: self)
        (blockage, slotWarning) = (nil, nil)
        if !isHeldClosed, status.state != .initialized { setStatus(UpstreamStatus(.disconnected)) }
        hub.pool.startOver(because: reason)
    }

    public static func removal(of name: String) -> ProxyError {
        ProxyError(.unknownServer, "the server \(name.quoted) was removed from the configuration")
    }

    /// For a daemon that ends within a process which goes on.
    func dismantle() {
        hub.close(with: Self.removal(of: name))
        idleTimer.take()?.cancel()
        (isHeldClosed, connectsWhenClosed, blockage) = (true, false, nil)
    }

    func remove() {
        let error = Self.removal(of: name)
        hub.close(with: error)
        hub.upstreamCharge.close()
        idleTimer.take()?.cancel()
        (isHeldClosed, connectsWhenClosed, blockage) = (true, false, nil)
        services.observer?.server(
            self, announces: "state", describe(UpstreamStatus(.closed, error: error), after: status.state),
            about: .these([]))
        services.retiring.add(session)
    }

    // MARK: Restarts

    var crashNote: CrashNote? {
        session.crashNote.map { CrashNote(server: name, fingerprint: settings.fingerprint, note: $0) }
    }

    /// Ends the session of an earlier process, whose settings had that fingerprint.
    func endSession(note: String, fingerprint: [UInt8]) {
        session.network?.endAbandonedSession(note: note, hasSameSettings: fingerprint == settings.fingerprint)
    }

    /// Has the upstream leave its session open and answer its operations. The server is of no use afterwards.
    public func handOver(to writer: StateWriter) -> State {
        session.runPostponed()
        var state = State(
            name: name, protocolName: settings.protocolName, fingerprint: writer.store(settings.fingerprint),
            crashNote: session.crashNote, status: status, isHeldClosed: isHeldClosed,
            slot: services.slots.holders.first { $0.server == name }?.claim, operators: session.operators.sorted())
        session.reportsStatus = false
        state.upstream = session.network.map { writer.store($0.handOver(rows: writer.rows)) }
        session.operations.abandonAll()
        return state
    }

    /// Starts from the status that the last process had announced, and gives its session to the new upstream. If the
    /// settings have changed or the upstream cannot have the session, it starts afresh with what apps hold.
    public func takeOver(_ state: State, from reader: StateReader, isPresent: (ClientID) -> Bool)
        throws(UnreadableState)
    {
        (status, isHeldClosed) = (state.status, state.isHeldClosed)
        let (fingerprint, saved) = (try reader.load(state.fingerprint), try state.upstream.map(reader.load))
        if fingerprint == settings.fingerprint, let saved,
            (try? session.network?.takeOver(saved, rows: reader.rows)) != nil
        {
            if let slot = state.slot { services.slots.restore(slot, for: name) }
            if status.state == .connected { setStatus(UpstreamStatus(.connecting)) }
            hub.limitChanged()
        } else {
            environment.log(
                .info, .session, server: name, "the session of the last process cannot be resumed; starting a new one")
            session.end()
            replaceSession(because: .restart)
            if let note = state.crashNote { endSession(note: note, fingerprint: fingerprint) }
            if let saved { try? session.network?.takeOverHoldings(saved) }
        }
        session.operators = Set(state.operators)
        for gone in state.operators where !isPresent(gone) { _ = session.clientLeft(gone) }
    }
}
