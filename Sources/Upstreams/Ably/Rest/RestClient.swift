import Codecs
import ProxyProtocol
import UpstreamAPI

/// Requests to Ably's REST API, which move to a fallback host when one fails. `RestQueue` decides when they go.
final class RestClient {
    struct Request: Equatable {
        /// The path and the query.
        var target: String
        var authorization: String?
        var body: JSON?
    }

    enum Failure: Error {
        /// The refusal came from Ably, and not from something on the way.
        case refused(AblyError)
        case unreachable(String)
        /// The answer would pass `maxFrameSize`.
        case tooLarge(String)
        /// Its turn in the queue did not come in time.
        case overdue

        /// Whether the same request may succeed later.
        var isPassing: Bool {
            switch self {
            case .refused(let error): error.isPassing
            case .unreachable, .overdue: true
            case .tooLarge: false
            }
        }

        func reported(_ lead: String) -> ProxyError {
            switch self {
            case .refused(let error): error.reported(as: .refused, lead)
            case .unreachable(let cause): ProxyError(.notConnected, "\(lead): \(cause)")
            case .tooLarge(let cause): ProxyError(.tooLarge, "\(lead): \(cause); see maxFrameSize")
            case .overdue: ProxyError(.timeout, "\(lead): too many requests are waiting for Ably's request rate")
            }
        }
    }

    typealias Completion = (Result<Fetcher.Response, Failure>) -> Void

    private static let maxFallbacks = 3
    private static let maxRetryDuration = Duration.seconds(15)
    private static let fallbackStay = Duration.seconds(600)

    /// The host that the WebSocket is connected to.
    var socketHost: WebAddress?
    private let environment: Environment
    private var workingFallback: (host: WebAddress, until: Instant)?

    init(environment: Environment) { self.environment = environment }

    func send(_ request: Request, for call: Call, then: @escaping Fetcher.Completion) {
        let hosts = environment.hosts
        let remembered = workingFallback.flatMap { environment.now < $0.until ? $0.host : nil }
        let first = [remembered, socketHost].compactMap(\.self).first(where: hosts.fallbacks.contains) ?? hosts.primary
        let others = ([hosts.primary] + hosts.shuffledFallbacks(environment.context)).filter { $0 != first }
        let spares = others.prefix(Self.maxFallbacks)
        send(request, to: first, spares: spares, until: environment.now + Self.maxRetryDuration, for: call, then: then)
    }

    private func send(
        _ request: Request, to host: WebAddress, spares: ArraySlice<WebAddress>, until: Instant, for call: Call,
        then: @escaping Fetcher.Completion
    ) {
        var headers = [Environment.agent, HTTPHeader("X-Ably-Version", "6"), HTTPHeader("Accept", "application/json")]
        if let authorization = request.authorization { headers.append(HTTPHeader("Authorization", authorization)) }
        if request.body != nil { headers.append(HTTPHeader("Content-Type", "application/json")) }
        let http = HTTPRequest(
            url: host.httpOrigin + host.path + request.target, headers: headers, body: request.body?.bytes)
        let (limit, timeout) = (environment.settings.common.maxFrameSize, environment.timeouts.httpRequest)
        let label = "\(request.body == nil ? "GET" : "POST") \(http.url)"
        environment.traffic?.note(label, json: request.body)
        environment.fetcher.fetch(http, for: call, timeout: timeout, limit: limit) { [self] result in
            environment.traffic?.note(answerTo: label, result, showsBody: true)
            let hostFailed =
                switch result {
                case .success(let response): response.head.callsForFallback
                case .failure(let failure): failure.cause != .tooLarge
                }
            note(host, works: !hostFailed)
            if hostFailed, let next = spares.first, environment.now < until {
                return send(request, to: next, spares: spares.dropFirst(), until: until, for: call, then: then)
            }
            then(result)
        }
    }

    private func note(_ host: WebAddress, works: Bool) {
        if workingFallback?.host == host {
            if !works { workingFallback = nil }
        } else if works {
            workingFallback = (host, environment.now + Self.fallbackStay)
        }
    }

    func checked(_ result: Result<Fetcher.Response, LinkFailure>) -> Result<Fetcher.Response, Failure> {
        result.mapError { $0.cause == .tooLarge ? .tooLarge($0.message) : .unreachable($0.message) }.flatMap(checked)
    }

    private func checked(_ response: Fetcher.Response) -> Result<Fetcher.Response, Failure> {
        if response.isSuccess { return .success(response) }
        if let error = environment.error(from: response.json?["error"]) { return .failure(.refused(error)) }
        return .failure(.unreachable("the answer was HTTP \(response.head.status), and not from Ably"))
    }
}
