import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// All the session's seats: carries out their actions, and says what came of them.
final class SeatTable {
    enum Change {
        case online(Place)
        case offline(Place)
        /// The subscription is offline, and is being tried again.
        case listeningDelayed(Place, ProxyError)
        /// The subscription is given up. The core asks for it again if it has worked.
        case listeningRefused(Place, ProxyError)
        /// The requests that wait for the place must fail.
        case holdsRefused(Place, ProxyError)
    }

    /// Channels and RPC servers that nobody listens to.
    static let mostUnlistened = 1000
    private static let retries = Backoff(first: .seconds(2), cap: .seconds(60))
    /// How long an RPC server that has worked is tried while it is denied. A call tries it again at any time.
    private static let longestDenial = Duration.seconds(15 * 60)

    let tokens: Tokens
    /// What has happened since the owner last emptied this.
    var changes = Deque<Change>()

    private let connection: Connection
    private let sids: SidPool
    private let context: any UpstreamContext
    private var seats: [Place: Seat] = [:]
    private var places: [String: Place] = [:]
    /// The ids under which the router may still hold channels, since it has not confirmed their leave.
    private var unconfirmedLeaves: [Place: String] = [:]
    private var listenedCount = 0
    /// No seat's deadline is earlier.
    private var nextReview: Instant?

    init(connection: Connection, sids: SidPool, context: any UpstreamContext) {
        self.connection = connection
        self.sids = sids
        self.context = context
        tokens = Tokens(connection: connection, context: context)
    }

    var count: Int { seats.count }
    var holdCount: Int { seats.values.reduce(0) { $0 + $1.holds } }
    var deadline: Instant? { .earliest(nextReview, tokens.deadline) }

    func isOnline(_ place: Place) -> Bool { seats[place]?.onlineMode != nil }

    /// The place that a message from the router is about, if the session is in it.
    func place(withSid sid: String?) -> Place? { sid.flatMap { places[$0] }.flatMap { isOnline($0) ? $0 : nil } }

    func isSubscribed(_ place: Place) -> Bool { seats[place]?.onlineMode == .subscribe }

    func all(_ kind: Place.Kind) -> [Place] { seats.keys.filter { $0.kind == kind }.sorted() }

    func status(of place: Place) -> JSON {
        let seat = seats[place]
        var status: JSONObject = ["name": .string(place.name)]
        if place.kind == .channel {
            status["type"] = (seat?.onlineMode ?? seat?.wanted) == .subscribe ? "subscribe" : "connect"
        }
        status["online"] = .bool(seat?.onlineMode != nil)
        status["error"] = seat?.trouble?.error.json
        return .object(status)
    }

    // MARK: What is wanted

    /// `isProven` says that the subscription worked before a restart.
    func setListened(_ isListened: Bool, _ place: Place, isProven: Bool = false) {
        update(place) { seat in
            if seat.isListened != isListened { listenedCount += isListened ? 1 : -1 }
            seat.isListened = isListened
            seat.isProven = isProven || (isListened && seat.onlineMode == .subscribe)
        }
    }

    func hold(_ place: Place) throws(ProxyError) {
        if let seat = seats[place] {
            if place.kind == .channel, case .resting = seat.state, let trouble = seat.trouble { throw trouble.error }
        } else if seats.count - listenedCount >= Self.mostUnlistened {
            let idle = seats.values.filter { !$0.isListened && $0.holds == 0 && $0.keepUntil != nil }
            guard
                let oldest = idle.min(by: {
                    ($0.keepUntil ?? context.now, $0.place) < ($1.keepUntil ?? context.now, $1.place)
                })
            else {
                throw ProxyError(.limit, "requests already wait for \(Self.mostUnlistened) channels; try again later")
            }
            update(oldest.place) { $0.keepUntil = nil }
        }
        update(place) { seat in
            seat.holds += 1
            seat.endRest(now: context.now)
        }
    }

