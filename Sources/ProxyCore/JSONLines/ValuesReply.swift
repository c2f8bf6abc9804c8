import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// The reply to a `get`.
enum ValuesReply {
    static func send(_ values: CurrentValues, to responder: Responder) {
        var opening: JSONObject = ["stale": .bool(values.isStale)]
        opening["complete"] = values.isComplete ? nil : false
        LongReply(opening, lists(of: values), for: responder, onEnd: values.onRead)
            .send(charge: values.charge, beginsNow: !responder.app.queue.isBehindOnReplies)
    }

    /// Sends what `send` would for these live MERGE items. Returns false, and sends nothing, if the reply may be long.
    static func sendIfShort(_ items: [CachedItem], names: [String], to responder: Responder) -> Bool {
        var line = responder.opening()
        line.put(#","stale":false,"updates":["#)
        for item in items {
            guard let row = (item.cache as? MergeCache)?.row, line.count + row.storageSize < LongReply.pieceSize
            else { return false }
            let update = Update(row: row, time: item.cache.lastTime ?? 0)
            line.put("{")
            write(update, of: item.cache.name, map: item.map, names: names, to: &line)
            line.put("},")
        }
        line.close(with: "]}\n")
        guard line.count < LongReply.pieceSize else { return false }
        responder.send(line)
        return true
    }

    private static func lists(of values: CurrentValues) -> [LongReply.List] {
        switch values.content {
        case .table(let names, let rows):
            return [("updates", AnyIterator { rows.next().map { members(of: $0, names: names) } })]
        case .channel(let name, let events, let members):
            let messages = events.lazy.compactMap { event in
                event.message.map { JSONLinesEncoder.members(of: $0, time: event.time) }
            }
            let lists = [("messages", AnyIterator(messages.makeIterator()))]
            guard let members else { return lists }
            let present = members.lazy.map {
                JSONLinesEncoder.members(of: $0.change, channel: name, time: $0.time).continuation
            }
            return lists + [("members", AnyIterator(present.makeIterator()))]
        }
    }

    private static func members(of row: CurrentValues.Row, names: [String]) -> [UInt8] {
        var members = JSONWriter()
        members.put(",")
        write(row.update, of: row.item, map: row.map, names: names, to: &members)
        return members.bytes
    }

    private static func write(_ update: Update, of item: String, map: [Int], names: [String], to line: inout JSONWriter)
    {
        line.put(#""item":"#)
        line.put(string: item)
        line.put(#","time":"#)
        line.put(update.time)
        line.put(recordedTime: update.row.recordedTime)
        line.put(#","fields":{"#)
        for (name, field) in zip(names, map) {
            line.put(string: name)
            line.put(":")
            write(field, of: update.row, to: &line)
            line.put(",")
        }
        line.close(with: "}")
        if case .row(_, let key)? = update.detail {
            line.put(#","key":"#)
            line.put(string: key.text)
        }
        if let cursor = update.cursor { line.put(bytes: cursor.member) }
    }

    /// The row knows which values need escapes, and may have kept their escaped form.
    private static func write(_ field: Int, of row: FieldRow, to line: inout JSONWriter) {
        guard let value = row.bytes(field) else { return line.put("null") }
        let slot = row.slot(field)
        line.put("\"")
        if slot.pointee.form == .plain {
            line.put(value)
        } else {
            let size = Int(slot.pointee.jsonSize)
            withUnsafeTemporaryAllocation(of: UInt8.self, capacity: size + JSONString.padding) { escaped in
                row.writeEscaped(slot, to: escaped.baseAddress.unsafelyUnwrapped)
                line.put(JSONWriter.Bytes(rebasing: escaped[..<size]))
            }
        }
        line.put("\"")
    }
}
