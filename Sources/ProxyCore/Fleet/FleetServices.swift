import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// What all parts of the fleet share.
final class FleetServices {
    let environment: Environment
    let platform: any LinkIO & UserDirectory & LogOutput
    let makeDaemon: (ProxySettings, InnerPlatform) -> any InnerDaemon
    /// This daemon's own servers, which apps see.
    unowned var servers: ServerRegistry!
    var crashNotesChanged: () -> Void = {}

    init(
        environment: Environment, platform: any LinkIO & UserDirectory & LogOutput,
        makeDaemon: @escaping (ProxySettings, InnerPlatform) -> any InnerDaemon
    ) {
        (self.environment, self.platform, self.makeDaemon) = (environment, platform, makeDaemon)
    }

    var now: Instant { environment.now }

    func open(_ request: LinkRequest, network: NetworkSettings, for user: any LinkUser) -> LinkID {
        let link = LinkID(environment.nextNumber())
        servers.links.add(link, user: user)
        platform.open(link, request, network: network)
        return link
    }

    func close(_ link: LinkID?) {
        guard let link else { return }
        servers.links.remove(link)
        platform.close(link)
    }

    func log(_ level: LogLevel, server: String? = nil, _ message: String) {
        environment.log(level, .session, server: server, message)
    }
}
