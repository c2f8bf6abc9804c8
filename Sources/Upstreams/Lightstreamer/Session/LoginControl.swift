import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The configured account, with whatever `credentialsCommand` replaced.
struct Login: Equatable {
    /// The id that the vendor gives to clients that are not its own.
    private static let clientID = "mgQkwtwdysogQz2BJ4Ji kOj2Bg"

    var address: WebAddress
    var adapterSet: String?
    var user: String?
    var password: String?
    var headers: [HTTPHeader]?
    /// The server refused the last login as overloaded, so this one offers to wait in its queue.
    var isServerOverloaded: Bool

    /// The parameters of `create_session` that do not depend on the transport.
    func form(options: Options, version: TLCPVersion, replacing abandoned: Session?) -> Form {
        [
            "LS_cid": Self.clientID, "LS_adapter_set": adapterSet, "LS_user": user, "LS_password": password,
            "LS_requested_max_bandwidth": options.requestedMaxBandwidth.map(Form.decimal),
            "LS_supported_diffs": options.diffsEnabled ? nil : "",
            "LS_ttl_millis": isServerOverloaded && version.knowsTimeToLive ? "unlimited" : nil,
            "LS_old_session": abandoned?.origin == address ? abandoned?.id : nil,
        ]
    }
}

/// Supplies the login for each new session, and decides what follows when the server refuses or ends one.
final class LoginControl {
    enum Step {
        /// `credentialsCommand` is running.
        case pending
        case ready(Login)
        /// Try again with the usual backoff.
        case retry(ProxyError)
        case wait(until: Instant, ProxyError)
        case stop(ProxyError)
    }

    var gate: LoginGate
    var patience = LoginPatience()
    private var isServerOverloaded = false
    private let dialer: Dialer
    private let context: any UpstreamContext

    init(command: Command?, dialer: Dialer, context: any UpstreamContext) {
        (gate, self.dialer, self.context) = (LoginGate(command: command), dialer, context)
    }

    func step(after answer: LoginGate.Answer, options: Options) -> Step {
        switch answer {
        case .waiting: return .pending
        case .failed(let error): return .retry(error)
        case .refused(let error): return countRefusal(error)
        case .ready(let values):
            do {
                return .ready(try login(with: values, options: options))
            } catch {
                gate.discard()
                return .retry(ProxyError(.notConnected, "credentialsCommand gave no usable login: \(error.message)"))
            }
        }
    }

    private func login(with values: JSONObject, options: Options) throws(ProxyError) -> Login {
        var reader = OptionReader(JSONObject(members: values.members.filter { !$0.value.isNull }))
        let merged = try options.applying(&reader)
        guard let address = merged.address else { throw reader.missing("address") }
        dialer.cookies.preset(try reader.cookies("cookies") ?? [], wallTime: context.wallTime)
        return Login(
            address: address, adapterSet: merged.adapterSet, user: merged.user, password: merged.password,
            headers: merged.extraHeaders == options.extraHeaders ? nil : merged.extraHeaders,
            isServerOverloaded: isServerOverloaded)
    }

    func accepted() {
        (isServerOverloaded, patience) = (false, LoginPatience())
        gate.loginAccepted()
    }

    /// Judges a CONERR or END. `secondTry` is when a refusal that stands is nevertheless tried once more.
    func judge(_ fault: ServerFault, _ error: ProxyError, isCreating: Bool, retryDelay: Duration)
        -> (step: Step, secondTry: Instant?)
    {
        isServerOverloaded = isCreating && fault.meansOverloaded
        let action = fault.sessionAction(isCreating: isCreating)
        guard action != .retry else { return (.retry(error), nil) }
        if isCreating, !fault.isFinal, let step = waitIfRefusalMayPass(fault, error, retryDelay) { return (step, nil) }
        guard action == .logInAgain else { return (.stop(error), nil) }
        let step = gate.hasCommand ? countRefusal(error) : .stop(error)
        if case .retry = step { return (step, nil) }
        return (step, isCreating && fault.isAdapters ? patience.takeSecondTry(now: context.now) : nil)
    }

    private func waitIfRefusalMayPass(_ fault: ServerFault, _ error: ProxyError, _ retryDelay: Duration) -> Step? {
        switch patience.refused(
            isAdapters: fault.isAdapters, hasWorked: gate.hasWorked, retryDelay: retryDelay,
            chance: context.randomFraction())
        {
        case .retry(let delay, let isFirst):
            // The adapter may mean that a token has expired, so one fresh token is fetched.
            if isFirst, fault.isAdapters { gate.discard() }
            return .wait(until: context.now + delay, error)
        case .pause: return pause(until: gate.startPause(at: context.now), error)
        case .stands: return nil
        }
    }

    private func countRefusal(_ error: ProxyError) -> Step {
        gate.loginRefused(at: context.now).map { pause(until: $0, error) } ?? .retry(error)
    }

    private func pause(until end: Instant, _ cause: ProxyError) -> Step {
        var error = cause
        error.message += "; after repeated refusals, logins are 15 minutes apart so that the account is not locked"
        return .wait(until: end, error)
    }
}
