import Codecs
import ProxyProtocol
import Sessions
import UpstreamAPI

/// Keeps other sites' pages out: by `Origin`, and by `Host` for a site that has pointed its name at this machine.
struct OriginCheck {
    private let settings: HTTPSettings
    private let certificate: Certificate?

    init(_ settings: HTTPSettings) {
        (self.settings, certificate) = (settings, settings.tls.flatMap { Certificate(pem: $0.certificate) })
    }

    /// Returns the headers that let an allowed page read the response.
    func admit(_ request: WebRequest) throws(ProxyError) -> [HTTPHeader] {
        let (host, origin) = (try request.header("Host"), try request.header("Origin"))
        guard let host = host ?? (request.isHTTP10 ? request.localHost : nil),
            let address = Self.origin("http://" + host)
        else { throw ProxyError(.badRequest, "the header Host is missing or malformed") }
        guard isOwn(address.host, reachedAt: request.localHost) else {
            throw ProxyError(.forbidden, "the host \(address.host.quoted) is not in allowedHosts")
        }
        guard let origin else { return [] }
        // A proxy on this machine may add TLS without the configuration saying so.
        let schemes = request.isSecure || settings.isBehindTLSProxy ? ["https://"] : ["http://", "https://"]
        let allowed = settings.allowedOrigins + schemes.compactMap { Self.origin($0 + host)?.origin }
        guard let known = Self.origin(origin)?.origin, allowed.contains(known) else {
            throw ProxyError(.forbidden, "the origin \(String(origin.prefix(100)).quoted) is not in allowedOrigins")
        }
        return [HTTPHeader("Access-Control-Allow-Origin", known), HTTPHeader("Vary", "Origin")]
    }

    private func isOwn(_ host: String, reachedAt localHost: String) -> Bool {
        ["localhost", "127.0.0.1", "[::1]", localHost].contains(host) || settings.allowedHosts.contains(host)
            || certificate?.isFor(host: host) == true
    }

    private static func origin(_ text: String) -> WebAddress? {
        guard let address = try? WebAddress(parsing: text), address.path.isEmpty, address.query == nil,
            !text.contains("#")
        else { return nil }
        return address
    }
}
