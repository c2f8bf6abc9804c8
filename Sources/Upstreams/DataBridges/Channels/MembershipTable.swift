import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// All the session's memberships: carries out their actions, and says what came of them.
final class MembershipTable {
    enum Change {
        case online(Destination)
        case offline(Destination)
        /// The subscription is offline, and is being tried again.
        case listeningDelayed(Destination, ProxyError)
        /// The subscription is given up. The core asks for it again if it has worked.
        case listeningRefused(Destination, ProxyError)
        /// The requests that wait for the destination must fail.
        case holdsRefused(Destination, Refusal)
    }

    /// The most memberships of channels and RPC servers that nobody listens to.
    static let mostUnlistened = 1000
    private static let retries = Backoff(first: .seconds(2), cap: .seconds(60))
    /// How long an RPC server that has worked is tried while it is denied. A call tries it again at any time.
    private static let longestDenial = Duration.seconds(15 * 60)

    let tokens: Tokens
    /// What has happened since the owner last emptied this.
    var changes = Deque<Change>()

    private let connection: Connection
    private var context: any UpstreamContext { connection.context }
    private var memberships: [Destination: Membership] = [:]
    private var destinations: [String: Destination] = [:]
    /// The ids under which the router may still hold channels, since it has not confirmed their leave.
    private var unconfirmedLeaves: [Destination: String] = [:]
    /// No membership's deadline is earlier.
    private var nextReview: Instant?

    init(connection: Connection) {
        self.connection = connection
        tokens = Tokens(connection: connection)
    }

    var count: Int { memberships.count }
    var holdCount: Int { memberships.values.reduce(0) { $0 + $1.holds } }
    var deadline: Instant? { .earliest(nextReview, tokens.deadline) }

    func isOnline(_ destination: Destination) -> Bool { memberships[destination]?.onlineMode != nil }

    /// The destination that a message from the router is about, if the session is in it.
    func destination(withSid sid: String?) -> Destination? {
        sid.flatMap { destinations[$0] }.flatMap { isOnline($0) ? $0 : nil }
    }

    func isSubscribed(_ destination: Destination) -> Bool { memberships[destination]?.onlineMode == .subscribe }

    func all(_ kind: Destination.Kind) -> [Destination] { memberships.keys.filter { $0.kind == kind }.sorted() }

    func status(of destination: Destination) -> JSON {
        let membership = memberships[destination]
        var status: JSONObject = ["name": .string(destination.name)]
        if destination.kind == .channel {
            status["type"] = (membership?.onlineMode ?? membership?.wanted) == .subscribe ? "subscribe" : "connect"
        }
        status["online"] = .bool(membership?.onlineMode != nil)
        status["error"] = membership?.trouble?.error.json
        return .object(status)
    }

    // MARK: What is wanted

    /// `isProven` says that the subscription worked before a restart.
    func setListened(_ isListened: Bool, _ destination: Destination, isProven: Bool = false) {
        update(destination) { membership in
            membership.isListened = isListened
            membership.isProven = isProven || (isListened && membership.onlineMode == .subscribe)
        }
    }

    /// The asking app has `own` other requests open.
    func hold(_ destination: Destination, own: Int) throws(ProxyError) {
        if let membership = memberships[destination] {
            if destination.kind == .channel, case .resting = membership.state, let trouble = membership.trouble {
                throw trouble.error
            }
        } else if count >= Self.mostUnlistened,
            case let unlistened = memberships.values.count(where: { !$0.isListened }), unlistened >= Self.mostUnlistened
        {
            let idle = memberships.values.filter { !$0.isListened && $0.holds == 0 && $0.keepUntil != nil }
            let oldest = idle.min {
                ($0.keepUntil ?? context.now, $0.destination) < ($1.keepUntil ?? context.now, $1.destination)
            }
            guard oldest != nil || FairShare.admits(total: unlistened, own: own, limit: Self.mostUnlistened) else {
                throw ProxyError(.limit, "requests already wait for \(Self.mostUnlistened) channels; try again later")
            }
            if let oldest { update(oldest.destination) { $0.keepUntil = nil } }
        }
        update(destination) { membership in
            membership.holds += 1
            membership.endRest(now: context.now)
        }
    }

