import Codecs
import ProxyProtocol
import UpstreamAPI

/// The rules for names, which travel in lists joined by spaces.
enum NameRules {
    static let defaultAdapter = "DEFAULT"

    /// The server's usual adapters split lists at any white space, so one name could otherwise smuggle in another.
    static func isValidField(_ name: String) -> Bool {
        !name.isEmpty && !name.utf8.contains { $0 == 0x20 || (0x09...0x0D).contains($0) }
    }

    static func isValidItem(_ name: String) -> Bool { isValidField(name) && name.utf8.contains { $0.digit == nil } }

    static func check(items: [String]) throws(ProxyError) {
        guard let bad = items.first(where: { !isValidItem($0) }) else { return }
        throw ProxyError(
            .badRequest, "\(bad.quoted) cannot be a Lightstreamer item: a name has no white space and is not all digits"
        )
    }

    static func check(fields: [String]) throws(ProxyError) {
        guard let bad = fields.first(where: { !isValidField($0) }) else { return }
        throw ProxyError(
            .badRequest, "\(bad.quoted) cannot be a Lightstreamer field: a name is not empty and has no white space")
    }
}

extension TableRequest.Names {
    var list: [String]? { if case .list(let names) = self { names.map(\.text) } else { nil } }
    var count: Int? { if case .list(let names) = self { names.count } else { nil } }

    var wireText: String {
        switch self {
        case .list(let names): names.map(\.text).joined(separator: " ")
        case .expandedByServer(let name): name.text
        }
    }
}

extension Frequency {
    var wireText: String {
        switch self {
        case .atMost(let rate): Form.decimal(rate)
        case .unlimited: "unlimited"
        case .unfiltered, .unfilteredIfAllowed: "unfiltered"
        }
    }
}

extension TableRequest {
    /// Checks the names and reads Lightstreamer's own keys of a `subscribe` request.
    func scope(reading reader: inout OptionReader) throws(ProxyError) -> FeedScope {
        try NameRules.check(items: items.list ?? [])
        try NameRules.check(fields: fields.list ?? [])
        guard !items.wireText.trimmed.isEmpty, !fields.wireText.trimmed.isEmpty else {
            throw ProxyError(.badRequest, "a subscription needs items or a group, and fields or a schema")
        }
        let adapter = try reader.name("dataAdapter") ?? NameRules.defaultAdapter
        var options: JSONObject = ["dataAdapter": .string(adapter)]
        options["selector"] = try reader.name("selector").map(JSON.string)
        options["bufferSize"] = try reader.bufferSize(reader.spelling(of: "bufferSize")).map(JSON.string)
        guard options["bufferSize"] == nil || mode == .merge || mode == .distinct else {
            throw reader.error("bufferSize", "applies only to the modes MERGE and DISTINCT")
        }
        var scope = FeedScope(
            options: options, namespace: adapter, secondLevel: try secondLevel(reading: &reader),
            accessNames: items.count == nil ? .unbounded : nil)
        scope.bufferSize = options["bufferSize"]?.string.map { Int($0) ?? .max }
        return scope
    }

    private func secondLevel(reading reader: inout OptionReader) throws(ProxyError) -> FeedScope.SecondLevel? {
        let adapter = try reader.name(reader.spelling(of: "secondLevelDataAdapter"))
        guard let names = try reader.strings(reader.spelling(of: "secondLevelFields")) else {
            guard adapter == nil else { throw reader.error("secondLevelDataAdapter", "needs \"secondLevelFields\"") }
            return nil
        }
        guard mode == .command else { throw reader.error("secondLevelFields", "needs the mode COMMAND") }
        guard !names.isEmpty else { throw reader.error("secondLevelFields", "must name at least one field") }
        try NameRules.check(fields: names)
        let namespace = adapter ?? NameRules.defaultAdapter
        return FeedScope.SecondLevel(
            fields: names.map { ExactString($0) }, options: ["dataAdapter": .string(namespace)], namespace: namespace)
    }

    func addForm(id: Int, frequency: Frequency) -> Form {
        let adapter = options["dataAdapter"]?.string
        var form: Form = [
            "LS_op": "add", "LS_subId": String(id), "LS_mode": mode.rawValue, "LS_group": items.wireText,
            "LS_schema": fields.wireText,
        ]
        form.add("LS_data_adapter", adapter == NameRules.defaultAdapter ? nil : adapter)
        form.add("LS_selector", options["selector"]?.string)
        guard mode != .raw else { return form }
        form.add("LS_snapshot", hasSnapshot ? "true" : nil)
        form.add("LS_requested_max_frequency", frequency == .unlimited ? nil : frequency.wireText)
        form.add(bufferSize: options["bufferSize"]?.string)
        return form
    }

    /// How many of the first items fit into a request of `size` bytes, whatever its id and frequency become.
    func itemsThatFit(in size: Int) -> Int {
        var bare = self
        if items.count != nil { bare.items = .list([]) }
        var room = size - bare.addForm(id: Int(Int32.max), frequency: .atMost(999_999_999.999_999)).size
        guard case .list(let names) = items else { return room >= 0 ? .max : 0 }
        return names.prefix { name in
            room -= Percent.encode(name.text).utf8.count + "%20".utf8.count
            return room >= 0
        }.count
    }
}
