import Delivery
import ProxyProtocol
import Sharing
import Subscriptions

/// The reply to a `get`. A long one is made as the app reads it. Its `ok` then comes last, so that it can still fail.
final class ValuesReply {
    private static let pieceSize = 16 << 10

    private let responder: Responder
    private let onEnd: () -> Void
    /// Each holds objects, as members that each follow a comma.
    private var lists: ArraySlice<(name: String, objects: AnyIterator<[UInt8]>)>
    /// What has been made and not yet given out.
    private var made: [UInt8]
    private var objectsInList: Int?
    private var failure: ProxyError?
    private var hasBegun = false
    private var hasEnded = false

    static func send(_ values: CurrentValues, to responder: Responder) {
        let (reply, queue) = (ValuesReply(values, for: responder), responder.app.queue)
        if !queue.isBehindOnReplies { reply.makePiece() }
        guard reply.lists.isEmpty else {
            return queue.send(Backfill(charge: values.charge, isReply: true, next: reply.next, onCut: reply.fail))
        }
        queue.reply(JSON.object(responder.members([:], error: nil)).bytes.dropLast() + reply.made + "}\n".utf8)
        values.onRead()
    }

    private init(_ values: CurrentValues, for responder: Responder) {
        (self.responder, onEnd) = (responder, values.onRead)
        var opening: JSONObject = ["stale": .bool(values.isStale)]
        opening["complete"] = values.isComplete ? nil : false
        made = opening.continuation
        switch values.content {
        case .table(let names, let rows):
            lists = [("updates", AnyIterator { rows.next().map { Self.describe($0, names: names).continuation } })]
        case .channel(let name, let events, let members):
            let messages = events.lazy.compactMap { event in
                event.message.map { JSONLinesEncoder.members(of: $0, time: event.time) }
            }
            lists = [("messages", AnyIterator(messages.makeIterator()))]
            guard let members else { return }
            let present = members.lazy.map {
                JSONLinesEncoder.members(of: $0.change, channel: name, time: $0.time).continuation
            }
            lists.append(("members", AnyIterator(present.makeIterator())))
        }
    }

    private func makePiece() {
        while made.count < Self.pieceSize, let (name, objects) = lists.first {
            if objectsInList == nil { made += #","\#(name)":["#.utf8 }
            let count = objectsInList ?? 0
            if let members = objects.next() {
                made += (count == 0 ? "{" : ",{").utf8
                made += members.dropFirst()
                made += "}".utf8
                objectsInList = count + 1
            } else {
                made += "]".utf8
                objectsInList = nil
                lists.removeFirst()
            }
        }
    }

    private func next() -> [UInt8]? {
        guard !hasEnded else { return nil }
        makePiece()
        var piece = exchange(&made, with: [])
        if lists.isEmpty {
            hasEnded = true
            onEnd()
            if let failure, !hasBegun { return responder.members([:], error: failure).line }
            piece += Responder.outcome(failure).continuation + "}\n".utf8
        }
        guard !exchange(&hasBegun, with: true) else { return piece }
        let head = JSON.object(responder.head).bytes.dropLast()
        return Array(head) + piece[(head.count == 1 ? 1 : 0)...]
    }

    private func fail(because cause: Backfill.Cause) -> Flow? {
        failure =
            switch cause {
            case .memory: ProxyError(.limit, "the values changed too much while the reply was not read; ask again")
            case .handOver: GetRequest.restart
            }
        if objectsInList != nil { made += "]".utf8 }
        lists = []
        return nil
    }

    private static func describe(_ row: CurrentValues.Row, names: [String]) -> JSONObject {
        let fields = JSONObject(zip(names, row.map).map { ($0, JSON(row.update.row.text($1))) })
        var members: JSONObject = ["item": .string(row.item), "time": JSON(row.update.time), "fields": .object(fields)]
        if case .row(_, let key)? = row.update.detail { members["key"] = .string(key.text) }
        if let cursor = row.update.cursor { members["cursor"] = .string(cursor.description) }
        return members
    }
}