    /// The destination stays joined for `linger`, and at least until `needed`.
    func release(_ destination: Destination, needed: Instant? = nil) {
        let until =
            context.now + (destination.kind == .rpcServer ? Quantity.longestDuration : connection.settings.linger)
        update(destination) { membership in
            membership.holds -= 1
            if membership.onlineMode != nil {
                membership.keepUntil = max(until, membership.keepUntil ?? until, needed ?? until)
            }
        }
    }

    /// Connects again to an RPC server that was in use before a restart.
    func keep(_ destination: Destination) {
        update(destination) { ($0.keepUntil, $0.isProven) = (context.now + Quantity.longestDuration, true) }
    }

    // MARK: Events

    func reviewAll() {
        nextReview = nil
        for destination in memberships.keys.sorted() { update(destination) { _ in } }
    }

    func sessionLost() {
        tokens.cancelAll()
        unconfirmedLeaves = [:]
        for destination in memberships.keys.sorted() { update(destination) { $0.sessionLost() } }
    }

    func wake() {
        while let answer = tokens.nextOverdue() { tokenArrived(answer) }
        guard let due = nextReview, due <= context.now else { return }
        let overdue = memberships.values.filter { $0.deadline.map { $0 <= context.now } ?? false }.map(\.destination)
        for destination in overdue.sorted() { update(destination) { _ in } }
        nextReview = memberships.values.lazy.compactMap(\.deadline).min()
    }

    func tokenArrived(_ answer: Tokens.Answer) {
        if memberships[answer.destination] != nil { update(answer.destination) { take(answer, for: &$0) } }
    }

    /// The router's answer to a join or a leave.
    func answered(_ result: Message) {
        guard let destination = result.sid.flatMap({ destinations[$0] }) else {
            // A slow join can be accepted after its leave was refused, and the router would then keep the channel.
            guard result.kind.isJoin, result.subject == "success" else { return }
            return unconfirmedLeaves.filter { $0.value == result.sid }.keys.sorted().forEach(repeatLeave)
        }
        if result.kind == .leave, result.subject != "success" {
            context.log(.warning, .subscriptions, "the router refused to let the session leave \(destination.label)")
        }
        // The late acceptance of a join that is being left does not make its leave needless.
        if result.subject == "success", result.kind == .leave || unconfirmedLeaves[destination] != result.sid {
            unconfirmedLeaves[destination] = nil
        }
        update(destination) { membership in
            if result.kind == .leave { return membership.leaveAnswered(now: context.now) }
            guard case .joining(let mode, _, _) = membership.state else { return }
            if result.subject == "success" { return membership.admitted(as: mode) }
            let refusal = Refusal(result: result, of: destination, as: mode)
            // A session can join a name only once, so the cause may be an earlier membership that was never left.
            if refusal.isPassing { repeatLeave(of: destination) }
            // The first copy of a repeated join may also cause the refusal, and the router may yet accept that copy.
            guard refusal.isPassing, membership.isJoinRepeated else { return refuse(&membership, as: mode, refusal) }
            if mode == .subscribe { changes.append(.listeningDelayed(destination, refusal.error)) }
        }
    }

    // MARK: Carrying out

    private func update(_ destination: Destination, _ change: (inout Membership) -> Void) {
        var membership = memberships[destination] ?? Membership(destination: destination, sid: newSid(for: destination))
        let before = (mode: membership.onlineMode, troubles: membership.trouble?.count)
        change(&membership)
        var isForgotten = false
        while !isForgotten, let action = nextAction(of: &membership) {
            carryOut(action, for: &membership)
            isForgotten = action == .forget
        }
        memberships[destination] = isForgotten ? nil : membership
        if !isForgotten { nextReview = .earliest(nextReview, membership.deadline) }
        let mode = isForgotten ? nil : membership.onlineMode
        if mode != before.mode { changes.append(mode == nil ? .offline(destination) : .online(destination)) }
        guard mode != before.mode || (membership.trouble != nil && membership.trouble?.count != before.troubles) else {
            return
        }
        var value = status(of: destination).object ?? [:]
        if mode == nil, before.mode == .subscribe { value["type"] = "subscribe" }
        context.report(
            .property(
                name: destination.kind == .channel ? "channel" : "rpcServer", value: .object(value),
                about: destination.accessNames))
    }

