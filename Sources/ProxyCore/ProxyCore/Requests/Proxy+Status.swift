import ProxyProtocol
import UpstreamAPI

/// What operators see.
extension Proxy {
    /// One line for the service manager.
    public var statusLine: String {
        let down = servers.filter { !$0.status.isFlowing }
        let troubles = down.prefix(3).map { "\($0.name) \($0.status.isStalled ? "stalled" : $0.status.state.rawValue)" }
        let summary = "\(servers.count - down.count) of \(servers.count) servers connected, \(clients.count) clients"
        let refusal = environment.platform.settingsRefusal.map { "; on the last good configuration: \($0.message)" }
        return summary
            + (troubles.isEmpty ? "" : " (\(troubles.joined(separator: ", "))\(down.count > 3 ? ", …" : ""))")
            + (refusal ?? "")
    }

    func status(of servers: [Server], for client: Client) -> JSONObject {
        [
            "version": .string(Product.version), "uptime": JSON((environment.now - startedAt).components.seconds),
            "clients": JSON(clients.count), "buffered": JSON(environment.delivery.ledger.total),
            "configuration": describeConfiguration(inDetail: client.isAdministrator),
            "servers": .array(servers.map { .object(describe($0)) }),
        ]
    }

    /// The details may name servers that an app is not allowed to see.
    private func describeConfiguration(inDetail: Bool) -> JSON {
        let error = environment.platform.settingsRefusal.map { refusal in
            let cause = inDetail ? refusal.message : "the file was refused, and administrators can see why"
            return ProxyError(refusal.code, "the last good configuration is in use: \(cause)")
        }
        return ["error": error?.json ?? .null, "warnings": JSON(inDetail ? settings.warnings : [])]
    }

    func describe(_ client: Client) -> JSONObject {
        [
            "client": JSON(client.id.number), "pid": JSON(client.peer.pid), "uid": JSON(client.peer.user),
            "name": JSON(client.name), "subscriptions": JSON(client.subscriptions.count),
            "backlog": JSON(client.backlog),
            "lost": JSON(client.lost), "lagging": .bool(!client.lagging.isEmpty), "since": JSON(client.connectedAt),
        ]
    }

    func describeSubscriptions(of servers: [Server], limit: Int) -> JSONObject {
        let entries = servers.flatMap(\.feeds.feeds.sortedValues).flatMap { feed -> [(feed: Feed, item: Int)] in
            (0..<max(feed.sources.count, feed.table?.items.list?.count ?? 1)).filter { !feed.givenUpItems.contains($0) }
                .map { (feed, $0) }
        }
        let busiest = entries.sorted { $0.feed.source($0.item)?.received ?? 0 > $1.feed.source($1.item)?.received ?? 0 }
        return [
            "subscriptions": .array(busiest.prefix(limit).map { .object(describe($0.item, of: $0.feed)) }),
            "total": JSON(entries.count),
        ]
    }

    private func describe(_ server: Server) -> JSONObject {
        let (status, totals) = (server.status, server.totals)
        var members: JSONObject = [
            "name": .string(server.name), "protocol": .string(server.settings.protocolName),
            "state": .string(status.state.rawValue), "detail": JSON(status.detail),
            "error": status.error?.json ?? .null,
            "retryIn": server.retryIn, "since": JSON(server.stateChangedAt), "stale": .bool(!status.isFlowing),
        ]
        let counts: [(String, Int)] = [
            ("sessions", status.state == .connected ? 1 : 0), ("subscriptions", server.subscriptionCount),
            ("upstreamSubscriptions", server.carriers.carriers.count), ("waitingSends", server.session.waitingSends),
            ("received", totals.received), ("delivered", totals.delivered), ("lost", totals.lost),
            ("connects", totals.connects),
        ]
        members = members + JSONObject(counts.map { ($0, JSON($1)) })
        members["warning"] = server.slotWarning.map(JSON.string)
        return members.followed(by: server.upstream.statusDetails)
    }

