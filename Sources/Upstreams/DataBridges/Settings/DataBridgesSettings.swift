import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// A server's table in the configuration, checked.
public struct DataBridgesSettings: Equatable {
    enum TokenProvider: Equatable {
        case command([String])
        case url(String)
    }

    let common: CommonSettings
    let login: Login
    let revision: EngineRevision
    let clientFunctions: Bool
    let sysid: String?
    let sysinfo: JSON
    let tokenProvider: TokenProvider?
    let reconnection: ReconnectionPolicy
    let connectionTimeout: Duration
    let maxSendRate: Double
    /// How long a send-only channel stays joined after its last use.
    let linger: Duration

    init(reading options: inout OptionReader, common: CommonSettings) throws(ProxyError) {
        self.common = common
        login = try Login(reading: &options)
        revision = try options.read("engineIO", as: "3 or 4") { $0.int.flatMap(EngineRevision.init) } ?? .four
        clientFunctions = try options.bool("clientFunctions") ?? true
        sysid = try options.string("sysid")
        sysinfo = options.value("sysinfo") ?? [:]
        tokenProvider = try Self.tokenProvider(reading: &options)
        reconnection = try ReconnectionPolicy(reading: &options)
        connectionTimeout = try options.positiveDuration("connectionTimeout") ?? .seconds(10)
        maxSendRate = try options.double("maxSendRate", in: 0.01...1_000_000) ?? 10
        linger = try options.duration("linger") ?? .seconds(30)
        guard common.credentialsCommand == nil else { return }
        if login.address == nil { throw options.missing("address") }
        if login.appKey == nil { throw options.missing("appKey") }
    }

    /// Whether a session opened under `other` is still what these settings ask for.
    func allowsSession(of other: DataBridgesSettings) -> Bool {
        keyDigest == other.keyDigest && common.credentialsCommand == other.common.credentialsCommand
            && revision == other.revision && clientFunctions == other.clientFunctions
            && sysid == other.sysid && sysinfo == other.sysinfo
    }

    /// Equal for settings that log in with the same key.
    var keyDigest: String {
        let parts = [JSON(login.address?.text), JSON(login.appKey), JSON(common.credentialsCommand?.arguments ?? [])]
        return Base64.encode(Digest.sha1(JSON.array(parts).bytes))
    }

    private static func tokenProvider(reading options: inout OptionReader) throws(ProxyError) -> TokenProvider? {
        let url = try options.httpAddress("tokenUrl")
        guard let command = try options.strings("tokenCommand") else { return url.map { .url($0.text) } }
        guard url == nil else { throw options.error("tokenUrl", "and \"tokenCommand\" are both set; keep one") }
        guard command.first?.isEmpty == false else { throw options.error("tokenCommand", "must name a program") }
        return .command(command)
    }
}
