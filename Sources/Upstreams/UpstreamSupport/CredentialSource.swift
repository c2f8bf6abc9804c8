import ProxyProtocol
import UpstreamAPI

/// `LoginGate` as Lightstreamer's connection calls it, which keeps the pause by itself.
public typealias CredentialSource = LoginGate

extension LoginGate {
    public enum Lockout { public static let error = LoginGate.pauseError }

    public var refusals: Int {
        get { state.refusalsInARow }
        set { state.refusalsInARow = newValue }
    }

    public mutating func loginRefused() -> Duration? {
        defer { endPause() }
        return loginRefused(at: Instant(microseconds: 0)).map { _ in Self.pauseLength }
    }
}
