import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// What one app wants done with a feed's events. None of it affects other apps.
public struct SubscriptionOptions: Codable, Equatable {
    public enum Overflow: String, Codable, CaseIterable { case gap, disconnect }

    public var wantsSnapshot = false
    public var snapshotLength: Int?
    public var isChangedOnly = false
    public var names: Set<ExactString>?
    public var wantsPresence = false
    public var wantsEcho = true
    public var onOverflow = Overflow.gap
    public var since: Cursor?
    public var rewind: Rewind?
    public var staleAfter: Duration?

    public init() {}

    public func wants(name: String?) -> Bool {
        names.map { names in name.map { names.contains(ExactString($0)) } ?? false } ?? true
    }
}

/// A checked `subscribe` or `get`.
public final class SubscriptionRequest {
    public let feed: FeedRequest
    public let scope: FeedScope
    public let options: SubscriptionOptions

    public init(feed: FeedRequest, scope: FeedScope, options: SubscriptionOptions) {
        (self.feed, self.scope, self.options) = (feed, scope, options)
    }

    public var table: TableRequest? { feed.table }

    /// Another app's request if one is equal to this. Many apps ask alike, and then keep one copy of the lists.
    public func shared(in hub: FeedHub) -> SubscriptionRequest {
        let others = hub.directory.demands(resembling: feed, in: scope).lazy.compactMap { $0.listener as? Subscription }
        return others.map(\.request).first { $0.feed == feed && $0.scope == scope && $0.options == options } ?? self
    }

    /// The memory that it takes besides its items and fields.
    public var footprint: Int {
        let names = (options.names ?? []).map(\.text) + (scope.secondLevel?.fields.map(\.text) ?? [])
        let texts = names + scope.options.members.compactMap(\.value.string) + [options.since?.epoch ?? ""]
        return texts.reduce(0) { $0 + 2 * $1.footprint }
    }

    /// What the rules must allow an app that has this request open.
    public var access: AccessNeed {
        switch (scope.accessNames, feed) {
        case (let names?, _): return .grant(.subscribe, names)
        case (nil, .channel(let channel)): return .grant(.subscribe, .these([channel.name]))
        case (nil, .table(let table)):
            guard let items = table.items.list, scope.secondLevel == nil else { return .grant(.subscribe, .unbounded) }
            return .grant(.subscribe, .these(items.map(\.text)))
        }
    }

    /// What reading a request guarantees, and a saved one must keep.
    public var isWellFormed: Bool {
        if case .count(let count)? = options.rewind, count < 0 { return false }
        guard let table else { return true }
        return table.frequency.rate >= 0.001 && options.snapshotLength ?? 0 >= 0 && table.items.list?.isEmpty != true
            && table.fields.list?.isEmpty != true
    }
}
