import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// Reads the keys of a `subscribe` or a `get`.
public enum SubscriptionReader {
    /// Has the upstream check the names, and read its own keys.
    public typealias Scope = (FeedRequest, inout OptionReader) throws(ProxyError) -> FeedScope

    public static func read(_ reader: inout OptionReader, scope readScope: Scope, limits: Limits, isGet: Bool)
        throws(ProxyError) -> SubscriptionRequest
    {
        var options = SubscriptionOptions()
        options.onOverflow = try reader.choice("onOverflow") ?? .gap
        options.since = try reader.read("since", as: "the \"cursor\" of an earlier event") {
            $0.string.flatMap(Cursor.init)
        }
        options.staleAfter = try reader.positiveDuration("staleAfter")
        if let name = try reader.string("channel") {
            try readChannelOptions(&reader, into: &options)
            let scope = try readScope(.channel(ChannelRequest(name: name)), &reader)
            let rewind = isGet ? options.rewind ?? .count(1) : options.since == nil ? options.rewind : nil
            let channel = ChannelRequest(name: name, options: scope.options, rewind: rewind)
            return SubscriptionRequest(feed: .channel(channel), scope: scope, options: options)
        }
        var table = try readTable(&reader, limits: limits)
        try readTableOptions(&reader, mode: table.mode, into: &options)
        let scope = try readScope(.table(table), &reader)
        (table.options, table.hasSnapshot) = (scope.options, options.wantsSnapshot || isGet)
        guard scope.secondLevel?.fields.count ?? 0 <= limits.fieldsPerSubscription else {
            throw ProxyError(.limit, "the second level has more fields than maxFieldsPerSubscription")
        }
        return SubscriptionRequest(feed: .table(table), scope: scope, options: options)
    }

    private static func readTable(_ reader: inout OptionReader, limits: Limits) throws(ProxyError) -> TableRequest {
        let mode: SubscriptionMode = try reader.choice("mode") ?? .merge
        let items = try readNames(
            &reader, "items", or: "group", limit: (limits.itemsPerSubscription, "maxItemsPerSubscription"))
        let fields = try readNames(
            &reader, "fields", or: "schema", limit: (limits.fieldsPerSubscription, "maxFieldsPerSubscription"))
        guard let items else {
            var error = reader.missing("items")
            if error.keyPath == ["items"] { error.message += " for a table, or \"channel\" for a channel" }
            throw error
        }
        guard let fields else { throw reader.missing("fields") }
        let expected = "updates a second (0.001 or more), \"unlimited\" or \"unfiltered\""
        let frequency = try reader.read(reader.spelling(among: "maxFrequency", "requestedMaxFrequency"), as: expected) {
            value -> Frequency? in
            let word = value.string?.trimmed.lowercased()
            if word == "unlimited" { return .unlimited }
            if word == "unfiltered" { return .unfiltered }
            return (value.double ?? word.flatMap { Double($0) }).flatMap {
                $0 >= 0.001 ? ($0 > 1e6 ? .unlimited : .atMost($0)) : nil
            }
        }
        return TableRequest(
            mode: mode, items: items, fields: fields, frequency: mode == .raw ? .unlimited : frequency ?? .unlimited)
    }

    private static func readNames(
        _ reader: inout OptionReader, _ key: String, or expandedKey: String, limit: (count: Int, name: String)
    ) throws(ProxyError) -> TableRequest.Names? {
        let expanded = try reader.string(expandedKey)
        guard let names = try reader.strings(key, as: { ExactString($0) }) else {
            return expanded.map { .expandedByServer(ExactString($0)) }
        }
        guard expanded == nil else { throw reader.error(expandedKey, "and \(key.quoted) are both given; keep one") }
        guard !names.isEmpty else { throw reader.error(key, "must not be empty") }
        guard names.count <= limit.count else {
            throw reader.error(key, "has \(names.count) names, and \(limit.name) is \(limit.count)", code: .limit)
        }
        return .list(names.withoutRepeatedNames)
    }

    private static func readTableOptions(
        _ reader: inout OptionReader, mode: SubscriptionMode, into options: inout SubscriptionOptions
    ) throws(ProxyError) {
        let expected =
            mode == .distinct ? "true, false or a number of events" : "true or false; only DISTINCT takes a length"
        let snapshot = try reader.read(
            reader.spelling(among: "snapshot", "requestedSnapshot", "snapshotLength"), as: expected
        ) { value -> (Bool, Int?)? in
            let word = value.string?.trimmed.lowercased() ?? ""
            if let isWanted = value.bool ?? ["yes": true, "no": false][word] { return (isWanted, nil) }
            return (value.int ?? Int(word)).flatMap { $0 >= 0 && mode == .distinct ? ($0 > 0, $0) : nil }
        }
        options.wantsSnapshot = mode != .raw && snapshot?.0 ?? (mode == .merge || mode == .command)
        options.snapshotLength = snapshot?.1
        if case .snapshot(let length)? = options.since?.opening { options.snapshotLength = length }
        options.isChangedOnly = try reader.bool("changedOnly") ?? false
        guard options.since == nil || mode == .distinct || mode == .raw else {
            throw reader.error(
                "since", "is for DISTINCT, RAW and channels; in other modes the snapshot has the current state")
        }
        if mode == .raw { options.since?.opening = nil }
    }

    private static func readChannelOptions(_ reader: inout OptionReader, into options: inout SubscriptionOptions)
        throws(ProxyError)
    {
        options.names = try reader.strings("names").flatMap { $0.isEmpty ? nil : Set($0.map { ExactString($0) }) }
        options.wantsPresence = try reader.bool("presence") ?? false
        options.wantsEcho = try reader.bool("echo") ?? true
        options.rewind = try reader.read("rewind", as: "a count, or an age such as \"2m\"") { value -> Rewind? in
            if let count = value.int ?? value.string.flatMap({ Int($0.trimmed) }) {
                return count >= 0 ? .count(count) : nil
            }
            return value.string == nil ? nil : Quantity.duration(value).map(Rewind.age)
        }
        if options.rewind == .count(0) { options.rewind = nil }
    }
}
