import CSQLite
import FoundationEssentials
import Glibc

/// The folder of the journal: it keeps other daemons out, opens the file, and sets a damaged one aside.
/// Its methods block.
final class JournalFolder {
    private static let fileName = "journal.db"
    private static let damagedPrefix = fileName + ".damaged-"

    private let folder: String
    private var lock: Int32?
    private var database: Database?
    /// Whether the daemon may know of things that are in the file.
    private var hasBeenOpen = false

    init(path: String) { folder = path }

    private var path: String { folder + "/" + Self.fileName }

    /// False if another daemon has the folder. One that does not exist, or cannot be opened, is locked later.
    func claim(creating: Bool) -> Bool {
        if creating {
            try? FileManager.default.createDirectory(
                atPath: folder, withIntermediateDirectories: true, attributes: [.posixPermissions: 0o700])
        }
        guard lock == nil, case let descriptor = Glibc.open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), descriptor >= 0
        else { return true }
        guard flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK else {
            close(descriptor)
            return false
        }
        lock = descriptor
        return true
    }

    func run(_ job: DiskJob) -> DiskAnswer {
        switch job.kind {
        case .listSetAside:
            let names = (try? FileManager.default.contentsOfDirectory(atPath: folder)) ?? []
            return .success([names.filter { $0.hasPrefix(Self.damagedPrefix) }.sorted().map { [.text($0)] }])
        case .close:
            database = nil
            return .success([])
        case .read, .write:
            if let failure = findFile(creating: job.kind == .write) { return .failure(failure) }
            do {
                let database = if let database { database } else { try Database(path: path) }
                (self.database, hasBeenOpen) = (database, true)
                return .success(try database.run(job))
            } catch {
                return .failure(recover(from: error))
            }
        }
    }

    private func findFile(creating: Bool) -> DiskFailure? {
        if let database, !creating || !database.hasMoved { return nil }
        let isMissing = access(path, F_OK) != 0 && errno == ENOENT
        if database != nil || (isMissing && hasBeenOpen) {
            (database, hasBeenOpen) = (nil, false)
            return .lost("\(path) was deleted or replaced, so the journal begins again")
        }
        if isMissing, !creating { return .absent }
        guard claim(creating: true) else { return .unavailable("another rtproxyd is using \(folder)") }
        // SQLite gives its other file the mode of this one.
        let file = Glibc.open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0o600)
        guard file >= 0 else { return .unavailable("cannot write \(path): \(String(cString: strerror(errno)))") }
        fchmod(file, 0o600)
        close(file)
        return nil
    }

    private func recover(from failure: Database.Failure) -> DiskFailure {
        // Opening it again finds out what a failed write has left. That needs room, which a full disk lacks.
        defer { if failure.code != SQLITE_FULL { database = nil } }
        guard failure.isDamage else { return .unavailable("cannot use \(path): \(failure.message)") }
        let names = (time(nil)...).lazy.map { "\(self.folder)/\(Self.damagedPrefix)\($0)" }
        guard let aside = names.first(where: { access($0, F_OK) != 0 }), rename(path, aside) == 0 else {
            let cause = String(cString: strerror(errno))
            return .unavailable("\(path) is damaged (\(failure.message)), and cannot be set aside: \(cause)")
        }
        rename(path + "-wal", aside + "-wal")
        hasBeenOpen = false
        return .lost("\(path) was damaged (\(failure.message)), and is now \(aside)")
    }
}
