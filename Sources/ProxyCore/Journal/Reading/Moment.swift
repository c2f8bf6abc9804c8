import FoundationEssentials
import ProxyProtocol

/// A place in a stream, as `from` and `until` name it.
public enum Moment: Codable, Equatable {
    case start
    case now
    /// Unix milliseconds.
    case time(Int)

    /// Unix milliseconds of 1973. A smaller number is an age, or Unix seconds by mistake.
    private static let earliestTime = 100_000_000_000
    private static let latestTime = 253_402_300_800_000

    public static func read(_ key: String, from reader: inout OptionReader, now: Int) throws(ProxyError) -> Moment? {
        let expected = """
            \(key == "from" ? "\"start\", " : "")"now", an age such as "2h", Unix milliseconds, a date, or a time with \
            its zone such as "2027-01-03T09:00:00Z"
            """
        return try reader.read(key, as: expected) { value in
            let word = value.string?.trimmed.uppercased()
            if word == "START" { return key == "from" ? .start : nil }
            if word == "NOW" { return .now }
            if let time = value.int ?? word.flatMap({ Int($0) }), (earliestTime...latestTime).contains(time) {
                return .time(time)
            }
            return (Quantity.duration(value).map { now - $0.milliseconds } ?? word.flatMap(time)).map(Moment.time)
        }
    }

    private static func time(_ text: String) -> Int? {
        let whole = text.count == "2027-01-03".count ? text + "T00:00:00Z" : String(text.map { $0 == " " ? "T" : $0 })
        guard let date = try? Date(whole, strategy: .iso8601) else { return nil }
        return Int(exactly: (date.timeIntervalSince1970 * 1000).rounded())
    }
}
