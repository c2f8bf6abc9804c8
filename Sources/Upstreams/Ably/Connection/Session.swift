import ProxyProtocol

/// What the last CONNECTED said.
struct Session: Codable {
    static let usualMessageSize = 65536

    var id: String
    /// A secret, with which the connection is resumed.
    var key: String?
    /// The connection's identity; `*` may act as any client.
    var clientID: String?
    var maxMessageSize: Int
    var maxInboundRate: Double
    var stateTTL: Duration?
    /// The longest silence that the server promises; zero means no promise.
    var maxIdleInterval: Duration

    init(_ frame: Frame) {
        let details = frame.fields["connectionDetails"]
        id = frame.fields["connectionId"]?.string ?? ""
        key = frame.connectionKey
        clientID = details?["clientId"]?.string
        maxMessageSize = details?["maxMessageSize"]?.int.flatMap { $0 > 0 ? $0 : nil } ?? Self.usualMessageSize
        maxInboundRate = details?["maxInboundRate"]?.double ?? 50
        stateTTL = details?["connectionStateTtl"]?.int.map(Duration.init(clampingMilliseconds:))
        maxIdleInterval = Duration(clampingMilliseconds: details?["maxIdleInterval"]?.int ?? 15000)
    }
}