    private func nextAction(of membership: inout Membership) -> Membership.Action? {
        // As in the vendor's libraries, a first join waits for `minUptime`, and a rejoin does not.
        let mayJoin = connection.isEstablished || (membership.isProven && connection.sessionID != nil)
        return membership.next(now: context.now, mayJoin: mayJoin, patience: connection.settings.connectionTimeout)
    }

    private func carryOut(_ action: Membership.Action, for membership: inout Membership) {
        let destination = membership.destination
        switch action {
        case .fetchToken(let mode):
            if let answer = tokens.fetch(for: destination, mode) { take(answer, for: &membership) }
        case .join(let mode, let token):
            connection.send(
                Message(
                    kind: mode.messageKind, sid: membership.sid, payload: Array(token.utf8), fence: destination.name))
        case .repeatJoin(let mode, let token):
            let error = ProxyError(.timeout, "the router has not answered the request for \(destination.label)")
            if mode == .subscribe { changes.append(.listeningDelayed(destination, error)) }
            carryOut(.join(mode, token: token), for: &membership)
        case .leave:
            if unconfirmedLeaves.count < Self.mostUnlistened { unconfirmedLeaves[destination] = membership.sid }
            connection.send(Message(kind: .leave, sid: membership.sid, fence: destination.name))
        case .left, .forget:
            // A new id for the next join, so that late messages of this one are not taken for its.
            tokens.cancel(destination)
            destinations[membership.sid] = nil
            connection.sids.giveBack(membership.sid)
            if action == .left { membership.sid = newSid(for: destination) }
        }
    }

    private func repeatLeave(of destination: Destination) {
        if let sid = unconfirmedLeaves[destination] {
            connection.send(Message(kind: .leave, sid: sid, fence: destination.name))
        }
    }

    private func newSid(for destination: Destination) -> String {
        let sid = connection.sids.take()
        destinations[sid] = destination
        return sid
    }

    private func take(_ answer: Tokens.Answer, for membership: inout Membership) {
        guard case .awaitingToken(let mode) = membership.state else { return }
        switch answer.result {
        case .failure(let refusal): refuse(&membership, as: mode, refusal)
        case .success(let token):
            let repeatAt = context.now + connection.settings.connectionTimeout
            carryOut(membership.join(mode, token: token, repeatAt: repeatAt), for: &membership)
        }
    }

    private func refuse(_ membership: inout Membership, as mode: Membership.Mode, _ refusal: Refusal) {
        let error = refusal.error
        context.log(.warning, .subscriptions, error.message)
        let wasListening = mode == .subscribe && membership.isListened
        if keepsTrying(membership, as: mode, after: refusal) {
            let wait = Self.retries.delay(
                attempt: (membership.trouble?.count ?? 0) + 1, chance: context.randomFraction())
            membership.refused(at: context.now, restingFor: wait, remembering: error)
            if wasListening { changes.append(.listeningDelayed(membership.destination, error)) }
            return changes.append(.holdsRefused(membership.destination, refusal))
        }
        if wasListening {
            membership.isListened = false
            changes.append(.listeningRefused(membership.destination, error))
        }
        // A send may be allowed where listening is not, and the other way round.
        if membership.wanted == mode { changes.append(.holdsRefused(membership.destination, refusal)) }
        // Rest for an instant, so that the refused requests release the membership before it could join again.
        membership.refused(at: context.now, restingFor: .microseconds(1), remembering: nil)
    }

    private func keepsTrying(_ membership: Membership, as mode: Membership.Mode, after refusal: Refusal) -> Bool {
        switch mode {
        case .subscribe: membership.isListened && refusal.isPassing
        case .connect: false
        case .rpc:
            membership.isProven && membership.keepUntil != nil
                && (refusal.isPassing || context.now - (membership.trouble?.since ?? context.now) < Self.longestDenial)
        }
    }
}
