import Apps
import CoreSupport
import Delivery
import JSONLines
import ProxyProtocol
import Sessions
import UpstreamAPI

/// What the door's clients share.
final class DoorServices {
    private static let warningInterval = Duration.seconds(60)

    let environment: Environment
    let apps: AppRegistry
    let connections: SocketConnections
    let sockets: any ClientIO
    var tokens: Tokens
    var onGone: (ClientID) -> Void = { _ in }
    /// Gives a client that has shown a token its place, or says why there is none.
    var admit: (ClientID) -> ProxyError? = { _ in nil }
    /// Kept for their capacity. They hold nothing from one write to the next.
    var pieces: [OutputPiece] = []
    var scratch = JSONWriter()
    private var nextWarning: Instant?

    init(apps: AppRegistry, connections: SocketConnections, sockets: any ClientIO, tokens: Tokens) {
        (environment, self.apps, self.connections) = (apps.output.environment, apps, connections)
        (self.sockets, self.tokens) = (sockets, tokens)
    }

    /// Anybody can cause these, so they must not crowd other entries out of the log.
    func noteRefusal(_ error: ProxyError) {
        guard nextWarning.map({ $0 <= environment.now }) ?? true else { return }
        nextWarning = environment.now + Self.warningInterval
        environment.log(.warning, .actions, "an HTTP request was refused (one a minute is logged): \(error.message)")
    }
}
