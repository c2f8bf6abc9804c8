import ProxyProtocol
import UpstreamAPI

public protocol LogOutput: AnyObject {
    func log(_ entry: LogEntry)
}

/// An entry that has passed the level filter and the rate limit. Its text may hold control characters from outside.
public struct LogEntry: Equatable, Sendable {
    public var level: LogLevel
    public var category: LogCategory
    public var server: String?
    public var message: String

    public init(level: LogLevel, category: LogCategory, server: String? = nil, message: String) {
        self.level = level
        self.category = category
        self.server = server
        self.message = message
    }
}

/// Filters entries by category and level, and keeps a flood in one category from filling the journal.
public final class Logger {
    private struct Window {
        var start: Instant
        var written = 0
        var suppressed = 0
    }

    private static let windowLength = Duration.seconds(10)
    private static let entriesPerWindow = 200
    private static let longestMessage = 2000

    public var levels: [LogCategory: LogLevel] = [:] {
        didSet { (logsTraffic, debugsAnything) = (levels[.protocol] == .debug, levels.values.contains(.debug)) }
    }
    /// Kept ready, since upstreams ask for each frame.
    public private(set) var logsTraffic = false
    /// Kept ready, since each request has something to say at that level.
    private var debugsAnything = false
    private let clock: any LoopClock
    private let output: any LogOutput
    /// Debugging has an allowance of its own, so that it cannot crowd out a warning.
    private var windows: [Bool: [LogCategory: Window]] = [:]

    init(clock: any LoopClock, output: any LogOutput, level: LogLevel) {
        (self.clock, self.output) = (clock, output)
        setAll(to: level)
    }

    public func setAll(to level: LogLevel) {
        for category in LogCategory.allCases { levels[category] = level }
    }

    public func callAsFunction(
        _ level: LogLevel, _ category: LogCategory, server: String? = nil, _ message: @autoclosure () -> String
    ) {
        if case .debug = level, !debugsAnything { return }
        guard level >= levels[category] ?? .info, admits(category, isDebug: level == .debug) else { return }
        let text = String(String.UnicodeScalarView(message().unicodeScalars.prefix(Self.longestMessage)))
        output.log(LogEntry(level: level, category: category, server: server, message: text))
    }

    private func admits(_ category: LogCategory, isDebug: Bool) -> Bool {
        var window = windows[isDebug]?[category] ?? Window(start: clock.now)
        defer { windows[isDebug, default: [:]][category] = window }
        if clock.now - window.start >= Self.windowLength {
            if window.suppressed > 0 {
                let message = "\(window.suppressed) entries of this category were left out"
                output.log(LogEntry(level: .warning, category: category, message: message))
            }
            window = Window(start: clock.now)
        }
        guard window.written < Self.entriesPerWindow else {
            window.suppressed += 1
            return false
        }
        window.written += 1
        return true
    }
}
