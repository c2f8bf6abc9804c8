import ProxyProtocol
import UpstreamAPI

/// The session's membership of one destination. A session holds a name in one mode at a time, so changing the mode
/// means leaving and joining again. Change what is wanted or say what happened, then ask for the `next` action.
struct Membership {
    enum Mode: Equatable { case subscribe, connect, rpc }

    enum State: Equatable {
        case out
        case awaitingToken(Mode)
        case joining(Mode, token: String, repeatAt: Instant)
        case online(Mode)
        case leaving(giveUpAt: Instant)
        /// Waits after a refusal before joining again.
        case resting(until: Instant)
    }

    enum Action: Equatable {
        case fetchToken(Mode)
        case join(Mode, token: String)
        case repeatJoin(Mode, token: String)
        case leave
        /// The session has left, and the membership's id must not be used again.
        case left
        /// Nobody wants the destination any more.
        case forget
    }

    let destination: Destination
    var sid: String
    private(set) var state = State.out
    /// Whether apps listen to the channel.
    var isListened = false
    /// How many waiting requests need the destination.
    var holds = 0
    /// With no listener and no hold, the destination is still wanted until then.
    var keepUntil: Instant?
    /// Whether it has been online in the mode that is wanted, in this session or an earlier one.
    var isProven = false
    /// While a refused join is retried: the last error, the refusals in a row, and the time of the first.
    private(set) var trouble: (error: ProxyError, count: Int, since: Instant)?
    /// Whether the join under way has been sent more than once.
    private(set) var isJoinRepeated = false

    init(destination: Destination, sid: String) {
        self.destination = destination
        self.sid = sid
    }

    var wanted: Mode? {
        guard isListened || holds > 0 || keepUntil != nil else { return nil }
        if destination.kind == .rpcServer { return .rpc }
        // The router has no send-only mode for system channels.
        return isListened || destination.isSystem ? .subscribe : .connect
    }

    /// Whether the destination is wanted even while no request waits for it.
    private var isPursued: Bool { isListened || destination.kind == .rpcServer && keepUntil != nil }

    var onlineMode: Mode? { if case .online(let mode) = state { mode } else { nil } }

    var deadline: Instant? {
        switch state {
        case .joining(_, _, let time), .leaving(let time), .resting(let time): .earliest(time, keepUntil)
        case .out, .awaitingToken, .online: keepUntil
        }
    }

    /// `patience` is how long the router may take to answer.
    mutating func next(now: Instant, mayJoin: Bool, patience: Duration) -> Action? {
        if let until = keepUntil, until <= now { keepUntil = nil }
        switch state {
        case .out:
            guard let wanted else { return .forget }
            guard mayJoin else { return nil }
            guard destination.needsToken else { return join(wanted, token: "", repeatAt: now + patience) }
            state = .awaitingToken(wanted)
            return .fetchToken(wanted)
        case .joining(let mode, let token, let repeatAt) where repeatAt <= now && mode == wanted:
            (state, isJoinRepeated) = (.joining(mode, token: token, repeatAt: now + patience), true)
            return .repeatJoin(mode, token: token)
        case .joining(let mode, _, let repeatAt) where repeatAt <= now: return leave(mode, giveUpAt: now + patience)
        case .online(let mode) where mode != wanted: return leave(mode, giveUpAt: now + patience)
        case .awaitingToken(let mode) where mode != wanted:
            state = .out
            return .left
        case .leaving(let time) where time <= now,
            .resting(let time) where time <= now || !isPursued && trouble != nil:
            state = .out
            if !isPursued { trouble = nil }
            return .left
        default: return nil
        }
    }

    mutating func join(_ mode: Mode, token: String, repeatAt: Instant) -> Action {
        (state, isJoinRepeated) = (.joining(mode, token: token, repeatAt: repeatAt), false)
        return .join(mode, token: token)
    }

    private mutating func leave(_ mode: Mode, giveUpAt: Instant) -> Action {
        // No message undoes the connection to an RPC server.
        guard mode != .rpc else { return .forget }
        state = .leaving(giveUpAt: giveUpAt)
        return .leave
    }

    mutating func admitted(as mode: Mode) {
        state = .online(mode)
        isProven = mode == wanted
        trouble = nil
    }

    /// `error` is given if the destination is to be tried again.
    mutating func refused(at now: Instant, restingFor rest: Duration, remembering error: ProxyError?) {
        state = .resting(until: now + rest)
        trouble = error.map { ($0, (trouble?.count ?? 0) + 1, trouble?.since ?? now) }
        if error == nil || destination.kind == .channel { keepUntil = nil }
    }

    mutating func endRest(now: Instant) {
        if case .resting = state, trouble != nil { state = .resting(until: now) }
    }

    mutating func leaveAnswered(now: Instant) {
        if case .leaving = state { state = .leaving(giveUpAt: now) }
    }

    mutating func sessionLost() {
        state = .out
        trouble = nil
    }
}

extension Membership.Mode {
    var messageKind: Message.Kind {
        switch self {
        case .subscribe: .subscribe
        case .connect: .connect
        case .rpc: .rpcConnect
        }
    }

    /// The end of the `source` of the vendor's errors.
    var errorSource: String {
        switch self {
        case .subscribe: "CHANNEL_SUBSCRIBE"
        case .connect: "CHANNEL_CONNECT"
        case .rpc: "RPC_CONNECT"
        }
    }
}
