import ProxyProtocol

/// Spots a duration without a unit that was meant as milliseconds, which the vendors' SDKs count.
enum DurationAdvice {
    /// In seconds. Below `usual` anything is plausible, above `longest` nothing, and in between a round time.
    private struct Scale {
        let usual: Double
        let longest: Double

        /// Waits that are a fraction of a second by default.
        static let moment = Scale(usual: 100, longest: 0)
        static let timeout = Scale(usual: 200, longest: 600)
        static let pause = Scale(usual: 200, longest: 3600)
        static let lifetime = Scale(usual: 5000, longest: 30 * 86400)

        /// By the words in the key's name, so that a protocol's new key needs no entry here.
        static func of(_ key: String) -> Scale {
            let name = key.lowercased()
            func has(_ words: String...) -> Bool { words.contains { name.contains($0) } }
            if has("firstretry", "uptime") { return .moment }
            if has("linger", "ttl") { return .lifetime }
            return has("retry", "delay", "interval", "recovery") ? .pause : .timeout
        }
    }

    /// Nil if that many seconds are plausible for the key.
    static func warning(key: String, seconds: Double) -> String? {
        let scale = Scale.of(key)
        guard seconds >= scale.usual, seconds > scale.longest || !isRoundTime(seconds) else { return nil }
        let number = JSON(seconds)
        return "\(key) = \(number) counts seconds, so it is \(roughly(seconds)); "
            + "write \"\(number)ms\" for milliseconds, or \"\(number)s\" if it is meant"
    }

    /// 900 and 18000 are round as times, whereas 1500 and 30000 are round as milliseconds.
    private static func isRoundTime(_ seconds: Double) -> Bool {
        guard let whole = Int(exactly: seconds) else { return false }
        return whole.isMultiple(of: 60) && !whole.isMultiple(of: 500) || whole.isMultiple(of: 3600) && whole <= 86400
    }

    private static func roughly(_ seconds: Double) -> String {
        let (unit, size) = [("days", 86400.0), ("hours", 3600)].first { seconds >= 2 * $0.1 } ?? ("minutes", 60)
        return "about \(Int((seconds / size).rounded())) \(unit)"
    }
}
