import ProxyProtocol

/// What the core asks an upstream to subscribe to, on behalf of any number of apps.
public enum FeedRequest: Equatable, Sendable, Codable {
    case table(TableRequest)
    case channel(ChannelRequest)

    public var table: TableRequest? { if case .table(let table) = self { table } else { nil } }
}

/// Items with fields.
public struct TableRequest: Equatable, Sendable, Codable {
    public enum Names: Hashable, Sendable, Codable {
        case list([ExactString])
        /// A group or schema name, which only the server can expand.
        case expandedByServer(ExactString)

        // Plain strings are written and read several times as fast as the cases of an enum.
        public init(from decoder: any Decoder) throws {
            let value = try decoder.singleValueContainer()
            if let names = try? value.decode([String].self) {
                self = .list(names.map { ExactString($0) })
            } else {
                self = .expandedByServer(try ExactString(from: decoder))
            }
        }

        public func encode(to encoder: any Encoder) throws {
            var value = encoder.singleValueContainer()
            switch self {
            case .list(let names): try value.encode(names.map(\.text))
            case .expandedByServer(let name): try value.encode(name.text)
            }
        }
    }

    public var mode: SubscriptionMode
    public var items: Names
    public var fields: Names
    public var frequency: Frequency
    /// `FeedScope.options`, as the upstream returned them.
    public var options: JSONObject
    private var declinesSnapshot = false

    /// DISTINCT and COMMAND always take the snapshot, for late joiners. MERGE does only if the app wants it, since
    /// nothing tells its snapshot from a first live update. Without it, send no update for an item's present state.
    public var hasSnapshot: Bool {
        get { mode != .raw && !declinesSnapshot }
        set { declinesSnapshot = mode == .merge && !newValue }
    }

    public init(
        mode: SubscriptionMode, items: Names, fields: Names, frequency: Frequency = .unlimited,
        options: JSONObject = [:]
    ) {
        self.mode = mode
        self.items = items
        self.fields = fields
        self.frequency = frequency
        self.options = options
    }
}

public enum Frequency: Hashable, Sendable, Codable {
    /// Updates per second and item, above zero.
    case atMost(Double)
    case unlimited
    case unfiltered
    /// Unfiltered; where the server refuses that, unlimited, with `FeedEvent.granted` saying so.
    case unfilteredIfAllowed

    /// Updates per second and item; infinite if there is no limit.
    public var rate: Double { if case .atMost(let rate) = self { rate } else { .infinity } }
}

public struct ChannelRequest: Equatable, Sendable, Codable {
    public var name: String
    /// `FeedScope.options`, as the upstream returned them.
    public var options: JSONObject
    /// What the first app will ask of `fetchBacklog`, for a server that can send it with the subscription.
    public var rewind: Rewind?

    public init(name: String, options: JSONObject = [:], rewind: Rewind? = nil) {
        self.name = name
        self.options = options
        self.rewind = rewind
    }
}

/// An upstream's reading of its own keys in a `subscribe` request.
public struct FeedScope: Equatable, Sendable, Codable {
    /// Apps share a table only if these are equal, so write them in one order and with the defaults filled in.
    /// A channel has one feed: asking for it with other options than it has is refused.
    public var options: JSONObject
    /// Items of one name are the same item within a namespace, and can have only one mode there besides RAW.
    public var namespace: String
    /// Makes a COMMAND table two-level: the core subscribes to each key as a MERGE item, in this scope.
    public var secondLevel: SecondLevel?
    /// The names that access patterns must match, where they differ from the item or channel names as written.
    public var accessNames: AccessNames?
    /// How many updates of a MERGE item wait for their turn before any is conflated; `Int.max` is unlimited.
    public var bufferSize: Int?
    /// How many events the server is taken to put into a DISTINCT snapshot, until it sends a longer one.
    public var snapshotLength: Int?

    public struct SecondLevel: Equatable, Sendable, Codable {
        public var fields: [ExactString]
        public var options: JSONObject
        public var namespace: String

        public init(fields: [ExactString], options: JSONObject, namespace: String) {
            self.fields = fields
            self.options = options
            self.namespace = namespace
        }
    }

    public init(
        options: JSONObject = [:], namespace: String = "", secondLevel: SecondLevel? = nil,
        accessNames: AccessNames? = nil
    ) {
        self.options = options
        self.namespace = namespace
        self.secondLevel = secondLevel
        self.accessNames = accessNames
    }
}

/// How far back a new subscriber of a channel wants to start.
public enum Rewind: Equatable, Sendable, Codable {
    case count(Int)
    case age(Duration)
}

extension TableRequest.Names {
    public var list: [ExactString]? { if case .list(let names) = self { names } else { nil } }

    public var positions: [ExactString: Int] { Dictionary(zip(list ?? [], 0...)) { first, _ in first } }

    /// What apps call each of `count` items or fields. A second-level field whose name is taken gets a `$`.
    public func labels(count: Int, secondLevel: [ExactString] = []) -> [String] {
        if let list, secondLevel.isEmpty { return list.map(\.text) }
        let first = list ?? (0..<count - secondLevel.count).map { ExactString(String($0 + 1)) }
        let taken = secondLevel.isEmpty ? [] : Set(first)
        return first.map(\.text) + secondLevel.map { taken.contains($0) ? "$" + $0.text : $0.text }
    }
}
