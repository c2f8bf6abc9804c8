import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// What the server has told about the session.
struct ServerFacts: Equatable, Codable {
    var keepaliveInterval: Duration?
    var idleTimeout: Duration?
    var pollingInterval: Duration?
    var bandwidth: String?
    var socketName: String?
    var clientAddress: String?
    var instanceAddress: String?
}

/// Remembers the current session, how far it has been read, and the one before it, also through a restart or a crash.
final class SessionRecord {
    /// The session is cut off, and may be recovered until `deadline`.
    struct Recovery: Codable {
        var deadline: Instant
        /// What subscribers are told if the recovery fails.
        var reason: GapReason
    }

    struct State: Codable {
        var session: Session?
        var recovery: Recovery?
        /// A session that may still count against the account; the next `create_session` ends it.
        var abandoned: Session?
        var progress = Progress()
        var facts = ServerFacts()
        /// The last bind was read up to its LOOP and none has been sent since, so a plain bind loses nothing.
        var hasReadToLoop = false
        /// Until then, a bind that a recovery gave up on may still reach the server between two later ones, and move
        /// the server's position in the stream.
        var strayBindsUntil: Instant?

        /// Saved state is input too: its numbers must be ones that the parser would have let through.
        var isPlausible: Bool {
            let times = [facts.keepaliveInterval, facts.idleTimeout, facts.pollingInterval].compactMap { $0 }
            return progress.isPlausible && session?.requestLimit ?? 0 >= 0 && (session == nil) == (recovery == nil)
                && times.allSatisfy((Duration.zero...Quantity.longestDuration).contains)
        }
    }

    private struct CrashNote: Codable {
        /// Nil if a session's greeting has not come, or the adapter may not have heard of its end.
        var session: Session?
        var cookies: CookieJar
        var hasWorked: Bool?
    }

    private static let strayBindLifetime = Duration.seconds(60)

    unowned var observer: (any ConnectionObserver)?
    private var state = State()
    private let logins: LoginControl
    private let dialer: Dialer
    private let context: any UpstreamContext

    init(logins: LoginControl, dialer: Dialer, context: any UpstreamContext) {
        (self.logins, self.dialer, self.context) = (logins, dialer, context)
    }

    /// Lent rather than returned, since a copy retains a dozen strings.
    var session: Session? { _read { yield state.session } }
    var recovery: Recovery? { state.recovery }
    var abandoned: Session? { state.abandoned }
    var isReachable: Bool { if case .some = state.session { state.recovery == nil } else { false } }

    var facts: ServerFacts {
        get { state.facts }
        set { if exchange(&state.facts, with: newValue) != newValue { observer?.factsChanged() } }
    }

    // MARK: The position in the stream

    var received: Int { state.progress.received }

    @inline(__always)
    func admit() -> Bool { state.progress.admit() }
    func resume(after count: Int) -> Bool { state.progress.resume(after: count) }
    func reachedLoop() { state.hasReadToLoop = true }

    // MARK: A session's life

    /// Notes that a bind is about to be sent, and returns the parameters that say which session it is for.
    func beginRequest(for purpose: Bind.Purpose, version: TLCPVersion, options: Options) -> Form {
        if purpose == .recover, !state.hasReadToLoop { state.strayBindsUntil = context.now + Self.strayBindLifetime }
        state.hasReadToLoop = false
        if let login = purpose.login {
            logins.patience.requestWasSent(at: context.now)
            reportCrashNote()
            return login.form(options: options, version: version, replacing: abandoned)
        }
        let statesPosition = state.strayBindsUntil.map { context.now < $0 } ?? false
        return ["LS_session": session?.id, "LS_recovery_from": statesPosition ? String(received) : nil]
    }

    func requestMadeNoSession() { logins.patience.requestMadeNoSession() }

    /// Handles CONOK.
    func confirm(_ greeting: ServerLine.Greeting, of purpose: Bind.Purpose, version: TLCPVersion, options: Options) {
        if let login = purpose.login {
            let address = instanceAddress(in: greeting, origin: login.address, options: options) ?? login.address
            let session = Session(
                id: greeting.session, version: version, origin: login.address, address: address,
                loginHeaders: login.headers)
            state = State(session: session, facts: facts)
            logins.accepted()
            context.log(.debug, .session, "a new session speaks \(version.name)")
            reportCrashNote()
        }
        state.session?.requestLimit = greeting.requestLimit
        state.recovery = nil
        if purpose == .recover { context.log(.info, .session, "the session was recovered") }
    }

    private func instanceAddress(in greeting: ServerLine.Greeting, origin: WebAddress, options: Options) -> WebAddress?
    {
        guard let link = greeting.controlLink, !options.serverInstanceAddressIgnored else { return nil }
        guard let address = Session.address(ofControlLink: link, origin: origin) else {
            context.log(.warning, .session, "the server's control link is no valid address, and is ignored")
            return nil
        }
        facts.instanceAddress = address.text
        return address
    }

    func wasCutOff(recoverableFor time: Duration) {
        if isReachable { state.recovery = Recovery(deadline: context.now + time, reason: .reconnect) }
    }

    /// Forgets the session. Unless it `isEnded`, the server may still have it.
    func drop(isEnded: Bool) {
        guard let old = state.session.take() else { return }
        let (reason, now) = (state.recovery.take()?.reason ?? .reconnect, context.now)
        state.abandoned = isEnded ? nil : old
        if isEnded { logins.patience.sessionEnded(at: now) } else { logins.patience.sessionWasAbandoned(at: now) }
        observer?.sessionEnded(reason)
        facts = ServerFacts()
        reportCrashNote()
    }

    func abandonedSessionEnded() {
        state.abandoned = nil
        reportCrashNote()
    }

    // MARK: Restarts

    func reportCrashNote() {
        let known = session ?? abandoned
        guard known != nil || logins.gate.hasWorked || logins.patience.mayHaveOrphan else {
            return context.report(.crashNote(nil))
        }
        let note = Saving.bytes(
            of: CrashNote(session: known, cookies: dialer.cookies, hasWorked: logins.gate.hasWorked))
        context.report(.crashNote(String(decoding: note, as: UTF8.self)))
    }

    /// Returns the session that the crashed process left at `address`, with the cookies that reach it.
    func read(crashNote text: String, isSameLogin: Bool, address: WebAddress?) -> (Session, CookieJar)? {
        guard let note = try? Saving.load(CrashNote.self, from: text.utf8) else { return nil }
        if isSameLogin { logins.gate.hasWorked = note.hasWorked ?? true }
        if isSameLogin || address == nil || note.session == nil || note.session?.origin == address {
            logins.patience.sessionWasAbandoned(at: context.now, isOfThisLogin: isSameLogin)
        }
        guard let session = note.session else { return nil }
        state.abandoned = session
        // The configured headers must not reach a server that the configuration no longer names.
        return session.origin == address ? (session, note.cookies) : nil
    }

    func handOver(recoverableFor time: Duration) -> State {
        let deadline = recovery?.deadline ?? context.now + max(time, state.hasReadToLoop ? Bind.rebindAllowance : .zero)
        state.recovery = session.map { _ in Recovery(deadline: deadline, reason: .restart) }
        return state
    }

    func takeOver(_ saved: State) {
        facts = saved.facts
        state = saved
        if session != nil { logins.gate.hasWorked = true }
        reportCrashNote()
    }
}
