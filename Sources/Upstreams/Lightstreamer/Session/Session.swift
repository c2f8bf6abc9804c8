import Codecs
import ProxyProtocol
import UpstreamAPI

/// What it takes to reach a session that exists on the server.
struct Session: Codable, Equatable {
    static let usualRequestLimit = 50_000

    /// A secret: it alone controls the session.
    var id: String
    var version: TLCPVersion
    /// Where the session was created.
    var origin: WebAddress
    /// Where its later connections go: the control link, if there is one.
    var address: WebAddress
    /// The extra headers that `credentialsCommand` gave in place of the configured ones.
    var loginHeaders: [HTTPHeader]?
    var requestLimit = usualRequestLimit

    /// Completes a control link with the scheme and port of the address at which the session was created. It never
    /// turns TLS off.
    static func address(ofControlLink link: String, origin: WebAddress) -> WebAddress? {
        let parts = link.split(separator: "://", maxSplits: 1, omittingEmptySubsequences: false)
        let wantsTLS = parts.count == 2 && ["https", "wss"].contains(parts[0].lowercased())
        let isSecure = origin.isSecure || wantsTLS
        let rest = parts[parts.count - 1]
        let authority = rest.prefix { $0 != "/" }
        let path = rest[authority.endIndex...]
        let hasPort = authority.contains(":") && !authority.hasSuffix("]")
        let keepsUsualPort = hasPort || origin.authority == origin.host
        let text = "\(isSecure ? "https" : "http")://\(authority)\(keepsUsualPort ? "" : ":\(origin.port)")\(path)"
        return (try? WebAddress(parsing: text)).flatMap { $0.query == nil ? $0 : nil }
    }
}

/// One open HTTP request or WebSocket.
final class Exchange {
    let link: LinkID
    let host: String
    let path: String
    var lines = LineSplitter()

    init(link: LinkID, host: String, path: String) {
        self.link = link
        self.host = host
        self.path = path
    }
}

/// Opens links to a server, with the right headers and cookies.
final class Dialer {
    var cookies = CookieJar()
    private let context: any UpstreamContext

    init(context: any UpstreamContext) { self.context = context }

    func openWebSocket(to address: WebAddress, version: TLCPVersion, headers: [HTTPHeader]) -> Exchange {
        let path = Self.basePath(of: address)
        let request = HTTPRequest(
            url: address.webSocketOrigin + path,
            headers: [HTTPHeader("Sec-WebSocket-Protocol", version.subprotocol)]
                + addingCookies(to: headers, address: address, path: path))
        return Exchange(link: context.open(.webSocket(request)), host: address.host, path: path)
    }

    /// `session` goes into the query, where all requests but creating and binding have it.
    func post(
        _ name: RequestName, _ body: String, to address: WebAddress, version: TLCPVersion, session: String? = nil,
        headers: [HTTPHeader]
    ) -> Exchange {
        let path = "\(Self.basePath(of: address))/\(name.rawValue).txt"
        let query: Form = ["LS_protocol": version.name, "LS_session": session]
        let request = HTTPRequest(
            url: "\(address.httpOrigin)\(path)?\(query.text)",
            headers: [HTTPHeader("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")]
                + addingCookies(to: headers, address: address, path: path),
            body: Array((body.isEmpty ? "\r\n" : body).utf8))
        log(name, body)
        return Exchange(link: context.open(.http(request)), host: address.host, path: path)
    }

    func send(_ name: RequestName, _ parameters: String, on link: LinkID) {
        log(name, parameters)
        context.send(name.frame(parameters), on: link)
    }

    private func log(_ name: RequestName, _ body: String) {
        guard context.logsTraffic else { return }
        for parameters in body.split(separator: "\r\n", omittingEmptySubsequences: false) {
            context.log(.debug, .protocol, TrafficText.request(name, parameters))
        }
    }

    func keepCookies(from response: HTTPResponseHead, of exchange: Exchange) {
        for line in response.values(of: "Set-Cookie") {
            cookies.accept(line, host: exchange.host, path: exchange.path, wallTime: context.wallTime)
        }
    }

    /// People also paste the full WebSocket address, which has the protocol's path already.
    private static func basePath(of address: WebAddress) -> String {
        address.path.hasSuffix("/lightstreamer") ? address.path : address.path + "/lightstreamer"
    }

    /// A request may have only one Cookie header, so one among the extra headers is merged with the jar's.
    private func addingCookies(to headers: [HTTPHeader], address: WebAddress, path: String) -> [HTTPHeader] {
        let isCookie = { (header: HTTPHeader) in header.name.lowercased() == "cookie" }
        let pairs =
            headers.filter(isCookie).map(\.value) + cookies.pairs(for: address, path: path, wallTime: context.wallTime)
        return headers.filter { !isCookie($0) }
            + (pairs.isEmpty ? [] : [HTTPHeader("Cookie", pairs.joined(separator: "; "))])
    }
}
