import Codecs
import UpstreamAPI

/// One `create_session` or `bind_session` request, from dialling to the LOOP that ends it.
struct Bind {
    enum Purpose: Equatable {
        case create(Login)
        case recover, resume
    }

    enum Stage: Equatable {
        /// The WebSocket has not opened, or not yet answered `wsok`; the request has not left.
        case dialling
        case sent
        /// CONOK has come.
        case confirmed
    }

    let purpose: Purpose
    let transport: Transport
    /// An HTTP poll that waits for nothing: the surest way through any network.
    let isPreflight: Bool
    var stage = Stage.dialling
    /// When an unconfirmed bind is given up.
    var deadline: Instant?
    var isRebindRequested = false
    /// Set once a `force_rebind` has left on this bind's WebSocket: when LOOP is waited for no longer.
    var loopDeadline: Instant?
    /// The reverse heartbeat that the request promised.
    var promisedHeartbeat = Duration.zero
    var lag = LagMeter()
    /// Set if the server began with notifications that had come before: the number of the last of those.
    var repeatsUpTo: Int?

    var login: Login? { if case .create(let login) = purpose { login } else { nil } }
}

/// The configured account, with whatever `credentialsCommand` replaced.
struct Login: Equatable {
    /// The id that the vendor gives to clients that are not its own.
    static let clientID = "mgQkwtwdysogQz2BJ4Ji kOj2Bg"

    var address: WebAddress
    var adapterSet: String?
    var user: String?
    var password: String?
    var headers: [HTTPHeader]?
}

/// What the server has told about the session.
struct ServerFacts: Equatable, Codable {
    var keepaliveInterval: Duration?
    var idleTimeout: Duration?
    var pollingInterval: Duration?
    var bandwidth: String?
    var socketName: String?
    var clientAddress: String?
    var instanceAddress: String?
}
