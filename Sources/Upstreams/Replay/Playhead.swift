import ProxyProtocol
import UpstreamAPI

/// Where a recording is, and when its next line is due.
final class Playhead {
    private let recording: Recording
    private let speed: Double
    var roundBegan: Instant
    private var reached = Duration.zero
    private(set) var upcoming: Recording.Line?
    /// From the round's beginning to the next line, in microseconds.
    private var offset: Int64 = 0

    init(_ settings: ReplaySettings, now: Instant) {
        (recording, speed, roundBegan) = (settings.recording, settings.speed, now)
        read(after: recording.header)
    }

    /// When the next line is due.
    var due: Instant { Instant(microseconds: roundBegan.microseconds + offset) }

    func advance() {
        guard let line = upcoming else { return }
        read(after: line)
    }

    private func read(after line: Recording.Line) {
        upcoming = recording.line(after: line)
        let time = upcoming.map { max(reached, $0.time) }
        guard time != reached else { return }
        // After the last line, the round ends a second later, so that looping is never busy.
        let pause = time.map { $0 / speed } ?? max((reached + .seconds(1)) / speed, .milliseconds(10))
        (reached, offset) = (time ?? reached, min((Instant(microseconds: 0) + pause).microseconds, 1 << 60))
    }
}
