import Codecs
import ProxyProtocol
import UpstreamAPI

/// Gets new tokens: from `authUrl`, or from Ably in exchange for a signed request.
final class TokenIssuer {
    struct Grant {
        var credential: Credential
        var lifetime: Duration?
    }

    typealias Completion = (Result<Grant, RestClient.Failure>) -> Void

    private static let maxAnswerSize = 128 << 10

    private let environment: Environment
    private let rest: RestQueue
    /// Ably's clock minus this machine's, once Ably has complained of the difference.
    private var clockOffset = 0

    init(environment: Environment, rest: RestQueue) {
        self.environment = environment
        self.rest = rest
    }

    func sign(with key: APIKey, clientID: String?, for call: Call, mayAskTime: Bool = true, then: @escaping Completion)
    {
        let (auth, context) = (environment.settings.auth, environment.context)
        let request = key.tokenRequest(
            ttl: auth.ttl, capability: auth.capability, clientID: clientID ?? "*",
            timestamp: context.wallTime &+ clockOffset, nonce: Base64.encodeURLSafe(context.randomBytes(18)))
        redeem(request, for: call) { [self] result in
            guard mayAskTime, case .failure(.refused(let error)) = result, error.code == AblyError.clockSkew else {
                return then(result)
            }
            rest.send(RestClient.Request(target: "/time"), as: .login, for: call) { [self] answer in
                guard let time = try? answer.get().json?.array?.first?.int else { return then(result) }
                clockOffset = time &- context.wallTime
                sign(with: key, clientID: clientID, for: call, mayAskTime: false, then: then)
            }
        }
    }

    func ask(_ url: WebAddress, clientID: String?, for call: Call, then: @escaping Completion) {
        let auth = environment.settings.auth
        let tokenParams = Parameters([
            "clientId": clientID, "ttl": auth.ttl?.description, "capability": auth.capability,
        ])
        let params = auth.params.overridden(by: tokenParams)
        var request = HTTPRequest(url: url.text, headers: auth.headers)
        switch auth.method {
        case .get:
            let own = (url.query ?? "").split(separator: "&").filter { params[String($0.prefix { $0 != "=" })] == nil }
            let query = (own.map(String.init) + [params.encoded]).filter { !$0.isEmpty }.joined(separator: "&")
            request.url = url.httpOrigin + auth.urlPath + (query.isEmpty ? "" : "?" + query)
        case .post:
            request.url = url.httpOrigin + auth.urlPath + (url.query.map { "?" + $0 } ?? "")
            request.headers.append(HTTPHeader("Content-Type", "application/x-www-form-urlencoded"))
            request.body = Array(params.encoded.utf8)
        }
        let timeout = environment.timeouts.request
        // The path, the parameters, the headers and the answer may each be a secret.
        let label = "\(auth.method.rawValue) authUrl at \(url.hostAndPort)"
        environment.traffic?.note(label)
        environment.fetcher.fetch(request, for: call, timeout: timeout, limit: Self.maxAnswerSize) { [self] result in
            environment.traffic?.note(answerTo: label, result, showsBody: false)
            switch result {
            case .success(let response): read(response, for: call, then: then)
            case .failure(let failure): then(.failure(.unreachable("authUrl failed: \(failure.message)")))
            }
        }
    }

    /// Takes a token, Ably's TokenDetails, or a signed request, which it exchanges.
    func redeem(_ value: JSON, for call: Call, then: @escaping Completion) {
        if let grant = Self.grant(in: value) { return then(.success(grant)) }
        guard let keyName = value["keyName"]?.string, let mac = value["mac"]?.string else {
            return then(.failure(.unreachable("the answer is neither a token nor a signed token request")))
        }
        environment.conceal(mac)
        let request = RestClient.Request(target: "/keys/\(Percent.encode(keyName))/requestToken", body: value)
        rest.send(request, as: .login, for: call) { result in
            then(
                result.flatMap { response in
                    response.json.flatMap(Self.grant).map { .success($0) }
                        ?? .failure(.unreachable("the answer to a token request holds no token"))
                })
        }
    }

    private func read(_ response: Fetcher.Response, for call: Call, then: @escaping Completion) {
        guard response.isSuccess else {
            let (status, cause) = (response.head.status, "authUrl answered HTTP \(response.head.status)")
            let isRefusal = status == 401 || status == 403
            return then(.failure(isRefusal ? .refused(AblyError(80019, status: status, cause)) : .unreachable(cause)))
        }
        switch response.head.values(of: "Content-Type").first?.prefix(while: { $0 != ";" }).lowercased().trimmed {
        case "text/plain", "application/jwt":
            redeem(.string(String(decoding: response.body, as: UTF8.self)), for: call, then: then)
        case "application/json":
            redeem(response.json ?? .null, for: call, then: then)
        default:
            then(.failure(.unreachable("authUrl must answer with text/plain, application/jwt or application/json")))
        }
    }

    private static func grant(in value: JSON) -> Grant? {
        guard let token = (value.string ?? value["token"]?.string)?.trimmed, !token.isEmpty else { return nil }
        var grant = Grant(credential: .token(token))
        // Both times are on the issuer's clock, so skew does not matter.
        if let issued = value["issued"]?.int, let expires = value["expires"]?.int {
            grant.lifetime = Duration(clampingMilliseconds: expires &- issued)
        }
        return grant
    }
}
