import ProxyProtocol
import UpstreamAPI

/// Where a recording is, and when its next line is due.
struct Playhead {
    private let settings: ReplaySettings
    var roundBegan: Instant
    private var reached = Duration.zero
    private(set) var upcoming: Recording.Line?

    init(_ settings: ReplaySettings, now: Instant) {
        self.settings = settings
        roundBegan = now
        upcoming = settings.recording.line(after: settings.recording.header)
    }

    /// When the next line is due. After the last line, the round ends a second later, so that looping is never busy.
    var due: Instant {
        if let upcoming { return roundBegan + max(reached, upcoming.time) / settings.speed }
        return roundBegan + max((reached + .seconds(1)) / settings.speed, .milliseconds(10))
    }

    mutating func advance() {
        guard let line = upcoming else { return }
        reached = max(reached, line.time)
        upcoming = settings.recording.line(after: line)
    }
}
