import CoreSupport
import JournalStore
import ProxyProtocol
import Sharing

/// A named reader's place in a stream. It goes by the stream's name, so that it hears of a stream that began anew.
public final class Consumer {
    private static let longestName = 200

    public let stream: String
    public let name: String
    public let user: Principal
    /// It has had all events up to here.
    var cursor: Cursor?
    /// In place of a cursor, until a reader has found that time.
    var startTime: Int?
    var ackedAt: Int?
    var isStored = false
    weak var reader: StreamReader?

    init(stream: String, name: String, user: Principal) { (self.stream, self.name, self.user) = (stream, name, user) }

    public static func name(in keys: inout OptionReader) throws(ProxyError) -> String? {
        try keys.read("consumer", as: "a name of 1 to \(longestName) bytes without control characters") { value in
            value.string.flatMap { name in
                let isPlain = name.unicodeScalars.allSatisfy { $0.properties.generalCategory != .control }
                return isPlain && (1...longestName).contains(name.utf8.count) ? name : nil
            }
        }
    }

    var startsAtTime: Bool { cursor == nil }

    func advance(to position: Position, in stream: StoredStream) {
        guard cursor.flatMap(stream.position).map({ $0 < position }) ?? true else { return }
        (cursor, startTime) = (stream.cursor(at: position), nil)
    }

    func hasExpired(in stream: StoredStream) -> Bool {
        cursor.map { stream.position(of: $0).map { $0 < stream.oldest.start.position } ?? true } ?? false
    }

    func lag(in stream: StoredStream) -> Int? {
        cursor.map { max(stream.committed.position.number - (stream.position(of: $0) ?? .beginning).number, 0) }
    }
}

/// All consumers. Memory has the truth, and each change goes to the disk after it.
final class Consumers {
    private struct Key: Hashable, Comparable {
        let stream: ExactString
        let name: ExactString

        init(_ stream: String, _ name: String) { (self.stream, self.name) = (ExactString(stream), ExactString(name)) }

        static func < (left: Key, right: Key) -> Bool { (left.stream, left.name) < (right.stream, right.name) }
    }

    static let listing = Statement("SELECT stream, name, uid, cursor, start_time, acked FROM consumers")
    private static let mostForOneUser = 1000

    private let disk: Disk
    private var byKey: [Key: Consumer] = [:]

    init(disk: Disk) { self.disk = disk }

    var all: [Consumer] { byKey.sortedValues }

    subscript(stream: String, name: String) -> Consumer? { byKey[Key(stream, name)] }

    /// From the rows of `listing`. Those that are in memory, from a journal that was lost, are written again.
    func load(_ rows: SQLRows) {
        for consumer in all { store(consumer) }
        for row in rows {
            guard let stream = row[0].text, let name = row[1].text,
                let user = Principal(stored: row[2]),
                self[stream, name] == nil
            else { continue }
            let consumer = Consumer(stream: stream, name: name, user: user)
            (consumer.cursor, consumer.startTime, consumer.ackedAt) = (
                row[3].text.flatMap(Cursor.init), row[4].int, row[5].int
            )
            consumer.isStored = true
            byKey[Key(stream, name)] = consumer
        }
    }

    func add(_ name: String, to stream: String, of user: Principal) throws(ProxyError) -> Consumer {
        guard byKey.values.count(where: { $0.user == user && $0.stream == stream }) < Self.mostForOneUser else {
            throw ProxyError(.limit, "this user has \(Self.mostForOneUser) consumers of \(stream.quoted); remove some")
        }
        let consumer = Consumer(stream: stream, name: name, user: user)
        byKey[Key(stream, name)] = consumer
        return consumer
    }

    func store(_ consumer: Consumer, then answer: @escaping (ProxyError?) -> Void = { _ in }) {
        let values: [SQLValue] = [
            .text(consumer.stream), .text(consumer.name), consumer.user.stored,
            SQLValue(consumer.cursor?.description),
            SQLValue(consumer.startTime), SQLValue(consumer.ackedAt),
        ]
        disk.write([Statement("INSERT OR REPLACE INTO consumers VALUES (?, ?, ?, ?, ?, ?)", values)]) { error in
            if error == nil { consumer.isStored = true }
            answer(error)
        }
    }

    func remove(_ consumer: Consumer, then answer: @escaping (ProxyError?) -> Void = { _ in }) {
        let key = Key(consumer.stream, consumer.name)
        byKey[key] = nil
        disk.write([
            Statement(
                "DELETE FROM consumers WHERE stream = ? AND name = ?", [.text(consumer.stream), .text(consumer.name)])
        ]) {
            [self] error in
            if error != nil, consumer.isStored, byKey[key] == nil { byKey[key] = consumer }
            answer(error)
        }
    }
}
