import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// The whole configuration, checked.
public struct ProxySettings {
    public var socket = Product.defaultSocketPath
    public var socketAccess = SocketAccess()
    /// `HOST:PORT` for metrics over HTTP, as written.
    public var metricsListen: String?
    public var http: HTTPSettings?
    public var tokens = Tokens()
    public var fleet: FleetSettings?
    public var adminGroup: String?
    public var logLevel = LogLevel.info
    public var sessionLimit = SessionLimit()
    public var limits = Limits()
    /// In the order of the file, which is the order in which they get session slots.
    public var servers: [ServerSettings] = []
    public var streams: [StreamSettings] = []
    /// The folder of the journal.
    public var stateDirectory: String?
    /// What loads but is probably a mistake, a sentence each.
    public var warnings: [String] = []
    /// What the reload that brought these settings could not apply, a sentence each.
    public var notApplied: [String] = []
    /// The operations of all protocols, configured or not.
    public private(set) var upstreamOperations: [OperationKind] = []

    public init() {}

    /// Reads the top-level table. `directory` holds the file.
    public init(reading table: OptionReader, protocols: [any Upstream.Type], directory: String) throws(ProxyError) {
        var options = table
        upstreamOperations = protocols.flatMap { ($0 as? any OperatingUpstream.Type)?.operations ?? [] }
        socket = try options.string("socket")?.trimmed ?? socket
        socketAccess = try SocketAccess(reading: &options)
        metricsListen = try options.string("metricsListen")?.trimmed
        adminGroup = try options.string("adminGroup")?.trimmed
        logLevel = try options.choice("logLevel") ?? logLevel
        sessionLimit = try SessionLimit(reading: &options)
        limits = try Limits(reading: &options)
        var serverTables = try options.table("servers") ?? OptionReader([:])
        var streamTables = try options.table("streams") ?? OptionReader([:])
        let (httpTable, tokenTables) = (try options.table("http"), try options.table("tokens"))
        let fleetTable = try options.table("fleet")
        stateDirectory = try options.read("stateDirectory", as: "the path of a folder") { value in
            value.string.map(\.trimmed).flatMap { $0.isEmpty || $0.utf8.contains(0) ? nil : $0 }
        }.map { $0.hasPrefix("/") ? $0 : directory + "/" + $0 }
        try options.finish()
        http = try httpTable.map(HTTPSettings.init)
        tokens = try tokenTables.map(Tokens.init) ?? tokens
        var common = CommonSettings(name: "")
        common.maxFrameSize = limits.frameSize
        common.maxCacheEntries = limits.cacheEntries
        common.maxCacheSize = limits.cacheSize
        common.directory = directory
        if let fleetTable {
            fleet = try FleetSettings(reading: fleetTable, common: common)
            guard http != nil else {
                throw fleetTable.error("advertise", "needs an [http] table, at which the other members reach this one")
            }
        }
        for name in serverTables.object.members.map(\.key) {
            guard let table = try serverTables.table(name) else { continue }
            common.name = name
            let server = try ServerSettings(reading: table, common: common, protocols: protocols, tokens: tokens.names)
            guard !server.isShared || fleet != nil else { throw table.error("shared", "needs a [fleet] table") }
            servers.append(server)
        }
        for name in streamTables.object.members.map(\.key) {
            guard let table = try streamTables.table(name) else { continue }
            streams.append(try StreamSettings(name, reading: table, servers: servers.map(\.name)))
        }
    }

    /// A protocol's settings can hold open files, so those that have not changed are not kept twice.
    public mutating func shareUnchanged(with old: ProxySettings) {
        for (index, new) in servers.enumerated() {
            servers[index].vendor =
                old.servers.first { $0.name == new.name && $0.vendor.equals(new.vendor) }?.vendor ?? new.vendor
        }
    }

    /// For a daemon within this one, which has that server alone and whose apps are the fleet's members.
    public func hosting(_ server: ServerSettings) -> ProxySettings {
        var hosted = ProxySettings()
        (hosted.logLevel, hosted.sessionLimit, hosted.limits) = (logLevel, sessionLimit, limits.forMembers)
        (hosted.servers, hosted.upstreamOperations) = ([server], upstreamOperations)
        hosted.servers[0].allow = nil
        return hosted
    }

    /// One sentence for each server that the session limit will hold back or let through with a warning.
    public var sessionLimitFindings: [String] {
        var slots = SessionSlots(limit: sessionLimit)
        return servers.compactMap { server in
            guard let claim = server.vendor.plannedSlot else { return nil }
            let warning = slots.claim(claim, for: server.name).warning
            return warning.map {
                "server \(server.name.quoted)\(server.connect == .onDemand ? " (on demand)" : ""): \($0)"
            }
        }
    }
}
