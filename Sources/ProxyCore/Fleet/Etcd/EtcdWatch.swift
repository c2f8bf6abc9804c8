import Codecs
import ProxyProtocol
import Sessions
import UpstreamAPI

/// Hears at once that some keys have changed. It only saves time, so what has changed is read in the ordinary way.
final class EtcdWatch: LinkUser {
    var onChange: () -> Void = {}
    private let services: FleetServices
    private var open: (link: LinkID, node: WebAddress)?

    init(services: FleetServices) { self.services = services }

    /// Call it when the client's node has just answered.
    func follow(_ range: JSON, with client: EtcdClient) {
        guard open?.node != client.node else { return }
        stop()
        let request = client.request("watch", ["create_request": range], at: client.node)
        open = (services.open(.http(request), network: client.settings.etcdNetwork, for: self), client.node)
    }

    func stop() { services.close(open.take()?.link) }

    func link(_ link: LinkID, reported event: LinkEvent) {
        if case .opened = event { return }
        open = nil
    }

    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) { onChange() }
}
