import ProxyProtocol
import Sessions
import UpstreamAPI

/// Decides what an HTTP request is for, and whether it may have it.
struct WebRouter {
    enum Route {
        case reply(WebResponse)
        /// Without a pass, a hello must show a token.
        case webSocket(handshake: WebResponse, Tokens.Pass?)
        case eventStream(subscribe: [UInt8], headers: [HTTPHeader], Tokens.Pass)
    }

    let origins: OriginCheck
    let services: DoorServices

    func route(_ request: WebRequest) -> Route {
        var sharing: [HTTPHeader] = []
        do throws(ProxyError) {
            sharing = try origins.admit(request)
            guard ["GET", "HEAD", "OPTIONS"].contains(request.method) else { return .reply(.wrongMethod) }
            try request.checkHeaders()
            let route = try route(admitted: request, sharing: sharing)
            return if case .reply(let response) = route { .reply(response.adding(sharing)) } else { route }
        } catch {
            if error.code == .unauthorized || error.code == .forbidden { services.noteRefusal(error) }
            return .reply(WebResponse(error).adding(sharing))
        }
    }

    private func route(admitted request: WebRequest, sharing: [HTTPHeader]) throws(ProxyError) -> Route {
        guard request.method != "OPTIONS" else {
            let allowed = HTTPHeader("Access-Control-Allow-Headers", "Authorization, Last-Event-ID, Cache-Control")
            return .reply(WebResponse(204).adding([allowed, HTTPHeader("Access-Control-Max-Age", "600")]))
        }
        switch request.path {
        case "/healthz": return .reply(.health)
        case "/v1/socket":
            let (pass, handshake) = (try pass(in: request), try WebSocketClient.handshake(for: request))
            guard pass != nil || handshake.status == 101 else {
                throw Self.tokenNeeded(also: "a WebSocket with a hello")
            }
            guard request.method == "GET" else { return .reply(.wrongMethod) }
            return handshake.status == 101 ? .webSocket(handshake: handshake, pass) : .reply(handshake)
        case "/v1/events":
            guard let pass = try pass(in: request) else { throw Self.tokenNeeded(also: "ticket=… in the query") }
            let line = try EventQuery.line(for: request)
            guard request.method == "GET" else { return .reply(WebResponse(200, type: "text/event-stream")) }
            return .eventStream(subscribe: line, headers: sharing, pass)
        default:
            let advice = "There is nothing here. The feeds are at /v1/socket and /v1/events.\n"
            return .reply(StatusPage.file(at: request.path) ?? WebResponse(404, text: advice))
        }
    }

    private static func tokenNeeded(also other: String) -> ProxyError {
        ProxyError(.unauthorized, "a token is needed: send \"Authorization: Bearer TOKEN\", or use \(other)")
    }

    private func pass(in request: WebRequest) throws(ProxyError) -> Tokens.Pass? {
        guard !request.query.contains(where: { ["token", "access_token"].contains($0.key.lowercased()) }) else {
            throw ProxyError(.unauthorized, "a token must not be in a URL, which gets logged; use a ticket")
        }
        let (now, tickets) = (services.environment.wallTime, request.query.filter { $0.key == "ticket" })
        let bearer = try request.bearerToken()
        guard tickets.count + (bearer == nil ? 0 : 1) <= 1 else {
            throw ProxyError(.badRequest, "give one token or one ticket")
        }
        if let bearer { return try services.tokens.pass(forTokenOrTicket: bearer, at: now) }
        return try tickets.first.map { ticket throws(ProxyError) in
            try services.tokens.pass(forTicket: ticket.value, at: now)
        }
    }
}
