import Glibc
import UpstreamAPI

/// Keeps libcurl from sending a request on a kept connection that is of no more use.
///
/// libcurl does not watch idle connections, and version 7.88 takes a server's TLS farewell for a sign of life. A request
/// sent there would be lost, since `HTTPLink` lets none be repeated. Only libcurl may close these sockets, so one is
/// retired by making it read as ended.
final class IdleConnections {
    private struct Kept {
        let authority: String
        let usableUntil: Instant?
    }

    /// Longer than any useful interval between heartbeats. TCP's keepalive finds a peer that has vanished meanwhile.
    static let longestIdleSeconds = 3600

    private let loop: EventLoop
    /// Includes the sockets that are in use again, which the loop is then watching.
    private var kept: [Int32: Kept] = [:]

    init(loop: EventLoop) { self.loop = loop }

    /// `limit` is how long the server has said that it keeps an idle connection.
    func keep(_ socket: Int32, to authority: String, for limit: Duration?) {
        guard socket >= 0 else { return }
        // The margin keeps a request from crossing the server's close.
        let usableUntil = limit.map { loop.now + max($0 - .seconds(1), $0 / 2) }
        kept[socket] = Kept(authority: authority, usableUntil: usableUntil)
    }

    func close(_ socket: Int32) -> Int32 {
        kept[socket] = nil
        return Glibc.close(socket)
    }

    /// Call it just before libcurl may choose a connection. Whatever an idle server says is its farewell.
    func retireEnded() {
        retire { socket, entry in
            var query = pollfd(fd: socket, events: Int16(POLLIN), revents: 0)
            return entry.usableUntil.map { $0 <= loop.now } == true || poll(&query, 1, 0) > 0
        }
    }

    /// When one connection has died, its idle fellows have probably died too, and each would cost a retry its timeout.
    func retire(to authority: String) { retire { $1.authority == authority } }

    func retireAll() { retire { _, _ in true } }

    private func retire(where isUseless: (Int32, Kept) -> Bool) {
        for (socket, entry) in kept where !loop.isWatching(socket) && isUseless(socket, entry) {
            kept[socket] = nil
            shutdown(socket, Int32(SHUT_RDWR))
            while recv(socket, nil, 1 << 20, Int32(MSG_DONTWAIT | MSG_TRUNC)) > 0 {}
        }
    }
}

extension HTTPResponseHead {
    /// From `Keep-Alive: timeout=5, max=100`.
    var idleLimit: Duration? {
        let parameters = values(of: "Keep-Alive").flatMap { $0.lowercased().filter { $0 != " " }.split(separator: ",") }
        let seconds = parameters.first { $0.hasPrefix("timeout=") }.flatMap { UInt16($0.trimmingPrefix("timeout=")) }
        return seconds.map { .seconds($0) }
    }
}
