import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// A server's `allow` rules, with their users and groups looked up.
public struct ServerAccess {
    private struct Entry {
        let user: UInt32?
        let group: UInt32?
        let rule: AccessRule
    }

    /// Nil if the server has no rules.
    private let entries: [Entry]?

    init(settings: ServerSettings, users: any UserDirectory, log: Logger) {
        entries = settings.allow?.map { rule in
            let entry = Entry(
                user: rule.user.flatMap(users.userID), group: rule.group.flatMap(users.groupID), rule: rule)
            if entry.user == nil, entry.group == nil {
                let who = rule.user.map { "user \($0.quoted)" } ?? "group \((rule.group ?? "").quoted)"
                log(.warning, .actions, server: settings.name, "there is no \(who), so its rule allows nobody")
            }
            return entry
        }
    }

    public func allows(_ need: AccessNeed, to app: Identity) -> Bool {
        guard !app.isAdministrator else { return true }
        guard let entries else { return need != .administrator }
        let rules = entries.filter { $0.user == app.peer.user || $0.group.map(app.peer.groups.contains) == true }.map(
            \.rule)
        switch need {
        case .administrator: return false
        case .anyGrant: return !rules.isEmpty
        case .grant(let grant, let reach):
            let granting = rules.filter { $0.grants.contains(grant) }
            let names: [String?] = if case .these(let names) = reach { names } else { [nil] }
            return !granting.isEmpty && names.allSatisfy { name in granting.contains { $0.covers(name) } }
        }
    }
}
