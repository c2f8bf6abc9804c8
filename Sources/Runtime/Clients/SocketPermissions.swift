import Glibc
import ProxyProtocol
import Sessions

/// `socketMode` and `socketGroup`, as this process can give them to a socket file.
struct SocketPermissions {
    let mode: mode_t
    /// Nil stands for the group `rtproxy`, as with the socket unit, if there is one and the daemon may use it.
    private let group: (name: String, id: gid_t)?

    init(_ access: SocketAccess) throws(SystemError) {
        mode = access.mode
        guard let name = access.group else {
            group = nil
            return
        }
        guard let id = Self.groupID(named: name) else {
            throw SystemError("\"socketGroup\" names \(name.quoted), and there is no such group")
        }
        group = (name, id)
    }

    static func groupID(named name: String) -> gid_t? {
        // To chown, the largest number means no change.
        (gid_t(name) ?? getgrnam(name)?.pointee.gr_gid).flatMap { $0 == .max ? nil : $0 }
    }

    func checkMembership() throws(SystemError) {
        guard let group, geteuid() != 0, getegid() != group.id else { return }
        var own = [gid_t](repeating: .max, count: Int(max(getgroups(0, nil), 0)))
        getgroups(Int32(own.count), &own)
        guard own.contains(group.id) else {
            throw SystemError("\"socketGroup\" names \(group.name.quoted), of which the daemon is not a member")
        }
    }

    /// For a socket that is not listening yet. Returns whether its group was set.
    @discardableResult func setGroup(of path: String) throws(SystemError) -> Bool {
        guard let group else { return Self.groupID(named: "rtproxy").map { lchown(path, .max, $0) == 0 } ?? false }
        guard lchown(path, .max, group.id) == 0 else {
            let code = errno
            try checkMembership()
            throw SystemError(cannot: "give \(path) to the group \(group.name.quoted)", code: code)
        }
        return true
    }

    /// Changes a socket that is listening, or leaves it as it was.
    func apply(to path: String) throws(SystemError) {
        var before = stat()
        guard lstat(path, &before) == 0 else { throw SystemError(cannot: "find \(path)") }
        // Neither the old group may get the new mode, nor the new group the old one.
        try Self.setMode(of: path, to: before.st_mode & mode)
        do {
            if try !setGroup(of: path) { lchown(path, .max, Self.groupOfNewFile(at: path)) }
        } catch {
            try Self.setMode(of: path, to: before.st_mode & 0o777)
            throw error
        }
        try Self.setMode(of: path, to: mode)
    }

    private static func groupOfNewFile(at path: String) -> gid_t {
        var folder = stat()
        return stat(UnixListener.folder(of: path), &folder) == 0 && folder.st_mode & S_ISGID != 0
            ? folder.st_gid : getegid()
    }

    private static func setMode(of path: String, to mode: mode_t) throws(SystemError) {
        guard fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW) == 0 else {
            throw SystemError(cannot: "set the mode of \(path)")
        }
    }
}
