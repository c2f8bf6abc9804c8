import ProxyProtocol

/// One `[streams.NAME]` table.
public struct StreamSettings {
    public let name: String
    public let server: String
    public let keepFor: Duration
    public let keepSize: Int
    /// The table with those keys read. The others are the keys of `subscribe`, which only an upstream can check.
    public let keys: OptionReader

    init(_ name: String, reading table: OptionReader, servers: [String]) throws(ProxyError) {
        guard !name.isEmpty, name.unicodeScalars.allSatisfy({ $0.properties.generalCategory != .control && $0 != "~" })
        else {
            throw ProxyError(
                .badRequest, "a stream needs a name without control characters or \"~\"", keyPath: table.path)
        }
        var keys = table
        let server = try keys.requiredString("server")
        guard servers.contains(server) else {
            throw keys.error("server", "cannot be \(server.quoted); \(Suggestion.advice(for: server, among: servers))")
        }
        keepFor = try keys.positiveDuration("keepFor") ?? .seconds(7 * 86400)
        keepSize = try keys.size("keepSize", atLeast: 64 << 10) ?? 1 << 30
        (self.name, self.server, self.keys) = (name, server, keys)
    }
}
