import Codecs
import UpstreamAPI

/// What it takes to reach a session that exists on the server.
struct Session: Codable, Equatable {
    static let usualRequestLimit = 50_000

    /// The id is a secret, because it alone controls the session.
    var id: String
    var version: TLCPVersion
    /// Where the session was created.
    var origin: WebAddress
    /// Where its later connections go: the control link, if there is one.
    var address: WebAddress
    /// The extra headers that `credentialsCommand` gave in place of the configured ones.
    var loginHeaders: [HTTPHeader]?
    var requestLimit = usualRequestLimit

    /// The extra headers of every request but the one that creates the session.
    func headers(_ options: Options) -> [HTTPHeader] {
        options.extraHeadersOnCreationOnly ? [] : loginHeaders ?? options.extraHeaders
    }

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
