import ProxyProtocol
import Sessions

/// One metric, with a sample for each set of labels.
public struct MetricFamily {
    fileprivate let text: String

    public init(_ name: String, _ type: String, _ help: String, _ samples: [(labels: String, value: Int)]) {
        let sampleName = "rtproxy_\(name)\(type == "counter" ? "_total" : "")"
        text =
            "# TYPE rtproxy_\(name) \(type)\n# HELP rtproxy_\(name) \(help)\n"
            + samples.map { "\(sampleName)\($0.labels.isEmpty ? "" : "{\($0.labels)}") \($0.value)\n" }.joined()
    }

    /// Names have no control characters, so only these two need escaping.
    public static func label(_ key: String, _ name: String) -> String {
        key + "=\"" + name.unicodeScalars.map { $0 == "\"" || $0 == "\\" ? "\\\($0)" : String($0) }.joined() + "\""
    }
}

/// The counts of some servers and of all apps, in the OpenMetrics format.
public struct Metrics {
    private let servers: [Server]
    private let report: StatusReport
    private let others: [MetricFamily]

    public init(of servers: [Server], in report: StatusReport, adding others: [MetricFamily] = []) {
        (self.servers, self.report, self.others) = (servers, report, others)
    }

    public var text: String {
        var text = ""
        func family(_ name: String, _ type: String, _ help: String, _ samples: [(labels: String, value: Int)]) {
            text += MetricFamily(name, type, help, samples).text
        }
        func label(_ server: Server) -> String { MetricFamily.label("server", server.name) }
        func perServer(_ name: String, _ type: String, _ help: String, _ value: (Server) -> Int) {
            family(name, type, help, servers.map { (label($0), value($0)) })
        }
        family("clients", "gauge", "Connected apps.", [("", report.apps.all.count)])
        family(
            "lagging_clients", "gauge", "Apps that are losing events.",
            [("", report.apps.all.values.count(where: \.queue.isLagging))])
        family(
            "buffered_bytes", "gauge", "Memory counted against totalBuffer.", [("", report.environment.ledger.buffered)]
        )
        family("memory_bytes", "gauge", "Memory counted against maxMemory.", [("", report.environment.ledger.used)])
        family("memory_limit_bytes", "gauge", "maxMemory.", [("", report.environment.limits.memory)])
        family(
            "largest_client_bytes", "gauge", "Memory of the app that holds most.",
            [("", report.apps.all.values.lazy.map(\.memory).max() ?? 0)])
        perServer("up", "gauge", "Whether data is flowing.") { $0.status.isFlowing ? 1 : 0 }
        let states = servers.flatMap { server in
            ConnectionState.allCases.map {
                ("\(label(server)),state=\"\($0.rawValue)\"", server.status.state == $0 ? 1 : 0)
            }
        }
        family("server_state", "gauge", "1 for the connection's current state.", states)
        perServer("subscriptions", "gauge", "Subscriptions of apps.") { $0.hub.subscriptionCount }
        perServer("upstream_subscriptions", "gauge", "Subscriptions held at the server.") {
            $0.hub.pool.subscriptions.count
        }
        perServer("waiting_sends", "gauge", "Sends without an outcome yet.") { $0.waitingSends }
        perServer("durable_sends", "gauge", "Durable sends without an outcome yet.") { $0.durableSends }
        perServer("connects", "counter", "Times the server became connected.") { $0.hub.totals.connects }
        perServer("events_received", "counter", "Events from the server.") { $0.hub.totals.received }
        perServer("events_offered", "counter", "Events meant for apps, the lost ones included.") {
            $0.hub.totals.offered
        }
        perServer("events_lost", "counter", "Events dropped for slow apps.") { $0.hub.totals.lost }
        return text + others.map(\.text).joined() + "# EOF\n"
    }
}
