import ProxyProtocol

/// What an upstream tells of one feed. Items and fields count from 0. Events of a feed that the core has
/// given up are ignored.
public enum FeedEvent: Equatable, Sendable {
    /// The server has confirmed the feed in a new subscription; comes before its data. A table's snapshot follows,
    /// and gives `shape`. For a channel, also after `suspended`.
    case confirmed(shape: TableShape?)
    /// The feed is away though the connection may be up. The core turns all feeds stale by itself whenever the
    /// status is not `isFlowing`, and live again after that, unless they were `lost` or `suspended`.
    case suspended
    /// Ends `suspended` in the same subscription: no snapshot follows, and nothing is missing unless a `gap` says so.
    case resumed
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
    /// Answers `HistoryUpstream.fetchBacklog`, oldest first. If `isComplete` is false, the subscriber gets a `gap` first.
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

public struct ChannelMessage: Equatable, Sendable {
    /// The real channel, where the feed's name is a wildcard.
    public var channel: String?
    public var name: String?
    public var messageID: String?
    /// Unix milliseconds of a message from the past. For a live one leave it nil: the core notes its arrival.
    public var time: Int?
    /// The rest of the event: `data`, `encoding`, the sender and so on. It repeats none of the properties above.
    public var body: WrittenObject
    /// The local app that sent it, for `"echo":false`.
    public var origin: ClientID?
    /// True if an edit may take its place in the server's history, which then cannot vouch for what followed it.
    public var isEditable: Bool?

    @inlinable public init(
        channel: String? = nil, name: String?, messageID: String? = nil, time: Int? = nil, body: WrittenObject,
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
