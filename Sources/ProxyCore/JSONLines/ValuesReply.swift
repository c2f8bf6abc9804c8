import ProxyProtocol
import Sharing
import Subscriptions

/// The reply to a `get`.
enum ValuesReply {
    static func send(_ values: CurrentValues, to responder: Responder) {
        var opening: JSONObject = ["stale": .bool(values.isStale)]
        opening["complete"] = values.isComplete ? nil : false
        LongReply(opening, lists(of: values), for: responder, onEnd: values.onRead)
            .send(charge: values.charge, beginsNow: !responder.app.queue.isBehindOnReplies)
    }

    private static func lists(of values: CurrentValues) -> [LongReply.List] {
        switch values.content {
        case .table(let names, let rows):
            return [("updates", AnyIterator { rows.next().map { describe($0, names: names).continuation } })]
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

    private static func describe(_ row: CurrentValues.Row, names: [String]) -> JSONObject {
        let fields = JSONObject(zip(names, row.map).map { ($0, JSON(row.update.row.text($1))) })
        var members: JSONObject = ["item": .string(row.item), "time": JSON(row.update.time), "fields": .object(fields)]
        if case .row(_, let key)? = row.update.detail { members["key"] = .string(key.text) }
        if let cursor = row.update.cursor { members["cursor"] = .string(cursor.description) }
        return members
    }
}
