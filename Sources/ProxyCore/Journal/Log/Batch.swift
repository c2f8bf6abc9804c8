import CXXHash
import JournalStore
import ProxyProtocol

/// The last event that a reader has had. Numbers that a crash has lost come again, but in a later run.
struct Position: Comparable, Codable {
    static let beginning = Position(run: 0, number: 0)

    var run: Int
    var number: Int

    static func < (left: Position, right: Position) -> Bool { (left.run, left.number) < (right.run, right.number) }
}

/// A place between two batches of a stream.
struct Mark {
    static let columnCount = 5

    /// Of the batch before it.
    var serial = 0
    var position = Position.beginning
    /// No event before it is later.
    var time = 0
    /// The bytes of all batches before it.
    var offset = 0

    init() {}

    /// From the columns serial, run, number, time and offset.
    init?(_ columns: ArraySlice<SQLValue>) {
        let numbers = columns.prefix(Self.columnCount).compactMap(\.int)
        guard numbers.count == Self.columnCount else { return nil }
        (serial, position, time, offset) = (
            numbers[0], Position(run: numbers[1], number: numbers[2]), numbers[3], numbers[4]
        )
    }

    var columns: [SQLValue] { [serial, position.run, position.number, time, offset].map(SQLValue.int) }
}

/// A run of batches that begins with the stream's whole state, and so can be read without those before it.
struct Segment {
    var start = Mark()
    /// Unix milliseconds.
    var startedAt = 0

    init(start: Mark = Mark(), startedAt: Int = 0) { (self.start, self.startedAt) = (start, startedAt) }

    /// From the columns of a mark, and started.
    init?(_ columns: ArraySlice<SQLValue>) {
        guard let start = Mark(columns), let startedAt = columns.dropFirst(Mark.columnCount).first?.int else {
            return nil
        }
        self.init(start: start, startedAt: startedAt)
    }
}

/// Some records that are stored as one row. The newest batch of a stream grows until it is written.
final class Batch {
    /// What a row takes on disk besides its records.
    static let overhead = 80

    var records: JSONWriter
    var end: Mark
    var eventCount = 0
    /// It holds part of the state at the start of a segment.
    let isState: Bool
    /// Written along with the batch that completes a segment's state.
    var segmentRow: Statement?

    init(after start: Mark, isState: Bool) {
        (end, self.isState) = (start, isState)
        records = JSONWriter()
        end.serial += 1
        end.offset += Self.overhead
    }

    /// From the columns of a mark, and count, is_state, checksum and records. Nil if it is damaged.
    init?(_ row: [SQLValue]) {
        guard row.count == Mark.columnCount + 4, let end = Mark(row[...]), let count = row[5].int,
            let bytes = row[8].blob
        else { return nil }
        (self.end, eventCount, isState) = (end, count, row[6].int == 1)
        records = JSONWriter(expecting: bytes.count)
        records.put(bytes: bytes)
        guard row[7].int == checksum else { return nil }
    }

    var footprint: Int { 1200 + records.count }

    func insertion(into stream: Int) -> Statement {
        Statement(
            "INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [.int(stream)] + end.columns + [
                .int(eventCount), .int(isState ? 1 : 0), .int(checksum), .blob(records.bytes),
            ])
    }

    /// SQLite notices damage to its own structure only.
    private var checksum: Int {
        let facts = [end.serial, end.position.run, end.position.number, eventCount, isState ? 1 : 0]
        let seed = facts.reduce(UInt64(0)) { $0 &* 1_000_003 &+ UInt64($1) }
        return Int(XXH3_64bits_withSeed(records.written.baseAddress, records.count, seed) >> 16)
    }
}
