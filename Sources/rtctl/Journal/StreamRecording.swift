import ProxyProtocol
import RTProxyClient

/// Writes a stream's events as a recording, on the timeline of their original times.
final class StreamRecording {
    private let file: Output
    private let subject: JSONObject
    private var startedAt: Int?
    /// A cursor does not say its time, and the state at that place may be much older. So its lines wait here for the
    /// first event, whose time begins the recording.
    private var held: [SocketLine] = []
    private var heldCursor: String?
    private var scanner = JSONScanner()

    init(_ selection: StreamSelection, to file: Output) throws {
        self.file = file
        subject = try selection.subject()
        if let from = selection.from {
            begin(at: max(from.unixMilliseconds, selection.entry?["oldest"]?.int ?? Units.unixMilliseconds))
        }
    }

    func write(_ line: SocketLine) throws {
        let (time, isEnd) = try line.scan(with: &scanner) { ($0["time"]?.int, $0["event"]?.equals("end") == true) }
        if startedAt == nil {
            let cursor = try line.parsed()["cursor"]?.string
            heldCursor = heldCursor ?? cursor
            guard isEnd || cursor != heldCursor else { return held.append(SocketLine(bytes: Array(line.bytes)[...])) }
            begin(at: time ?? Units.unixMilliseconds)
        }
        if !isEnd, let startedAt { Recorder.write(line, at: max(0, (time ?? 0) - startedAt), to: file) }
    }

    private func begin(at time: Int) {
        startedAt = time
        Recorder.writeHeader(for: subject, startedAt: time, to: file)
        for line in held { Recorder.write(line, at: 0, to: file) }
        held = []
    }
}
