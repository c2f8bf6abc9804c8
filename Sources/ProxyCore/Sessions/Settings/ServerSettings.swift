import ProxyProtocol
import UpstreamAPI

/// One `[servers.NAME]` table, checked.
public struct ServerSettings {
    public enum Connect: String, CaseIterable, Sendable {
        case always
        case onDemand = "on-demand"
    }

    public var name: String
    public var connect: Connect
    public var linger: Duration
    public var network = NetworkSettings()
    /// One member of the fleet holds its session for all.
    public var isShared: Bool
    /// The keys that a session depends on, with their values and secrets.
    public private(set) var sessionKeys = JSONObject()
    /// Nil lets everyone who can open the socket do everything but administer.
    var allow: [AccessRule]?
    var vendor: any VendorSettings
    /// Everything that a session depends on, secrets included. A restart resumes a session only if this is unchanged.
    var fingerprint: [UInt8] = []

    init(reading table: OptionReader, common: CommonSettings, protocols: [any Upstream.Type], tokens: Set<String> = [])
        throws(ProxyError)
    {
        var options = table
        var common = common
        name = common.name
        guard !name.isEmpty, name.unicodeScalars.allSatisfy({ $0.properties.generalCategory != .control }) else {
            throw ProxyError(.badRequest, "a server needs a name without control characters", keyPath: table.path)
        }
        let protocolName = try options.requiredString("protocol").trimmed.lowercased()
        guard let kind = protocols.first(where: { $0.protocolName == protocolName }) else {
            let advice = Suggestion.advice(for: protocolName, among: protocols.map { $0.protocolName })
            throw options.error("protocol", "cannot be \(protocolName.quoted); \(advice)")
        }
        connect = try options.choice("connect") ?? .always
        isShared = try options.bool("shared") ?? false
        let givenLinger = try options.duration("linger")
        network.caFile = try options.string("caFile").map { common.path(of: $0) }
        network.proxy = try options.string("proxy")?.trimmed
        network.proxyUser = try options.string("proxyUser")
        network.proxyPassword = try options.secret("proxyPassword")
        network.maxFrameSize = common.maxFrameSize
        allow = try options.tables("allow")?.map { table throws(ProxyError) -> AccessRule? in
            let rule = try AccessRule(reading: table)
            guard let token = rule.token, !tokens.contains(token) else { return rule }
            // An error would refuse the very reload that revokes the token. The value may be a pasted secret.
            table.warn("token", "is not the name of a [tokens.NAME] table, so this rule allows nobody")
            return nil
        }.compactMap(\.self)
        let timeout = try options.positiveDuration("credentialsTimeout") ?? .seconds(30)
        common.credentialsCommand = try options.command("credentialsCommand", timeout: timeout)
        vendor = try Self.read(kind, from: &options, common: common)
        linger = givenLinger ?? vendor.defaultLinger ?? .seconds(30)
        try options.finish()
        for member in table.object.members where !["allow", "connect", "linger", "shared"].contains(member.key) {
            let isSecretFile = member.key.hasSuffix("File") && member.key != "caFile"
            let secret = isSecretFile ? try? options.secret(String(member.key.dropLast(4))) : nil
            let key = isShared && secret != nil ? String(member.key.dropLast(4)) : member.key
            sessionKeys.members.append(.init(key: key, value: secret.map(JSON.string) ?? member.value))
        }
        if isShared {
            // Members may write the keys in any order, and each has its own way to the network.
            sessionKeys.members.removeAll { $0.key == "caFile" || $0.key.hasPrefix("proxy") }
            sessionKeys.members.sort { $0.key < $1.key }
        }
        fingerprint =
            (isShared ? Array("shared".utf8) : [])
            + sessionKeys.members.flatMap { JSON.array([.string($0.key), $0.value]).bytes }
    }

    /// The same server with another upstream in place of its vendor's. A reload keeps that while its owner stays.
    public func withStandIn(for owner: AnyObject, _ make: @escaping (any UpstreamContext) -> any Upstream)
        -> ServerSettings
    {
        var settings = self
        settings.vendor = StandIn(kind: vendor.kind, owner: owner, make: make)
        return settings
    }

    public var hasAccessRules: Bool { allow != nil }

    func prepare(_ operation: Operation, by upstream: (any OperatingUpstream)?) throws(ProxyError) -> PreparedOperation
    {
        guard let upstream, type(of: upstream).operations.contains(where: { $0.name == operation.name }) else {
            throw lacking(operation.name.quoted)
        }
        return try upstream.prepare(operation)
    }

    public var protocolName: String { vendor.kind.protocolName }

    func lacking(_ what: String, advice: String = "") -> ProxyError {
        ProxyError(.unsupported, "\(name.quoted) speaks \(protocolName), which has no \(what)\(advice)")
    }

    /// Whether a reload keeps the server, and only gives it the other settings.
    func isOfSameServer(as other: ServerSettings) -> Bool { name == other.name && protocolName == other.protocolName }

    private static func read<Kind: Upstream>(
        _: Kind.Type, from options: inout OptionReader, common: CommonSettings
    ) throws(ProxyError) -> any VendorSettings {
        SettingsOf<Kind>(settings: try Kind.settings(from: &options, common: common))
    }
}

/// A protocol's own settings, which the core holds without knowing their type.
protocol VendorSettings {
    var kind: any Upstream.Type { get }
    var plannedSlot: SlotClaim? { get }
    var defaultLinger: Duration? { get }
    func makeUpstream(context: any UpstreamContext) -> any Upstream
    /// Whether a running upstream, made from `previous`, now runs with these settings.
    func apply(to upstream: any Upstream, previous: any VendorSettings) -> Bool
    func equals(_ other: any VendorSettings) -> Bool
}

private struct SettingsOf<Kind: Upstream>: VendorSettings {
    let settings: Kind.Settings

    var kind: any Upstream.Type { Kind.self }
    var plannedSlot: SlotClaim? { Kind.plannedSlot(for: settings) }
    var defaultLinger: Duration? { Kind.defaultLinger(for: settings) }

    func makeUpstream(context: any UpstreamContext) -> any Upstream { Kind(settings: settings, context: context) }

    func apply(to upstream: any Upstream, previous: any VendorSettings) -> Bool {
        guard let upstream = upstream as? Kind, let previous = previous as? Self else { return false }
        return previous.settings == settings || upstream.reconfigure(settings)
    }

    func equals(_ other: any VendorSettings) -> Bool { (other as? Self)?.settings == settings }
}

private struct StandIn: VendorSettings {
    let kind: any Upstream.Type
    let owner: AnyObject
    let make: (any UpstreamContext) -> any Upstream
    let plannedSlot: SlotClaim? = nil
    let defaultLinger: Duration? = nil

    func makeUpstream(context: any UpstreamContext) -> any Upstream { make(context) }
    func apply(to upstream: any Upstream, previous: any VendorSettings) -> Bool { equals(previous) }
    func equals(_ other: any VendorSettings) -> Bool { (other as? StandIn)?.owner === owner }
}
