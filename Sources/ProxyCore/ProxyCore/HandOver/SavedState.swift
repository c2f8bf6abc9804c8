import ProxyProtocol
import UpstreamAPI

/// What one process hands to the next. It holds secrets, so it lives only in memory.
/// A change to these types, or to what an upstream saves, needs a new `version`.
public struct SavedState: Codable {
    public static let version = 1

    struct SavedServer: Codable {
        var name: String
        var protocolName: String
        var fingerprint: Range<Int>
        var upstream: Range<Int>
        var crashNote: String?
        var status: UpstreamStatus
        var isHeldClosed: Bool
        var slot: SlotClaim?
        var totals: Totals
        var operators: [ClientID]
        var feeds: [SavedFeed]
        var carriers: [SavedCarrier]
    }

    struct SavedCarrier: Codable {
        var id: FeedID
        var riders: [FeedID]
        /// Nil if the carrier stands for its one rider as it is.
        var packed: TableRequest?
        var isConfirmed: Bool
    }

    struct SavedFeed: Codable {
        var id: FeedID
        var request: FeedRequest
        var scope: FeedScope
        var createdAt: Instant
        var phase: Feed.Phase
        var outage: GapReason?
        var shape: TableShape?
        var ceiling: Double?
        var isFiltered: Bool?
        var givenUpItems: [Int]
        var sources: [SavedSource]
        var error: ProxyError?
        var retry: FeedRetry.State?
    }

    struct SavedSource: Codable {
        var isReady: Bool
        var received: Int
        var lastTime: Int?
        /// A MERGE item's one row, a COMMAND table's rows, or the part of a DISTINCT snapshot that has come.
        var rows: [SavedEvent] = []
        var stream: SavedStream?
    }

    struct SavedStream: Codable {
        var events: [SavedEvent]
        var completeAfter: Int
        var openedAtNumber: Int
        var twinEndedAt: Int
        var snapshotAfter = 0
        var snapshotLength: Int?
        var members: [ChannelSource.Member] = []
        var areMembersOrphaned: Bool?
    }

    struct SavedEvent: Codable {
        var number: Int
        var time: Int
        var values: [String?]?
        var changed: [Int]?
        var isOld: Bool?
        var message: ChannelMessage?
        var encoded: Range<Int>?
        var gap: Gap?
    }

    struct SavedClient: Codable {
        var id: ClientID
        var peer: Peer
        var name: String?
        var connectedAt: Int
        var lost: Int
        var lastSubNumber: Int
        var watch: Client.Watch
        var unwritten: Range<Int>
        /// By the subscription's number.
        var placements: [Int: [Placement]]?
        var subscriptions: [SavedSubscription]
    }

    struct SavedSubscription: Codable {
        var number: Int
        var server: String
        var request: SubscriptionRequest
        var announced: JSONObject?
        /// The ranks of the items whose snapshots the app still lacks; nil if the subscription had not started.
        var owed: [Int]?
        /// With `staleAfter`, when the last event came.
        var lastEvent: Instant?
    }

    /// The bytes that the ranges above point into. They travel beside the JSON, which would triple them.
    public var bytes: [UInt8] = []
    var epoch: String
    var lastNumber: Int
    var servers: [SavedServer] = []
    var clients: [SavedClient] = []

    private enum CodingKeys: CodingKey { case epoch, lastNumber, servers, clients }

    public var clientIDs: [ClientID] { clients.map(\.id) }

    public mutating func store(_ piece: [UInt8]) -> Range<Int> {
        bytes += piece
        return bytes.count - piece.count..<bytes.count
    }

    public func load(_ range: Range<Int>) throws(UnreadableState) -> [UInt8] {
        guard range.lowerBound >= 0, range.upperBound <= bytes.count else {
            throw UnreadableState("a range is out of bounds")
        }
        return Array(bytes[range])
    }
}

public struct UnreadableState: Error, CustomStringConvertible {
    public let description: String

    public init(_ cause: String) { description = "the saved state cannot be used: \(cause)" }
}

/// What ends a server's session if this process dies without closing it.
public struct CrashNote: Codable {
    let server: String
    let fingerprint: [UInt8]
    let note: String
}
