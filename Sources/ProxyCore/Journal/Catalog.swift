import CoreSupport
import JournalStore
import ProxyProtocol
import UpstreamAPI

/// The streams that the journal holds, by name.
final class Catalog {
    private(set) var all: [StoredStream] = []
    private(set) var hasUnreadableStream = false
    private var lastID = 0
    private let disk: Disk
    private let eraser: Eraser
    private let environment: Environment

    init(disk: Disk, environment: Environment) {
        (self.disk, self.environment, eraser) = (disk, environment, Eraser(disk: disk, environment: environment))
    }

    subscript(name: String) -> StoredStream? { all.first { ExactString($0.name) == ExactString(name) } }

    /// From the rows of `StoredStream.listing`.
    func load(_ rows: SQLRows) {
        for row in rows {
            guard let id = row[0].int else { continue }
            lastID = max(lastID, id)
            if let stream = StoredStream(row) {
                insert(stream)
            } else if row[1] == .null {
                eraser.erase(id)
            } else {
                environment.log(
                    .error, .actions, "the journal's stream \((row[1].text ?? "").quoted) is damaged, and left alone")
                hasUnreadableStream = true
            }
        }
    }

    /// Its writer stores it.
    func add(_ name: String, layout: StreamLayout) -> StoredStream {
        lastID += 1
        let stream = StoredStream(id: lastID, name: name, random: environment.clock.random(), layout: layout)
        insert(stream)
        return stream
    }

    func purge(_ stream: StoredStream, then answer: @escaping (ProxyError?) -> Void) {
        disk.write([Statement("UPDATE streams SET name = NULL WHERE id = ?", [.int(stream.id)])]) { [self] error in
            if error == nil, all.contains(where: { $0 === stream }) {
                all.removeAll { $0 === stream }
                stream.writer.take()?.abandon()
                eraser.erase(stream.id)
            }
            answer(error)
        }
    }

    func forgetAll() {
        for stream in exchange(&all, with: []) { stream.writer.take()?.abandon() }
        eraser.forgetAll()
    }

    /// The newest stream of a name has that name. No configured one has a tilde.
    private func insert(_ stream: StoredStream) {
        if let older = self[stream.name] { older.name += "~\(older.id)" }
        all.append(stream)
    }
}
