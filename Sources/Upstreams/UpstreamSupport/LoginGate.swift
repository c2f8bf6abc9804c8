import ProxyProtocol
import UpstreamAPI

/// Runs `credentialsCommand` when a login needs its answer, and pauses logins after repeated refusals so that the
/// account is not locked.
///
/// A connection that starts from rest waits out `pause(at:)`. An attempt calls `endPause`, then `fetch`; on `waiting`,
/// pass link events here until one gives a result. After the login call `loginAccepted` or `loginRefused`.
public struct LoginGate {
    public enum Answer: Equatable, Sendable {
        /// The keys that replace the configured ones; empty if there is no command.
        case ready(JSONObject)
        case waiting
        /// Count it as a failed attempt, and retry with backoff.
        case failed(ProxyError)
        /// The command's own login was refused. Treat it as the server's refusal: call `loginRefused`.
        case refused(ProxyError)
    }

    /// What a hand-over carries of the gate.
    public struct State: Equatable, Sendable, Codable {
        var values: JSONObject?
        var expiresAt: Instant?
        /// Whether the values have yet to be accepted by the server.
        var isFresh = false
        var refusalsInARow = 0
        var hasWorked = false
        var pausedUntil: Instant?

        /// For an upstream that runs the command again after a restart.
        public var withoutCredentials: State {
            State(refusalsInARow: refusalsInARow, hasWorked: hasWorked, pausedUntil: pausedUntil)
        }
    }

    /// The status of a connection that waits out a pause which began before it was asked to connect.
    public static let pauseError = ProxyError(
        .refused, "logins were refused, so the next one waits; \"connect\" tries now")
    /// EX_NOPERM, by which a command says that its own login was refused.
    public static let refusalExitStatus = 77
    public static let pauseLength = Duration.seconds(15 * 60)
    private static let refusalsBeforePause = 3
    private static let longestComplaint = 500
    private static let secretKeys = ["password", "token", "key", "appKey", "appSecret"]

    public var command: Command?
    public var state = State()
    private var run: JSONAnswer?

    public init(command: Command?) { self.command = command }

    public var hasCommand: Bool { command != nil }

    /// Whether the server has ever accepted this login. A refusal may then pass, and is retried.
    public var hasWorked: Bool {
        get { state.hasWorked }
        set { state.hasWorked = newValue }
    }

    /// The end of the pause, which may have passed. This is `NetworkUpstream.loginsPausedUntil`.
    public var pausedUntil: Instant? {
        get { state.pausedUntil }
        set { state.pausedUntil = newValue }
    }

    /// The end of the pause, if one is in force.
    public func pause(at now: Instant) -> Instant? { pausedUntil.flatMap { $0 > now ? $0 : nil } }

    /// Before the pause is over, only an operator's `connect` or `disconnect` should lead here.
    public mutating func endPause() { pausedUntil = nil }

    public func owns(_ link: LinkID) -> Bool { run?.link == link }

    public mutating func fetch(_ context: any UpstreamContext) -> Answer {
        guard let command else { return .ready([:]) }
        if let values = state.values, state.expiresAt.map({ context.now < $0 }) ?? true { return .ready(values) }
        if run == nil { run = JSONAnswer(link: context.open(.command(command))) }
        return .waiting
    }

    public mutating func received(_ bytes: Span<UInt8>) { run?.append(bytes) }

    /// Takes an event of the link that this `owns`.
    public mutating func reported(_ event: LinkEvent, now: Instant) -> Answer {
        if case .opened = event { return .waiting }
        defer { run = nil }
        let output = run?.object
        let complaint = output.flatMap(complaint)
        if case .failed(let failure) = event {
            let cause = complaint ?? failure.message
            guard failure.exitStatus == Self.refusalExitStatus else { return Self.failure(cause) }
            state.isFresh = true
            return .refused(ProxyError(.refused, "the login of credentialsCommand was refused: \(cause)"))
        }
        if let complaint { return Self.failure(complaint) }
        guard var values = output else { return Self.failure("it must print one JSON object") }
        let lifetime = values["expiresIn"].map(Quantity.duration)
        if case .some(nil) = lifetime { return Self.failure("\"expiresIn\" must be a number of seconds") }
        values["expiresIn"] = nil
        state.values = values
        state.expiresAt = lifetime.flatMap { $0 }.map { now + $0 }
        state.isFresh = true
        return .ready(values)
    }

    /// Stops the command. The pause stays.
    public mutating func cancel(_ context: any UpstreamContext) {
        if let run { context.close(run.link) }
        run = nil
    }

    /// The server wants a new token: the next `fetch` runs the command.
    public mutating func discard() { state.values = nil }

    public mutating func loginAccepted() {
        state.isFresh = false
        state.refusalsInARow = 0
        hasWorked = true
    }

    /// Discards the values. After several refusals in a row, starts a pause and returns its end.
    @discardableResult public mutating func loginRefused(at now: Instant) -> Instant? {
        // Values that have worked before may only have expired, so their refusal is not counted.
        let counts = state.isFresh || command == nil
        discard()
        guard state.refusalsInARow < Self.refusalsBeforePause - (counts ? 1 : 0) else { return startPause(at: now) }
        if counts { state.refusalsInARow += 1 }
        return nil
    }

    /// Pauses at once, and again at every refusal until a login is accepted. Returns the end of the pause.
    public mutating func startPause(at now: Instant) -> Instant {
        discard()
        (state.refusalsInARow, pausedUntil) = (Self.refusalsBeforePause, now + Self.pauseLength)
        return now + Self.pauseLength
    }

    /// The text of `{"error":"…"}`, on one line and without the secrets that the command is known to have.
    private func complaint(in output: JSONObject) -> String? {
        guard let text = output["error"]?.string?.trimmed, !text.isEmpty else { return nil }
        let secrets = (output.members + (state.values?.members ?? [])).filter { Self.secretKeys.contains($0.key) }
        let scalars = text.concealing(secrets.compactMap(\.value.string)).unicodeScalars
        let shown = scalars.prefix(Self.longestComplaint).map { $0.properties.generalCategory == .control ? " " : $0 }
        return String(String.UnicodeScalarView(shown)) + (scalars.count > Self.longestComplaint ? "…" : "")
    }

    static func failure(_ cause: String) -> Answer {
        .failed(ProxyError(.notConnected, "credentialsCommand failed: \(cause)"))
    }
}
