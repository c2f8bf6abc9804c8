import ProxyProtocol
import UpstreamAPI

/// What one app wants done with a feed's events. None of it affects other apps.
struct SubscriptionOptions: Codable {
    enum Overflow: String, Codable, CaseIterable { case gap, disconnect }

    var wantsSnapshot = false
    var snapshotLength: Int?
    var isChangedOnly = false
    var names: Set<ExactString>?
    var wantsPresence = false
    var wantsEcho = true
    var onOverflow = Overflow.gap
    var since: Cursor?
    var rewind: Rewind?
    var staleAfter: Duration?
}

/// A checked `subscribe` or `get`.
struct SubscriptionRequest: Codable {
    var feed: FeedRequest
    var scope = FeedScope()
    var options = SubscriptionOptions()

    init(reading reader: inout OptionReader, for server: Server, isLookup: Bool = false) throws(ProxyError) {
        options.onOverflow = try reader.choice("onOverflow") ?? .gap
        options.since = try reader.read("since", as: "the \"cursor\" of an earlier event") {
            $0.string.flatMap(Cursor.init)
        }
        options.staleAfter = try reader.positiveDuration("staleAfter")
        if let channel = try reader.string("channel") {
            feed = .channel(ChannelRequest(name: channel))
            try readChannelOptions(&reader)
        } else {
            feed = .table(try Self.readTable(&reader, limits: server.environment.limits))
            try readTableOptions(&reader)
        }
        switch (feed, server.upstream) {
        case (.table(let table), let upstream as any TableUpstream):
            scope = try upstream.scope(for: table, options: &reader)
        case (.channel(let channel), let upstream as any ChannelUpstream):
            scope = try upstream.scope(for: channel, options: &reader)
        case (.table, _):
            throw ProxyError(.unsupported, "\(server.name.quoted) has no items; subscribe with \"channel\"")
        case (.channel, _):
            throw ProxyError(.unsupported, "\(server.name.quoted) has no channels; subscribe with items and fields")
        }
        switch feed {
        case .channel(let channel):
            let rewind = isLookup ? options.rewind ?? .count(1) : options.since == nil ? options.rewind : nil
            feed = .channel(ChannelRequest(name: channel.name, options: scope.options, rewind: rewind))
        case .table(var table):
            (table.options, table.hasSnapshot) = (scope.options, options.wantsSnapshot || isLookup)
            feed = .table(table)
            if let count = scope.secondLevel?.fields.count, count > server.environment.limits.fieldsPerSubscription {
                throw ProxyError(.limit, "the second level has more fields than maxFieldsPerSubscription")
            }
        }
    }

    var table: TableRequest? { feed.table }

    /// The names that an access rule must cover; nil if the request can reach any.
    var accessNames: AccessNames {
        switch (scope.accessNames, feed) {
        case (let names?, _): names
        case (nil, .channel(let channel)): .these([channel.name])
        case (nil, .table(let table)):
            table.items.list.flatMap { scope.secondLevel == nil ? .these($0.map(\.text)) : nil } ?? .unbounded
        }
    }

    var viewKey: View.Key {
        guard let table else { return View.Key() }
        return View.Key(
            mode: table.mode, fields: table.fields, secondLevelFields: scope.secondLevel?.fields ?? [],
            isChangedOnly: options.isChangedOnly, isUnfiltered: table.frequency == .unfiltered)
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
        guard let names = try reader.strings(key) else { return expanded.map { .expandedByServer(ExactString($0)) } }
        guard expanded == nil else { throw reader.error(expandedKey, "and \(key.quoted) are both given; keep one") }
        guard !names.isEmpty else { throw reader.error(key, "must not be empty") }
        guard names.count <= limit.count else {
            throw reader.error(key, "has \(names.count) names, and \(limit.name) is \(limit.count)", code: .limit)
        }
        return .list(names.map { ExactString($0) }.withoutRepeats)
    }

    private mutating func readTableOptions(_ reader: inout OptionReader) throws(ProxyError) {
        let mode = table?.mode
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

    private mutating func readChannelOptions(_ reader: inout OptionReader) throws(ProxyError) {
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
