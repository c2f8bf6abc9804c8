import ProxyProtocol
import UpstreamAPI

/// Who gets a place under the vendor's limit. A feed is subscribed alone wherever possible, so that a refusal has one
/// cause. The last place is kept for packing the MERGE feeds that are known to be good into fewer subscriptions.
extension CarrierPool {
    /// Feeds can share a subscription only if this is equal.
    private struct PackKind: Equatable {
        let scope: FeedScope
        let hasSnapshot: Bool
        let tag: Int
    }

    func admit() {
        while admitsFeeds, let feed = queue.first {
            if feed.isReleased {
                queue.popFirst()
            } else if !decide(on: feed) {
                return
            }
        }
    }

    /// After a refusal the feeds are packed only in smaller sets: by their fields first, then by halves.
    func split(after refused: Repack) {
        if let newcomer = refused.newcomer {
            newcomer.packTag = server.environment.nextNumber()
            return
        }
        var sets = Self.sets(of: refused.replaced) { $0.table?.fields }
        if sets.count == 1 {
            sets = [Array(sets[0].prefix(sets[0].count / 2)), Array(sets[0].dropFirst(sets[0].count / 2))]
        }
        for set in sets {
            let tag = server.environment.nextNumber()
            for feed in set.flatMap(\.riders) { feed.packTag = tag }
        }
    }

    /// An app has left a feed that others still use. If that leaves most of its items unwanted for `linger`, the
    /// rest move to a narrower subscription: one item of interest must not keep ten thousand streaming.
    func narrowLater(_ feed: Feed) {
        guard feed.narrowingTimer == nil, Self.kind(of: feed) != nil, feed.sources.count > 1 else { return }
        feed.narrowingTimer = server.environment.after(max(server.settings.linger, Repack.patience)) {
            feed.narrowingTimer = nil
            feed.server.carriers.narrow(feed)
        }
    }

    private func narrow(_ feed: Feed) {
        let unwanted = Set(feed.sources.indices).subtracting(feed.allUses.flatMap { $0.items ?? [] }.map(\.position))
        guard 2 * (unwanted.count - feed.givenUpItems.count) >= feed.wantedItems.count else { return }
        guard let old = feed.carrier, old.isConfirmed, server.status.isFlowing, repack == nil, queue.isEmpty,
            freePlaces > 0, !packingPause.isRunning
        else { return narrowLater(feed) }
        server.feeds.giveUp(unwanted, of: feed)
        if let table = Carrier.union(of: old.riders) { replace([old], with: old.riders, as: table, newcomer: nil) }
    }

    /// Whether each demand could have a subscription of its own, beside those that exist.
    var hasAmpleRoom: Bool { freePlaces > server.demands.count }

    private var freePlaces: Int { (server.feedLimit ?? .max) - carriers.count - releasing.count }

    private func placesKept(from feed: Feed) -> Int {
        guard !awaitingRetry.isEmpty, server.feedLimit != nil, !feed.hasWorked else { return 0 }
        // A search for a refused item uses the place of its own feed.
        let searched = feed.allUses.first?.demand.searchedFeed
        let waiting = awaitingRetry.values.filter { $0.id != searched }
        let packable = waiting.count { Self.kind(of: $0) != nil }
        // Those that can be packed need one place between them, and one to pack in.
        return waiting.count - packable + min(packable, 2)
    }

