import Codecs
import ProxyProtocol
import UpstreamAPI

/// The `[http]` table, checked.
public struct HTTPSettings {
    public typealias TLS = TLSIdentity

    /// `HOST:PORT`, as written.
    public let listen: String
    /// As browsers write them.
    public let allowedOrigins: [String]
    /// In lower case, without a port.
    public let allowedHosts: [String]
    public let isBehindTLSProxy: Bool
    public let maxConnections: Int
    public let tls: TLS?

    init(reading table: OptionReader) throws(ProxyError) {
        var options = table
        listen = try options.requiredString("listen").trimmed
        let origins = try Self.addresses(
            "allowedOrigins", in: &options, scheme: "", example: "https://dash.example.com")
        let hosts = try Self.addresses("allowedHosts", in: &options, scheme: "http://", example: "feeds.example.com")
        (allowedOrigins, allowedHosts) = (origins.map(\.httpOrigin), (hosts + origins).map(\.host))
        isBehindTLSProxy = try options.bool("behindTLSProxy") ?? false
        maxConnections = try options.int("maxConnections", in: 1...1 << 31) ?? 10_000
        tls = try options.tlsIdentity()
        try options.finish()
    }

    private static func addresses(_ key: String, in options: inout OptionReader, scheme: String, example: String)
        throws(ProxyError) -> [WebAddress]
    {
        try options.strings(key)?.map { text throws(ProxyError) in
            guard let address = try? WebAddress(parsing: scheme + text.trimmed), address.path.isEmpty,
                address.query == nil, !text.contains("*")
            else {
                throw options.error(
                    key, "cannot hold \(text.quoted); write each like \(example.quoted), with no path and no \"*\"")
            }
            return address
        } ?? []
    }
}
