import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The keys of a server with `protocol = "rtproxy"`.
public struct RelaySettings: Equatable {
    let address: WebAddress
    let token: String
    /// The hub's name for the server.
    let server: String
    let common: CommonSettings

    init(reading options: inout OptionReader, common: CommonSettings) throws(ProxyError) {
        let (address, token) = (try options.address("address"), try options.bearerToken())
        server = try options.name("server") ?? common.name
        guard let address else { throw options.missing("address") }
        guard let token else { throw options.missing("tokenFile") }
        guard common.credentialsCommand == nil else {
            throw options.error("credentialsCommand", "is of no use to a relay, which shows \"tokenFile\" or \"token\"")
        }
        guard address.query == nil else { throw options.error("address", "must have no query") }
        options.warnIfInClear(address, for: "address")
        (self.address, self.token, self.common) = (address, token, common)
    }

    /// People paste the address of the socket as often as that of the daemon.
    var socketURL: String {
        address.webSocketOrigin + address.path + (address.path.hasSuffix("/v1/socket") ? "" : "/v1/socket")
    }
}
