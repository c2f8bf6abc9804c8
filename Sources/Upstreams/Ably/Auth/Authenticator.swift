import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Keeps the current credential, and gets one new one however many parts are waiting for it.
final class Authenticator {
    typealias Completion = (Result<Credential, RestClient.Failure>) -> Void

    let environment: Environment
    let rest: RestQueue
    var gate: LoginGate
    /// The configured identity, or the one from `credentialsCommand`.
    private(set) var clientID: String?
    private let issuer: TokenIssuer
    private var current: (credential: Credential, expiresAt: Instant?)?
    private var isUnproven = false
    /// A configured token is used until it is refused, even if there is a way to get others.
    private var configuredTokenIsSpent = false
    private var waiting: [(call: Call, completion: Completion)] = []
    private var renewal: Call?

    init(environment: Environment) {
        self.environment = environment
        rest = RestQueue(environment: environment)
        issuer = TokenIssuer(environment: environment, rest: rest)
        gate = LoginGate(command: environment.settings.common.credentialsCommand)
        clientID = environment.settings.auth.clientID
    }

    var hasCommand: Bool { gate.hasCommand }
    var canRenew: Bool { hasCommand || environment.settings.auth.key != nil || environment.settings.auth.url != nil }

    /// The completion may run at once.
    func credential(for call: Call, then: @escaping Completion) {
        guard renewal == nil else { return waiting.append((call, then)) }
        if let expiresAt = current?.expiresAt, expiresAt <= environment.now { discard() }
        let answer = gate.fetch(environment.context)
        // The command runs again once its answer has expired, and what was made from that answer goes with it.
        if answer == .waiting { current = nil }
        if let current { return then(.success(current.credential)) }
        waiting.append((call, then))
        renewal = Call()
        proceed(answer)
    }

    /// Makes the next request fetch a new credential. Has no effect if `credential` has been replaced already.
    func discard(_ credential: Credential? = nil) {
        guard credential == nil || credential == current?.credential else { return }
        current = nil
        configuredTokenIsSpent = canRenew
        gate.discard()
    }

    func loginAccepted() {
        isUnproven = false
        gate.loginAccepted()
    }

    /// Counts as a refused login. After several in a row, returns when the next renewal may be tried.
    func renewalRefused() -> Instant? {
        // The connection is up, so a pause must not keep it from resuming after a restart.
        defer { gate.endPause() }
        return gate.loginRefused(at: environment.now)
    }

    /// The connection's event for a lasting refusal of the login. `mayBeFinal` is false where Ably itself says to try
    /// again.
    func event(forRefusal cause: AblyError, _ error: ProxyError, mayBeFinal: Bool) -> ConnectionMachine.Event {
        let isWrongKey = cause.isWrongKey && !hasCommand && environment.settings.auth.url == nil
        if mayBeFinal, isWrongKey || !gate.hasWorked { return .fatal(error) }
        if isUnproven || hasCommand { gate.loginRefused(at: environment.now) }
        discard()
        return .credentialsRefused(error)
    }

    /// The connection's event for a failure to get a credential.
    func event(forTokenFailure failure: RestClient.Failure) -> ConnectionMachine.Event {
        let error = failure.reported("cannot get a token")
        switch failure {
        case .unreachable(let cause), .tooLarge(let cause):
            return .lost(AblyError(80019, status: 401, cause).reported(as: .notConnected, "cannot get a token"))
        case .refused(let cause) where !cause.isPassing:
            // A command or an auth server may give something else the next time; a configured key stays as it is.
            let mayChange = hasCommand || environment.settings.auth.url != nil
            return event(forRefusal: cause, error, mayBeFinal: !mayChange || cause.status == 403)
        case .refused, .overdue:
            return .lost(error)
        }
    }

