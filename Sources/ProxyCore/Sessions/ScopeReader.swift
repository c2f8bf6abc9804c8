import ProxyProtocol
import UpstreamAPI

/// Has an upstream check the names of a `subscribe` or `get`, and read its own keys.
public struct ScopeReader {
    let tables: (any TableUpstream)?
    let channels: (any ChannelUpstream)?
    let settings: ServerSettings

    public func scope(for feed: FeedRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        switch feed {
        case .table(let table):
            guard let tables else { throw settings.lacking("items", advice: "; subscribe with \"channel\"") }
            return try tables.scope(for: table, options: &options)
        case .channel(let channel):
            guard let channels else { throw settings.lacking("channels", advice: "; subscribe with items and fields") }
            return try channels.scope(for: channel, options: &options)
        }
    }
}

extension ScopeReader {
    /// For a server that does not run.
    public init(trying settings: ServerSettings) { self = IdleUpstream(settings).scopes }
}
