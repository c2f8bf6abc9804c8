import CShims
import Glibc

/// Takes connections from a listening socket, but never the descriptors that the upstream links will need.
final class Acceptor {
    struct Limits {
        var perTurn = 256
        var isForHTTP = false
        /// While it is false, connections wait in the kernel.
        var hasRoom: () -> Bool = { true }
    }

    private let limits: Limits
    private let listener: Int32
    private let loop: EventLoop
    private let onConnection: (Int32) -> Void
    private let onShortage: (Int32) -> Void
    /// Given up for a moment when there is no other, since a connection must be accepted to be turned away.
    private var spare = Acceptor.openSpare()
    private lazy var pause = Timer(on: loop) { [unowned self] in loop.setInterest(of: listener, to: .readable) }

    /// `onShortage` may write a last word to a connection that is about to be closed.
    init(
        _ listener: Int32, on loop: EventLoop, limits: Limits = Limits(), onConnection: @escaping (Int32) -> Void,
        onShortage: @escaping (Int32) -> Void = { _ in }
    ) {
        self.listener = listener
        self.loop = loop
        self.limits = limits
        self.onConnection = onConnection
        self.onShortage = onShortage
        _ = fcntl(listener, F_SETFL, O_NONBLOCK)
        loop.watch(listener, for: .readable) { [unowned self] _ in acceptWaiting() }
    }

    deinit {
        loop.unwatch(listener)
        close(spare)
    }

    static func raiseDescriptorLimit() {
        var limit = descriptorLimit
        limit.rlim_cur = min(limit.rlim_max, max(limit.rlim_cur, 1 << 20))
        setrlimit(__rlimit_resource_t(RLIMIT_NOFILE.rawValue), &limit)
    }

    /// A third of all descriptors stays for local apps and the servers.
    static var ceilingForHTTP: rlim_t { descriptorLimit.rlim_cur / 3 * 2 }

    private static var descriptorLimit: rlimit {
        var limit = rlimit()
        getrlimit(__rlimit_resource_t(RLIMIT_NOFILE.rawValue), &limit)
        return limit
    }

    private static func openSpare() -> Int32 { open("/dev/null", O_RDONLY | O_CLOEXEC) }

    private func acceptWaiting() {
        // The kernel gives out the lowest free number, so a high one shows that few are left.
        let limit = Self.descriptorLimit.rlim_cur
        let ceiling = limits.isForHTTP ? Self.ceilingForHTTP : limit - min(limit / 8, 256)
        for _ in 0..<limits.perTurn {
            guard limits.hasRoom() else { return rest(for: .milliseconds(5)) }
            let connection = rt_accept(listener)
            if connection >= 0 {
                connection < ceiling ? onConnection(connection) : turnAway(connection)
            } else if errno == EAGAIN {
                return
            } else if errno != ECONNABORTED, !turnAwayWithSpare() {
                return rest(for: .milliseconds(200))
            }
        }
    }

    private func rest(for time: Duration) {
        loop.setInterest(of: listener, to: [])
        pause.start(after: time)
    }

    private func turnAwayWithSpare() -> Bool {
        close(spare)
        defer { spare = Self.openSpare() }
        let connection = rt_accept(listener)
        if connection >= 0 { turnAway(connection) }
        return connection >= 0
    }

    private func turnAway(_ connection: Int32) {
        onShortage(connection)
        close(connection)
    }
}
