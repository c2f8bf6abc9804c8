import Codecs
import ProxyProtocol
import UpstreamAPI

/// Holds the one WebSocket, and walks through the hosts of an attempt.
final class Dialer {
    private let environment: Environment
    private(set) var link: LinkID?
    private(set) var host: WebAddress?
    /// When the attempt at the current host times out.
    private(set) var deadline: Instant?
    private var query = Parameters()
    /// The fallbacks that are left; nil until the primary host has failed.
    private var untried: [WebAddress]?
    private var check: Call?

    init(environment: Environment) { self.environment = environment }

    func dial(query: Parameters) {
        (self.query, untried) = (query, nil)
        open(environment.hosts.primary)
    }

    func succeeded() { deadline = nil }

    func hangUp() {
        if let link { environment.context.close(link) }
        (link, host, deadline) = (nil, nil, nil)
        check.take()?.cancel()
    }

    /// Moves to the next fallback, or gives up if there is none or this machine is offline.
    func tryAnotherHost(orElse giveUp: @escaping () -> Void) {
        hangUp()
        let hosts = environment.hosts
        let isFirstFailure = untried == nil
        var remaining = untried ?? hosts.shuffledFallbacks(environment.context)
        guard let next = remaining.popLast() else { return giveUp() }
        untried = remaining
        guard isFirstFailure, let url = hosts.connectivityCheck else { return open(next) }
        let call = Call()
        check = call
        let timeout = environment.timeouts.request
        environment.fetcher.fetch(HTTPRequest(url: url.text), for: call, timeout: timeout, limit: 4096) {
            [self] result in
            environment.traffic?.note(answerTo: "the connectivity check", result, showsBody: false)
            guard let answer = try? result.get(), answer.isSuccess, answer.body.firstRange(of: "yes".utf8) != nil else {
                environment.context.log(.info, .reachability, "the connectivity check failed, so no fallback is tried")
                return giveUp()
            }
            open(next)
        }
    }

    private func open(_ host: WebAddress) {
        environment.context.log(.debug, .transport, "connecting to \(host.hostAndPort)")
        environment.traffic?.note("opening \(host.webSocketOrigin + host.path)/ with", query.object)
        let url = host.webSocketOrigin + host.path + "/?" + query.encoded
        link = environment.context.open(.webSocket(HTTPRequest(url: url, headers: [Environment.agent])))
        self.host = host
        deadline = environment.now + environment.timeouts.request
    }
}
