import Delivery
import ProxyProtocol
import Sharing
import UpstreamAPI

/// A subscription's state, as its app is told.
public struct SubscriptionStatus: Equatable, Codable {
    public var state: SubscriptionState
    public var error: ProxyError?
    /// Stale only because no event has come for `staleAfter`.
    public var isQuiet = false
    /// The server may drop events of a DISTINCT subscription without notice.
    public var isFiltered = false
    /// The rate to which the server holds it, if that is less than the app asked for.
    public var frequency: Double?
    /// What a group or a schema has turned out to be.
    public var shape: TableShape?

    public init(_ state: SubscriptionState, error: ProxyError? = nil) { (self.state, self.error) = (state, error) }
}

/// Every event of a subscription but an update.
public enum SubscriptionEvent {
    case status(SubscriptionStatus)
    case gap(Gap, at: Cursor? = nil)
    case snapshotEnd(item: String)
    case snapshotClear(item: String, isChannel: Bool = false)
    case rowFailed(item: String, key: ExactString, ProxyError)
    case message(KeptMessage, time: Int, isRewound: Bool = false)
    case presence(PresenceChange, channel: String, time: Int, isSnapshot: Bool = false)
    /// An event other than a message, with the time and the cursor that it has in the journal.
    indirect case journaled(SubscriptionEvent, time: Int?, at: Cursor)
    /// A reader of the journal has come to its `until`.
    case end(at: Cursor)
}

/// A wire format: it turns events into the bytes that an app reads.
public protocol EventEncoder: EventFraming {
    /// An event that belongs to no subscription.
    func encode(_ members: JSONObject) -> [UInt8]
    func encode(_ event: SubscriptionEvent, sub: Int) -> [UInt8]
    func encode(_ event: SubscriptionEvent, sub: Int, into writer: inout ChunkWriter) -> Line
    /// What gives an encoded event a cursor, and where in the event it goes.
    func insertion(of cursor: Cursor, into event: [UInt8]) -> (offset: Int, bytes: [UInt8])
    func updateEncoder(sub: Int, for key: View.Key) -> any ViewEncoder
}

extension EventEncoder {
    public func encode(_ event: SubscriptionEvent, sub: Int, into writer: inout ChunkWriter) -> Line {
        let bytes = encode(event, sub: sub)
        return writer.write(bytes.span)
    }
}

/// Holds what the updates of one view have in common.
public protocol ViewEncoder: AnyObject {
    /// For each of the view's fields, `map` has its position in the item's rows.
    func encoder(forItem item: String, map: [Int]) -> ItemEncoder
}

/// Encodes the updates of a view's items whose rows have the same layout.
public protocol RowEncoder: AnyObject {
    func encode(_ update: Update, of item: String, into writer: inout ChunkWriter) -> Line
    func bytes(of update: Update, of item: String) -> [UInt8]
}

/// Encodes the updates of one item in one view. It has no memory of its own, since there may be millions.
public struct ItemEncoder {
    /// In the form that `rows` needs.
    let item: String
    let rows: any RowEncoder

    public init(item: String, rows: any RowEncoder) { (self.item, self.rows) = (item, rows) }

    @inline(__always) public func encode(_ update: Update, into writer: inout ChunkWriter) -> Line {
        rows.encode(update, of: item, into: &writer)
    }

    public func bytes(of update: Update) -> [UInt8] { rows.bytes(of: update, of: item) }
}
