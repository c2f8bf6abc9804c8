import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Where the service is. One host serves both the WebSocket and REST.
struct Hosts: Equatable {
    var primary: WebAddress
    var fallbacks: [WebAddress] = []
    /// Fetched before the fallbacks are tried, to see if this machine is online. Only Ably's hosts have a default.
    var connectivityCheck: WebAddress?

    private static let ablyConnectivityCheck = "https://internet-up.ably-realtime.com/is-the-internet-up.txt"

    init(primary: WebAddress) { self.primary = primary }

    init(reading options: inout OptionReader) throws(ProxyError) {
        let address = try options.address("address")
        let endpoint = try options.string("endpoint")?.trimmed.lowercased()
        let tls = try options.bool("tls")
        let ports = (plain: try options.int("port", in: 1...65535), tls: try options.int("tlsPort", in: 1...65535))
        guard address == nil || (endpoint == nil && tls == nil && ports == (nil, nil)) else {
            throw options.error("address", "replaces endpoint, tls, port and tlsPort; keep one or the others")
        }
        let isSecure = address?.isSecure ?? tls ?? true
        let port = address?.port ?? (isSecure ? ports.tls : ports.plain)
        let derived = Self.names(forEndpoint: endpoint ?? "main")
        let locate = { [options] (name: String, key: String) throws(ProxyError) in
            try options.address(Self.url(of: name, isSecure: isSecure, port: port), for: key)
        }
        if let address { primary = address } else { primary = try locate(derived.primary, "endpoint") }
        let isAbly = address == nil && !derived.fallbacks.isEmpty
        for name in try options.strings("fallbackHosts") ?? (isAbly ? derived.fallbacks : []) {
            fallbacks.append(try locate(name.trimmed, "fallbackHosts"))
        }
        guard fallbacks.allSatisfy({ $0.isSecure == primary.isSecure }) else {
            throw options.error("fallbackHosts", "must use TLS if the primary host does, and only then")
        }
        connectivityCheck = try options.address("connectivityCheckUrl")
        if isAbly, connectivityCheck == nil { connectivityCheck = try WebAddress(parsing: Self.ablyConnectivityCheck) }
    }

    func shuffledFallbacks(_ context: any UpstreamContext) -> [WebAddress] {
        fallbacks.map { (host: $0, rank: context.random()) }.sorted { $0.rank < $1.rank }.map(\.host)
    }

    private static func names(forEndpoint endpoint: String) -> (primary: String, fallbacks: [String]) {
        if endpoint.contains(".") || endpoint.contains("::") || endpoint.split(separator: ":").first == "localhost" {
            return (endpoint, [])
        }
        let (id, tier) = endpoint.hasPrefix("nonprod:") ? (String(endpoint.dropFirst(8)), "-nonprod") : (endpoint, "")
        return ("\(id).realtime.ably\(tier).net", "abcde".map { "\(id).\($0).fallback.ably-realtime\(tier).com" })
    }

    /// Takes a host, a host with its port, or a whole address.
    private static func url(of name: String, isSecure: Bool, port: Int?) -> String {
        if name.contains("://") { return name }
        let host = name.contains("::") && !name.hasPrefix("[") ? "[\(name)]" : name
        let hasPort = host.contains(":") && !host.hasSuffix("]")
        return (isSecure ? "https://" : "http://") + host + (hasPort ? "" : port.map { ":\($0)" } ?? "")
    }
}
