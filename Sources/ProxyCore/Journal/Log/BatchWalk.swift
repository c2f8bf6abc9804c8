import JournalStore
import ProxyProtocol
import UpstreamAPI

/// Gives a stream's batches in order from the start of some segment on: from the disk, and the newest from memory.
final class BatchWalk {
    /// What the first segment must be early enough for.
    enum Goal {
        case oldest
        case after(Position)
        case time(Int)
        /// The event with that number among the ordinary cursors of an epoch.
        case source(epoch: String, number: Int)
    }

    enum Step {
        /// The batches that follow begin with a whole state. Events before it that were wanted may be `missing`.
        case segment(Mark, missing: GapReason?)
        case batch(Batch)
        /// `onReady` is due.
        case reading
        case failed(ProxyError)
        /// Ask again when the stream has changed.
        case nothingYet
    }

    private enum Phase {
        case seeking(Goal)
        /// For the first segment after the last batch that was given.
        case skipping(GapReason)
        case found(Mark, missing: GapReason?)
        case following
    }

    private static let readSize = 256 << 10

    var onReady: () -> Void = {}
    private let stream: StoredStream
    private let disk: Disk
    private let takesUnwritten: Bool
    private var phase: Phase
    private var serial = 0
    private var rows = Deque<[SQLValue]>()
    private var isReading = false
    private var failure: ProxyError?
    /// How much was on disk when a search found no segment.
    private var searchedUpTo: Int?

    init(in stream: StoredStream, to goal: Goal, takesUnwritten: Bool, disk: Disk) {
        (self.stream, phase, self.takesUnwritten, self.disk) = (stream, .seeking(goal), takesUnwritten, disk)
    }

    var footprint: Int { rows.isEmpty && !isReading ? 0 : 2 * Self.readSize }

    /// Whether it has given all that there is.
    var isAtEnd: Bool {
        if case .following = phase { serial >= stream.end.serial } else { stream.writer == nil && searchedUpTo != nil }
    }

    /// Whether the rest cannot be read, and no later segment is there yet.
    var isStuckAtDamage: Bool { searchedUpTo != nil && stream.committed.serial > 0 }

    func next() -> Step {
        if let failure = failure.take() { return .failed(failure) }
        switch phase {
        case .following: return follow()
        case .found(let start, let missing):
            (phase, serial, rows, searchedUpTo) = (.following, start.serial, Deque(), nil)
            return .segment(start, missing: missing)
        case _ where isReading: return .reading
        case _ where searchedUpTo == stream.committed.serial: return .nothingYet
        case .seeking(let goal): seek(goal)
        case .skipping(let reason): search([firstSegment(from: serial + 1)]) { _, _ in reason }
        }
        return .reading
    }

    private func follow() -> Step {
        if let row = rows.popFirst() {
            guard let batch = Batch(row), batch.end.serial == serial + 1 else { return skip() }
            serial += 1
            // The disk works ahead while these are sent.
            if rows.count == 2, let last = rows.last?.first?.int, stream.writer?.batch(last + 1) == nil {
                read(after: last)
            }
            return .batch(batch)
        }
        guard serial < (takesUnwritten ? stream.end : stream.committed).serial else { return .nothingYet }
        guard !isReading else { return .reading }
        if let batch = stream.writer?.batch(serial + 1) {
            serial += 1
            return .batch(batch)
        }
        read(after: serial)
        return .reading
    }

    /// The next batch is gone, or damaged.
    private func skip() -> Step {
        let hasExpired = serial < stream.oldest.start.serial
        if !hasExpired { stream.writer?.noteDamage(after: serial) }
        (phase, rows) = (.skipping(hasExpired ? .expired : .disk), Deque())
        return next()
    }

    private func read(after last: Int) {
        guard !isReading, last < stream.committed.serial else { return }
        var statement = Statement(
            """
            SELECT serial, run, number, time, offset, count, is_state, checksum, records FROM batches
            WHERE stream = ? AND serial > ? AND serial <= ? ORDER BY serial
            """, [.int(stream.id), .int(last), .int(stream.committed.serial)])
        statement.byteLimit = Self.readSize
        ask([statement]) { [self] results in
            guard case .following = phase else { return }
            // A row that is no batch stands for those that should be there.
            for row in results[0].isEmpty ? [[]] : results[0] { rows.append(row) }
        }
    }

    private func seek(_ goal: Goal) {
        let (id, oldest) = (SQLValue.int(stream.id), firstSegment(from: 0))
        switch goal {
        case .oldest: search([oldest]) { _, _ in nil }
        case .after(let position):
            let latest = Statement(
                """
                SELECT serial, run, number, time, offset FROM segments WHERE stream = ? AND (run, number) <= (?, ?)
                ORDER BY run DESC, number DESC, serial DESC LIMIT 1
                """, [id, .int(position.run), .int(position.number)])
            search([latest, oldest]) { _, isLate in isLate ? .expired : nil }
        case .time(let time):
            let latest = Statement(
                """
                SELECT serial, run, number, time, offset FROM segments WHERE stream = ? AND time < ?
                ORDER BY time DESC, serial DESC LIMIT 1
                """, [id, .int(time)])
            search([latest, oldest]) { start, isLate in isLate && start.position.number > 0 ? .expired : nil }
        case .source(let epoch, let number):
            let latest = Statement(
                """
                SELECT serial, run, number, time, offset FROM segments WHERE stream = ? AND epoch = ? AND source <= ?
                ORDER BY source DESC, serial DESC LIMIT 1
                """, [id, .text(epoch), .int(number)])
            search([latest, oldest]) { _, isLate in isLate ? .expired : nil }
        }
    }

    private func firstSegment(from serial: Int) -> Statement {
        Statement(
            "SELECT serial, run, number, time, offset FROM segments WHERE stream = ? AND serial >= ? ORDER BY serial LIMIT 1",
            [.int(stream.id), .int(serial)])
    }

    /// Takes the first segment that any of the statements finds. It `isLate` if that was not the first statement.
    private func search(_ statements: [Statement], missing: @escaping (Mark, _ isLate: Bool) -> GapReason?) {
        let onDisk = stream.committed.serial
        ask(statements) { [self] results in
            guard let start = results.joined().first.flatMap({ Mark($0[...]) }) else {
                searchedUpTo = onDisk
                return
            }
            phase = .found(start, missing: missing(start, results[0].isEmpty))
        }
    }

    private func ask(_ statements: [Statement], then use: @escaping ([SQLRows]) -> Void) {
        isReading = true
        disk.read(statements) { [self] answer in
            isReading = false
            switch answer {
            case .success(let results): use(results)
            case .failure(let error): failure = error
            }
            onReady()
        }
    }
}
