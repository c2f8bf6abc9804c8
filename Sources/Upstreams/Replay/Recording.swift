import Codecs
import ProxyProtocol
import UpstreamAPI

/// A file that `rtctl record` wrote: a header line, then one event a line. Events are read as they are played.
final class Recording: Equatable, Sendable {
    enum Subject: Equatable {
        case table(SubscriptionMode, items: [ExactString], fields: [ExactString])
        case channel(ExactString)
    }

    /// Items are named by their positions in `Recording.items`.
    enum Entry {
        /// The row has all of `Recording.fields`, and those that the line gives are marked as changed.
        case update(item: Int, values: FieldRow, isSnapshot: Bool)
        case snapshotEnd
        case snapshotClear(item: Int)
        case message(ChannelMessage)
        case presence(PresenceChange)
        case presenceClear
        case gap(lost: Int?)
        case flow(isStale: Bool)
        case damaged
        case ignored
    }

    struct Line {
        /// Counts from 1, as editors do.
        var number: Int
        /// Where the following line starts.
        var end: Int
        /// The time since the recording began.
        var time = Duration.zero
        var entry = Entry.ignored
        /// What of the line cannot be played as it is written.
        var problem: String?

        var complaint: String? { problem.map { "line \(number): \($0)" } }
    }

    static let version = 1

    let subject: Subject
    /// The subject's names. A table's fields include `key` and `command`.
    let items: NameIndex
    let fields: NameIndex
    /// Positions in `fields`, if it has those names.
    let keyField: Int?
    let commandField: Int?
    private let bytes: [UInt8]
    private let headerPlace: (number: Int, end: Int)

    var header: Line { Line(number: headerPlace.number, end: headerPlace.end) }

    static func == (left: Recording, right: Recording) -> Bool { left.bytes == right.bytes }

    /// An error's message completes a sentence about the file.
    init(bytes: [UInt8]) throws(ProxyError) {
        self.bytes = bytes
        let first = bytes.firstIndex(of: UInt8(ascii: "{")) ?? 0
        let end = bytes[first...].firstIndex(of: UInt8(ascii: "\n")) ?? bytes.count
        headerPlace = (1 + bytes[..<first].count { $0 == UInt8(ascii: "\n") }, end + 1)
        guard !bytes.prefix(4).contains(0) else { throw ProxyError(.badRequest, "is not UTF-8; save it as that") }
        guard let header = try? JSONReader.parse(Array(bytes[first..<end])),
            header["format"]?.string?.trimmed.lowercased() == "rtproxy-recording"
        else {
            throw ProxyError(.badRequest, "is not a recording, with its header on one line; make one with rtctl record")
        }
        guard header["version"]?.int == Self.version else {
            throw ProxyError(.badRequest, "is not in version \(Self.version) of the format, the only one known here")
        }
        func names(_ key: String) -> [ExactString]? { header[key]?.array?.map { ExactString($0.string ?? $0.text) } }
        if let channel = header["channel"]?.string {
            subject = .channel(ExactString(channel))
            (items, fields) = (NameIndex([]), NameIndex([]))
        } else if let items = names("items"), let fields = names("fields") {
            guard let mode = SubscriptionMode(rawValue: header["mode"]?.string?.trimmed.uppercased() ?? "MERGE") else {
                throw ProxyError(.badRequest, "has a first line whose mode is not MERGE, DISTINCT, COMMAND or RAW")
            }
            subject = .table(mode, items: items, fields: fields)
            (self.items, self.fields) = (
                NameIndex(items), NameIndex(fields + (mode == .command ? ["key", "command"] : []))
            )
        } else {
            throw ProxyError(.badRequest, "has a first line with neither a channel nor lists of items and fields")
        }
        (keyField, commandField) = (fields.position(of: "key"), fields.position(of: "command"))
    }

    /// The next line that is not blank.
    func line(after previous: Line) -> Line? {
        var line = Line(number: previous.number, end: previous.end)
        while line.end < bytes.count {
            let start = line.end
            let end = bytes.withUnsafeBufferPointer { ByteBlock.findFar(in: $0, from: start) { $0.equal(to: "\n") } }
            (line.number, line.end) = (line.number + 1, end + 1)
            if (start..<end).allSatisfy({ bytes[$0] <= UInt8(ascii: " ") }) { continue }
            let event = bytes[start..<end].withUnsafeBufferPointer { text in
                try? JSONReader.read(text.span, maxDepth: JSONReader.deepestNesting) {
                    RecordedEvent.read($0, in: self)
                }
            }
            if let event {
                (line.time, line.entry, line.problem) = event
            } else if end == bytes.count {
                line.problem = "the last line is cut off or is not a JSON object, so it is left out"
            } else {
                (line.entry, line.problem) = (.damaged, "it is not a JSON object, so it is played as a gap")
            }
            return line
        }
        return nil
    }

    /// What is wrong with the lines that start in the first `size` bytes.
    func complaints(inFirst size: Int) -> some Sequence<String> {
        sequence(first: header) { $0.end < size ? self.line(after: $0) : nil }.lazy.compactMap(\.complaint)
    }
}
