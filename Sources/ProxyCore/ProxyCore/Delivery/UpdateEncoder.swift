import ProxyProtocol
import UpstreamAPI

/// One state of an item, as an `update` event will show it.
struct Update {
    let row: FieldRow
    let time: Int
    var isSnapshot = false
    /// For the first update that an app gets, in which everything is new to it.
    var isAllChanged = false
    /// Further members, each after a comma.
    var extra: [UInt8]?
}

/// How one view shows one item.
final class Layout {
    let head: Literal
    let names: FieldNames
    /// For each of the view's fields, its position in the item's rows.
    let map: [Int]
    let isChangedOnly: Bool

    init(view: View, item: String, map: [Int]) {
        head = Literal(view.updateHead + JSON.string(item).bytes)
        names = view.fieldNames(count: map.count)
        self.map = map
        isChangedOnly = view.key.isChangedOnly
    }
}

/// Writes `update` events. This is the hot path: it allocates nothing for values in plain ASCII.
final class UpdateEncoder {
    private static let punctuation = 80

    private var time = -1
    private var timeDigits = Literal([])

    @inline(__always) func encode(_ update: Update, as layout: Layout, into writer: inout ChunkWriter) -> Line {
        writer.write(atMost: size(of: update, as: layout)) { write(update, as: layout, to: $0) }
    }

    func bytes(of update: Update, as layout: Layout) -> [UInt8] {
        Array(unsafeUninitializedCapacity: size(of: update, as: layout) + Chunk.padding) { buffer, count in
            count = write(update, as: layout, to: buffer.baseAddress.unsafelyUnwrapped)
        }
    }

    @inline(__always) private func size(of update: Update, as layout: Layout) -> Int {
        var size = Self.punctuation + layout.head.count + 2 * layout.names.size + (update.extra?.count ?? 0)
        for field in layout.map { size &+= update.row.jsonSize(field) &+ 3 }
        return size
    }

    @inline(__always) private func write(_ update: Update, as layout: Layout, to start: UnsafeMutablePointer<UInt8>)
        -> Int
    {
        if update.time != time { (time, timeDigits) = (update.time, Literal(String(update.time).utf8)) }
        let (row, names, map) = (update.row, layout.names, layout.map)
        let showsAll = !layout.isChangedOnly || update.isAllChanged
        var out = ByteWriter(start)
        out.put(layout.head)
        if update.isSnapshot {
            out.put(text: #","snapshot":true,"time":"#)
        } else {
            out.put(text: #","snapshot":false,"time":"#)
        }
        out.put(timeDigits)
        out.put(text: #","fields":{"#)
        for index in map.indices where showsAll || row.isChanged(map[index]) {
            out.put(name: index, of: names)
            out.put(":")
            out.put(value: map[index], of: row)
            out.put(",")
        }
        out.dropComma()
        out.put(text: #"},"changed":["#)
        for index in map.indices where update.isAllChanged || row.isChanged(map[index]) {
            out.put(name: index, of: names)
            out.put(",")
        }
        out.dropComma()
        out.put("]")
        if let extra = update.extra { out.put(bytes: extra) }
        out.put(text: "}\n")
        return out.end - start
    }
}

extension JSONObject {
    /// The members as they are written after others: each follows a comma.
    var continuation: [UInt8] { isEmpty ? [] : [UInt8(ascii: ",")] + JSON.object(self).bytes.dropFirst().dropLast() }
}
