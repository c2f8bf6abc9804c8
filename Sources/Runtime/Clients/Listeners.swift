import Glibc
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The sockets on which apps arrive: the socket unit's, or else one that the daemon binds.
final class Listeners {
    private let manager: ServiceManager
    private let own: UnixListener?
    private var acceptors: [Acceptor] = []
    private let log: Log
    private var access: SocketAccess

    init(settings: ProxySettings, manager: ServiceManager, log: Log) throws(SystemError) {
        (self.manager, self.log, access) = (manager, log, settings.socketAccess)
        let path = settings.socket
        let kept = manager.take(.ownListener)
        if let kept, manager.listeners.isEmpty, UnixListener.isBound(kept, to: path) {
            own = UnixListener(descriptor: kept, path: path)
            if let fault = applyAccess() { log.write(.error, fault) }
        } else {
            if let kept { close(kept) }
            own = manager.listeners.isEmpty ? try UnixListener.bind(to: path, with: SocketPermissions(access)) : nil
        }
        if own == nil, let advice = applyAccess() { log.write(.warning, advice) }
    }

    /// Call it before `change`, and before any other part of a reload has taken effect.
    func check(_ new: SocketAccess) throws(ProxyError) {
        guard own != nil, new != access else { return }
        do {
            try SocketPermissions(new).checkMembership()
        } catch {
            throw ProxyError(.badRequest, error.description)
        }
    }

    /// Apps that are connected stay. A mode that was set from outside holds until the settings change.
    /// Returns why they were not applied, if they were not.
    func change(to new: SocketAccess) -> String? {
        exchange(&access, with: new) != new || own == nil ? applyAccess() : nil
    }

    private func applyAccess() -> String? {
        let keys = "\"socketMode\" and \"socketGroup\""
        guard let own else {
            let advice = "set SocketMode= and SocketGroup= in the socket units instead"
            return access == SocketAccess() ? nil : "\(keys) do not apply to sockets from systemd; \(advice)"
        }
        do {
            try SocketPermissions(access).apply(to: own.path)
            return nil
        } catch {
            return "\(keys) could not be set: \(error)"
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
