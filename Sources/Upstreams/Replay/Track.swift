import Codecs
import ProxyProtocol
import UpstreamAPI

/// What one line of a recording does.
enum Entry {
    /// The values are valid until their track reads on.
    case update(LineValues, isSnapshot: Bool)
    case snapshotEnd
    /// Empties a table or a channel's presence set.
    case snapshotClear
    indirect case message(ChannelMessage)
    indirect case presence(PresenceChange)
    case gap(lost: Int?)
    case flow(isStale: Bool)
    case ignored

    var isSnapshot: Bool {
        switch self {
        case .update(_, let isSnapshot): isSnapshot
        case .snapshotEnd: true
        case .presence(let change): change.action == .present
        default: false
        }
    }
}

/// Reads one recording, and holds the line that is to be played next.
final class Track {
    private typealias Line = (entry: Entry, topic: Int?, problem: String?, at: Double, order: Double)

    /// A line's `time` that is further from what its `at` says is not when it was recorded, as in a snapshot.
    private static let longestLagMilliseconds = 5000.0

    let part: Catalog.Part
    let values: LineValues
    private(set) var entry = Entry.ignored
    /// Nil if the line is for all of the recording's topics, or for one that its first line lacks.
    private(set) var topic: Int?
    /// Counts from 1, as editors do.
    private(set) var lineNumber: Int
    /// What of the line cannot be played as it is written.
    private(set) var problem: String?
    /// The milliseconds since the recording began. They never go back.
    private(set) var at = 0.0
    /// The line's place among those of other tracks. `at` lags behind by however long the recorder took to read it.
    private(set) var order: Double
    /// In Unix milliseconds.
    private(set) var recordedTime = 0
    private(set) var hasEnded = false
    /// Why the rest of the file cannot be read. It completes a sentence about the file.
    private(set) var failure: String?

    private var reader: LineReader
    /// Lines that come before the next one of the file, the first one last.
    private var putBack: [Line] = []
    /// The tables and presence sets that have had a line.
    private var begunTopics: Set<Int> = []

    /// It starts at a line that does nothing, so a track whose time has not come holds no buffer.
    init(_ part: Catalog.Part, fieldCount: Int, longestLine: Int) {
        let recording = part.recording
        (self.part, order, lineNumber) = (part, part.offset, recording.headerPlace.number)
        values = LineValues(fieldCount: fieldCount)
        reader = LineReader(recording.file, from: recording.headerPlace.end, longestLine: longestLine)
    }

    var position: Int { reader.position }
    var complaint: String? { problem.map { "line \(lineNumber): \($0)" } }

    /// Whether the line is the first of a snapshot that replaces its topic's rows or members. Ask once for each line.
    func beginsSnapshot() -> Bool {
        guard part.recording.mode != .merge, let topic else { return false }
        if case .message = entry { return false }
        return begunTopics.insert(topic).inserted && entry.isSnapshot
    }

    /// Has these entries come at the recording's start, and the present line after them.
    func insert(_ entries: [Entry]) {
        guard !entries.isEmpty else { return }
        putBack = [(entry, topic, problem, at, order)] + entries.reversed().map { ($0, nil, nil, 0, part.offset) }
        hasEnded = false
        advance()
    }

    /// Takes little time whatever the file holds, so the next line may be one that does nothing.
    func advance() {
        if let line = putBack.popLast() {
            (entry, topic, problem, at, order) = line
            return
        }
        (entry, topic, problem) = (.ignored, nil, nil)
        do {
            switch failure == nil ? try reader.next() : .end {
            case .line(let range, let hasNewline):
                lineNumber += 1
                reader.buffer.withUnsafeBufferPointer { read(.init(rebasing: $0[range]), hasNewline: hasNewline) }
            case .overlongLine:
                lineNumber += 1
                (entry, problem) = (.gap(lost: nil), "it is longer than maxCacheSize, so it is played as a gap")
            case .nothingYet: break
            case .end: hasEnded = true
            }
        } catch {
            (entry, failure) = (.gap(lost: nil), error.message)
        }
    }

    private func read(_ text: UnsafeBufferPointer<UInt8>, hasNewline: Bool) {
        guard text.contains(where: { $0 > UInt8(ascii: " ") }) else { return }
        let isObject = try? JSONReader.read(text.span, maxDepth: JSONReader.deepestNesting) { node in
            guard var event = RecordedEvent(node, of: part, values: values, notBefore: at) else { return false }
            entry = event.readEntry()
            (topic, problem, recordedTime) = (event.topic, event.problem, event.recordedTime)
            if case .ignored = entry {} else { place(at: event.at, time: event.time) }
            return true
        }
        guard isObject != true else { return }
        if hasNewline {
            (entry, problem) = (.gap(lost: nil), "it is not a JSON object, so it is played as a gap")
        } else {
            problem = "the last line is cut off or is not a JSON object, so it is left out"
        }
    }

    private func place(at new: Double, time: Double?) {
        (at, order) = (new, part.offset + new)
        guard part.recording.startedAt != nil, let time else { return }
        let lag = part.startedAt + new - time
        if abs(lag) <= Self.longestLagMilliseconds { order -= lag }
    }
}
