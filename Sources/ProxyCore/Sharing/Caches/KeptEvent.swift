import ProxyProtocol
import UpstreamAPI

/// An event of a stream, kept for `since`, `rewind` and snapshots.
public struct KeptEvent: Codable {
    public enum Content: Codable {
        /// `isOld` if it came in the server's snapshot.
        case row(FieldRow, isOld: Bool)
        case message(KeptMessage)
        case gap(Gap)
        case cleared
    }

    /// 0 for a message from the server's history.
    public var number: Int
    public let time: Int
    public private(set) var content: Content

    public var row: FieldRow? { if case .row(let row, _) = content { row } else { nil } }
    public var message: KeptMessage? { if case .message(let message) = content { message } else { nil } }
    public var isData: Bool { row != nil || message != nil }
    public var isOld: Bool { if case .row(_, isOld: true) = content { true } else { false } }

    /// The same event as a part of a snapshot.
    public var asOld: KeptEvent {
        KeptEvent(number: number, time: time, content: row.map { .row($0, isOld: true) } ?? content)
    }

    /// About how much memory it takes.
    var footprint: Int { row?.footprint ?? message.map { 256 + 2 * $0.size } ?? 128 }
    /// What `maxKeptEventSize` counts.
    var size: Int { row?.storageSize ?? message?.size ?? 0 }
}

/// A channel's message, with its body as JSON text: a parsed body could take thirty times the memory.
public final class KeptMessage: Codable {
    private static let envelopeSize = 80

    public let channel: String
    public let name: String?
    public let messageID: ExactString?
    /// The local app that sent it.
    public let origin: ClientID?
    /// One object.
    public let body: String
    public let cursor: Cursor

    init(_ message: ChannelMessage, on channel: String, at cursor: Cursor) {
        self.channel = message.channel ?? channel
        (name, messageID, origin) = (message.name, message.messageID.map { ExactString($0) }, message.origin)
        body = JSON.object(message.body).text
        self.cursor = cursor
    }

    var size: Int {
        Self.envelopeSize + body.utf8.count + channel.utf8.count + (name?.utf8.count ?? 0)
            + (messageID?.text.utf8.count ?? 0)
    }
}
