import CShims
import FrontDoor
import Glibc
import ProxyProtocol
import Sessions
import UpstreamAPI

/// One listening address, and the connections on it that have yet to get their answer. Anybody can open those, so they
/// are few and short.
final class HTTPServer {
    enum Purpose {
        case frontDoor, metrics

        var keyPath: [String] { self == .metrics ? ["metricsListen"] : ["http", "listen"] }
        var storedAs: ServiceManager.Stored { self == .metrics ? .metricsListener : .httpListener }

        func action(at address: ListenAddress) -> String {
            self == .metrics ? "serve metrics on \(address) (metricsListen)" : "listen on \(address) ([http] listen)"
        }
    }

    private static let mostWaiting = 256
    private static let patience = Duration.seconds(10)
    /// When all places are taken, a connection that is this old gives way to a new one.
    private static let leastPatience = Duration.seconds(1)
    /// Each may cost a TLS handshake, for which the apps wait.
    private static let connectionsPerTurn = 8

    private let purpose: Purpose
    private let loop: EventLoop
    private let manager: ServiceManager
    private let clients: ClientSockets
    private let answer: (WebRequest) -> WebAnswer
    private var listener: (address: ListenAddress, descriptor: Int32)?
    private var acceptor: Acceptor?
    private var engine: HTTPEngine?
    /// The oldest first.
    private var waiting: [(descriptor: Int32, since: Instant)] = []
    private lazy var sweep = Timer(on: loop) { [unowned self] in dropOverdue() }

    init(
        for purpose: Purpose, on loop: EventLoop, manager: ServiceManager, clients: ClientSockets,
        answer: @escaping (WebRequest) -> WebAnswer
    ) {
        (self.purpose, self.loop, self.manager, self.clients, self.answer) = (purpose, loop, manager, clients, answer)
        guard let kept = manager.take(purpose.storedAs) else { return }
        if let address = ListenAddress(of: kept) { listener = (address, kept) } else { close(kept) }
    }

    var address: ListenAddress? { listener?.address }
    var isIdle: Bool { waiting.isEmpty }

    /// Nil stops serving. After an error it serves as before. Connections that are open keep their certificate.
    func serve(at text: String?, tls: HTTPSettings.TLS? = nil) throws(ProxyError) {
        guard let text else { return stop(keepingOpen: false) }
        let (address, previous) = (try ListenAddress(text, at: purpose.keyPath), engine == nil ? nil : self.address)
        let new = if let engine, engine.tls == tls { engine } else { try makeEngine(tls: tls) }
        do {
            try listen(at: address)
        } catch {
            if let previous { try? listen(at: previous) }
            throw ProxyError(.badRequest, error.description)
        }
        engine = new
    }

    /// With `keepingOpen`, clients that connect from now on wait for the next process.
    func stop(keepingOpen: Bool) {
        acceptor = nil
        guard let descriptor = listener.take()?.descriptor else { return }
        if keepingOpen { _ = manager.store(descriptor, as: purpose.storedAs) }
        close(descriptor)
    }

    private func listen(at address: ListenAddress) throws(SystemError) {
        if address != self.address {
            // The new address may overlap the old one.
            stop(keepingOpen: false)
            listener = (address, try address.listen(to: purpose.action(at: address)))
        }
        guard acceptor == nil, let listener else { return }
        let limits = Acceptor.Limits(
            perTurn: Self.connectionsPerTurn, isForHTTP: purpose == .frontDoor,
            hasRoom: { [unowned self] in hasRoom() })
        acceptor = Acceptor(listener.descriptor, on: loop, limits: limits) { [unowned self] in add($0) }
    }

    private func makeEngine(tls: HTTPSettings.TLS?) throws(ProxyError) -> HTTPEngine {
        let engine = try HTTPEngine(tls: tls, on: loop, clients: clients, answer: answer)
        engine.onDone = { [weak self] descriptor in self?.waiting.removeAll { $0.descriptor == descriptor } }
        return engine
    }

    private func hasRoom() -> Bool {
        engine?.isResting != true
            && (waiting.count < Self.mostWaiting || loop.now - waiting[0].since >= Self.leastPatience)
    }

    private func add(_ descriptor: Int32) {
        if waiting.count >= Self.mostWaiting { dropOldest() }
        guard engine?.add(descriptor) == true else { return }
        waiting.append((descriptor, loop.now))
        if sweep.deadline == nil { sweep.start(after: Self.patience) }
    }

    private func dropOverdue() {
        while let oldest = waiting.first, loop.now - oldest.since >= Self.patience { dropOldest() }
        sweep.deadline = waiting.first.map { $0.since + Self.patience }
    }

    /// The engine notices, and closes it.
    private func dropOldest() { shutdown(waiting.removeFirst().descriptor, rt_shut_both) }
}
