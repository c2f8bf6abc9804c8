import Ably
import DataBridges
import Lightstreamer
import Relay
import Replay
import UpstreamAPI

/// Every value that `protocol` can take in the configuration.
func supportedProtocols() -> [any Upstream.Type] {
    [LightstreamerUpstream.self, AblyUpstream.self, DataBridgesUpstream.self, ReplayUpstream.self, RelayUpstream.self]
}
