import CoreSupport
import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI

/// Reads the keys of a `[streams.NAME]` table that `subscribe` has too.
public enum StreamKeys {
    private static let readersKeys = ["since", "changedOnly", "echo", "onOverflow"]

    /// For a configuration that is being loaded, whose servers do not run yet.
    public static func check(_ settings: ProxySettings) throws(ProxyError) {
        for stream in settings.streams {
            guard let server = settings.servers.first(where: { $0.name == stream.server }) else { continue }
            _ = try read(stream, scope: ScopeReader(trying: server).scope, limits: settings.limits)
        }
    }

    static func read(_ stream: StreamSettings, scope: SubscriptionReader.Scope, limits: Limits) throws(ProxyError)
        -> SubscriptionRequest
    {
        var keys = stream.keys
        if let key = readersKeys.first(where: keys.isGiven) {
            throw keys.error(key, "is for the readers of a stream, not for the stream itself")
        }
        let wish: SubscriptionRequest
        do {
            wish = try SubscriptionReader.read(&keys, scope: scope, limits: limits, isGet: false)
        } catch {
            var error = error
            if !error.keyPath.starts(with: keys.path) { error.keyPath = keys.path + error.keyPath }
            throw error
        }
        try keys.finish()
        if let mode = wish.table?.mode, mode == .merge || mode == .command, !wish.options.wantsSnapshot {
            throw keys.error(
                "snapshot", "must be true: without one, a stream in \(mode.rawValue) cannot know its state")
        }
        // In DISTINCT a frequency only delays events, which a journal has no use for.
        guard var table = wish.table, table.mode == .distinct, table.frequency != .unfiltered else { return wish }
        table.frequency = .unlimited
        return SubscriptionRequest(feed: .table(table), scope: wish.scope, options: wish.options)
    }
}
