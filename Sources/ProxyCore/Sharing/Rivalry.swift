import ProxyProtocol
import UpstreamAPI

/// Keeps apart the feeds that cannot be live together: an item in two modes besides RAW, of which a server accepts the
/// second and then leaves it silent, and a channel with two sets of options, since it has only one attachment.
///
/// Only a feed that the server has confirmed holds its item. Others take turns to ask, and a stream that only lingers
/// gives way once the server has accepted its rival.
final class Rivalry {
    private typealias Rival = (feed: Feed, name: ExactString)

    private unowned(unsafe) let hub: FeedHub
    /// Feeds whose rivals are waiting for the server's answer.
    private var waiting: [Feed] = []

    init(hub: FeedHub) { self.hub = hub }

    /// Throws if an app holds one of the names in another way.
    func check(_ demand: Demand, names: [ExactString]) throws(ProxyError) {
        if let holder = rivals(of: demand.request, demand.scope, among: names).first(where: { $0.feed.holdsItems }) {
            throw Self.conflict(of: demand.request, with: holder.feed.request, over: holder.name)
        }
        var merged = FeedIndex.Space(demand.request, demand.scope)
        guard [.distinct, .command].contains(exchange(&merged.mode, with: .merge)) else { return }
        guard let packs = hub.index[merged]?.packs, !packs.isEmpty else { return }
        for name in names {
            guard let pack = packs[name]?.first(where: \.isConfirmed) else { continue }
            throw Self.conflict(of: demand.request, with: pack.request, over: name)
        }
    }

    /// Whether the feed must not be subscribed now. It has then failed, or will ask for a place again.
    func holdsBack(_ feed: Feed) -> Bool {
        guard !feed.hasWorked else { return false }
        let rivals = rivals(of: feed)
        if failIfHeld(feed, among: rivals) { return true }
        if rivals.contains(where: { $0.feed.phase == .unconfirmed && $0.feed.subscription != nil }) {
            waiting.append(feed)
            return true
        }
        // Nothing can be tried beside a lingering feed without a place, or on a channel's one attachment.
        if feed.table == nil || hub.admission.freePlaces < 2 {
            for rival in rivals where rival.feed.uses.isEmpty { hub.directory.release(rival.feed) }
        }
        return false
    }

    /// Call it when the server first confirms a feed. Returns whether that subscription is of no use, because the
    /// server had the item in another mode.
    func voidsConfirmation(of feed: Feed) -> Bool {
        defer { feedWasAnswered() }
        let rivals = rivals(of: feed).filter { $0.feed.phase != .unconfirmed }
        // A search only asks whether the server accepts some items.
        guard !rivals.isEmpty, feed.allUses.contains(where: { $0.demand.searchedFeed == nil }) else { return false }
        if failIfHeld(feed, among: rivals) { return true }
        for rival in rivals { hub.directory.release(rival.feed) }
        hub.pool.remove(feed)
        hub.admission.afterReleases { [hub] in hub.admission.add(feed) }
        return true
    }

    /// Call it when an unconfirmed feed has been confirmed, refused or given up.
    func feedWasAnswered() {
        guard !waiting.isEmpty else { return }
        hub.admission.afterReleases { [hub, feeds = exchange(&waiting, with: [])] in hub.admission.putFirst(feeds) }
    }

    private func failIfHeld(_ feed: Feed, among rivals: [Rival]) -> Bool {
        guard let holder = rivals.first(where: { $0.feed.holdsItems }) else { return false }
        feed.fail(Self.conflict(of: feed.request, with: holder.feed.request, over: holder.name))
        return true
    }

    private func rivals(of feed: Feed) -> [Rival] {
        Array(rivals(of: feed.request, feed.scope, among: feed.request.names))
    }

    private func rivals(of request: FeedRequest, _ scope: FeedScope, among names: [ExactString]) -> some Sequence<Rival>
    {
        var space = FeedIndex.Space(request, scope)
        let modes: [SubscriptionMode?] =
            space.mode.map { own in own == .raw ? [] : [.merge, .distinct, .command].filter { $0 != own } } ?? [nil]
        let shelves = modes.compactMap { mode in
            space.mode = mode
            return hub.index[space]
        }
        return shelves.lazy.flatMap { shelf in
            names.lazy.flatMap { name in shelf.entries(name).lazy.map { Rival($0.feed, name) } }
        }
        .filter { request.table != nil || $0.feed.scope.options != scope.options }
    }

    private static func conflict(of wanted: FeedRequest, with live: FeedRequest, over name: ExactString) -> ProxyError {
        guard let mode = wanted.table?.mode.rawValue, let liveMode = live.table?.mode.rawValue else {
            return ProxyError(
                .badRequest, "\(name.text.quoted) is attached with other options, which all apps on a channel share")
        }
        return ProxyError(
            .badRequest,
            "\(name.text.quoted) is live in \(liveMode) mode, and an item has only one mode besides RAW; "
                + "ask for \(liveMode) or RAW instead of \(mode)")
    }
}

extension Feed {
    fileprivate var holdsItems: Bool { !uses.isEmpty && hasWorked }
}
