import ProxyProtocol
import UpstreamAPI

/// One server's feeds and packs by the names in them. No search takes longer for an item that has thousands of feeds.
final class FeedIndex {
    struct Entry {
        let feed: Feed
        let position: Int
    }

    /// The names that can mean the same thing.
    struct Space: Hashable {
        enum Kind { case item, group, channel }

        let kind: Kind
        let namespace: ExactString
        var mode: SubscriptionMode?
    }

    /// What has each name of one space.
    final class Shelf {
        fileprivate struct Listing {
            /// Oldest first.
            var entries: [Entry] = []
            /// When one of several streams last ended. It gave the same events other numbers.
            var twinEndedAt = 0

            /// Returns the new count.
            static func add(_ entry: Entry, to listing: inout Listing?) -> Int {
                if listing?.entries.append(entry) == nil { listing = Listing(entries: [entry]) }
                return listing?.entries.count ?? 0
            }
        }

        fileprivate struct CrowdKey: Hashable {
            let name: ExactString
            let signature: Int
        }

        fileprivate var listings = SplitDictionary<Listing>()
        /// The entries past `mostSearched`, which serve only demands for exactly their fields.
        fileprivate var crowd: [CrowdKey: Entry] = [:]
        fileprivate(set) var packs: [ExactString: [UpstreamSubscription]] = [:]

        func entries(_ name: ExactString) -> [Entry] { listings[name]?.entries ?? [] }
        func twinEndedAt(_ name: ExactString) -> Int { listings[name]?.twinEndedAt ?? 0 }

        func entry(_ name: ExactString, of feed: FeedID) -> Entry? {
            let entries = entries(name)
            return entries[entries.firstPosition { $0.feed.id >= feed }...].first.flatMap {
                $0.feed.id == feed ? $0 : nil
            }
        }

        /// What `test` makes of the oldest entry that it accepts. `signature` is that of the demand.
        func first<Result>(_ name: ExactString, signature: @autoclosure () -> Int, where test: (Entry) -> Result?)
            -> Result?
        {
            let entries = entries(name)
            for entry in entries.prefix(FeedIndex.mostSearched) { if let result = test(entry) { return result } }
            guard entries.count > FeedIndex.mostSearched else { return nil }
            return crowd[CrowdKey(name: name, signature: signature())].flatMap(test)
        }
    }

    private static let mostSearched = 64

    private var shelves: [Space: Shelf] = [:]

    subscript(space: Space) -> Shelf? { shelves[space] }

    /// Returns whether another feed or a pack has one of its names already.
    func add(_ feed: Feed) -> Bool {
        let shelf = shelf(for: feed.space)
        var overlaps = false
        for (position, name) in feed.request.names.enumerated() where !feed.state.givenUpItems.contains(position) {
            let entry = Entry(feed: feed, position: position)
            let count = Shelf.Listing.add(entry, to: &shelf.listings[name])
            if count > Self.mostSearched { shelf.crowd[Shelf.CrowdKey(name: name, signature: feed.signature)] = entry }
            overlaps = overlaps || count > 1 || shelf.packs[name] != nil
        }
        return overlaps
    }

    /// `streamEndedAt` is for a feed whose events apps may have cursors of.
    func remove(_ feed: Feed, from names: [ExactString], streamEndedAt: Int? = nil) {
        guard let shelf = shelves[feed.space] else { return }
        for name in names {
            guard var listing = shelf.listings[name].take() else { continue }
            let place = listing.entries.firstPosition { $0.feed.id >= feed.id }
            if listing.entries[place...].first?.feed === feed { listing.entries.remove(at: place) }
            listing.twinEndedAt = streamEndedAt ?? listing.twinEndedAt
            if !listing.entries.isEmpty { shelf.listings[name] = listing }
            guard !shelf.crowd.isEmpty else { continue }
            let key = Shelf.CrowdKey(name: name, signature: feed.signature)
            if shelf.crowd[key]?.feed === feed { shelf.crowd[key] = nil }
        }
        dropIfEmpty(feed.space)
    }

    func add(pack: UpstreamSubscription, in space: Space) {
        let shelf = shelf(for: space)
        for name in pack.request.names { shelf.packs[name, default: []].append(pack) }
    }

    func remove(pack: UpstreamSubscription, in space: Space) {
        guard let shelf = shelves[space] else { return }
        for name in pack.request.names {
            let others = shelf.packs[name]?.filter { $0 !== pack } ?? []
            shelf.packs[name] = others.isEmpty ? nil : others
        }
        dropIfEmpty(space)
    }

    private func shelf(for space: Space) -> Shelf {
        if let known = shelves[space] { return known }
        let shelf = Shelf()
        shelves[space] = shelf
        return shelf
    }

    private func dropIfEmpty(_ space: Space) {
        if let shelf = shelves[space], shelf.listings.isEmpty, shelf.packs.isEmpty { shelves[space] = nil }
    }
}

extension FeedIndex.Space {
    init(_ request: FeedRequest, _ scope: FeedScope) {
        let kind: Kind = request.table.map { $0.items.list == nil ? .group : .item } ?? .channel
        self.init(kind: kind, namespace: ExactString(scope.namespace), mode: request.table?.mode)
    }
}

extension FeedRequest {
    /// The items, or the one group or channel.
    var names: [ExactString] {
        switch self {
        case .channel(let channel): [ExactString(channel.name)]
        case .table(let table):
            switch table.items {
            case .list(let names): names
            case .expandedByServer(let group): [group]
            }
        }
    }

    /// Equal for requests that ask for their items in the same way. It holds only within one process.
    func signature(in scope: FeedScope) -> Int {
        var hasher = Hasher()
        hasher.combine(table?.fields)
        hasher.combine([table?.hasSnapshot, table?.frequency == .unfiltered && table?.mode != .distinct])
        hasher.combine(scope.secondLevel?.fields)
        hasher.combine(JSON.object(scope.options).bytes)
        return hasher.finalize()
    }
}
