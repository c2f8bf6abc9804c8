import Glibc
import ProxyProtocol
import UpstreamAPI

/// The sockets on which apps arrive: the socket unit's, or else one that the daemon binds.
final class Listeners {
    private let manager: ServiceManager
    private let own: UnixListener?
    private var acceptors: [Acceptor] = []

    init(path: String, manager: ServiceManager) throws(SystemError) {
        self.manager = manager
        let kept = manager.take(.ownListener)
        if let kept, manager.listeners.isEmpty, UnixListener.isBound(kept, to: path) {
            own = UnixListener(descriptor: kept, path: path)
        } else {
            if let kept { close(kept) }
            own = manager.listeners.isEmpty ? try UnixListener.bind(to: path) : nil
        }
    }

    var description: String { own?.path ?? "the socket from systemd" }

    func start(on loop: EventLoop, log: Log, onConnection: @escaping (Int32) -> Void) {
        var nextWarning = loop.now
        let turnAway = { (connection: Int32) in
            let message = "the daemon has no file descriptors left for another connection; raise its LimitNOFILE"
            Self.refuse(connection, with: ProxyError(.limit, message))
            guard loop.now >= nextWarning else { return }
            nextWarning = loop.now + .seconds(60)
            log.write(.warning, message)
        }
        acceptors = (own.map { [$0.descriptor] } ?? manager.listeners).map {
            Acceptor($0, on: loop, onConnection: onConnection, onShortage: turnAway)
        }
    }

    /// With `keepingOpen`, apps that connect from now on wait for the next process.
    func stop(keepingOpen: Bool) {
        acceptors = []
        guard let own, !keepingOpen || !manager.store(own.descriptor, as: .ownListener) else { return }
        unlink(own.path)
        close(own.descriptor)
    }

    /// Answers the apps that wait on a socket unit. Left there, they would make systemd start the daemon in a loop.
    static func refuseWaiting(on manager: ServiceManager, with error: ProxyError) {
        for listener in manager.listeners {
            _ = fcntl(listener, F_SETFL, O_NONBLOCK)
            for _ in 0..<10_000 {
                let connection = accept(listener, nil, nil)
                guard connection >= 0 else { break }
                refuse(connection, with: error)
                close(connection)
            }
        }
    }

    private static func refuse(_ connection: Int32, with error: ProxyError) {
        let line = JSON.object(["ok": false, "error": error.json]).bytes + [0x0A]
        send(connection, line, line.count, Int32(MSG_DONTWAIT | MSG_NOSIGNAL))
    }
}
