import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The checked table of a server with `protocol = "lightstreamer"`.
public struct LightstreamerSettings: Equatable {
    let common: CommonSettings
    let options: Options
    /// As in Set-Cookie headers.
    let cookies: [String]
    let maxSubscriptions: Int?
    /// A server never says how long its DISTINCT snapshots are; the vendor's adapters make them 10 by default.
    let distinctSnapshotLength: Int

    init(reading reader: inout OptionReader, common: CommonSettings) throws(ProxyError) {
        self.common = common
        options = try Options().applying(&reader)
        cookies = try reader.cookies("cookies") ?? []
        maxSubscriptions = try reader.int("maxSubscriptions", in: 1...Int.max)
        distinctSnapshotLength =
            try reader.int("distinctSnapshotLength", in: 0...Int.max) ?? TableKeys.usualSnapshotLength
        guard options.address != nil || common.credentialsCommand != nil else { throw reader.missing("address") }
    }

    /// The settings that identify the account. A session survives a reload or a restart only if these stay the same.
    var account: JSON {
        [
            JSON(options.address?.text), JSON(options.adapterSet), JSON(options.user), JSON(options.password),
            JSON(common.credentialsCommand?.arguments ?? []),
        ]
    }
}
