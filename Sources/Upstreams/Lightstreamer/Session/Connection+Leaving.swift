import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// A `destroy` request on its way. Waiting for its answer keeps the process from exiting before it has left.
struct DestroyRequest {
    static let patience = Duration.milliseconds(1500)

    let link: LinkID
    let isWebSocket: Bool
    let deadline: Instant

    /// On a socket, a REQOK may belong to an earlier request.
    func isAnswered(by bytes: Span<UInt8>) -> Bool {
        var hasEnded = false
        LineSplitter.split(message: bytes) { line in
            switch try? ServerLine(line) {
            case .sessionEnded: hasEnded = true
            case .accepted: hasEnded = !isWebSocket
            default: break
            }
            return !hasEnded
        }
        return hasEnded
    }
}

/// Leaving a session: ending it, handing it to the next process, or leaving word in case of a crash.
extension Connection {
    /// Above any id that a session's other requests reach, and still a 32-bit number.
    private static let destroyRequestID = String(Int32.max)

    struct Saved: Codable {
        var session: Session?
        var progress: Progress
        var recoveryDeadline: Instant
        var abandoned: Session?
        var facts: ServerFacts
        var version: TLCPVersion
        var sense: StreamSense
        var isHeldToPolling: Bool
        var cookies: CookieJar
        var credentials: CredentialSource.State
        var lockedOutUntil: Instant?
        var error: ProxyError?
        // The rest is optional, so that a state saved without it loads.
        var hasReadToLoop: Bool?
        var strayBindsUntil: Instant?
        var patience: LoginPatience?

        /// Saved state is input too: its numbers must be ones that the parser would have let through.
        var isPlausible: Bool {
            let times = [facts.keepaliveInterval, facts.idleTimeout, facts.pollingInterval].compactMap { $0 }
            return progress.isPlausible && session?.requestLimit ?? 0 >= 0
                && times.allSatisfy((Duration.zero...Quantity.longestDuration).contains)
        }
    }

    private struct CrashNote: Codable {
        /// Nil if a session's greeting has not come, or the adapter may not have heard of its end.
        var session: Session?
        var cookies: CookieJar
        var hasWorked: Bool?
    }

    func destroy(_ session: Session) {
        destroyRequest.map { context.close($0.link) }
        var form: Form = ["LS_reqId": Self.destroyRequestID, "LS_op": "destroy"]
        let deadline = context.now + DestroyRequest.patience
        if case .webSocket(let link, let knowsSession) = route {
            form.add("LS_close_socket", "true")
            form.add("LS_session", knowsSession ? nil : session.id)
            dialer.send(.control, form.text, on: link)
            socket = nil
            destroyRequest = DestroyRequest(link: link, isWebSocket: true, deadline: deadline)
        } else {
            let link = post(.control, form.text, to: session).link
            destroyRequest = DestroyRequest(link: link, isWebSocket: false, deadline: deadline)
        }
    }

    func destroyRequestEnded(isLinkOpen: Bool = true) {
        guard let link = destroyRequest.take()?.link else { return }
        if isLinkOpen { context.close(link) }
        if status.state == .closing { report(UpstreamStatus(.closed, detail: "DISCONNECTED")) }
    }

    func reportCrashNote() {
        let known = session ?? abandoned
        guard known != nil || credentials.hasWorked || patience.mayHaveOrphan else {
            return context.report(.crashNote(nil))
        }
        let note = Saving.bytes(
            of: CrashNote(session: known, cookies: dialer.cookies, hasWorked: credentials.hasWorked))
        context.report(.crashNote(String(decoding: note, as: UTF8.self)))
    }

    func endAbandonedSession(note text: String, isSameLogin: Bool) {
        guard let note = try? Saving.load(CrashNote.self, from: text.utf8) else { return }
        if isSameLogin { credentials.hasWorked = note.hasWorked ?? true }
        if isSameLogin || options.address.map({ $0 == note.session?.origin ?? $0 }) != false {
            patience.sessionWasAbandoned(at: context.now, isOfThisLogin: isSameLogin)
        }
        guard let session = note.session else { return }
        abandoned = session
        // The configured headers must not reach a server that the configuration no longer names.
        guard session.origin == options.address else { return }
        let preset = dialer.cookies
        dialer.cookies = note.cookies
        destroy(session)
        dialer.cookies = preset
    }

    /// Ends the current bind and reads it to its end. A server keeps too little for a recovery to bridge a busy feed.
    func comeToRest() {
        isComingToRest = true
        guard let bind, bind.stage != .dialling, !silence.isStalled else {
            closeLinks()
            credentials.cancel(context)
            phase = .idle
            return
        }
        if !bind.isPreflight, session != nil, recovery == nil { requestRebind() }
    }

    /// Lets go of every link and leaves the session alive on the server.
    func handOver() -> Saved {
        closeLinks()
        finishedResponse.take().map(context.close)
        destroyRequest.take().map { context.close($0.link) }
        credentials.cancel(context)
        phase = .idle
        let allowance = max(options.sessionRecoveryTimeout, hasReadToLoop ? Self.rebindAllowance : .zero)
        let deadline = recovery?.deadline ?? context.now + allowance
        recovery = session.map { _ in Recovery(deadline: deadline, reason: .restart) }
        return Saved(
            session: session, progress: progress, recoveryDeadline: deadline, abandoned: abandoned, facts: facts,
            version: version, sense: sense, isHeldToPolling: isHeldToPolling, cookies: dialer.cookies,
            credentials: credentials.state, lockedOutUntil: lockedOutUntil, error: status.error,
            hasReadToLoop: hasReadToLoop, strayBindsUntil: strayBindsUntil, patience: patience)
    }

    func takeOver(_ saved: Saved) {
        session = saved.session
        progress = saved.progress
        recovery = session.map { _ in Recovery(deadline: saved.recoveryDeadline, reason: .restart) }
        abandoned = saved.abandoned
        facts = saved.facts
        version = saved.version
        sense = saved.sense
        isHeldToPolling = saved.isHeldToPolling
        dialer.cookies = saved.cookies
        credentials.state = saved.credentials
        lockedOutUntil = saved.lockedOutUntil
        status.error = saved.error
        (hasReadToLoop, strayBindsUntil) = (saved.hasReadToLoop == true, saved.strayBindsUntil)
        patience = saved.patience ?? LoginPatience()
        if session != nil { credentials.hasWorked = true }
        // The session keeps its slot, before a server that was held back can ask for it.
        if let claim = session.flatMap({ Self.slot(for: bestTransport, at: $0.origin) }) {
            _ = context.claimSlot(claim)
        }
        reportCrashNote()
    }
}
