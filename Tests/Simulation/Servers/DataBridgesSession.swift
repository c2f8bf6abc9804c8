import ProxyProtocol

/// One connection to the dataBridges router.
final class DataBridgesSession {
    let id: String
    let connection: Connection
    let account: Account
    var channels: [(sid: String, topic: Topic, listens: Bool)] = []
    var rpcServers: Set<String> = []
    /// The channels and RPC servers whose join is still being handled.
    var joining: Set<String> = []
    /// The arguments of an event whose attachment comes next.
    var header: [JSON]?
    /// The daemon has been given its id.
    var isGreeted = false

    init(id: String, connection: Connection, account: Account) {
        self.id = id
        self.connection = connection
        self.account = account
    }

    /// `more` holds other arguments of the `db` event, by position.
    func send(
        _ type: Int, _ subject: String?, sid: String? = nil, payload: String = "", more: [Int: JSON] = [:],
        arrived: (() -> Void)? = nil
    ) {
        var arguments = (0...15).map { more[$0] ?? .null }
        arguments[0...4] = [JSON(type), JSON(subject), arguments[2], JSON(sid), ["_placeholder": true, "num": 0]]
        connection.send("451-" + JSON.array(["db"] + arguments).text)
        connection.send(Array(payload.utf8), as: .binary, arrived: arrived)
    }
}
