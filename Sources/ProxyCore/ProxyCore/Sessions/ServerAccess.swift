import ProxyProtocol
import UpstreamAPI

/// A server's `allow` rules, with their users and groups looked up.
struct ServerAccess {
    private struct Entry {
        let user: UInt32?
        let group: UInt32?
        let rule: AccessRule
    }

    private let entries: [Entry]?

    init(settings: ServerSettings, environment: Environment) {
        entries = settings.allow?.map { rule in
            let platform = environment.platform
            let entry = Entry(
                user: rule.user.flatMap(platform.userID), group: rule.group.flatMap(platform.groupID), rule: rule)
            if entry.user == nil, entry.group == nil {
                let who = rule.user.map { "user \($0.quoted)" } ?? "group \((rule.group ?? "").quoted)"
                environment.log(
                    .warning, .actions, server: settings.name, "there is no \(who), so its rule allows nobody")
            }
            return entry
        }
    }

    func isVisible(to client: Client) -> Bool { rules(for: client).map { !$0.isEmpty } ?? true }

    func allows(_ grant: Grant, on reach: AccessNames, to client: Client) -> Bool {
        let names: [String]? = if case .these(let names) = reach { names } else { nil }
        guard let rules = rules(for: client)?.filter({ $0.grants.contains(grant) }) else { return true }
        return (names?.map(Optional.some) ?? [nil]).allSatisfy { name in rules.contains { $0.covers(name) } }
            && !rules.isEmpty
    }

    /// Nil if the app is free of rules.
    private func rules(for client: Client) -> [AccessRule]? {
        guard !client.isAdministrator else { return nil }
        return entries?.filter { $0.user == client.peer.user || $0.group.map(client.peer.groups.contains) == true }.map(
            \.rule)
    }
}
