import ProxyProtocol
import UpstreamAPI

/// Something that a session must join before using it: a channel or an RPC server.
struct Destination: Hashable, Comparable, Codable {
    /// In the order in which a new session joins them.
    enum Kind: Int, Codable { case rpcServer, channel }

    static let systemWildcard = "sys:*"
    private static let longestName = 64

    let kind: Kind
    let name: String

    /// `key` is the request's key that held the name.
    init(_ kind: Kind, named name: String, key: String) throws(ProxyError) {
        self.kind = kind
        self.name = name
        let prefixes = kind == .channel ? ["pvt", "prs", "sys"] : ["pvt", "prs"]
        let isWellFormed = isWildcard || (!name.isEmpty && name.utf8.allSatisfy(Self.isAllowed))
        let isTooLong = name.utf8.count > Self.longestName
        guard !isWellFormed || isTooLong || prefix.map(prefixes.contains) == false else { return }
        let cause =
            kind == .channel
            ? VendorError("DBLIB_CHANNEL_SUBSCRIBE", isTooLong ? "INVALID_CHANNELNAME_LENGTH" : "INVALID_CHANNELNAME")
            : VendorError("DBLIB_RPC_CONNECT", "INVALID_SERVERNAME")
        throw cause.error(
            .badRequest,
            "\(key.quoted) must be 1 to \(Self.longestName) letters, digits or .:_- and what comes before the first "
                + "colon must be one of: \(prefixes.joined(separator: ", ")); got \(name.quoted)")
    }

    init(channel name: String) throws(ProxyError) { try self.init(.channel, named: name, key: "channel") }

    var needsToken: Bool { prefix != nil }
    var isSystem: Bool { prefix == "sys" }
    var isWildcard: Bool { name.utf8.last == UInt8(ascii: "*") && name.lowercased() == Self.systemWildcard }
    var hasPresence: Bool { kind == .channel && (prefix == "prs" || isSystem) }
    var accessNames: AccessNames { isWildcard ? .unbounded : .these([name]) }
    var label: String { (kind == .channel ? "channel " : "RPC server ") + name.quoted }

    static func < (left: Destination, right: Destination) -> Bool {
        (left.kind.rawValue, left.name) < (right.kind.rawValue, right.name)
    }

    private var prefix: String? { name.utf8.firstIndex(of: UInt8(ascii: ":")).map { name[..<$0].lowercased() } }

    private static func isAllowed(_ byte: UInt8) -> Bool {
        switch Unicode.Scalar(byte) {
        case "a"..."z", "A"..."Z", "0"..."9", ".", ":", "_", "-": true
        default: false
        }
    }
}
