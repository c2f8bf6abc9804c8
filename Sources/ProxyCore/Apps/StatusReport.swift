import CoreSupport
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// What operators see of the servers, the apps and their subscriptions.
public struct StatusReport {
    public let servers: ServerRegistry
    public let apps: AppRegistry
    public let environment: Environment
    private let startedAt: Instant

    public init(servers: ServerRegistry, apps: AppRegistry, environment: Environment) {
        (self.servers, self.apps, self.environment, startedAt) = (servers, apps, environment, environment.now)
    }

    /// One line for the service manager. `refusal` is why the configuration file is not in use, if it is not.
    public func line(refusal: ProxyError?) -> String {
        let (count, down) = (servers.all.count, servers.all.filter { !$0.status.isFlowing })
        let troubles = down.prefix(3).map { "\($0.name) \($0.status.isStalled ? "stalled" : $0.status.state.rawValue)" }
        return "\(count - down.count) of \(count) servers connected, \(apps.all.count) clients"
            + (troubles.isEmpty ? "" : " (\(troubles.joined(separator: ", "))\(down.count > 3 ? ", …" : ""))")
            + (refusal.map { "; on the last good configuration: \($0.message)" } ?? "")
    }

    public func status(of chosen: [Server], for app: App, refusal: ProxyError?, settings: ProxySettings) -> JSONObject {
        // The cause and the warnings may name servers that an app is not allowed to see.
        let error = refusal.map { refusal in
            let cause = app.isAdministrator ? refusal.message : "the file was refused, and administrators can see why"
            return ProxyError(refusal.code, "the last good configuration is in use: \(cause)")
        }
        var configuration: JSONObject = [
            "error": error?.json ?? .null, "warnings": JSON(app.isAdministrator ? settings.warnings : []),
        ]
        if app.isAdministrator, !settings.notApplied.isEmpty { configuration["notApplied"] = JSON(settings.notApplied) }
        return [
            "version": .string(Product.version), "uptime": JSON((environment.now - startedAt).components.seconds),
            "clients": JSON(apps.all.count), "buffered": JSON(environment.ledger.buffered),
            "memory": JSON(environment.ledger.used), "maxMemory": JSON(environment.limits.memory),
            "configuration": .object(configuration),
            "servers": .array(chosen.map { .object(describe($0, for: app)) }),
        ]
    }

    public var clients: JSONObject { ["clients": .array(apps.all.sortedValues.map { .object(describe($0)) })] }

    /// The items and channels that have received most.
    public func subscriptions(of chosen: [Server], limit: Int) -> JSONObject {
        let entries = chosen.flatMap(\.hub.directory.feeds.sortedValues).flatMap { feed in
            (0..<max(feed.caches.count, feed.table?.items.list?.count ?? 1))
                .filter { !feed.state.givenUpItems.contains($0) }.map { (feed: feed, item: $0) }
        }
        let received = entries.map { $0.feed.cache($0.item)?.received ?? 0 }
        let busiest = entries.indices.sorted { received[$0] > received[$1] }.prefix(limit).map { entries[$0] }
        var readers: [FeedID: [Int?: [Reader]]] = [:]
        let described = busiest.map { feed, item -> JSON in
            let byItem = readers[feed.id] ?? Self.readers(of: feed)
            readers[feed.id] = byItem
            return .object(describe(item, of: feed, readers: byItem[item, default: []] + (byItem[nil] ?? [])))
        }
        return ["subscriptions": .array(described), "total": JSON(entries.count)]
    }

    /// All that is held for apps, by name and without zeros. It is empty once they have left and `linger` has passed.
    public var heldResources: [String: Int] {
        let ledger = environment.ledger
        var held = [
            "apps": apps.all.count, "views": apps.views.count, "backlogs": ledger.backlogs, "kept": ledger.kept,
            "cache bytes": ledger.caches, "request bytes": ledger.requests,
        ]
        for server in servers.all {
            let hub = server.hub
            let shared = [
                "demands": hub.demands.count, "feeds": hub.directory.feeds.count,
                "upstream subscriptions": hub.pool.subscriptions.count + hub.pool.releasing.count,
            ]
            for (name, count) in shared.merging(server.heldResources, uniquingKeysWith: +) {
                held["\(name) of \(server.name)"] = count
            }
        }
        return held.filter { $0.value != 0 }
    }

    /// An app's number, and the places of its fields in the feed unless it has exactly the feed's.
    private typealias Reader = (client: Int, fields: [Int]?)

