import CoreSupport
import ProxyProtocol
import Sessions
import Subscriptions

/// Where the answer to one request goes.
struct Responder {
    let app: App
    let id: JSON?

    func reply(_ members: JSONObject = [:], error: ProxyError? = nil) {
        app.queue.reply(self.members(members, error: error).line)
    }

    func fail(_ error: ProxyError) { reply(error: error) }

    /// For an answer that comes later. Until the last one, a connection that has sent all its requests stays open.
    func awaitAnswers() -> (OperationAnswer) -> Void {
        app.openOperations += 1
        return { answer in
            switch answer {
            case .part(let members): app.notify((head + ["more": true]).followed(by: members))
            case .last(let members, let error):
                app.openOperations -= 1
                reply(members, error: error)
            }
        }
    }

    func reply(with values: CurrentValues) {
        var opening: JSONObject = ["stale": .bool(values.isStale)]
        switch values.content {
        case .table(let names, let rows):
            reply(
                opening,
                lists: [("updates", AnySequence(rows.lazy.map { Self.describe($0, names: names).continuation }))])
        case .channel(let name, let events, let members, let isComplete):
            opening["complete"] = isComplete ? nil : false
            let messages = events.lazy.compactMap { event in
                event.message.map { JSONLinesEncoder.members(of: $0, time: event.time) }
            }
            let present = members?.map {
                JSONLinesEncoder.members(of: $0.change, channel: name, time: $0.time).continuation
            }
            reply(
                opening,
                lists: [("messages", AnySequence(messages))] + (present.map { [("members", AnySequence($0))] } ?? []))
        }
    }

    /// Each list holds objects, as members that each follow a comma.
    private func reply(_ opening: JSONObject, lists: [(name: String, objects: AnySequence<[UInt8]>)]) {
        let limit = max(app.queue.limit, Limits().clientBuffer)
        var line = Array(JSON.object(members(opening, error: nil)).bytes.dropLast())
        for (name, objects) in lists {
            line += #","\#(name)":["#.utf8
            for (index, members) in objects.enumerated() {
                line += (index == 0 ? "{" : ",{").utf8
                line += members.dropFirst()
                line += "}".utf8
                guard line.count <= limit else {
                    return fail(ProxyError(.tooLarge, "the values are more than one reply can hold; subscribe instead"))
                }
            }
            line += "]".utf8
        }
        app.queue.reply(line + "}\n".utf8)
    }

    private static func describe(_ row: CurrentValues.Row, names: [String]) -> JSONObject {
        let fields = JSONObject(zip(names, row.map).map { ($0, JSON(row.update.row.text($1))) })
        var members: JSONObject = ["item": .string(row.item), "time": JSON(row.update.time), "fields": .object(fields)]
        if case .row(_, let key)? = row.update.detail { members["key"] = .string(key.text) }
        if let cursor = row.update.cursor { members["cursor"] = .string(cursor.description) }
        return members
    }

    private func members(_ members: JSONObject, error: ProxyError?) -> JSONObject {
        var reply = head + ["ok": .bool(error == nil)]
        reply["error"] = error?.json
        return reply.followed(by: members)
    }

    private var head: JSONObject { id.map { ["id": $0] } ?? [:] }
}
