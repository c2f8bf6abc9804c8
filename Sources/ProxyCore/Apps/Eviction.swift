import CoreSupport
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// Brings the daemon back within `maxMemory` when caches have grown past it. A cache is charged in equal parts to the
/// demands on it. The largest subscription of the largest app of the largest user ends first.
final class Eviction {
    /// Something that can be given up.
    private struct Candidate {
        let account: Account
        let size: Int
        /// Of two that are as large, the newer goes.
        let number: Int
        let giveUp: () -> Void
        /// How much its app or its user holds, once their larger candidates have gone.
        var level = 0
    }

    /// A backlog is dropped, and a connection closed for its unfinished lines and waiting requests, only past this.
    private static let leastOfAnApp = 64 << 10

    private let environment: Environment
    private var isRunning = false
    private var restsUntil: Instant?

    init(environment: Environment) { self.environment = environment }

    var isDue: Bool {
        environment.ledger.used > environment.ledger.limit && !isRunning
            && restsUntil.map { $0 <= environment.now } ?? true
    }

    func start(apps: some Collection<App>, hubs: [FeedHub]) {
        let ledger = environment.ledger
        let goal = ledger.limit - ledger.limit / 16
        // A pack has every field for every item, so it can grow with no app to blame.
        for hub in hubs {
            for pack in hub.pool.subscriptions.sortedValues where pack.unwantedSize > ledger.limit / 16 {
                hub.pool.dissolve(pack)
            }
        }
        environment.settle()
        var candidates = Self.largestFirst(hubs.flatMap(candidates) + apps.flatMap(candidates))[...]
        var left = candidates.reduce(0) { $0 + $1.size }
        isRunning = true
        environment.chores.keepDoing { [self] in
            // Apps that together hold little are not the cause, whatever else is.
            guard ledger.used > goal, left > ledger.limit / 4, let candidate = candidates.popFirst() else {
                (isRunning, restsUntil) = (false, left > ledger.limit / 4 ? nil : environment.now + .milliseconds(100))
                return false
            }
            left -= candidate.size
            candidate.giveUp()
            environment.settle()
            return true
        }
    }

    private static func largestFirst(_ candidates: [Candidate]) -> [Candidate] {
        /// Sorts by level, and then raises each level to what is left of the group when that candidate's turn comes.
        func regroup<Group: Hashable>(_ candidates: [Candidate], by group: (Account) -> Group) -> [Candidate] {
            var sums: [Group: Int] = [:]
            return candidates.sorted { ($0.level, $0.size, $0.number) < ($1.level, $1.size, $1.number) }.map {
                var candidate = $0
                sums[group(candidate.account), default: 0] += candidate.size
                candidate.level = sums[group(candidate.account)] ?? 0
                return candidate
            }
        }
        return regroup(regroup(candidates, by: \.client), by: \.user).sorted {
            ($0.level, $0.number) > ($1.level, $1.number)
        }
    }

    private func candidates(in hub: FeedHub) -> [Candidate] {
        let feeds = hub.directory.feeds
        var sizes = feeds.mapValues { feed in
            feed.caches.reduce(feed.charge.bytes + hub.upstreamCharge.bytes / feeds.count + feed.partOfPack) {
                $0 + (($1 as? StreamCache)?.footprint ?? 0)
            }
        }
        func size(of demand: Demand) -> Int {
            demand.uses.reduce(demand.charge.bytes) { $0 + (sizes[$1.feed.id] ?? 0) / max($1.feed.uses.count, 1) }
        }
        for demand in hub.orderedDemands {
            if let table = demand.joinedFeed { sizes[table.id] = (sizes[table.id] ?? 0) + size(of: demand) }
        }
        let error = ProxyError(.limit, "the daemon has used up maxMemory, and this app holds most of it; ask for less")
        let demands = hub.demands.compactMap { demand in
            demand.account.map { account in
                Candidate(account: account, size: size(of: demand), number: demand.number) {
                    [environment, weak demand] in
                    guard let demand, !demand.isOver else { return }
                    let feeds = demand.uses.map(\.feed)
                    environment.log(.warning, .stream, server: hub.name, "client \(account.client): \(error.message)")
                    demand.fail(error)
                    for feed in feeds where feed.uses.isEmpty { hub.directory.release(feed) }
                }
            }
        }
        let lingering = feeds.values.filter(\.uses.isEmpty).compactMap { feed in
            feed.lastAccount.map { account in
                Candidate(account: account, size: sizes[feed.id] ?? 0, number: feed.id.number) { [weak feed] in
                    if let feed, feed.uses.isEmpty { hub.directory.release(feed) }
                }
            }
        }
        return demands + lingering
    }

    private func candidates(of app: App) -> [Candidate] {
        let demands = app.subscriptions.values.map(\.demand) + app.gets.values.map(\.demand)
        let rest = demands.reduce(app.account.requests) { $0 - $1.charge.bytes - $1.charge.reserved }
        let backlog = Candidate(
            account: app.account, size: app.queue.backlog + app.account.pinned, number: -2 * app.id.number
        ) {
            app.queue.giveUpBacklog { true }
        }
        let requests = Candidate(account: app.account, size: rest, number: -2 * app.id.number - 1) {
            app.dismiss(ProxyError(.limit, "the daemon has used up maxMemory, and this app's requests hold most of it"))
        }
        return [backlog, requests].filter { $0.size > Self.leastOfAnApp }
    }
}