    private func describe(_ item: Int, of feed: Feed) -> JSONObject {
        let source = feed.source(item)
        let listeners = source?.bindings.map(\.listener) ?? feed.allUses.compactMap(\.demand.listener)
        let clients = listeners.compactMap { ($0 as? Subscription)?.client.id.number }.withoutRepeats.sorted()
        let isLive = feed.phase == .confirmed && feed.server.status.isFlowing
        let state: SubscriptionState = feed.phase == .unconfirmed ? .pending : isLive ? .live : .stale
        var members: JSONObject = [
            "server": .string(feed.server.name), "feed": JSON((feed.carrier?.id ?? feed.id).number),
        ]
        switch feed.request {
        case .channel(let channel): members["channel"] = .string(channel.name)
        case .table(let table):
            switch table.items {
            case .list(let names): members["item"] = .string(names[item].text)
            case .expandedByServer(let group): members["item"] = "\(group)[\(item + 1)]"
            }
        }
        members["error"] = feed.error?.json
        let age = source?.lastTime.map {
            JSON(seconds: Duration(clampingMilliseconds: environment.platform.wallTime - $0))
        }
        return members + [
            "mode": JSON(feed.table?.mode.rawValue), "state": .string(state.rawValue),
            "clients": .array(clients.map { JSON($0) }),
            "received": JSON(source?.received ?? 0), "age": age ?? .null,
            "subscribedFor": JSON(seconds: environment.now - feed.createdAt),
        ]
    }

    /// OpenMetrics.
    public var metricsText: String { metricsText(of: servers) }

    func metricsText(of servers: [Server]) -> String {
        var text = ""
        func family(_ name: String, _ type: String, _ help: String, _ samples: [(labels: String, value: Int)]) {
            text += "# TYPE rtproxy_\(name) \(type)\n# HELP rtproxy_\(name) \(help)\n"
            for sample in samples {
                text +=
                    "rtproxy_\(name)\(type == "counter" ? "_total" : "")\(sample.labels.isEmpty ? "" : "{\(sample.labels)}") \(sample.value)\n"
            }
        }
        // A server's name has no control characters, so only these two need escaping.
        func label(_ server: Server) -> String {
            "server=\"" + server.name.unicodeScalars.map { $0 == "\"" || $0 == "\\" ? "\\\($0)" : String($0) }.joined()
                + "\""
        }
        func perServer(_ name: String, _ type: String, _ help: String, _ value: (Server) -> Int) {
            family(name, type, help, servers.map { (label($0), value($0)) })
        }
        family("clients", "gauge", "Connected apps.", [("", clients.count)])
        family(
            "lagging_clients", "gauge", "Apps that are losing events.",
            [("", clients.values.count { !$0.lagging.isEmpty })])
        family(
            "buffered_bytes", "gauge", "Memory counted against totalBuffer.", [("", environment.delivery.ledger.total)])
        perServer("up", "gauge", "Whether data is flowing.") { $0.status.isFlowing ? 1 : 0 }
        let states = servers.flatMap { server in
            ConnectionState.allCases.map {
                ("\(label(server)),state=\"\($0.rawValue)\"", server.status.state == $0 ? 1 : 0)
            }
        }
        family("server_state", "gauge", "1 for the connection's current state.", states)
        perServer("subscriptions", "gauge", "Subscriptions of apps.") { $0.subscriptionCount }
        perServer("upstream_subscriptions", "gauge", "Subscriptions held at the server.") { $0.carriers.carriers.count }
        perServer("waiting_sends", "gauge", "Sends without an outcome yet.") { $0.session.waitingSends }
        perServer("connects", "counter", "Times the server became connected.") { $0.totals.connects }
        perServer("events_received", "counter", "Events from the server.") { $0.totals.received }
        perServer("events_offered", "counter", "Events meant for apps, the lost ones included.") { $0.totals.offered }
        perServer("events_lost", "counter", "Events dropped for slow apps.") { $0.totals.lost }
        return text + "# EOF\n"
    }
}

extension Server {
    fileprivate var subscriptionCount: Int { demands.values.count { $0.listener is Subscription } }
}

extension Totals {
    fileprivate var delivered: Int { max(offered - lost, 0) }
}
