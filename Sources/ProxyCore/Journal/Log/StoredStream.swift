import Codecs
import JournalStore
import ProxyProtocol
import Sharing

/// One stream in the journal, whether or not it is still being recorded.
public final class StoredStream {
    private struct Waiter {
        weak var walk: EventWalk?
    }

    private static let cursorPrefix = "j-"

    static let listing = Statement(
        """
        SELECT streams.id, name, identity, streams.run, layout,
            segments.serial, segments.run, segments.number, segments.time, segments.offset, started,
            batches.serial, batches.run, batches.number, batches.time, batches.offset
        FROM streams
        LEFT JOIN segments ON segments.stream = id
            AND segments.serial = (SELECT min(serial) FROM segments WHERE stream = id)
        LEFT JOIN batches ON batches.stream = id
            AND batches.serial = (SELECT max(serial) FROM batches WHERE stream = id)
        ORDER BY id
        """)

    let id: Int
    public internal(set) var name: String
    /// Tells its cursors from those of an earlier stream of the same name.
    let identity: String
    var layout: StreamLayout
    var run = 0
    var oldest = Segment()
    /// A deletion has failed, so the file may still have segments before `oldest`.
    var hasLeftovers = false
    /// The end of what is on disk.
    var committed = Mark()
    var writer: StreamWriter?
    /// Those that wait for the stream to grow, or for its trouble to change.
    private var waiting: [Waiter] = []

    init(id: Int, name: String, random: UInt64, layout: StreamLayout) {
        (self.id, self.name, self.layout) = (id, name, layout)
        identity = Self.cursorPrefix + String(random >> 24 + UInt64(id), radix: 36)
    }

    /// From a row of `listing`.
    init?(_ row: [SQLValue]) {
        guard let id = row[0].int, let name = row[1].text, let identity = row[2].text, let run = row[3].int,
            let layout = row[4].text.flatMap({ try? Saving.load(StreamLayout.self, from: $0.utf8) })
        else { return nil }
        (self.id, self.name, self.identity, self.run, self.layout) = (id, name, identity, run, layout)
        (oldest, committed) = (Segment(row[5...]) ?? Segment(), Mark(row[11...]) ?? Mark())
    }

    /// The end of all that has been recorded.
    var end: Mark { writer?.end ?? committed }

    /// Whether its oldest event is the gap that stands for a damaged journal.
    var beginsWithLoss: Bool { layout.followsLoss && oldest.start.serial == 0 }

    var size: Int { committed.offset - oldest.start.offset }

    /// It leaves the name alone, since a purge may have just taken that away.
    var insertion: Statement {
        Statement(
            "INSERT INTO streams VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET run = ?4, layout = ?5",
            [
                .int(id), .text(name), .text(identity), .int(run),
                .text(String(decoding: Saving.bytes(of: layout), as: UTF8.self)),
            ])
    }

    static func isOfSomeStream(_ cursor: Cursor) -> Bool { cursor.epoch.hasPrefix(cursorPrefix) }

    func cursor(at position: Position) -> Cursor {
        Cursor(epoch: identity, feed: position.run, number: position.number)
    }

    /// Nil for the cursor of another stream.
    func position(of cursor: Cursor) -> Position? {
        cursor.epoch == identity && cursor.feed >= 0 ? Position(run: cursor.feed, number: cursor.number) : nil
    }

    func awaitChange(for walk: EventWalk) {
        // Readers may come and go for weeks while a stream is quiet.
        if waiting.count == waiting.capacity { waiting.removeAll { $0.walk == nil } }
        waiting.append(Waiter(walk: walk))
    }

    func noteChange() {
        for waiter in exchange(&waiting, with: []) { waiter.walk?.streamChanged() }
    }
}
