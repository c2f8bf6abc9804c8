import ProxyProtocol

/// The Unix user that an app runs as.
struct User {
    static let root = User(id: 0, groups: [0])
    static let all = [
        root, User(id: 1001, groups: [1001, 50]), User(id: 1002, groups: [50]), User(id: 1003, groups: [9]),
    ]
    static let numbersByName: [String: UInt32] = ["ann": 1001, "1002": 1002, "1003": 1003, "staff": 50]

    let id: UInt32
    let groups: [UInt32]
}

/// The grant that a request needs.
struct Need {
    let account: Account
    let grant: String
    /// Nil if the request can reach any name.
    var names: [String]?
}

/// The `allow` rules in the file, and each version of them that the daemon has read.
final class AccessRules {
    private struct Rule: Equatable {
        let subject: String
        let grants: [String]
        let patterns: [String]?

        func applies(to user: User) -> Bool {
            User.numbersByName[subject].map { subject == "staff" ? user.groups.contains($0) : user.id == $0 } == true
        }

        func covers(_ name: String?) -> Bool {
            patterns?.contains { pattern in
                guard let name else { return pattern == "*" }
                if pattern.hasPrefix("*") { return name.hasSuffix(pattern.dropFirst()) }
                return pattern.hasSuffix("*") ? name.hasPrefix(pattern.dropLast()) : name == pattern
            } ?? true
        }
    }

    private static let patterns = ["m*", "*1", "d2", "news", "prs:*", "*jobs", "math", "status", "*"]

    /// By account. One that is missing is open to all.
    private var inFile: [String: [Rule]] = [:]
    private var versions: [[String: [Rule]]] = [[:]]

    var version: Int { versions.count - 1 }

    func rewrite(for account: Account, dice: Dice) {
        let rules = ["ann", "1002", "1003", "staff"].compactMap { subject -> Rule? in
            let grants = ["subscribe", "send", "register"].filter { _ in dice.chance(65) }
            guard !grants.isEmpty, dice.chance(70) else { return nil }
            let patterns = dice.chance(30) ? Array(dice.some(of: Self.patterns).prefix(4)) : nil
            return Rule(subject: subject, grants: grants, patterns: patterns)
        }
        inFile[account.name] = dice.chance(15) ? nil : rules
        account.settings["allow"] = inFile[account.name].map { rules in
            JSON.array(
                rules.map { rule in
                    var table: JSONObject = ["grant": JSON(rule.grants)]
                    table[rule.subject == "staff" ? "group" : "user"] = JSON(rule.subject)
                    table["patterns"] = rule.patterns.map { JSON($0) }
                    return .object(table)
                })
        }
    }

    /// Call it when the daemon reads the file. Returns whether the rules have changed.
    func takeEffect() -> Bool {
        guard inFile != versions[version] else { return false }
        versions.append(inFile)
        return true
    }

    /// Whether the need is met, under each version from `first` on.
    func verdicts(on need: Need, of user: User, since first: Int) -> [Bool] {
        versions[first...].map { version in
            guard user.id != 0, let rules = version[need.account.name] else { return true }
            let own = rules.filter { $0.applies(to: user) && $0.grants.contains(need.grant) }
            return (need.names?.map(Optional.some) ?? [nil]).allSatisfy { name in own.contains { $0.covers(name) } }
        }
    }

    /// Whether the user may see the server, under each version from `first` on.
    func visibility(of account: Account, to user: User, since first: Int) -> [Bool] {
        versions[first...].map { user.id == 0 || $0[account.name]?.contains { $0.applies(to: user) } ?? true }
    }
}
