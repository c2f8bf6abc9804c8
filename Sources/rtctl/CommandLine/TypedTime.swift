import Glibc
import ProxyProtocol

/// The value of `--from` or `--until`. The daemon does not know the user's time zone, so rtctl works the time out.
enum TypedTime: Equatable {
    case start, now
    case at(unixMilliseconds: Int)

    /// A date or a time of day without a zone is local.
    init?(_ typed: String, now: Int = Units.unixMilliseconds) {
        let text = typed.trimmed.lowercased()
        switch text {
        case "start": self = .start
        case "now": self = .now
        default:
            guard let time = Self.unixTime(text) ?? Self.age(text).map({ now - $0 }) ?? Self.date(text, now: now) else {
                return nil
            }
            self = .at(unixMilliseconds: max(0, time))
        }
    }

    var json: JSON {
        switch self {
        case .start: "start"
        case .now: "now"
        case .at(let time): JSON(time)
        }
    }

    var unixMilliseconds: Int {
        switch self {
        case .start: 0
        case .now: Units.unixMilliseconds
        case .at(let time): time
        }
    }

    /// Ten digits are seconds, as `date +%s` prints them. A shorter number may be an age or a date, so it is refused.
    private static func unixTime(_ text: String) -> Int? {
        guard let number = Int(text), number >= 0 else { return nil }
        return text.count == 10 ? number * 1000 : text.count == 13 || number == 0 ? number : nil
    }

    /// Milliseconds, from such as "2h", "-2h", "1h30m" or "90 min ago".
    private static func age(_ text: String) -> Int? {
        var rest = text.dropFirst(text.hasPrefix("-") ? 1 : 0).dropLast(text.hasSuffix(" ago") ? 4 : 0)
        var sum = 0
        repeat {
            let number = rest.prefix { !$0.isLetter }
            let unit = rest[number.endIndex...].prefix(while: \.isLetter)
            guard !unit.isEmpty, let part = Quantity.duration(.string(number + (shortUnits[unit] ?? String(unit))))
            else { return nil }
            sum += part.milliseconds
            rest = rest[unit.endIndex...]
        } while !rest.isEmpty
        return sum
    }

    private static let shortUnits: [Substring: String] = [
        "second": "s", "seconds": "s", "minute": "m", "minutes": "m", "hour": "h", "hours": "h", "day": "d",
        "days": "d",
    ]

    /// A day, a time of day, or both.
    private static func date(_ text: String, now: Int) -> Int? {
        var (seconds, parts) = (now / 1000, tm())
        tzset()
        localtime_r(&seconds, &parts)
        var rest = Pieces(rest: text[...])
        if rest.skip("yesterday") {
            parts.tm_mday -= 1
        } else if !rest.skip("today"), let year = rest.number(digits: 4...4, in: 1970...9999) {
            guard rest.skip("-"), let month = rest.number(in: 1...12), rest.skip("-"),
                let day = rest.number(in: 1...31)
            else { return nil }
            (parts.tm_year, parts.tm_mon, parts.tm_mday) = (Int32(year - 1900), Int32(month - 1), Int32(day))
            var real = parts
            timegm(&real)
            guard real.tm_mday == day else { return nil }
            _ = rest.skip("t")
        }
        guard !text.isEmpty, let clock = rest.isEmpty ? 0 : rest.timeOfDay() else { return nil }
        (parts.tm_hour, parts.tm_min) = (Int32(clock / 3_600_000), Int32(clock / 60_000 % 60))
        (parts.tm_sec, parts.tm_isdst) = (0, -1)
        if rest.isEmpty { return mktime(&parts) * 1000 + clock % 60_000 }
        guard let offset = rest.zoneOffset(), rest.isEmpty else { return nil }
        return (timegm(&parts) - offset) * 1000 + clock % 60_000
    }
}

/// Takes the pieces of a date from the front of a text. `strptime` knows no fractions, and accepts 30 February.
private struct Pieces {
    var rest: Substring

    var isEmpty: Bool { rest.isEmpty }

    mutating func skip(_ word: String) -> Bool {
        rest = rest.drop { $0 == " " }
        guard rest.hasPrefix(word) else { return false }
        rest = rest.dropFirst(word.count)
        return true
    }

    mutating func number(digits count: ClosedRange<Int> = 1...2, in range: ClosedRange<Int>) -> Int? {
        let digits = rest.drop { $0 == " " }.prefix(while: \.isNumber).prefix(count.upperBound)
        guard count.contains(digits.count), let number = Int(digits), range.contains(number) else { return nil }
        rest = rest[digits.endIndex...]
        return number
    }

    /// Milliseconds since midnight.
    mutating func timeOfDay() -> Int? {
        guard let hour = number(in: 0...24), skip(":"), let minute = number(digits: 2...2, in: 0...59),
            let second = skip(":") ? number(digits: 2...2, in: 0...59) : 0
        else { return nil }
        let fraction = skip(".") || skip(",") ? rest.prefix(while: \.isNumber) : ""
        rest = rest.dropFirst(fraction.count)
        let time = Int((fraction + "000").prefix(3)).map { ((hour * 60 + minute) * 60 + second) * 1000 + $0 }
        return time.flatMap { $0 <= 86_400_000 ? $0 : nil }
    }

    /// Seconds east of UTC.
    mutating func zoneOffset() -> Int? {
        if skip("z") || skip("utc") { return 0 }
        guard let sign = skip("+") ? 1 : skip("-") ? -1 : nil, let hours = number(in: 0...23),
            let minutes = skip(":") || !isEmpty ? number(digits: 2...2, in: 0...59) : 0
        else { return nil }
        return sign * (hours * 60 + minutes) * 60
    }
}
