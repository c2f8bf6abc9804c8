import CoreSupport
import JournalStore

/// Deletes purged streams a little at a time, so that the others' commits need not wait, and shrinks the file.
final class Eraser {
    private static let retryDelay = Duration.seconds(5)

    private let disk: Disk
    private let environment: Environment
    private var ids: [Int] = []

    init(disk: Disk, environment: Environment) { (self.disk, self.environment) = (disk, environment) }

    func erase(_ id: Int) {
        ids.append(id)
        if ids.count == 1 { step() }
    }

    /// The journal is gone, and its numbers will be used again.
    func forgetAll() { ids = [] }

    private func step() {
        guard let id = ids.first else { return }
        let stream = [SQLValue.int(id)]
        disk.write([
            Statement(
                "DELETE FROM batches WHERE rowid IN (SELECT rowid FROM batches WHERE stream = ? LIMIT 256)", stream),
            Statement("PRAGMA incremental_vacuum(4096)"),
        ]) { [self] error in
            guard error == nil else { return retry() }
            disk.read([Statement("SELECT 1 FROM batches WHERE stream = ? LIMIT 1", stream)]) { [self] answer in
                guard let rest = try? answer.get().first else { return retry() }
                if rest.isEmpty { finish(id) } else { step() }
            }
        }
    }

    private func finish(_ id: Int) {
        disk.write([
            Statement("DELETE FROM segments WHERE stream = ?", [.int(id)]),
            Statement("DELETE FROM streams WHERE id = ?", [.int(id)]),
        ]) { [self] error in
            guard error == nil else { return retry() }
            ids.removeAll { $0 == id }
            disk.read([Statement("PRAGMA wal_checkpoint(TRUNCATE)")]) { _ in }
            step()
        }
    }

    private func retry() { environment.after(Self.retryDelay, step) }
}
