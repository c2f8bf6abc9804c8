import ProxyProtocol
import Subscriptions
import UpstreamAPI

/// What a stream holds. Records name items and fields by their positions here, so those lists only grow.
/// It is stored as JSON: a property that is added must be optional.
public final class StreamLayout: Codable {
    /// Events of another subject cannot stand in the same stream.
    struct Subject: Codable, Equatable {
        var mode: SubscriptionMode?
        var channel: ExactString?
        var group: ExactString?
        var schema: ExactString?

        init(_ feed: FeedRequest) {
            switch feed {
            case .channel(let request): channel = ExactString(request.name)
            case .table(let table):
                mode = table.mode
                if case .expandedByServer(let name) = table.items { group = name }
                if case .expandedByServer(let name) = table.fields { schema = name }
            }
        }
    }

    struct Names: Codable {
        private(set) var all: [ExactString] = []
        /// The positions of those that are configured, in their order.
        private(set) var shown: [Int] = []
        /// For each name, the number of the stream's last event before it was last added.
        private(set) var addedAfter: [Int] = []
        private var positions: [ExactString: Int] = [:]

        init() {}

        init(from decoder: any Decoder) throws {
            var lists = try decoder.unkeyedContainer()
            all = try lists.decode([ExactString].self)
            shown = try lists.decode([Int].self).filter(all.indices.contains)
            addedAfter = Array((try lists.decode([Int].self) + repeatElement(0, count: all.count)).prefix(all.count))
            positions = Dictionary(zip(all, 0...)) { first, _ in first }
        }

        func encode(to encoder: any Encoder) throws {
            var lists = encoder.unkeyedContainer()
            try lists.encode(all)
            try lists.encode(shown)
            try lists.encode(addedAfter)
        }

        var shownNames: [String] { shown.map { all[$0].text } }

        func position(of name: String) -> Int? { positions[ExactString(name)] }

        /// A new name is shown.
        fileprivate mutating func add(_ name: String) -> Int {
            if let known = position(of: name) { return known }
            positions[ExactString(name)] = all.count
            shown.append(all.count)
            all.append(ExactString(name))
            addedAfter.append(0)
            return all.count - 1
        }

        fileprivate mutating func show(_ names: [String], after number: Int) {
            let old = Set(shown)
            let positions = names.map { add($0) }
            for position in positions where !old.contains(position) { addedAfter[position] = number }
            shown = positions
        }
    }

    private enum CodingKeys: CodingKey { case subject, server, items, fields, commandField, hasPresence, followsLoss }

    let subject: Subject
    private(set) var server = ""
    private(set) var items = Names()
    private(set) var fields = Names()
    var commandField: Int? { didSet { if commandField != oldValue { version += 1 } } }
    private(set) var hasPresence = false
    /// It took the place of a stream in a damaged journal.
    let followsLoss: Bool
    /// Counts the changes in this process.
    private(set) var version = 0

    init(of subject: Subject, followsLoss: Bool) { (self.subject, self.followsLoss) = (subject, followsLoss) }

    func adopt(_ wish: SubscriptionRequest, at server: String, after number: Int) {
        let old = (self.server, hasPresence, items.shown, fields.shown)
        (self.server, hasPresence) = (server, wish.options.wantsPresence)
        if let names = wish.table?.items.list { items.show(names.map(\.text), after: number) }
        if let table = wish.table, let names = table.fields.list {
            fields.show(
                table.fields.labels(count: names.count, secondLevel: wish.scope.secondLevel?.fields ?? []),
                after: number)
        }
        if old != (server, hasPresence, items.shown, fields.shown) { version += 1 }
    }

    // The names in a group or a schema are known only once the server has expanded it.

    func position(ofItem name: String) -> Int {
        if items.position(of: name) == nil { version += 1 }
        return items.add(name)
    }

    func position(ofField name: String) -> Int {
        if fields.position(of: name) == nil { version += 1 }
        return fields.add(name)
    }
}
