import ProxyProtocol

/// What the core asks an upstream to subscribe to, on behalf of any number of apps.
public enum FeedRequest: Equatable, Sendable, Codable {
    case table(TableRequest)
    case channel(ChannelRequest)

    var table: TableRequest? { if case .table(let table) = self { table } else { nil } }
}

/// Items with fields.
public struct TableRequest: Equatable, Sendable, Codable {
    public enum Names: Hashable, Sendable, Codable {
        case list([ExactString])
        /// A group or schema name, which only the server can expand.
        case expandedByServer(ExactString)
    }

    public var mode: SubscriptionMode
    public var items: Names
    public var fields: Names
    public var frequency: Frequency
    /// `FeedScope.options`, as the upstream returned them.
    public var options: JSONObject
    /// Optional, so that a state saved without it loads.
    private var declinesSnapshot: Bool?

    /// DISTINCT and COMMAND always take the snapshot, for late joiners. MERGE does only if the app wants it, since
    /// nothing tells its snapshot from a first live update. Without it, send no update for an item's present state.
    public var hasSnapshot: Bool {
        get { mode != .raw && declinesSnapshot != true }
        set { declinesSnapshot = mode == .merge && !newValue ? true : nil }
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
}

public struct ChannelRequest: Equatable, Sendable, Codable {
    public var name: String
    /// `FeedScope.options`, as the upstream returned them.
    public var options: JSONObject
    /// What the first app will ask of `Upstream.fetchBacklog`, for a server that can send it with the subscription.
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
    public var accessNames: AccessNames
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
        accessNames: AccessNames = .asWritten
    ) {
        self.options = options
        self.namespace = namespace
        self.secondLevel = secondLevel
        self.accessNames = accessNames
    }
}

/// What an upstream tells of one feed. Items and fields count from 0. Events of a feed that the core has
/// given up are ignored.
public enum FeedEvent: Equatable, Sendable {
    /// The server has confirmed the feed in a new subscription; comes before its data. A table's snapshot follows,
    /// and gives `shape`. For a channel, also after `suspended`.
    case confirmed(shape: TableShape?)
    /// The feed is away though the connection may be up. The core turns all feeds stale by itself whenever the
    /// status is not `isFlowing`, and live again after that, unless they were `lost` or `suspended`.
    case suspended
    /// The upstream subscription died with its session, and will be `confirmed` anew. Subscribers get a `gap`,
    /// if it had been confirmed. Say this before the new session's status.
    case lost(GapReason)
    /// Events are missing at this place, and the feed carries on.
    case gap(GapReason, lost: Int?, item: Int?)
    /// Why the feed is not confirmed, while the upstream keeps trying by itself. Apps see it until `confirmed`.
    case delayed(ProxyError)
    /// The upstream has dropped the feed, which needs no `unsubscribe`. If the feed has worked before, the core
    /// subscribes again for 15 minutes; otherwise it fails. A `keyPath` of `["items"]` says that one item may be the
    /// cause, which the core then looks for.
    case refused(ProxyError)
    /// Like `refused`, for a failure of the server: a feed that has worked is subscribed again for ever.
    case faulted(ProxyError)
    /// Like `refused`, for a cause that time can cure: the core subscribes again, with backoff and for ever.
    case refusedForNow(ProxyError)
    /// The rate that the server allows (nil: unlimited), and whether it may conflate or drop updates.
    case granted(frequency: Double?, filtered: Bool)
    /// Ends an item's snapshot in DISTINCT and COMMAND. In MERGE the snapshot is each item's first update.
    case snapshotEnded(item: Int)
    case snapshotCleared(item: Int)
    case message(ChannelMessage)
    case presence(PresenceChange)
    /// Answers `Upstream.fetchBacklog`, oldest first. If `isComplete` is false, the subscriber gets a `gap` first.
    case backlog(ticket: Int, [ChannelMessage], isComplete: Bool)
    /// Answers `Upstream.unsubscribe`, always: the feed no longer counts against the vendor's limit.
    case released
}

public struct TableShape: Equatable, Sendable, Codable {
    public var itemCount: Int
    public var fieldCount: Int
    /// In COMMAND.
    public var keyField: Int?
    public var commandField: Int?

    public init(itemCount: Int, fieldCount: Int, keyField: Int? = nil, commandField: Int? = nil) {
        self.itemCount = itemCount
        self.fieldCount = fieldCount
        self.keyField = keyField
        self.commandField = commandField
    }
}

public struct ChannelMessage: Equatable, Sendable, Codable {
    /// The real channel, where the feed's name is a wildcard.
    public var channel: String?
    public var name: String?
    public var messageID: String?
    /// Unix milliseconds of a message from the past. For a live one leave it nil: the core notes its arrival.
    public var time: Int?
    /// The rest of the event: `data`, `encoding`, the sender and so on.
    public var body: JSONObject
    /// The local app that sent it, for `"echo":false`.
    public var origin: ClientID?
    /// True if an edit may take its place in the server's history, which then cannot vouch for what followed it.
    public var isEditable: Bool?

    public init(
        channel: String? = nil, name: String?, messageID: String? = nil, time: Int? = nil, body: JSONObject,
        origin: ClientID? = nil
    ) {
        self.channel = channel
        self.name = name
        self.messageID = messageID
        self.time = time
        self.body = body
        self.origin = origin
    }
}

/// The core keeps the set from these changes alone, so a member that has vanished needs a `leave`.
public struct PresenceChange: Equatable, Sendable, Codable {
    public var action: PresenceAction
    /// Tells members apart; two may have the same name.
    public var key: ExactString
    public var member: String
    /// The rest of the event.
    public var body: JSONObject

    public init(action: PresenceAction, key: ExactString, member: String, body: JSONObject = [:]) {
        self.action = action
        self.key = key
        self.member = member
        self.body = body
    }
}

/// How far back a new subscriber of a channel wants to start.
public enum Rewind: Equatable, Sendable, Codable {
    case count(Int)
    case age(Duration)
}
