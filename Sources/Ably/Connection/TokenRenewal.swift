import ProxyCore
import ProxyProtocol

/// Gets a new token for a connection that is up. If none can be had, the connection stays until Ably drops it for the
/// expired one, and the next login decides what the refusal means.
final class TokenRenewal {
    /// Ably asks about 30 seconds before a token expires.
    private static let retryDelay = Duration.seconds(5)

    private(set) var deadline: Instant?
    /// The one that the connection has.
    var credential: Credential?
    var present: (_ token: String) -> Void = { _ in }
    private let authenticator: Authenticator
    private var call: Call?

    init(authenticator: Authenticator) { self.authenticator = authenticator }

    func start() {
        guard call == nil, authenticator.canRenew else { return }
        let call = Call()
        (self.call, deadline) = (call, nil)
        authenticator.discard(credential)
        authenticator.credential(for: call) { [weak self] in self?.finish($0) }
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
            if failure.isPassing { deadline = environment.now + Self.retryDelay }
        }
    }
}
