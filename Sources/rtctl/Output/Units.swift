import Glibc

/// Quantities as people read them.
enum Units {
    static var unixMilliseconds: Int {
        var now = timespec()
        clock_gettime(CLOCK_REALTIME, &now)
        return now.tv_sec * 1000 + now.tv_nsec / 1_000_000
    }

    static func count(_ count: Int, _ noun: String) -> String { "\(count) \(noun)\(count == 1 ? "" : "s")" }

    static func age(since time: Int) -> String { age(seconds: (Double(unixMilliseconds) - Double(time)) / 1000) }

    static func age(seconds: Double) -> String {
        let seconds = Int(min(max(0, seconds), 1e12))
        switch seconds {
        case ..<60: return "\(seconds)s"
        case ..<3600: return "\(seconds / 60)m\(digits(seconds % 60, 2))s"
        case ..<86400: return "\(seconds / 3600)h\(digits(seconds / 60 % 60, 2))m"
        default: return "\(seconds / 86400)d\(digits(seconds / 3600 % 24, 2))h"
        }
    }

    static func bytes(_ count: Int) -> String {
        switch count {
        case ..<1024: "\(count) B"
        case ..<(1 << 20): "\(tenths(Double(count) / 1024)) KiB"
        case ..<(1 << 30): "\(tenths(Double(count) / 0x1p20)) MiB"
        default: "\(tenths(Double(count) / 0x1p30)) GiB"
        }
    }

    static func rate(_ perSecond: Double) -> String {
        switch perSecond {
        case ..<1e4: tenths(perSecond)
        case ..<1e6: tenths(perSecond / 1e3) + "k"
        default: tenths(perSecond / 1e6) + "M"
        }
    }

    /// Local time, with the date unless it is within the last twelve hours.
    static func clock(seconds: Int) -> String {
        var (seconds, parts) = (seconds, tm())
        let isRecent = abs(unixMilliseconds / 1000 - seconds) < 12 * 3600
        localtime_r(&seconds, &parts)
        return (isRecent ? "" : date(parts) + " ") + time(parts)
    }

    /// A time in Unix milliseconds, with its age.
    static func moment(_ time: Int) -> String { "\(clock(seconds: time / 1000)), \(age(since: time)) ago" }

    static func utc(seconds: Int) -> String {
        var (seconds, parts) = (seconds, tm())
        gmtime_r(&seconds, &parts)
        return "\(date(parts))T\(time(parts))"
    }

    private static func date(_ parts: tm) -> String {
        "\(Int(parts.tm_year) + 1900)-\(digits(parts.tm_mon + 1, 2))-\(digits(parts.tm_mday, 2))"
    }

    private static func time(_ parts: tm) -> String {
        [parts.tm_hour, parts.tm_min, parts.tm_sec].map { digits($0, 2) }.joined(separator: ":")
    }

    private static func tenths(_ value: Double) -> String { "\((value * 10).rounded() / 10)" }

    private static func digits(_ value: some BinaryInteger, _ count: Int) -> String {
        let text = String(value)
        return String(repeating: "0", count: max(0, count - text.utf8.count)) + text
    }
}