    /// Forgets all that came from the earlier settings. What was waiting gets a credential from the new ones.
    func startOver() {
        let waiters = waiting
        cancel()
        gate = LoginGate(command: environment.settings.common.credentialsCommand)
        (current, configuredTokenIsSpent, clientID) = (nil, false, environment.settings.auth.clientID)
        environment.addressOverride = nil
        for waiter in waiters where !waiter.call.isCancelled { credential(for: waiter.call, then: waiter.completion) }
    }

    /// Stops the renewal. The completions that wait for it never run.
    func cancel() {
        gate.cancel(environment.context)
        renewal.take()?.cancel()
        waiting = []
    }

    /// A GET with credentials, tried once more after a token error.
    func get(
        _ target: String, as purpose: RestQueue.Purpose, for call: Call, mayRenew: Bool = true,
        then: @escaping RestClient.Completion
    ) {
        credential(for: call) { [self] result in
            switch result {
            case .failure(let failure): then(.failure(failure))
            case .success(let credential):
                let request = RestClient.Request(target: target, authorization: credential.authorization)
                rest.send(request, as: purpose, for: call) { [self] result in
                    guard mayRenew, canRenew, case .failure(.refused(let error)) = result, error.isTokenError else {
                        return then(result)
                    }
                    discard(credential)
                    get(target, as: purpose, for: call, mayRenew: false, then: then)
                }
            }
        }
    }

    func commandReported(_ event: LinkEvent) { proceed(gate.reported(event, now: environment.now)) }

    private func proceed(_ answer: LoginGate.Answer) {
        switch answer {
        case .waiting: break
        case .failed(let error): finish(.failure(.unreachable(error.message)))
        case .refused(let error): finish(.failure(.refused(AblyError(40101, status: 401, error.message))))
        case .ready(let values):
            do {
                try obtain(with: values)
            } catch {
                gate.discard()
                finish(.failure(.unreachable("in the answer of credentialsCommand, \(error.message)")))
            }
        }
    }

    private func obtain(with values: JSONObject) throws(ProxyError) {
        guard let call = renewal else { return }
        let auth = environment.settings.auth
        var printed = OptionReader(values)
        environment.addressOverride = try printed.address("address")
        clientID = try printed.string("clientId") ?? auth.clientID
        if clientID == "*" { clientID = nil }
        let key = try printed.read("key", as: "a key such as APP.KEYID:SECRET") { $0.string.flatMap(APIKey.init) }
        let done: TokenIssuer.Completion = { [self] in finish($0) }

        if values["token"] != nil || values["mac"] != nil {
            let details = values["token"].flatMap { $0.object == nil ? nil : $0 }
            issuer.redeem(details ?? .object(values), for: call, then: done)
        } else if key == nil, let token = auth.token, !configuredTokenIsSpent || (auth.key == nil && auth.url == nil) {
            issuer.redeem(.string(token), for: call, then: done)
        } else if key == nil, let url = auth.url {
            issuer.ask(url, clientID: clientID, for: call, then: done)
        } else if let key = key ?? auth.key {
            key.secrets.forEach(environment.conceal)
            if environment.hosts.primary.isSecure, !auth.useTokenAuth {
                finish(.success(TokenIssuer.Grant(credential: .key(key))))
            } else {
                issuer.sign(with: key, clientID: clientID, for: call, then: done)
            }
        } else {
            throw printed.error("token", "or \"key\" is required")
        }
    }

    private func finish(_ result: Result<TokenIssuer.Grant, RestClient.Failure>) {
        renewal = nil
        isUnproven = true
        switch result {
        case .success(let grant):
            current = (grant.credential, grant.lifetime.map { environment.now + $0 })
            if case .token(let token) = grant.credential { environment.conceal(token) }
        case .failure(.refused(let error)) where error.isPassing: gate.discard()
        case .failure: break
        }
        let waiters = waiting
        waiting = []
        for waiter in waiters where !waiter.call.isCancelled { waiter.completion(result.map(\.credential)) }
    }
}
