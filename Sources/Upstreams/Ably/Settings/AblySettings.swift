import ProxyProtocol
import UpstreamAPI

public struct AblySettings: Equatable {
    var common: CommonSettings
    var hosts: Hosts
    var auth: AuthSettings
    var timeouts = Timeouts()
    var queueMessages: Bool
    /// Configured, because Ably does not announce the account's limit.
    var maxChannels: Int
    var transportParams: Parameters
    var channels: [ChannelRule]

    struct Timeouts: Equatable {
        var disconnectedRetry = Duration.seconds(15)
        var suspendedRetry = Duration.seconds(30)
        var channelRetry = Duration.seconds(15)
        var request = Duration.seconds(10)
        var httpRequest = Duration.seconds(10)
        /// Used until the server announces its own `connectionStateTtl`.
        var connectionState = Duration.seconds(120)
    }

    private static let ownParams = ["key", "accessToken", "v", "format", "echo", "clientId", "resume", "recover"]

    init(reading options: inout OptionReader, common: CommonSettings) throws(ProxyError) {
        self.common = common
        hosts = try Hosts(reading: &options)
        auth = try AuthSettings(reading: &options)
        timeouts.disconnectedRetry =
            try options.positiveDuration("disconnectedRetryTimeout") ?? timeouts.disconnectedRetry
        timeouts.suspendedRetry = try options.positiveDuration("suspendedRetryTimeout") ?? timeouts.suspendedRetry
        timeouts.channelRetry = try options.positiveDuration("channelRetryTimeout") ?? timeouts.channelRetry
        timeouts.request = try options.positiveDuration("realtimeRequestTimeout") ?? timeouts.request
        timeouts.httpRequest = try options.positiveDuration("httpRequestTimeout") ?? timeouts.request
        timeouts.connectionState = try options.positiveDuration("connectionStateTtl") ?? timeouts.connectionState
        queueMessages = try options.bool("queueMessages") ?? true
        maxChannels = try options.int("maxChannels", in: 1...1_000_000) ?? 200
        channels = try ChannelRule.all(reading: &options)
        transportParams = try options.parameters("transportParams")
        if let name = Self.ownParams.first(where: { transportParams[$0] != nil }) {
            throw options.error("transportParams", "cannot set \(name.quoted), which the daemon sets itself")
        }
        guard auth.key != nil || auth.token != nil || auth.url != nil || common.credentialsCommand != nil else {
            try options.finish()
            throw options.error("key", "is required, or else one of keyFile, token, authUrl and credentialsCommand")
        }
    }

    /// The first rule that matches.
    /// Inlined, or else each send would copy all the settings to call it.
    @inline(__always) func rule(for channel: ChannelName) -> ChannelRule {
        channels.first { $0.matches(channel) } ?? ChannelRule()
    }
}
