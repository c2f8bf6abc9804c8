import ProxyProtocol
import UpstreamAPI

/// One entry of a server's `allow` list.
struct AccessRule: Equatable {
    var user: String?
    var group: String?
    var token: String?
    var grants: Set<Grant>
    /// Nil allows every name. In a pattern, `*` stands for any run of characters.
    var patterns: [ExactString]?
    /// How many subscriptions one user may have at the server.
    var maxSubscriptions: Int?

    init(reading table: OptionReader) throws(ProxyError) {
        var options = table
        let nameOrNumber = { (value: JSON) in value.string?.trimmed ?? value.int.map(String.init) }
        user = try options.read("user", as: "a user's name or number", nameOrNumber)
        group = try options.read("group", as: "a group's name or number", nameOrNumber)
        token = try options.read("token", as: "the name of a [tokens.NAME] table", nameOrNumber)
        let choices = Grant.allCases.map(\.rawValue).joined(separator: ", ")
        let granted = try options.read("grant", as: "a list of: \(choices)") { value -> Set<Grant>? in
            let words = value.array ?? [value]
            let grants = words.compactMap { Grant(rawValue: $0.string?.trimmed.lowercased() ?? "") }
            return grants.count == words.count && !words.isEmpty ? Set(grants) : nil
        }
        patterns = try options.strings("patterns")?.map { ExactString($0) }
        maxSubscriptions = try options.int("maxSubscriptions", in: 1...Int.max)
        try options.finish()
        guard let granted else { throw options.missing("grant") }
        grants = granted
        guard maxSubscriptions == nil || granted.contains(.subscribe) else {
            throw options.error("maxSubscriptions", "needs the grant \"subscribe\"")
        }
        guard [user, group, token].count(where: { $0 != nil }) == 1 else {
            throw ProxyError(.badRequest, "a rule needs either \"user\" or \"group\" or \"token\"", keyPath: table.path)
        }
    }

    /// Whether the rule reaches `name`; nil stands for any name at all.
    func covers(_ name: String?) -> Bool {
        guard let patterns else { return true }
        guard let name else { return patterns.contains("*") }
        return patterns.contains { Self.matches(Array(name.utf8), Array($0.text.utf8)) }
    }

    /// Only the latest star ever needs to take more, so the time is at most the product of the lengths.
    private static func matches(_ name: [UInt8], _ pattern: [UInt8]) -> Bool {
        let star = UInt8(ascii: "*")
        var (nameIndex, patternIndex) = (0, 0)
        var retry: (name: Int, pattern: Int)?
        while nameIndex < name.count {
            if patternIndex < pattern.count, pattern[patternIndex] == star {
                patternIndex += 1
                retry = (nameIndex, patternIndex)
            } else if patternIndex < pattern.count, pattern[patternIndex] == name[nameIndex] {
                (nameIndex, patternIndex) = (nameIndex + 1, patternIndex + 1)
            } else if let point = retry {
                (nameIndex, patternIndex) = (point.name + 1, point.pattern)
                retry = (nameIndex, patternIndex)
            } else {
                return false
            }
        }
        return pattern[patternIndex...].allSatisfy { $0 == star }
    }
}