    /// The place stays joined for `linger`, and at least until `needed`.
    func release(_ place: Place, needed: Instant? = nil) {
        let span = place.kind == .rpcServer ? Quantity.longestDuration : connection.settings.linger
        update(place) { seat in
            seat.holds -= 1
            if seat.onlineMode != nil {
                seat.keepUntil = [seat.keepUntil, needed, context.now + span].compactMap { $0 }.max()
            }
        }
    }

    /// Connects again to an RPC server that was in use before a restart.
    func keep(_ place: Place) {
        update(place) { ($0.keepUntil, $0.isProven) = (context.now + Quantity.longestDuration, true) }
    }

    // MARK: Events

    func reviewAll() {
        nextReview = nil
        for place in seats.keys.sorted() { update(place) { _ in } }
    }

    func sessionLost() {
        tokens.cancelAll()
        unconfirmedLeaves = [:]
        for place in seats.keys.sorted() { update(place) { $0.sessionLost() } }
    }

    func wake() {
        while let answer = tokens.nextOverdue() { tokenArrived(answer) }
        guard let due = nextReview, due <= context.now else { return }
        let overdue = seats.values.filter { $0.deadline.map { $0 <= context.now } ?? false }.map(\.place)
        for place in overdue.sorted() { update(place) { _ in } }
        nextReview = seats.values.lazy.compactMap(\.deadline).min()
    }

    func tokenArrived(_ answer: Tokens.Answer) {
        if seats[answer.place] != nil { update(answer.place) { take(answer, for: &$0) } }
    }

    /// The router's answer to a join or a leave.
    func answered(_ result: Message) {
        guard let place = result.sid.flatMap({ places[$0] }) else {
            // A slow join can be accepted after its leave was refused, and the router would then keep the channel.
            guard result.kind.isJoin, result.subject == "success" else { return }
            return unconfirmedLeaves.filter { $0.value == result.sid }.keys.sorted().forEach(repeatLeave)
        }
        if result.kind == .leave, result.subject != "success" {
            context.log(.warning, .subscriptions, "the router refused to let the session leave \(place.label)")
        }
        // The late acceptance of a join that is being left does not make its leave needless.
        if result.subject == "success", result.kind == .leave || unconfirmedLeaves[place] != result.sid {
            unconfirmedLeaves[place] = nil
        }
        update(place) { seat in
            if result.kind == .leave { return seat.leaveAnswered(now: context.now) }
            guard case .joining(let mode, _, _) = seat.state else { return }
            if result.subject == "success" { return seat.admitted(as: mode) }
            let refusal = Refusal(result: result, of: place, as: mode)
            // A session holds a name once, so our own earlier membership may be what stands in the way.
            if refusal.isPassing { repeatLeave(of: place) }
            // So may the first copy of a repeated join, which the router is still handling and may yet accept.
            guard refusal.isPassing, seat.isJoinRepeated else { return refuse(&seat, as: mode, refusal) }
            if mode == .subscribe { changes.append(.listeningDelayed(place, refusal.error)) }
        }
    }

    // MARK: Carrying out

    private func update(_ place: Place, _ change: (inout Seat) -> Void) {
        var seat = seats[place] ?? Seat(place: place, sid: newSid(for: place))
        let before = (mode: seat.onlineMode, troubles: seat.trouble?.count)
        change(&seat)
        var isForgotten = false
        while !isForgotten, let action = nextAction(of: &seat) {
            carryOut(action, for: &seat)
            isForgotten = action == .forget
        }
        seats[place] = isForgotten ? nil : seat
        if !isForgotten { nextReview = .earliest(nextReview, seat.deadline) }
        let mode = seats[place]?.onlineMode
        if mode != before.mode { changes.append(mode == nil ? .offline(place) : .online(place)) }
        guard mode != before.mode || (seat.trouble != nil && seat.trouble?.count != before.troubles) else { return }
        var value = status(of: place).object ?? [:]
        if mode == nil, before.mode == .subscribe { value["type"] = "subscribe" }
        context.report(.property(name: place.kind == .channel ? "channel" : "rpcServer", value: .object(value)))
    }

