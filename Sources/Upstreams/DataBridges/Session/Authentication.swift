import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The HTTP call before each connection, which trades the application's key for a router and a session key.
enum Authentication {
    enum Verdict: Equatable {
        case router(url: String, sessionKey: String)
        case keyRefused(ProxyError)
        case failed(ProxyError, retryAfter: Duration? = nil)
    }

    static func request(address: WebAddress, appKey: String) -> LinkRequest {
        .post([:], to: address.text, headers: [HTTPHeader("x-api-key", appKey), HTTPHeader("lib-transport", "sio")])
    }

    static func verdict(on outcome: PendingAnswer.Outcome, settings: DataBridgesSettings) -> Verdict {
        switch outcome {
        case .failed(let failure):
            return .failed(.connectionLost("authentication failed: \(failure.message)"))
        case .rejected(let head):
            let cause = VendorError("DBLIB_CONNECT", "HTTP_\(head.status)")
            // A web page comes from something on the way, such as a captive portal, and says nothing of the key.
            let isPage = head.values(of: "Content-Type").contains { $0.lowercased().hasPrefix("text/html") }
            if [401, 403].contains(head.status), !isPage {
                return .keyRefused(cause.error(.refused, "the key was refused (HTTP \(head.status)); check \"appKey\""))
            }
            let advice = head.isPassingFailure ? "" : "; check that \"address\" is the auth_url"
            let error = cause.error(.notConnected, "authentication was answered with HTTP \(head.status)\(advice)")
            return .failed(error, retryAfter: head.retryAfter(atMost: LoginGate.pauseLength))
        case .answered(let answer):
            if let verdict = answer.flatMap({ router(in: $0, settings: settings) }) { return verdict }
            return .failed(.connectionLost("authentication named no router; check that \"address\" is the auth_url"))
        }
    }

    private static func router(in answer: JSONObject, settings: DataBridgesSettings) -> Verdict? {
        guard var host = answer["wsip"]?.string, let key = answer["sessionkey"]?.string, !key.isEmpty,
            let port = answer["wsport"]?.int ?? answer["wsport"]?.string.flatMap({ Int($0) })
        else { return nil }
        if host.contains(":"), !host.hasPrefix("[") { host = "[\(host)]" }
        let scheme = answer["secured"]?.bool == false ? "ws" : "wss"
        guard let router = try? WebAddress(parsing: "\(scheme)://\(host):\(port)"), router.port == port,
            router.host == host.lowercased()
        else { return nil }
        let url =
            "\(router.origin)/socket.io/?EIO=\(settings.revision.rawValue)&transport=websocket"
            + "&sessionkey=\(Percent.encode(key))&version=1.1&libtype=swift&cf=\(settings.clientFunctions)"
        return .router(url: url, sessionKey: key)
    }
}

extension ProxyError {
    static func connectionLost(_ message: String) -> ProxyError {
        VendorError.disconnected("DBLIB_CONNECT").error(.notConnected, message)
    }
}
