import Codecs
import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// Calls etcd's JSON gateway. A node that is slow does not hold a call up: the next is asked too, and the first answer
/// counts. So every call must be safe to carry out twice, and late.
final class EtcdClient {
    struct Failure: Error {
        /// gRPC's, if etcd has refused the call itself.
        var code: Int?
        var message: String
    }

    typealias Completion = (Result<JSON, Failure>) -> Void

    private final class Call {
        let path: String
        let body: JSON
        let firstNode: Int
        var completion: Completion?
        var attempts: [HTTPExchange] = []
        var failures = 0
        var timer: Timer?

        init(path: String, body: JSON, firstNode: Int, completion: @escaping Completion) {
            (self.path, self.body, self.firstNode, self.completion) = (path, body, firstNode, completion)
        }
    }

    static let notFound = 5
    static let alreadyExists = 9
    /// A token has run out (16), or is older than the last change of etcd's users, or is missing (both 3).
    private static let refusalsOfTokens = [3, 16]
    private static let loginsAreOff = 9
    /// The codes that say something of the request rather than of the node: also no permission (7) and no space (8).
    private static let refusals = [notFound, 7, 8, alreadyExists] + refusalsOfTokens
    private static let timeUntilNextNode = Duration.milliseconds(300)
    private static let patience = Duration.seconds(3)
    private static let largestAnswer = 16 << 20
    private static let pauseAfterRefusedLogin = Duration.seconds(5)

    var settings: FleetSettings {
        didSet {
            guard settings != oldValue else { return }
            (token, refusedLogin, preferred, troubles) = (nil, nil, 0, [:])
        }
    }
    /// What last went wrong at each node, until it answers again.
    private(set) var troubles: [WebAddress: String] = [:]
    private let services: FleetServices
    private var preferred = 0
    /// Empty while etcd asks for none.
    private var token: String?
    private var refusedLogin: (failure: Failure, until: Instant)?
    private var awaitingLogin: [(Failure?) -> Void] = []

    init(settings: FleetSettings, services: FleetServices) { (self.settings, self.services) = (settings, services) }

    /// The node that has last been quickest.
    var node: WebAddress { settings.etcd[preferred % settings.etcd.count] }

    func request(_ path: String, _ body: JSON, at node: WebAddress) -> HTTPRequest {
        var headers = [HTTPHeader("Content-Type", "application/json")]
        if let token, !token.isEmpty { headers.append(HTTPHeader("Authorization", token)) }
        return HTTPRequest(url: node.httpOrigin + "/v3/" + path, headers: headers, body: body.bytes)
    }

    func call(_ path: String, _ body: JSON, mayLogInAgain: Bool = true, then completion: @escaping Completion) {
        logIn { [self] refusal in
            if let refusal { return completion(.failure(refusal)) }
            start(path, body) { [self, usedToken = token] result in
                guard case .failure(let failure) = result, Self.refusalsOfTokens.contains(failure.code ?? 0),
                    mayLogInAgain
                else {
                    return completion(result)
                }
                if token == usedToken { token = nil }
                call(path, body, mayLogInAgain: false, then: completion)
            }
        }
    }

    /// Calls reach the other nodes only when one fails, so this is how operators learn that a spare one is gone.
    func checkSpareNodes() {
        for spare in settings.etcd where spare != node {
            _ = exchange("kv/range", ["key": "AA=="], at: spare) { _ in }
        }
    }

    private func logIn(then proceed: @escaping (Failure?) -> Void) {
        guard let login = settings.login, token == nil else { return proceed(nil) }
        if let refusedLogin, services.now < refusedLogin.until {
            return services.environment.later { proceed(refusedLogin.failure) }
        }
        awaitingLogin.append(proceed)
        guard awaitingLogin.count == 1 else { return }
        start("auth/authenticate", ["name": .string(login.user), "password": .string(login.password)]) {
            [self] result in
            var refusal: Failure?
            switch result {
            case .success(let answer): token = answer["token"]?.string
            case .failure(let failure) where failure.code == Self.loginsAreOff: token = ""
            case .failure(let failure):
                refusal = Failure(message: failure.message + (failure.code == nil ? "" : "; check user and password"))
                if let refusal, failure.code != nil {
                    refusedLogin = (refusal, services.now + Self.pauseAfterRefusedLogin)
                }
            }
            for waiting in Swift.exchange(&awaitingLogin, with: []) { waiting(refusal) }
        }
    }

    private func start(_ path: String, _ body: JSON, then completion: @escaping Completion) {
        tryNextNode(for: Call(path: path, body: body, firstNode: preferred, completion: completion))
    }

    private func tryNextNode(for call: Call) {
        call.timer.take()?.cancel()
        let nodes = settings.etcd
        guard call.attempts.count < nodes.count else { return }
        let place = (call.firstNode + call.attempts.count) % nodes.count
        call.attempts.append(
            exchange(call.path, call.body, at: nodes[place]) { [self] result in
                guard call.completion != nil else { return }
                if case .failure(let failure) = result, failure.code == nil {
                    call.failures += 1
                    tryNextNode(for: call)
                    guard call.failures == call.attempts.count else { return }
                } else {
                    preferred = place
                }
                call.timer.take()?.cancel()
                // The others run to their end, which tells whether their nodes are only slow.
                call.attempts = []
                call.completion.take()?(result)
            })
        call.timer = services.environment.after(Self.timeUntilNextNode) { [self] in
            if preferred == place { preferred = (place + 1) % nodes.count }
            tryNextNode(for: call)
        }
    }

    private func exchange(_ path: String, _ body: JSON, at node: WebAddress, then completion: @escaping Completion)
        -> HTTPExchange
    {
        HTTPExchange(
            request(path, body, at: node), network: settings.etcdNetwork, within: Self.patience,
            limit: Self.largestAnswer, services: services
        ) { [self] answer in
            let result = Self.read(answer, from: node)
            if case .failure(let failure) = result, failure.code == nil {
                troubles[node] = failure.message
            } else {
                troubles[node] = nil
            }
            completion(result)
        }
    }

    private static func read(_ answer: HTTPExchange.Answer, from node: WebAddress) -> Result<JSON, Failure> {
        switch answer {
        case .failure(let failure):
            let namesNode = failure.message.contains(node.authority)
            // In TLS 1.3 a server refuses a client's certificate after the handshake, which looks like any break.
            let hint = node.isSecure && failure.cause == .broken ? "; if etcd wants a certificate, check certFile" : ""
            return .failure(Failure(message: (namesNode ? "" : "\(node.authority): ") + failure.message + hint))
        case .success(let (status, body)):
            // A streamed call wraps each answer, or its error, and may send several.
            let json = try? JSONReader.parse(Array(body.prefix { $0 != UInt8(ascii: "\n") }))
            let content = json?["result"] ?? json
            if status == 200, let content, content["header"] != nil { return .success(content) }
            let error = json?["error"]?.object.map(JSON.object) ?? json
            guard let message = error?["message"]?.string ?? error?["error"]?.string else {
                let text = String(decoding: body.prefix(100).prefix { (0x20...0x7E).contains($0) }, as: UTF8.self)
                return .failure(Failure(message: "\(node.authority) does not answer as etcd (HTTP \(status): \(text))"))
            }
            let code = (error?["code"] ?? error?["grpc_code"])?.int
            return .failure(
                Failure(
                    code: code.flatMap { refusals.contains($0) ? $0 : nil },
                    message: "\(node.authority): \(message.prefix(200))"))
        }
    }
}
