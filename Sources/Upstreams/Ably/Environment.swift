import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// What every part of one Ably upstream shares.
final class Environment {
    let context: any UpstreamContext
    let fetcher: Fetcher
    var settings: AblySettings
    /// The address from `credentialsCommand`, which replaces the configured hosts.
    var addressOverride: WebAddress?
    /// The size limit that the last connection announced.
    var maxMessageSize = Session.usualMessageSize
    /// Credentials and connection keys to mask, since Ably's error texts may quote them.
    private var secrets: [String] = []

    init(settings: AblySettings, context: any UpstreamContext) {
        self.settings = settings
        self.context = context
        fetcher = Fetcher(context: context)
    }

    var now: Instant { context.now }
    var name: String { settings.common.name }
    var timeouts: AblySettings.Timeouts { settings.timeouts }
    var hosts: Hosts { addressOverride.map(Hosts.init(primary:)) ?? settings.hosts }
    var traffic: TrafficLog? { TrafficLog(self) }

    static let agent = HTTPHeader("Ably-Agent", "rtproxy/\(Product.version)")

    func conceal(_ secret: String) {
        guard !secret.isEmpty else { return }
        secrets = secrets.filter { $0 != secret }.suffix(15) + [secret]
    }

    func withoutSecrets(_ text: String) -> String { text.concealing(secrets + (settings.auth.key?.secrets ?? [])) }

    func error(from info: JSON?) -> AblyError? {
        guard let info, info.object != nil else { return nil }
        let code = info["code"]?.int ?? 0
        let message = withoutSecrets(info["message"]?.string ?? "no reason given")
        let head = String(String.UnicodeScalarView(message.unicodeScalars.prefix(500)))
        return AblyError(code, status: info["statusCode"]?.int ?? code / 100, head)
    }

    func reply(_ operation: OperationID, _ members: JSONObject = [:], error: ProxyError? = nil) {
        context.report(.reply(operation, members: members, error: error))
    }
}