    /// Returns false if the feed has to wait.
    private func decide(on feed: Feed) -> Bool {
        let free = freePlaces - placesKept(from: feed)
        guard free < 2 else { return subscribeAlone(feed) }
        let packable = carriers.sortedValues.filter { Self.kind(of: $0.riders.first) != nil }
        let placesWanted = packable.isEmpty && Self.kind(of: feed) == nil ? 1 : 2
        guard free < placesWanted else { return subscribeAlone(feed) }
        guard repack == nil else { return false }
        // Places are freed for all that wait at once, since each takes a round trip.
        if free + releasing.count < placesWanted + queue.count - 1, let unused = server.feeds.longestLingering {
            server.feeds.release(unused)
            return true
        }
        guard releasing.isEmpty else { return false }
        guard free == 1 else { return turnAway(feed) }
        if packingPause.isRunning { return packingPause.isLong && subscribeAlone(feed) }
        let sets = Self.sets(of: packable) { Self.kind(of: $0.riders.first) }
        let company = sets.first { Self.kind(of: $0[0].riders.first) == Self.kind(of: feed) } ?? []
        let preferred = sets.flatMap { Self.sets(of: $0) { $0.table?.fields } } + sets
        if preferred.contains(where: { pack($0.filter(\.isConfirmed), with: nil) }) { return false }
        if (sets.filter { $0.count > 1 }.flatMap { $0 } + company).contains(where: { !$0.isConfirmed }) { return false }
        guard pack(company, with: feed) else { return subscribeAlone(feed) }
        queue.popFirst()
        return true
    }

    private func turnAway(_ feed: Feed) -> Bool {
        queue.popFirst()
        let cause = "all \(server.feedLimit ?? 0) subscriptions that \(server.name.quoted) allows are in use"
        let error = ProxyError(.limit, "\(cause); unsubscribe from something first")
        // A feed that lost its place to a refusal goes on trying; one that a lowered limit leaves out does not.
        if feed.phase == .away, feed.retry == nil { feed.fail(error) } else { feed.refuse(error, .lasting) }
        return true
    }

    private func subscribeAlone(_ feed: Feed) -> Bool {
        queue.popFirst()
        let carrier = Carrier(id: FeedID(server.environment.nextNumber()), for: feed)
        feed.carrier = carrier
        subscribe(carrier)
        return true
    }

    /// Packs as many as fit into one request, the smallest first. Returns false if that would free no place.
    private func pack(_ candidates: [Carrier], with newcomer: Feed?) -> Bool {
        let size = { (carrier: Carrier) in carrier.table?.items.list?.count ?? 0 }
        var riders = newcomer.map { [$0] } ?? []
        var replaced: [Carrier] = []
        for candidate in candidates.sorted(by: { (size($0), $0.id) < (size($1), $1.id) }) {
            // A large pack waits until the others have grown to its size, so that an item is resubscribed only a few times.
            guard replaced.count < 2 || size(candidate) <= replaced.map(size).reduce(0, +),
                let table = Carrier.union(of: riders + candidate.riders),
                (server.tables?.itemsThatFit(in: table) ?? 0) >= table.items.list?.count ?? 0
            else { break }
            riders += candidate.riders
            replaced.append(candidate)
        }
        guard replaced.count >= (newcomer == nil ? 2 : 1), let table = Carrier.union(of: riders) else { return false }
        replace(replaced, with: riders, as: table, newcomer: newcomer)
        return true
    }

    private func replace(_ old: [Carrier], with riders: [Feed], as table: TableRequest, newcomer: Feed?) {
        let carrier = Carrier(id: FeedID(server.environment.nextNumber()), packing: riders, as: table)
        newcomer?.carrier = carrier
        repack = Repack(carrier: carrier, replaced: old, newcomer: newcomer)
        subscribe(carrier)
    }

    /// Unfiltered MERGE is left alone: its apps count on every update, and a change-over could cost one. So is a slow
    /// feed without a snapshot, whose last update the server may still be holding back.
    private static func kind(of feed: Feed?) -> PackKind? {
        guard let feed, let table = feed.table, table.mode == .merge, table.frequency != .unfiltered,
            table.items.list != nil, table.fields.list != nil, table.hasSnapshot || table.frequency.rate >= 1
        else { return nil }
        return PackKind(
            scope: FeedScope(options: feed.scope.options, namespace: feed.scope.namespace),
            hasSnapshot: table.hasSnapshot, tag: feed.packTag)
    }

    private static func sets<Key: Equatable>(of carriers: [Carrier], by key: (Carrier) -> Key) -> [[Carrier]] {
        var sets: [[Carrier]] = []
        for carrier in carriers {
            if let index = sets.firstIndex(where: { key($0[0]) == key(carrier) }) {
                sets[index].append(carrier)
            } else {
                sets.append([carrier])
            }
        }
        return sets
    }
}
