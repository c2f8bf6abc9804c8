import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// A server's `allow` rules, with their users and groups looked up.
public struct ServerAccess {
    private struct Entry {
        let user: Principal?
        let group: UInt32?
        let rule: AccessRule
    }

    /// Nil if the server has no rules.
    private let entries: [Entry]?

    init(settings: ServerSettings, users: any UserDirectory, log: Logger) {
        entries = settings.allow?.map { rule in
            let user = rule.token.map(Principal.token) ?? rule.user.flatMap(users.userID).map(Principal.unix)
            let entry = Entry(user: user, group: rule.group.flatMap(users.groupID), rule: rule)
            if entry.user == nil, entry.group == nil {
                let who = rule.user.map { "user \($0.quoted)" } ?? "group \((rule.group ?? "").quoted)"
                log(.warning, .actions, server: settings.name, "there is no \(who), so its rule allows nobody")
            }
            return entry
        }
    }

    public func allows(_ need: AccessNeed, to app: Identity) -> Bool {
        guard !app.isAdministrator else { return true }
        guard let rules = rules(for: app) else { return need != .administrator }
        switch need {
        case .administrator: return false
        case .anyGrant: return !rules.isEmpty
        case .localGrant: return !rules.isEmpty && app.peer.user.uid != nil
        case .grant(let grant, let names): return Self.cover(names, rules.filter { $0.grants.contains(grant) })
        }
    }

    /// Whether the app may be told these names, because it has some grant for each.
    public func mayKnow(_ names: AccessNames, _ app: Identity) -> Bool {
        rules(for: app).map { Self.cover(names, $0) } ?? true
    }

    /// The limit on the user's subscriptions for a request that is allowed. Rules only grant, so the most generous
    /// that suffice count.
    public func mostSubscriptions(_ need: AccessNeed, for app: Identity) -> Int? {
        guard case .grant(let grant, let names) = need,
            let rules = rules(for: app)?.filter({ $0.grants.contains(grant) }),
            case let limits = Set(rules.map { $0.maxSubscriptions ?? .max }), limits != [.max]
        else { return nil }
        let most = limits.sorted(by: >).first { limit in
            Self.cover(names, rules.filter { $0.maxSubscriptions ?? .max >= limit })
        }
        return most == .max ? nil : most
    }

    /// Nil if no rules bind the app. They always bind a token.
    private func rules(for app: Identity) -> [AccessRule]? {
        guard !app.isAdministrator else { return nil }
        guard let entries else { return app.peer.user.tokenName == nil ? nil : [] }
        return entries.filter { $0.user == app.peer.user || $0.group.map(app.peer.groups.contains) == true }.map(\.rule)
    }

    private static func cover(_ reach: AccessNames, _ rules: [AccessRule]) -> Bool {
        let names: [String?] = if case .these(let names) = reach { names } else { [nil] }
        return !rules.isEmpty && names.allSatisfy { name in rules.contains { $0.covers(name) } }
    }
}
