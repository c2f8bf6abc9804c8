import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// An event of a stream, kept for `since`, `rewind` and snapshots.
public struct KeptEvent {
    public enum Content {
        /// `isOld` if it came in the server's snapshot.
        case row(FieldRow, isOld: Bool)
        case message(KeptMessage)
        indirect case gap(Gap)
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
    public var footprint: Int {
        80 + (row.map { $0.footprint + Footprint.rowExtra } ?? message.map { 256 + $0.size } ?? 80)
    }
    /// What `maxKeptEventSize` counts.
    var size: Int { row?.storageSize ?? message?.size ?? 0 }
}

extension KeptEvent {
    private enum Kind: Int { case row, oldRow, message, gap, cleared }

    func save(to writer: StateWriter) {
        writer.put(number)
        writer.put(time)
        switch content {
        case .row(let row, let isOld):
            writer.put((isOld ? Kind.oldRow : .row).rawValue)
            writer.put(row)
        case .message(let message):
            writer.put(Kind.message.rawValue)
            message.save(to: writer)
        case .gap(let gap):
            writer.put(Kind.gap.rawValue)
            writer.put(gap.reason.rawValue)
            writer.put(optional: gap.lost)
            writer.put(gap.item)
        case .cleared: writer.put(Kind.cleared.rawValue)
        }
    }

    init(from reader: StateReader, fieldCount: Int, of cache: StreamCache) throws(UnreadableState) {
        (number, time) = (try reader.number(), try reader.number())
        switch Kind(rawValue: try reader.number()) {
        case .row: content = .row(try reader.row(fieldCount: fieldCount), isOld: false)
        case .oldRow: content = .row(try reader.row(fieldCount: fieldCount), isOld: true)
        case .message: content = .message(try KeptMessage(from: reader, on: cache.name, at: cache.cursor(number)))
        case .gap:
            let reason = GapReason(rawValue: try reader.text()) ?? .upstream
            content = .gap(Gap(reason: reason, lost: try reader.optionalNumber(), item: try reader.optionalText()))
        case .cleared: content = .cleared
        case nil: throw UnreadableState("an event is of no known kind")
        }
    }
}

/// A channel's message, at its place among the events.
public final class KeptMessage {
    private static let envelopeSize = 80

    public let channel: String
    public let name: String?
    public let messageID: ExactString?
    /// The local app that sent it.
    public let origin: ClientID?
    public let body: WrittenObject
    public let cursor: Cursor

    public init(_ message: ChannelMessage, on channel: String, at cursor: Cursor) {
        self.channel = message.channel ?? channel
        (name, messageID, origin) = (message.name, message.messageID.map { ExactString($0) }, message.origin)
        (body, self.cursor) = (message.body, cursor)
    }

    fileprivate init(from reader: StateReader, on channel: String, at cursor: Cursor) throws(UnreadableState) {
        let realChannel = try reader.text()
        self.channel = ExactString(realChannel) == ExactString(channel) ? channel : realChannel
        (name, messageID) = (try reader.optionalText(), try reader.optionalText().map { ExactString($0) })
        origin = try reader.optionalNumber().map(ClientID.init)
        body = WrittenObject(saved: Array(try reader.text().utf8))
        var cursor = cursor
        let (time, digest) = (try reader.optionalNumber(), try reader.optionalNumber())
        cursor.mark = time.map { HistoryMark(time: $0, digest: digest) }
        self.cursor = cursor
    }

    fileprivate func save(to writer: StateWriter) {
        writer.put(channel)
        writer.put(name)
        writer.put(messageID?.text)
        writer.put(optional: origin?.number)
        writer.put(String(decoding: body.bytes, as: UTF8.self))
        writer.put(optional: cursor.mark?.time)
        writer.put(optional: cursor.mark?.digest)
    }

    public private(set) lazy var size =
        KeptMessage.envelopeSize + body.bytes.count + channel.utf8.count + (name?.utf8.count ?? 0)
        + (messageID?.text.utf8.count ?? 0)
}
