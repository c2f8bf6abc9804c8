import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Ably's eight connection states. One `dial` is a whole attempt: credentials, the primary host and the fallbacks.
struct ConnectionMachine {
    enum Event: Equatable {
        case connect, close, networkChanged
        /// CONNECTED came; the reason says why a resume failed.
        case connected(reason: ProxyError?)
        /// The attempt or the connection is over, and a later one may succeed.
        case lost(ProxyError)
        /// Like `lost`, but by an ERROR. If that repeats, the retries back off in place of coming every second.
        case turnedAway(ProxyError)
        /// Like `lost`, but the next attempt needs new credentials.
        case credentialsRefused(ProxyError)
        case fatal(ProxyError)
        case tick
    }

    enum Action: Equatable {
        case dial, hangUp, sendClose
        case announce(UpstreamStatus)
    }

    private static let immediateRetrySpacing = Duration.seconds(1)
    private static let turnAwayMemory = Duration.seconds(60)
    private static let longestClose = Duration.seconds(2)

    var timeouts: AblySettings.Timeouts
    /// The end of the pause after refused logins, while one is in force.
    var pauseEnd: Instant?
    private(set) var status = UpstreamStatus(.initialized)
    private var awaySince: Instant?
    private var retries = 0
    private var hasRenewed = false
    private var lastImmediateRetry: Instant?
    private var lastTurnedAway: Instant?
    private var closeBy: Instant?

    init(timeouts: AblySettings.Timeouts) { self.timeouts = timeouts }

    var state: ConnectionState { status.state }

    var deadline: Instant? {
        switch state {
        case .disconnected: Instant.earliest(status.retryAt, suspendAt)
        case .suspended: status.retryAt
        case .closing: closeBy
        case .initialized, .connecting, .connected, .closed, .failed: nil
        }
    }

    /// Retry number `attempt`, from 1, waits up to twice `base`. `chance` is in 0..<1.
    static func retryDelay(base: Duration, attempt: Int, chance: Double) -> Duration {
        base * (min((Double(attempt) + 2) / 3, 2) * (1 - 0.2 * chance))
    }

    mutating func handle(_ event: Event, now: Instant, chance: Double) -> [Action] {
        switch (state, event) {
        case (.initialized, .connect), (.closed, .connect), (.failed, .connect), (.closing, .connect):
            (awaySince, retries, status.error) = (now, 0, nil)
            if pauseEnd != nil { return [wait(after: LoginGate.pauseError, now: now, chance: chance)] }
            return [.hangUp] + dial()
        case (.disconnected, .connect), (.suspended, .connect):
            return dial()
        case (.disconnected, .networkChanged), (.suspended, .networkChanged):
            return pauseEnd == nil ? dial() : []

        case (.connecting, .connected(let reason)):
            (awaySince, retries) = (nil, 0)
            return [move(to: .connected, reason)]
        case (.connecting, .credentialsRefused) where !hasRenewed && pauseEnd == nil:
            hasRenewed = true
            return [.hangUp, .dial]
        case (.connecting, .credentialsRefused(let error)), (.connecting, .lost(let error)),
            (.connecting, .turnedAway(let error)):
            return [.hangUp, wait(after: error, now: now, chance: chance)]
        case (.connected, .turnedAway(let error)):
            defer { (lastTurnedAway, hasRenewed) = (now, false) }
            guard let lastTurnedAway, now - lastTurnedAway < Self.turnAwayMemory else {
                return [.hangUp] + reconnect(after: error, now: now)
            }
            awaySince = now
            return [.hangUp, wait(after: error, now: now, chance: chance)]
        case (.connected, .lost(let error)), (.connected, .credentialsRefused(let error)):
            defer { hasRenewed = event != .lost(error) }
            return [.hangUp] + reconnect(after: error, now: now)
        case (.connecting, .fatal(let error)), (.connected, .fatal(let error)), (.closing, .fatal(let error)):
            return [.hangUp, state == .closing ? move(to: .closed) : move(to: .failed, error)]

        case (.disconnected, .tick) where isPastStateTTL(now):
            let retryAt = max(now + timeouts.suspendedRetry, pauseEnd ?? now)
            return [move(to: .suspended, suspension(after: status.error), retryAt: retryAt)]
        case (.disconnected, .tick), (.suspended, .tick):
            return status.retryAt.map { $0 <= now } == true ? dial() : []

        case (.connected, .close), (.connecting, .close):
            closeBy = now + min(timeouts.request, Self.longestClose)
            return (state == .connected ? [.sendClose] : []) + [move(to: .closing)]
        case (.initialized, .close), (.disconnected, .close), (.suspended, .close), (.failed, .close):
            return [move(to: .closed)]
        case (.closing, .connected):
            return [.sendClose]
        case (.closing, .lost), (.closing, .turnedAway), (.closing, .credentialsRefused):
            return [.hangUp, move(to: .closed)]
        case (.closing, .tick) where closeBy.map({ $0 <= now }) == true:
            return [.hangUp, move(to: .closed)]
        default:
            return []
        }
    }

    private var suspendAt: Instant? { awaySince.map { $0 + timeouts.connectionState } }

    private func isPastStateTTL(_ now: Instant) -> Bool { suspendAt.map { $0 <= now } ?? false }

    private mutating func move(to state: ConnectionState, _ error: ProxyError? = nil, retryAt: Instant? = nil) -> Action
    {
        status = UpstreamStatus(state, detail: state.rawValue, error: error, retryAt: retryAt)
        return .announce(status)
    }

    /// The status keeps the last error while connecting, since an attempt can take long.
    private mutating func dial() -> [Action] {
        hasRenewed = false
        return [move(to: .connecting, status.error), .dial]
    }

    private mutating func reconnect(after error: ProxyError, now: Instant) -> [Action] {
        let retryAt = max(now, lastImmediateRetry.map { $0 + Self.immediateRetrySpacing } ?? now)
        (awaySince, lastImmediateRetry) = (now, retryAt)
        let announcement = move(to: .disconnected, error, retryAt: retryAt)
        return [announcement] + (retryAt == now ? dial() : [])
    }

    private mutating func wait(after error: ProxyError, now: Instant, chance: Double) -> Action {
        retries += 1
        if isPastStateTTL(now) {
            return move(
                to: .suspended, suspension(after: error), retryAt: max(now + timeouts.suspendedRetry, pauseEnd ?? now))
        }
        let delay = Self.retryDelay(base: timeouts.disconnectedRetry, attempt: retries, chance: chance)
        return move(to: .disconnected, error, retryAt: max(now + delay, pauseEnd ?? now))
    }

    private func suspension(after cause: ProxyError?) -> ProxyError {
        let text = "no connection for \(JSON(timeouts.connectionState.seconds)) s"
        var upstream: JSONObject = ["code": 80002, "statusCode": 400, "message": .string(text)]
        upstream["cause"] = cause?.upstream.map(JSON.object)
        return ProxyError(.notConnected, text + (cause.map { "; " + $0.message } ?? ""), upstream: upstream)
    }
}
