import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// The counts of some servers and of all apps, in the OpenMetrics format.
public struct Metrics {
    private let servers: [Server]
    private let report: StatusReport
    private let others: [MetricFamily]

    public init(of servers: [Server], in report: StatusReport, adding others: [MetricFamily] = []) {
        (self.servers, self.report, self.others) = (servers, report, others)
    }

    public var text: String {
        (daemon + connections + subscriptions + events + sends + others).map(\.text).joined() + "# EOF\n"
    }

    private var daemon: [MetricFamily] {
        func gauge(_ name: String, _ help: String, _ value: Int) -> MetricFamily {
            MetricFamily(name, "gauge", help, [("", value)])
        }
        let (apps, environment) = (report.apps.all.values, report.environment)
        return [
            gauge("clients", "Connected apps.", apps.count),
            gauge("lagging_clients", "Apps that are losing events.", apps.count(where: \.queue.isLagging)),
            gauge("buffered_bytes", "Memory counted against totalBuffer.", environment.ledger.buffered),
            gauge("memory_bytes", "Memory counted against maxMemory.", environment.ledger.used),
            gauge("memory_limit_bytes", "maxMemory.", environment.limits.memory),
            gauge(
                "start_time_seconds", "When the counters began, in Unix time.",
                (environment.state.startedAt ?? 0) / 1000),
            gauge("largest_client_bytes", "Memory of the app that holds most.", apps.lazy.map(\.memory).max() ?? 0),
        ]
    }

    private var connections: [MetricFamily] {
        [
            perServer("up", "gauge", "Whether data is flowing.") { $0.status.isFlowing ? 1 : 0 },
            perServer("server_wanted", "gauge", "Whether the server should be connected now.") { $0.isWanted ? 1 : 0 },
            perServerAndKind("server_state", "gauge", "1 for the connection's current state.") { server in
                ConnectionState.allCases.map { (label("state", $0), server.status.state == $0 ? 1 : 0) }
            },
            perServer("connects", "counter", "Times the server became connected.") { $0.hub.totals.connects },
        ]
    }

    private var subscriptions: [MetricFamily] {
        [
            perServer("subscriptions", "gauge", "Subscriptions of apps.") { $0.hub.subscriptionCount },
            perServer("stale_subscriptions", "gauge", "Subscriptions that were last told that they are stale.") {
                $0.hub.demands.count { ($0.listener as? Subscription)?.announced?.state == .stale }
            },
            perServer("failed_subscriptions", "counter", "Subscriptions that have ended with an error.") {
                $0.hub.tally.failedSubscriptions
            },
            perServer("upstream_subscriptions", "gauge", "Subscriptions held at the server.") {
                $0.hub.pool.subscriptions.count
            },
        ]
    }

    private var events: [MetricFamily] {
        let latencies = servers.map {
            let state = $0.hub.deliveries.state
            return MetricFamily.Histogram(labels: label($0), counts: state.counts, sum: state.totalSeconds)
        }
        return [
            perServer("events_received", "counter", "Events from the server.") { $0.hub.totals.received },
            perServer("events_offered", "counter", "Events meant for apps, the lost ones included.") {
                $0.hub.totals.offered
            },
            perServer("events_lost", "counter", "Events dropped for slow apps.") { $0.hub.totals.lost },
            perServerAndKind("gaps", "counter", "Times that events went missing.") { server in
                GapReason.allCases.map { (label("reason", $0), server.hub.tally.gaps($0)) }
            },
            perServer("last_event_age_seconds", "gauge", "Time since the server's last event.") {
                Double((report.environment.now - $0.hub.deliveries.state.lastEventAt).milliseconds) / 1000
            },
            MetricFamily(
                "delivery_latency_seconds", "Time from reading an event to writing it to apps.",
                bounds: DeliveryMeter.bounds, latencies),
        ]
    }

    private var sends: [MetricFamily] {
        [
            perServer("waiting_sends", "gauge", "Sends without an outcome yet.") { $0.waitingSends },
            perServer("durable_sends", "gauge", "Durable sends without an outcome yet.") { $0.durableSends },
            perServerAndKind("sends", "counter", "Sends by their outcome.") { server in
                [false, true].flatMap { isDurable in
                    SendOutcome.allCases.map {
                        let labels = label("outcome", $0) + "," + MetricFamily.label("durable", isDurable.description)
                        return (labels, server.hub.tally.sends($0, durable: isDurable))
                    }
                }
            },
        ]
    }

    private func label(_ server: Server) -> String { MetricFamily.label("server", server.name) }

    private func label(_ key: String, _ kind: some RawRepresentable<String>) -> String {
        MetricFamily.label(key, kind.rawValue)
    }

    private func perServer(_ name: String, _ type: String, _ help: String, _ value: (Server) -> some Numeric)
        -> MetricFamily
    {
        MetricFamily(name, type, help, servers.map { (label($0), value($0)) })
    }

    private func perServerAndKind(
        _ name: String, _ type: String, _ help: String, _ samples: (Server) -> [(labels: String, value: Int)]
    ) -> MetricFamily {
        MetricFamily(
            name, type, help,
            servers.flatMap { server in samples(server).map { (label(server) + "," + $0.labels, $0.value) } })
    }
}
