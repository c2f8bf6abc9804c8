import ProxyProtocol
import UpstreamAPI

/// Gets a new token for a connection that is up. If none can be had, the connection stays until Ably drops it for the
/// expired one, and the next login decides what the refusal means.
final class TokenRenewal {
    /// Ably asks about 30 seconds before a token expires.
    private static let retryDelay = Duration.seconds(5)
    /// Spaces the renewals for refused channels: each asks at every attempt, and a token may cost a login.
    private static let spacing = Backoff(first: .seconds(15), cap: .seconds(120))
    /// Matches how long the core retries a subscription that has worked.
    private static let revocationMemory = Duration.seconds(15 * 60)

    private(set) var deadline: Instant?
    /// The credential that the connection now uses.
    var credential: Credential?
    var present: (_ token: String) -> Void = { _ in }
    private let authenticator: Authenticator
    private var call: Call?
    private var renewalsForChannels = 0
    private var channelsWaitUntil: Instant?
    /// When each channel that had worked lost its capability.
    private var revoked = RecentValues<Instant>(capacity: 256)

    init(authenticator: Authenticator) { self.authenticator = authenticator }

    func start() {
        guard call == nil, authenticator.canRenew else { return }
        let call = Call()
        (self.call, deadline) = (call, nil)
        authenticator.discard(credential)
        authenticator.credential(for: call) { [weak self] in self?.finish($0) }
    }

    /// Renews if another token may cure the refusal: a token error, or the capability of a channel that has worked.
    func channel(_ name: ChannelName, wasRefused cause: AblyError, hasWorked: Bool) {
        let environment = authenticator.environment
        let now = environment.now
        if !cause.isTokenError {
            guard cause.code == AblyError.noCapability, case .token = credential else { return }
            if hasWorked { revoked.remember(now, as: name.text) }
            guard let since = revoked[name.text], now - since < Self.revocationMemory else { return }
        }
        if let turn = channelsWaitUntil {
            guard turn <= now else { return }
            if now - turn > Self.spacing.cap { renewalsForChannels = 0 }
        }
        renewalsForChannels += 1
        channelsWaitUntil =
            now + Self.spacing.delay(attempt: renewalsForChannels, chance: environment.context.randomFraction())
        start()
    }

    func cancel() {
        call.take()?.cancel()
        deadline = nil
    }

    private func finish(_ result: Result<Credential, RestClient.Failure>) {
        let environment = authenticator.environment
        call = nil
        switch result {
        case .success(let renewed):
            credential = renewed
            if case .token(let token) = renewed { present(token) }
        case .failure(let failure):
            environment.context.log(.warning, .session, failure.reported("cannot renew the token").message)
            if failure.isPassing {
                deadline = environment.now + Self.retryDelay
            } else if let pauseEnd = authenticator.renewalRefused() {
                channelsWaitUntil = pauseEnd
            }
        }
    }
}