    private func nextAction(of seat: inout Seat) -> Seat.Action? {
        // As in the vendor's libraries, only what was joined before does not wait for `minUptime`.
        let mayJoin = connection.isEstablished || (seat.isProven && connection.sessionID != nil)
        return seat.next(now: context.now, mayJoin: mayJoin, patience: connection.settings.connectionTimeout)
    }

    private func carryOut(_ action: Seat.Action, for seat: inout Seat) {
        let place = seat.place
        switch action {
        case .fetchToken(let mode):
            if let answer = tokens.fetch(for: place, mode) { take(answer, for: &seat) }
        case .join(let mode, let token):
            connection.send(
                Message(kind: mode.messageKind, sid: seat.sid, payload: Array(token.utf8), fence: place.name))
        case .repeatJoin(let mode, let token):
            let error = ProxyError(.timeout, "the router has not answered the request for \(place.label)")
            if mode == .subscribe { changes.append(.listeningDelayed(place, error)) }
            carryOut(.join(mode, token: token), for: &seat)
        case .leave:
            if unconfirmedLeaves.count < Self.mostUnlistened { unconfirmedLeaves[place] = seat.sid }
            connection.send(Message(kind: .leave, sid: seat.sid, fence: place.name))
        case .left, .forget:
            // A new id for the next join, so that late messages of this one are not taken for its.
            tokens.cancel(place)
            places[seat.sid] = nil
            sids.giveBack(seat.sid)
            if action == .left { seat.sid = newSid(for: place) }
        }
    }

    private func repeatLeave(of place: Place) {
        if let sid = unconfirmedLeaves[place] { connection.send(Message(kind: .leave, sid: sid, fence: place.name)) }
    }

    private func newSid(for place: Place) -> String {
        let sid = sids.take()
        places[sid] = place
        return sid
    }

    private func take(_ answer: Tokens.Answer, for seat: inout Seat) {
        guard case .awaitingToken(let mode) = seat.state else { return }
        switch answer.result {
        case .failure(let refusal): refuse(&seat, as: mode, refusal)
        case .success(let token):
            let repeatAt = context.now + connection.settings.connectionTimeout
            carryOut(seat.join(mode, token: token, repeatAt: repeatAt), for: &seat)
        }
    }

    private func refuse(_ seat: inout Seat, as mode: Seat.Mode, _ refusal: Refusal) {
        let error = refusal.error
        context.log(.warning, .subscriptions, error.message)
        let wasListening = mode == .subscribe && seat.isListened
        if keepsTrying(seat, as: mode, after: refusal) {
            let wait = Self.retries.delay(attempt: (seat.trouble?.count ?? 0) + 1, chance: context.randomFraction())
            seat.refused(at: context.now, restingFor: wait, remembering: error)
            if wasListening { changes.append(.listeningDelayed(seat.place, error)) }
            return changes.append(.holdsRefused(seat.place, error))
        }
        if wasListening {
            seat.isListened = false
            listenedCount -= 1
            changes.append(.listeningRefused(seat.place, error))
        }
        // A send may be allowed where listening is not, and the other way round.
        if seat.wanted == mode { changes.append(.holdsRefused(seat.place, error)) }
        // The shortest of rests, in which the refused requests let go of the seat.
        seat.refused(at: context.now, restingFor: .microseconds(1), remembering: nil)
    }

    private func keepsTrying(_ seat: Seat, as mode: Seat.Mode, after refusal: Refusal) -> Bool {
        switch mode {
        case .subscribe: seat.isListened && refusal.isPassing
        case .connect: false
        case .rpc:
            seat.isProven && seat.keepUntil != nil
                && (refusal.isPassing || context.now - (seat.trouble?.since ?? context.now) < Self.longestDenial)
        }
    }
}
