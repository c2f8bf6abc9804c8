import ProxyProtocol
import UpstreamAPI

/// Reads the keys of a table's `subscribe` that come from Lightstreamer, for it and for whatever stands in for it.
public enum TableKeys {
    public static let defaultAdapter = "DEFAULT"
    /// What a Lightstreamer adapter keeps of a DISTINCT item unless it is configured otherwise.
    public static let usualSnapshotLength = 10

    public static func scope(of table: TableRequest, reading reader: inout OptionReader) throws(ProxyError) -> FeedScope
    {
        let adapter = try reader.name("dataAdapter") ?? defaultAdapter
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
            accessNames: table.items.list == nil ? .unbounded : nil)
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
        let namespace = adapter ?? defaultAdapter
        return FeedScope.SecondLevel(
            fields: names.map { ExactString($0) }, options: ["dataAdapter": .string(namespace)], namespace: namespace)
    }
}

extension JSON {
    public func isWord(_ word: String) -> Bool { string?.trimmed.lowercased() == word }

    /// The vendor's API takes rates as strings, so those count too.
    public var positiveNumber: Double? {
        (double ?? string.flatMap { Double($0.trimmed) }).flatMap { $0.isFinite && $0 > 0 ? $0 : nil }
    }
}

extension OptionReader {
    /// `key`, or what the vendor's clients call it if only that is given.
    public func spelling(of key: String, or other: String) -> String { isGiven(other) && !isGiven(key) ? other : key }

    /// The name of an adapter, a selector or the like.
    public mutating func name(_ key: String) throws(ProxyError) -> String? {
        try read(key, as: "a name that is not empty") { $0.string.flatMap { $0.trimmed.isEmpty ? nil : $0.trimmed } }
    }

    /// A number, or "unlimited".
    public mutating func bufferSize() throws(ProxyError) -> String? {
        let key = spelling(of: "bufferSize", or: "requestedBufferSize")
        return try read(key, as: "a whole number above zero, or \"unlimited\"") { value in
            if value.isWord("unlimited") { return "unlimited" }
            return value.positiveNumber.flatMap { Int32(exactly: $0) }.map { String($0) }
        }
    }
}
