import Codecs
import ProxyProtocol
import UpstreamAPI

/// One open HTTP request or WebSocket.
final class Exchange {
    let link: LinkID
    let host: String
    let path: String
    var lines = LineSplitter()

    init(link: LinkID, host: String, path: String) {
        (self.link, self.host, self.path) = (link, host, path)
    }
}

/// Opens links to a server, with the right headers and cookies.
final class Dialer {
    /// Other lines stay together, such as a confirmation and the frequency that goes with it.
    private static let beforeAnUpdate = "\nU,"

    var cookies = CookieJar()
    private let context: any UpstreamContext

    init(context: any UpstreamContext) { self.context = context }

    func openWebSocket(to address: WebAddress, version: TLCPVersion, headers: [HTTPHeader]) -> Exchange {
        let path = Self.basePath(of: address)
        let request = HTTPRequest(
            url: address.webSocketOrigin + path,
            headers: [HTTPHeader("Sec-WebSocket-Protocol", version.subprotocol)]
                + addingCookies(to: headers, address: address, path: path), cutMark: Self.beforeAnUpdate)
        return Exchange(link: context.open(.webSocket(request)), host: address.host, path: path)
    }

    /// `session` goes into the query string, where every request but `create_session` and `bind_session` has it.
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
            body: Array((body.isEmpty ? "\r\n" : body).utf8), cutMark: Self.beforeAnUpdate)
        log(name, body)
        return Exchange(link: context.open(.http(request)), host: address.host, path: path)
    }

    func post(_ name: RequestName, _ body: String, to session: Session, options: Options) -> Exchange {
        post(
            name, body, to: session.address, version: session.version, session: name == .bind ? nil : session.id,
            headers: session.headers(options))
    }

    func send(_ name: RequestName, _ form: Form, on link: LinkID) {
        log(name, form.text)
        context.send(name.frame(form), as: .text, on: link)
    }

    private func log(_ name: RequestName, _ body: @autoclosure () -> String) {
        guard context.logsTraffic else { return }
        for parameters in body().split(separator: "\r\n", omittingEmptySubsequences: false) {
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

extension LinkFailure {
    init(unexpectedStatus status: Int) {
        let advice = (300..<400).contains(status) ? "redirects are not followed, so correct" : "check"
        self.init(.broken, "the server answered with HTTP status \(status); \(advice) the address")
    }
}
