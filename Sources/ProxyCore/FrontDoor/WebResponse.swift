import JSONLines
import ProxyProtocol
import UpstreamAPI

public enum WebAnswer {
    case reply(WebResponse)
    /// The connection becomes an app's, under the number that the closure is given. The door writes all the rest.
    case takeOver((ClientID) -> Void)
}

/// Each connection carries one request.
public struct WebResponse: Sendable {
    public var status: Int
    public var headers: [HTTPHeader]
    public var body: [UInt8]

    init(_ status: Int, type: String? = nil, body: [UInt8] = []) {
        (self.status, self.body) = (status, body)
        headers = [HTTPHeader("Cache-Control", "no-store"), HTTPHeader("X-Content-Type-Options", "nosniff")]
        if let type { headers.append(HTTPHeader("Content-Type", type)) }
    }

    init(_ status: Int, text: String) { self.init(status, type: "text/plain; charset=utf-8", body: Array(text.utf8)) }

    /// The body is the line that the socket would give.
    init(_ error: ProxyError, status: Int? = nil) {
        self.init(refusal: (["ok": false, "error": error.json] as JSONObject).line, code: error.code, status: status)
    }

    init(refusal line: [UInt8], code: ErrorCode?, status: Int? = nil) {
        self.init(status ?? Self.status(for: code), type: "application/json", body: line)
        if self.status == 401 { headers.append(HTTPHeader("WWW-Authenticate", "Bearer")) }
    }

    func adding(_ more: [HTTPHeader]) -> WebResponse {
        var response = self
        response.headers += more
        return response
    }

    /// The status line and headers, for a connection that has been taken over.
    var head: [UInt8] {
        let phrase = [101: "Switching Protocols", 200: "OK"][status] ?? "Refused"
        return Array(
            "HTTP/1.1 \(status) \(phrase)\r\n\(headers.map { "\($0.name): \($0.value)\r\n" }.joined())\r\n".utf8)
    }

    public var whole: [UInt8] {
        adding([HTTPHeader("Content-Length", String(body.count)), HTTPHeader("Connection", "close")]).head + body
    }

    public static let noDescriptors = WebResponse(
        ProxyError(.limit, "HTTP clients have used up their share of the daemon's file descriptors; raise LimitNOFILE"))
    static let health = WebResponse(200, text: "ok\n")
    static let wrongMethod = WebResponse(405, text: "Only GET works here.\n").adding([HTTPHeader("Allow", "GET, HEAD")])

    private static func status(for code: ErrorCode?) -> Int {
        switch code {
        case .unauthorized: 401
        case .forbidden: 403
        case .unknownServer, .unknownStream: 404
        case .limit: 429
        case .notConnected, .sessionLimit, .disk, .timeout: 503
        default: 400
        }
    }
}
