import CoreSupport
import Delivery
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// The wire format of a stream's own subscription: records, as the journal stores them.
final class RecordEncoder: EventEncoder {
    /// Nothing is encoded before the stream's layout is known.
    var layout: StreamLayout?
    fileprivate var out = RecordWriter()
    private let environment: Environment

    init(environment: Environment) { self.environment = environment }

    func encode(_ members: JSONObject) -> [UInt8] { [] }

    func encode(_ event: SubscriptionEvent, sub: Int) -> [UInt8] {
        switch event {
        case .message(let message, let time, let isRewound):
            StoredMessage.write(message, time: time, isRewound: isRewound, to: &out)
            return out.bytes
        case .gap(_, let cursor?): return Self.source(cursor) + Notice(event, time: environment.wallTime).record
        case .presence(_, _, let time, _): return Notice(event, time: time).record
        default: return Notice(event, time: environment.wallTime).record
        }
    }

    func encode(_ event: SubscriptionEvent, sub: Int, into writer: inout ChunkWriter) -> Line {
        guard case .message(let message, let time, let isRewound) = event else {
            let bytes = encode(event, sub: sub)
            return writer.write(bytes.span)
        }
        StoredMessage.write(message, time: time, isRewound: isRewound, to: &out)
        return writer.write(atMost: out.size) { out.finish(at: $0) }
    }

    func insertion(of cursor: Cursor, into event: [UInt8]) -> (offset: Int, bytes: [UInt8]) { (0, Self.source(cursor)) }

    func updateEncoder(sub: Int, for key: View.Key) -> any ViewEncoder { TableRecords(key: key, owner: self) }

    // A recorder takes whole pieces or none, so its queue never stops within a record.
    func endsWithWholeEvent(_ bytes: UnsafeBufferPointer<UInt8>) -> Bool { true }
    func lengthOfFirstEvent(in bytes: UnsafeBufferPointer<UInt8>) -> Int { 0 }
    func countEvents(in bytes: UnsafeBufferPointer<UInt8>) -> Int { Record.all(in: bytes).count(where: \.kind.isEvent) }

    private static func source(_ cursor: Cursor) -> [UInt8] {
        RecordWriter.record(.source) { $0.put(text: cursor.description) }
    }
}

/// Finds the layout's positions for the items and fields of one subscription.
private final class TableRecords: ViewEncoder {
    private let key: View.Key
    private let owner: RecordEncoder
    private var fields: [Int] = []
    private var formerFields: [Int] = []

    init(key: View.Key, owner: RecordEncoder) { (self.key, self.owner) = (key, owner) }

    func encoder(forItem item: String, map: [Int]) -> ItemEncoder {
        if fields.count != map.count, let layout = owner.layout {
            fields = key.fields.labels(count: map.count, secondLevel: key.secondLevelFields).map(
                layout.position(ofField:))
            formerFields = Set(layout.fields.all.indices).subtracting(fields).sorted()
        }
        let rows = ItemRecords(
            item: owner.layout?.position(ofItem: item) ?? 0, map: map, fields: fields, formerFields: formerFields,
            owner: owner)
        return ItemEncoder(item: "", rows: rows)
    }
}

private final class ItemRecords: RowEncoder {
    private let item: Int
    private let map: [Int]
    private let fields: [Int]
    /// They become null, or their last values would seem to be current.
    private let formerFields: [Int]
    private let owner: RecordEncoder

    init(item: Int, map: [Int], fields: [Int], formerFields: [Int], owner: RecordEncoder) {
        (self.item, self.map, self.fields, self.formerFields, self.owner) = (item, map, fields, formerFields, owner)
    }

    func encode(_ update: Update, of item: String, into writer: inout ChunkWriter) -> Line {
        write(update, to: &owner.out)
        return writer.write(atMost: owner.out.size) { owner.out.finish(at: $0) }
    }

    func bytes(of update: Update, of item: String) -> [UInt8] {
        write(update, to: &owner.out)
        return owner.out.bytes
    }

    @inline(__always) private func write(_ update: Update, to out: inout RecordWriter) {
        out.begin(.update)
        out.put(update.time)
        func head(_ flags: UpdateFlags) {
            out.put((update.isSnapshot ? flags.union(.snapshot) : flags).rawValue)
            out.put(item)
        }
        func head(feed: Int, number: Int) {
            head(.hasSource)
            out.put(feed)
            out.put(number)
        }
        switch update.detail {
        case .row(let command, let key)?:
            head(command == .add ? [.hasKey, .adds] : command == .delete ? [.hasKey, .deletes] : .hasKey)
            out.put(text: key.text)
        case .event(_, let feed, let number)?: head(feed: feed, number: number)
        case .cursor(let cursor)?: head(feed: cursor.feed, number: cursor.number)
        case .journaledRow?, nil: head([])
        }
        let row = update.row
        for index in map.indices where update.isAllChanged || row.isChanged(map[index]) {
            out.put(fields[index])
            out.put(row.bytes(map[index]))
        }
        for field in formerFields where update.isAllChanged {
            out.put(field)
            out.put(nil)
        }
    }
}
