import CoreSupport
import FoundationEssentials
import Glibc
import ProxyProtocol

/// Writes to the journal, with fields, if standard error leads there, and otherwise plain lines.
public struct Log {
    /// With its prefix, a line then fits the 4,096 bytes that a writable pipe is sure to take.
    private static let longestMessage = 4000

    private let journal: JournaldLog?

    public init() {
        var status = stat()
        fstat(STDERR_FILENO, &status)
        let stream = ProcessInfo.processInfo.environment["JOURNAL_STREAM"]
        journal = stream == "\(status.st_dev):\(status.st_ino)" ? JournaldLog() : nil
    }

    public func write(_ entry: LogEntry) {
        let text = Self.escaped((entry.server.map { "\($0): " } ?? "") + entry.message)
        guard journal?.send(text, of: entry) != true else { return }
        let time = Date().formatted(Date.ISO8601FormatStyle(includingFractionalSeconds: true))
        let line = "\(time) \(entry.level.rawValue) \(entry.category.rawValue): \(text)\n"
        // A pipe that nobody reads costs log lines; it must not stop the feeds.
        var readiness = pollfd(fd: STDERR_FILENO, events: Int16(POLLOUT), revents: 0)
        if poll(&readiness, 1, 0) == 1 { _ = Glibc.write(STDERR_FILENO, line, line.utf8.count) }
    }

    /// For the daemon's own comings and goings.
    func write(_ level: LogLevel, _ message: String) {
        write(LogEntry(level: level, category: .session, message: message))
    }

    /// Text from outside can then neither fake a line nor steer a terminal.
    public static func escaped(_ text: String) -> String {
        var result = ""
        for scalar in text.unicodeScalars {
            guard result.utf8.count < longestMessage else { return result + "…" }
            switch scalar.value {
            case 0..<0x20, 0x7F...0x9F, 0x2028...0x202E, 0x2066...0x2069: result += scalar.escaped(asASCII: true)
            default: result.unicodeScalars.append(scalar)
            }
        }
        return result
    }
}
