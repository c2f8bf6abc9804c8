import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// One app's subscriptions in a hand-over. Thousands may differ only in their names, so those are bytes, and the rest
/// is JSON once for each kind.
struct SavedSubscriptions: Codable {
    /// A field that is added to a subscription goes here, as an optional.
    struct Kind: Codable, Equatable {
        let server: String
        /// Its lists of names are empty, as is a channel's name.
        var feed: FeedRequest
        let scope: FeedScope
        let options: SubscriptionOptions
        let announced: SubscriptionStatus?
        let quota: Quota?
        let isRecovering: Bool
    }

    struct Entry {
        /// With its names.
        var kind: Kind
        let number: Int
        /// The ranks of the items whose snapshots the app still lacks; nil if the subscription had not started.
        let owed: [Int]?
        /// With `staleAfter`, when the last event came.
        let lastEvent: Instant?
        let assignments: [FeedAssignment]
    }

    private static let mostCompared = 16

    private var kinds: [Kind] = []
    private var section = 0..<0

    init(_ entries: some Collection<Entry>, to writer: StateWriter) {
        var kinds: [Kind] = []
        section = writer.section {
            writer.put(all: entries) { entry in
                var kind = entry.kind
                let names = Self.exchangeNames(of: &kind.feed, with: [[], []])
                let known = kinds.suffix(Self.mostCompared).lastIndex(of: kind)
                writer.put(known ?? kinds.count)
                if known == nil { kinds.append(kind) }
                for list in names { writer.put(all: list) { writer.put($0.text) } }
                writer.put(entry.number)
                writer.put(optional: entry.owed)
                writer.put(optional: entry.lastEvent.map { Int($0.microseconds) })
                writer.put(all: entry.assignments) {
                    writer.put($0.feed.number)
                    writer.put(optional: $0.ranks)
                }
            }
        }
        self.kinds = kinds
    }

    func load(from reader: StateReader) throws(UnreadableState) -> [Entry] {
        func names() throws(UnreadableState) -> [ExactString] { try reader.list(reader.text).map { ExactString($0) } }
        func assignment() throws(UnreadableState) -> FeedAssignment {
            FeedAssignment(feed: FeedID(try reader.number()), ranks: try reader.optionalNumbers())
        }
        try reader.open(section)
        return try reader.list { () throws(UnreadableState) in
            let position = try reader.number()
            try UnreadableState.check(kinds.indices.contains(position), "a subscription is inconsistent")
            var kind = kinds[position]
            _ = Self.exchangeNames(of: &kind.feed, with: [try names(), try names()])
            return Entry(
                kind: kind, number: try reader.number(), owed: try reader.optionalNumbers(),
                lastEvent: try reader.optionalNumber().map { Instant(microseconds: Int64($0)) },
                assignments: try reader.list(assignment))
        }
    }

    /// The two lists are the items or the channel, and the fields. A group or schema stays in the request.
    private static func exchangeNames(of request: inout FeedRequest, with new: [[ExactString]]) -> [[ExactString]] {
        switch request {
        case .channel(var channel):
            let name = exchange(&channel.name, with: new[0].first?.text ?? "")
            request = .channel(channel)
            return [[ExactString(name)], []]
        case .table(var table):
            let (items, fields) = (table.items.list, table.fields.list)
            if items != nil { table.items = .list(new[0]) }
            if fields != nil { table.fields = .list(new[1]) }
            request = .table(table)
            return [items ?? [], fields ?? []]
        }
    }
}
