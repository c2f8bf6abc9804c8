import ProxyProtocol
import UpstreamAPI

/// Filters entries by category and level, and keeps a flood in one category from filling the journal.
final class Logger {
    private struct Window {
        var start: Instant
        var written = 0
        var suppressed = 0
    }

    private static let windowLength = Duration.seconds(10)
    private static let entriesPerWindow = 200
    private static let longestMessage = 2000

    var levels: [LogCategory: LogLevel] = [:] {
        didSet { logsTraffic = levels[.protocol] == .debug }
    }
    /// Kept ready, since upstreams ask for each frame.
    private(set) var logsTraffic = false
    private let platform: any Platform
    /// Debugging has an allowance of its own, so that it cannot crowd out a warning.
    private var windows: [Bool: [LogCategory: Window]] = [:]

    init(platform: any Platform, level: LogLevel) {
        self.platform = platform
        setAll(to: level)
    }

    func setAll(to level: LogLevel) {
        for category in LogCategory.allCases { levels[category] = level }
    }

    func callAsFunction(
        _ level: LogLevel, _ category: LogCategory, server: String? = nil, _ message: @autoclosure () -> String
    ) {
        guard level >= levels[category] ?? .info, admits(category, isDebug: level == .debug) else { return }
        let text = String(String.UnicodeScalarView(message().unicodeScalars.prefix(Self.longestMessage)))
        platform.log(LogEntry(level: level, category: category, server: server, message: text))
    }

    private func admits(_ category: LogCategory, isDebug: Bool) -> Bool {
        var window = windows[isDebug]?[category] ?? Window(start: platform.now)
        defer { windows[isDebug, default: [:]][category] = window }
        if platform.now - window.start >= Self.windowLength {
            if window.suppressed > 0 {
                let message = "\(window.suppressed) entries of this category were left out"
                platform.log(LogEntry(level: .warning, category: category, message: message))
            }
            window = Window(start: platform.now)
        }
        guard window.written < Self.entriesPerWindow else {
            window.suppressed += 1
            return false
        }
        window.written += 1
        return true
    }
}
