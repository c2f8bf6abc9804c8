import FrontDoor
import ProxyCore
import ProxyProtocol
import Sessions

/// The two addresses on which the daemon may speak HTTP: `[http]` and `metricsListen`.
final class WebServers {
    /// For requests that are on their way at a stop.
    private static let timeToFinish = Duration.milliseconds(250)

    private let door: HTTPServer
    private let metrics: HTTPServer
    private let patience: Timer
    private(set) var hasStopped = false

    init(on loop: EventLoop, manager: ServiceManager, clients: ClientSockets, daemon: @escaping () -> Daemon) {
        door = HTTPServer(for: .frontDoor, on: loop, manager: manager, clients: clients) { daemon().answer($0) }
        metrics = HTTPServer(for: .metrics, on: loop, manager: manager, clients: clients) { request in
            .reply(MetricsSite.answer(request) { daemon().metricsText })
        }
        patience = Timer(on: loop) {}
    }

    /// After `stop`.
    var isAtRest: Bool { (door.isIdle && metrics.isIdle) || patience.deadline == nil }

    func start(with settings: ProxySettings, log: Log) {
        for serve in [serveMetrics, serveDoor] {
            do {
                try serve(settings)
            } catch {
                log.write(.error, "\(error); the feeds run without it, and a reload tries again")
            }
        }
        guard let address = door.address else { return }
        log.write(.info, "the status page is at http\(settings.http?.tls == nil ? "" : "s")://\(address)/")
    }

    /// After an error both serve as before.
    func apply(_ settings: ProxySettings, over old: ProxySettings) throws(ProxyError) {
        try serveMetrics(settings)
        do {
            try serveDoor(settings)
        } catch {
            try? serveMetrics(old)
            throw error
        }
    }

    func stop(keepingOpen: Bool) {
        for server in [door, metrics] { server.stop(keepingOpen: keepingOpen) }
        hasStopped = true
        patience.start(after: Self.timeToFinish)
    }

    private func serveMetrics(_ settings: ProxySettings) throws(ProxyError) {
        try metrics.serve(at: settings.metricsListen)
    }

    private func serveDoor(_ settings: ProxySettings) throws(ProxyError) {
        try door.serve(at: settings.http?.listen, tls: settings.http?.tls)
    }
}
