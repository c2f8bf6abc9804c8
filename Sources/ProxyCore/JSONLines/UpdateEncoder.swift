import Delivery
import ProxyProtocol
import Sharing
import Subscriptions

/// The parts of an update that are not in its row, as text.
final class UpdateScratch {
    private var time = -1
    private var recordedTime: Int?
    /// From `time` to the start of the fields.
    private(set) var timeMember = JSONWriter()
    private(set) var detailMembers = JSONWriter()
    /// The start of `detailMembers` for the events of one feed, which differ only in the number after it.
    private var cursorHead: (epoch: String, feed: Int, size: Int)?

    @inline(__always) func prepare(for update: Update) {
        if update.time != time || update.row.recordedTime != recordedTime { prepareTimes(of: update) }
        if let detail = update.detail { prepare(detail) }
    }

    @inline(never) private func prepareTimes(of update: Update) {
        (time, recordedTime) = (update.time, update.row.recordedTime)
        timeMember.removeAll()
        timeMember.put(time)
        timeMember.put(recordedTime: recordedTime)
        timeMember.put(#","fields":{"#)
    }

    @inline(never) private func prepare(_ new: Update.Detail) {
        if case .event(let epoch, let feed, let number) = new {
            if cursorHead?.feed != feed || cursorHead?.epoch != epoch {
                detailMembers.removeAll()
                detailMembers.put(#","cursor":""#)
                Cursor.writeHead(epoch: epoch, feed: feed, to: &detailMembers)
                cursorHead = (epoch, feed, detailMembers.count)
            }
            detailMembers.removeAll(after: cursorHead?.size ?? 0)
            detailMembers.put(number)
            return detailMembers.put("\"")
        }
        cursorHead = nil
        detailMembers.removeAll()
        switch new {
        case .event: break
        case .cursor(let cursor):
            detailMembers.put(",")
            detailMembers.put(cursor)
        case .row(let command, let key): put(command, key: key)
        case .journaledRow(let command, let key, let cursor):
            put(command, key: key)
            detailMembers.put(",")
            detailMembers.put(cursor)
        }
    }

    @inline(__always) private func put(_ command: RowCommand, key: ExactString) {
        detailMembers.put(#","key":"#)
        detailMembers.put(string: key.text)
        switch command {
        case .add: detailMembers.put(#","command":"ADD""#)
        case .update: detailMembers.put(#","command":"UPDATE""#)
        case .delete: detailMembers.put(#","command":"DELETE""#)
        }
    }
}

/// What the `update` events of one view have in common.
final class ViewLayout: ViewEncoder {
    /// The start of every update, up to the item's name.
    private let head: Literal
    private let key: View.Key
    private let scratch: UpdateScratch
    /// What ends a cursor of this view, in place of the closing quote.
    private let cursorEnd: Literal?
    private var latest: UpdateEncoder?

    init(sub: Int, key: View.Key, scratch: UpdateScratch) {
        head = Literal(#"{"event":"update","sub":\#(sub),"item":""#.utf8)
        (self.key, self.scratch) = (key, scratch)
        cursorEnd = key.fieldsDigest.map { Literal((Cursor.part(forFields: $0) + "\"").utf8) }
    }

    func encoder(forItem item: String, map: [Int]) -> ItemEncoder {
        let rows = latest.flatMap { $0.map == map ? $0 : nil } ?? makeEncoder(map: map)
        latest = rows
        var name = item
        guard name.withUTF8(JSONString.escapedSize) != nil else { return ItemEncoder(item: item, rows: rows) }
        var escaped = JSONWriter()
        escaped.put(escaping: item)
        return ItemEncoder(item: escaped.text, rows: rows)
    }

    private func makeEncoder(map: [Int]) -> UpdateEncoder {
        // The count can change only for a schema, whose fields are known by their positions.
        let names =
            latest.flatMap { $0.map.count == map.count ? $0.names : nil }
            ?? FieldNames(key.fields.labels(count: map.count, secondLevel: key.secondLevelFields))
        return UpdateEncoder(
            head: head, names: names, map: map, isChangedOnly: key.isChangedOnly, cursorEnd: cursorEnd, scratch: scratch
        )
    }
}

/// Writes the `update` events of one view, for items whose names are escaped already. This is the hot path: it allocates nothing.
private final class UpdateEncoder: RowEncoder {
    private static let punctuation = 146

    private let head: Literal
    let names: FieldNames
    /// For each of the view's fields, its position in the item's rows.
    let map: [Int]
    private let isChangedOnly: Bool
    private let cursorEnd: Literal?
    private let scratch: UpdateScratch

    init(head: Literal, names: FieldNames, map: [Int], isChangedOnly: Bool, cursorEnd: Literal?, scratch: UpdateScratch)
    {
        (self.head, self.names, self.map) = (head, names, map)
        (self.isChangedOnly, self.cursorEnd, self.scratch) = (isChangedOnly, cursorEnd, scratch)
    }

    func encode(_ update: Update, of item: String, into writer: inout ChunkWriter) -> Line {
        writer.write(atMost: measure(update) &+ item.utf8.count) { write(update, of: item, to: $0) }
    }

    func bytes(of update: Update, of item: String) -> [UInt8] {
        Array(unsafeUninitializedCapacity: measure(update) + item.utf8.count + Chunk.padding) { buffer, count in
            count = write(update, of: item, to: buffer.baseAddress.unsafelyUnwrapped)
        }
    }

    /// Returns the most bytes that the event can take, besides the item's name. Call it before `write`.
    @inline(__always) private func measure(_ update: Update) -> Int {
        scratch.prepare(for: update)
        var size = Self.punctuation &+ head.count &+ 2 &* names.size
        if case .some = update.detail { size &+= scratch.detailMembers.count }
        for field in map { size &+= Int(update.row.slot(field).pointee.jsonSize) &+ 2 }
        return size
    }

    @inline(__always) private func write(_ update: Update, of item: String, to start: UnsafeMutablePointer<UInt8>)
        -> Int
    {
        let (row, names) = (update.row, names.all)
        let showsAll = !isChangedOnly || update.isAllChanged
        var out = ByteWriter(start)
        out.put(head)
        out.put(raw: item)
        if update.isSnapshot { out.put(#"","snapshot":true,"time":"#) } else { out.put(#"","snapshot":false,"time":"#) }
        out.put(scratch.timeMember)
        map.withUnsafeBufferPointer { map in
            // `measure` has checked the positions.
            let slots = row.uncheckedSlots
            for index in map.indices where showsAll || slots.isChanged(map[index]) {
                out.put(name: names[index], value: slots[map[index]], of: row)
            }
            out.dropComma()
            out.put(#"},"changed":["#)
            for index in map.indices {
                out.put(name: names[index], if: update.isAllChanged || slots.isChanged(map[index]))
            }
        }
        out.dropComma()
        out.put("]")
        if case .some = update.detail {
            out.put(scratch.detailMembers)
            if let cursorEnd { out.replaceLast(with: cursorEnd) }
        }
        out.put("}\n")
        return out.end - start
    }
}
