import ProxyProtocol
import Sharing
import UpstreamAPI

/// A channel's message as a record. Only what places it is read at once.
struct StoredMessage {
    let time: Int
    let isRewound: Bool
    let source: EventSource
    private let rest: RecordBody

    init(_ record: Record) {
        var body = record.body
        (time, isRewound) = (body.number(), body.number() & 1 == 1)
        let (feed, number, markTime, digest) = (
            body.number(), body.number(), body.optionalNumber(), body.optionalNumber()
        )
        source = EventSource(feed: feed, number: number, mark: markTime.map { HistoryMark(time: $0, digest: digest) })
        rest = body
    }

    static func write(_ message: KeptMessage, time: Int, isRewound: Bool, to out: inout RecordWriter) {
        out.begin(.message)
        out.put(time)
        out.put(isRewound ? 1 : 0)
        out.put(message.cursor.feed)
        out.put(message.cursor.number)
        out.put(optional: message.cursor.mark?.time)
        out.put(optional: message.cursor.mark?.digest)
        out.put(text: message.channel)
        out.put(text: message.name)
        out.put(text: message.messageID?.text)
        message.body.bytes.withUnsafeBufferPointer { out.put($0) }
    }

    func message(at cursor: Cursor) -> KeptMessage {
        var body = rest
        let (channel, name, id) = (body.text(), body.text(), body.text())
        let message = ChannelMessage(
            name: name, messageID: id, body: WrittenObject(saved: body.value().map(Array.init) ?? []))
        return KeptMessage(message, on: channel ?? "", at: cursor)
    }
}

/// The ordinary cursor that an event had, but for the epoch.
struct EventSource {
    let feed: Int
    let number: Int
    var mark: HistoryMark?

    func cursor(in epoch: String) -> Cursor {
        var cursor = Cursor(epoch: epoch, feed: feed, number: number)
        cursor.mark = mark
        return cursor
    }
}
