import ProxyProtocol
import UpstreamAPI

/// The rules for names, which travel in lists joined by spaces.
enum NameRules {
    static let defaultAdapter = "DEFAULT"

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
        let adapter = try reader.name("dataAdapter") ?? NameRules.defaultAdapter
        let selector = try reader.name("selector")
        let bufferSize = try reader.bufferSize()
        var options = JSONObject("dataAdapter", .string(adapter))
        if let selector { options["selector"] = .string(selector) }
        if let bufferSize { options["bufferSize"] = .string(bufferSize) }
        guard bufferSize == nil || table.mode == .merge || table.mode == .distinct else {
            throw reader.error("bufferSize", "applies only to the modes MERGE and DISTINCT")
        }
        var scope = FeedScope(
            options: options, namespace: adapter, secondLevel: try secondLevel(of: table, reading: &reader),
            accessNames: table.items.count == nil ? .unbounded : nil)
        scope.bufferSize = bufferSize.map { Int($0) ?? .max }
        return scope
    }

    private static func secondLevel(of table: TableRequest, reading reader: inout OptionReader) throws(ProxyError)
        -> FeedScope.SecondLevel?
    {
        let adapter = try reader.name(
            reader.spelling(of: "secondLevelDataAdapter", or: "commandSecondLevelDataAdapter"))
        guard let names = try reader.strings(reader.spelling(of: "secondLevelFields", or: "commandSecondLevelFields"))
        else {
            guard adapter == nil else { throw reader.error("secondLevelDataAdapter", "needs \"secondLevelFields\"") }
            return nil
        }
        guard table.mode == .command else { throw reader.error("secondLevelFields", "needs the mode COMMAND") }
        guard !names.isEmpty else { throw reader.error("secondLevelFields", "must name at least one field") }
        try NameRules.check(fields: names)
        let namespace = adapter ?? NameRules.defaultAdapter
        return FeedScope.SecondLevel(
            fields: names.map { ExactString($0) }, options: ["dataAdapter": .string(namespace)], namespace: namespace)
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