    /// The apps that subscribe to each item of the feed; under nil, to all its items.
    private static func readers(of feed: Feed) -> [Int?: [Reader]] {
        var readers: [Int?: [Reader]] = [:]
        for use in feed.allUses {
            guard let app = (use.demand.listener as? Subscription)?.app, !app.isInternal else { continue }
            for item in use.items?.map({ $0.position as Int? }) ?? [nil] {
                readers[item, default: []].append((app.id.number, use.map))
            }
        }
        return readers
    }

    private func describe(_ app: App) -> JSONObject {
        let numbers: JSONObject = ["client": JSON(app.id.number), "pid": app.state.peer.pid.map { JSON($0) } ?? .null]
        return numbers + app.state.peer.user.members + [
            "name": JSON(app.state.name), "subscriptions": JSON(app.subscriptionCount),
            "backlog": JSON(app.queue.backlog), "memory": JSON(app.memory),
            "lost": JSON(app.queue.lost), "lagging": .bool(app.queue.isLagging), "since": JSON(app.state.connectedAt),
        ]
    }

    private func describe(_ server: Server, for app: App) -> JSONObject {
        let (status, totals) = (server.status, server.hub.totals)
        let identity: JSONObject = ["name": .string(server.name), "protocol": .string(server.settings.protocolName)]
        let counts: [(String, Int)] = [
            ("sessions", status.state == .connected && server.role?.isLeader != false ? 1 : 0),
            ("subscriptions", server.hub.subscriptionCount),
            ("upstreamSubscriptions", server.hub.pool.subscriptions.count), ("waitingSends", server.waitingSends),
            ("received", totals.received), ("delivered", max(totals.offered - totals.lost, 0)), ("lost", totals.lost),
            ("connects", totals.connects), ("durableSends", server.durableSends),
        ]
        var members = identity + server.describe(status, after: nil)
        members = members + ["since": JSON(server.stateChangedAt), "stale": .bool(!status.isFlowing)]
        members = members + JSONObject(counts.map { ($0, JSON($1)) })
        members["previous"] = nil
        members["warning"] = server.slotWarning.map(JSON.string)
        if let (isLeader, leader) = server.role {
            members = members + ["role": isLeader ? "leader" : "follower", "leader": JSON(leader)]
        }
        return members.followed(by: server.statusDetails(for: app.identity))
    }

    private func describe(_ item: Int, of feed: Feed, readers: [Reader]) -> JSONObject {
        func numbers(_ readers: [Reader]) -> JSON { .array(Set(readers.map(\.client)).sorted().map { JSON($0) }) }
        let cache = feed.cache(item)
        let isLive = feed.phase == .confirmed && feed.hub.status.isFlowing
        let state: SubscriptionState = feed.phase == .unconfirmed ? .pending : isLive ? .live : .stale
        var members: JSONObject = [
            "server": .string(feed.hub.name), "feed": JSON((feed.subscription?.id ?? feed.id).number),
        ]
        switch feed.request {
        case .channel(let channel): members["channel"] = .string(channel.name)
        case .table(let table):
            switch table.items {
            case .list(let names): members["item"] = .string(names[item].text)
            case .expandedByServer(let group): members["item"] = "\(group)[\(item + 1)]"
            }
        }
        members["error"] = feed.state.error?.json
        // A row of a COMMAND table always has its key.
        if feed.table?.mode != .command, let row = cache?.currentUpdates(last: 1).first(where: { _ in true })?.row {
            func isNull(_ field: Int) -> Bool { row.bytes(field) == nil }
            if (0..<row.fieldCount).allSatisfy(isNull) {
                members["allNull"] = true
            } else if feed.table?.mode == .merge {
                // Events of other modes often fill only some of the fields each.
                let starved = readers.filter { $0.fields?.allSatisfy(isNull) == true }
                if !starved.isEmpty { members["allNullFor"] = numbers(starved) }
            }
        }
        let age = cache?.lastTime.map { JSON(seconds: Duration(clampingMilliseconds: environment.wallTime - $0)) }
        return members + [
            "mode": JSON(feed.table?.mode.rawValue), "state": .string(state.rawValue),
            "clients": numbers(readers), "received": JSON(cache?.received ?? 0),
            "age": age ?? .null, "subscribedFor": JSON(seconds: environment.now - feed.state.createdAt),
        ]
    }
}
