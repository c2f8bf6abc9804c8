import ProxyProtocol
import UpstreamAPI

/// Runs `credentialsCommand` when its answer is needed, and keeps refused logins from locking an account.
///
/// Before each login call `fetch`. On `waiting`, pass link events here until one gives a result.
/// After the login call `loginAccepted` or `loginRefused`.
public struct CredentialSource {
    public enum Answer: Equatable, Sendable {
        /// The keys that replace the configured ones; empty if there is no command.
        case ready(JSONObject)
        case waiting
        /// Count it as a failed attempt, and retry with backoff.
        case failed(ProxyError)
        /// The command's own login was refused. Treat it as the server's refusal: call `loginRefused`.
        case refused(ProxyError)
    }

    /// The part that a hand-over carries.
    public struct State: Equatable, Sendable, Codable {
        var values: JSONObject?
        var expiresAt: Instant?
        /// Whether the values have yet to be accepted by the server.
        var isFresh = false
        var refusalsInARow = 0
        /// Optional, so that a state saved without it loads.
        var hasWorked: Bool?
    }

    /// What a hand-over must carry even without the credentials, so that a restart brings no extra logins.
    public struct Lockout: Codable {
        public var refusals: Int
        public var until: Instant?

        public init(refusals: Int, until: Instant?) { (self.refusals, self.until) = (refusals, until) }

        public static let error = ProxyError(
            .refused, "logins were refused, so the next one waits; \"connect\" tries now")
    }

    public static let refusalsBeforePause = 3
    /// EX_NOPERM, by which a command says that its own login was refused.
    public static let refusalExitStatus = 77
    public static let pause = Duration.seconds(15 * 60)
    private static let longestComplaint = 500
    private static let secretKeys = ["password", "token", "key", "appKey", "appSecret"]

    public var command: Command?
    public var state = State()
    private var run: JSONAnswer?

    public init(command: Command?) { self.command = command }

    public var hasCommand: Bool { command != nil }

    /// Whether the server has ever accepted this login. A refusal may then pass, and is retried.
    public var hasWorked: Bool {
        get { state.hasWorked == true }
        set { state.hasWorked = newValue }
    }

    public var refusals: Int {
        get { state.refusalsInARow }
        set { state.refusalsInARow = min(max(newValue, 0), Self.refusalsBeforePause) }
    }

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

    /// Discards the values. Returns the least wait before the next login, if the usual backoff is too short.
    /// Nothing but an operator's `connect` should cut that wait short.
    public mutating func loginRefused() -> Duration? {
        if state.isFresh || command == nil { state.refusalsInARow += 1 }
        discard()
        return state.refusalsInARow >= Self.refusalsBeforePause ? Self.pause : nil
    }

    /// The text of `{"error":"…"}`, on one line and without the secrets that the command is known to have.
    private func complaint(in output: JSONObject) -> String? {
        guard let text = output["error"]?.string?.trimmed, !text.isEmpty else { return nil }
        let secrets = (output.members + (state.values?.members ?? [])).filter { Self.secretKeys.contains($0.key) }
        let scalars = text.concealing(secrets.compactMap(\.value.string)).unicodeScalars
        let shown = scalars.prefix(Self.longestComplaint).map { $0.properties.generalCategory == .control ? " " : $0 }
        return String(String.UnicodeScalarView(shown)) + (scalars.count > Self.longestComplaint ? "…" : "")
    }

    private static func failure(_ cause: String) -> Answer {
        .failed(ProxyError(.notConnected, "credentialsCommand failed: \(cause)"))
    }
}
