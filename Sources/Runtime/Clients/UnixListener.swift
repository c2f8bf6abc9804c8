import CShims
import CSystemd
import Glibc

/// A socket for apps that the daemon binds itself.
struct UnixListener {
    static let longestPath = 107

    let descriptor: Int32
    let path: String

    /// Replaces a leftover socket file, and nothing else.
    static func bind(to path: String, with permissions: SocketPermissions) throws(SystemError) -> UnixListener {
        let action = "listen on \(path)"
        guard (1...longestPath).contains(path.utf8.count) else {
            throw SystemError("cannot \(action): a socket's path must have 1 to \(longestPath) bytes")
        }
        // Two daemons that start at once could each take the other's new socket for a leftover.
        let folder = open(Self.folder(of: path), O_RDONLY | O_CLOEXEC)
        defer { close(folder) }
        for _ in 0..<100 where flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK { usleep(10_000) }

        try removeLeftover(at: path)
        let descriptor = makeSocket()
        let previousMask = umask(~permissions.mode & 0o777)
        defer { umask(previousMask) }
        guard withAddress(path, { Glibc.bind(descriptor, $0, $1) }) == 0 else {
            let reason = SystemError.describe(errno)
            throw SystemError("cannot \(action): \(reason); choose another place with --socket")
        }
        do throws(SystemError) {
            // Nobody can connect before `listen`, so the group that the file is made with never has access.
            try permissions.setGroup(of: path)
            guard listen(descriptor, .max) == 0 else { throw SystemError(cannot: action) }
        } catch {
            unlink(path)
            throw error
        }
        return UnixListener(descriptor: descriptor, path: path)
    }

    static func folder(of path: String) -> String { path.lastIndex(of: "/").map { String(path[...$0]) } ?? "." }

    static func isBound(_ descriptor: Int32, to path: String) -> Bool {
        sd_is_socket_unix(descriptor, rt_socket_stream, 1, path, 0) > 0 && access(path, F_OK) == 0
    }

    private static func removeLeftover(at path: String) throws(SystemError) {
        var status = stat()
        guard lstat(path, &status) == 0 else { return }
        guard status.st_mode & S_IFMT == S_IFSOCK else {
            throw SystemError("cannot listen on \(path): it exists and is not a socket; choose another with --socket")
        }
        let probe = makeSocket()
        defer { close(probe) }
        let code = withAddress(path) { connect(probe, $0, $1) } == 0 ? 0 : errno
        guard code != 0, code != EAGAIN else {
            throw SystemError("\(path) is in use: another daemon is already running; stop it, or use --socket")
        }
        guard code == ECONNREFUSED else { throw SystemError(cannot: "tell whether \(path) is in use", code: code) }
        guard unlink(path) == 0 else { throw SystemError(cannot: "replace the leftover \(path)") }
    }

    private static func makeSocket() -> Int32 {
        socket(AF_UNIX, rt_socket_stream | rt_socket_nonblocking | rt_socket_close_on_exec, 0)
    }

    static func withAddress(_ path: String, _ body: (UnsafePointer<sockaddr>, socklen_t) -> Int32) -> Int32 {
        var address = sockaddr_un()
        address.sun_family = sa_family_t(AF_UNIX)
        withUnsafeMutableBytes(of: &address.sun_path) { $0.copyBytes(from: path.utf8) }
        return withUnsafeBytes(of: address) {
            body($0.baseAddress!.assumingMemoryBound(to: sockaddr.self), socklen_t($0.count))
        }
    }
}
