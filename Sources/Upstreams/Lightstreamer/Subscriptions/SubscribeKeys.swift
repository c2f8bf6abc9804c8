import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The rules for names, which travel in lists joined by spaces.
enum NameRules {
    /// The server's usual adapters split lists at any white space, so one name could otherwise smuggle in another.
    static func isValidField(_ name: String) -> Bool {
        var name = name
        return name.withUTF8 { !$0.isEmpty && !$0.contains { $0 == 0x20 || (0x09...0x0D).contains($0) } }
    }

    static func isValidItem(_ name: String) -> Bool { isValidField(name) && name.utf8.contains { $0.digit == nil } }

    static func check(items: some Sequence<String>) throws(ProxyError) {
        guard let bad = items.first(where: { !isValidItem($0) }) else { return }
        throw ProxyError(
            .badRequest, "\(bad.quoted) cannot be a Lightstreamer item: a name has no white space and is not all digits"
        )
    }

    static func check(fields: some Sequence<String>) throws(ProxyError) {
        guard let bad = fields.first(where: { !isValidField($0) }) else { return }
        throw ProxyError(
            .badRequest, "\(bad.quoted) cannot be a Lightstreamer field: a name is not empty and has no white space")
    }
}

/// Checks the names in an app's `subscribe` request, and reads the keys that only Lightstreamer has.
enum SubscribeKeys {
    static func scope(of table: TableRequest, reading reader: inout OptionReader) throws(ProxyError) -> FeedScope {
        if case .list(let items) = table.items { try NameRules.check(items: items.lazy.map(\.text)) }
        if case .list(let fields) = table.fields { try NameRules.check(fields: fields.lazy.map(\.text)) }
        guard !table.items.isBlank, !table.fields.isBlank else {
            throw ProxyError(.badRequest, "a subscription needs items or a group, and fields or a schema")
        }
        let scope = try TableKeys.scope(of: table, reading: &reader)
        try NameRules.check(fields: (scope.secondLevel?.fields ?? []).lazy.map(\.text))
        return scope
    }
}

extension TableRequest.Names {
    fileprivate var isBlank: Bool {
        switch self {
        case .list(let names): names.isEmpty
        case .expandedByServer(let name): name.text.trimmed.isEmpty
        }
    }
}
