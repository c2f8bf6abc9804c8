import CoreSupport
import Delivery
import ProxyProtocol
import Subscriptions
import UpstreamAPI

/// A reply with lists. A long one is made as the app reads it. Its `ok` then comes last, so that it can still fail.
final class LongReply {
    /// Each object is given as members that each follow a comma.
    typealias List = (name: String, objects: AnyIterator<[UInt8]>)

    static let pieceSize = 16 << 10

    private let responder: Responder
    private let onEnd: () -> Void
    private var lists: ArraySlice<List>
    /// What has been made and not yet given out.
    private var made: [UInt8]
    private var objectsInList: Int?
    private var failure: ProxyError?
    private var hasBegun = false
    private var hasEnded = false

    static func send(_ list: LongList, to responder: Responder) {
        let objects = AnyIterator { list.objects.next()?.continuation }
        LongReply([:], [(list.name, objects)], for: responder, onEnd: {}).send(
            charge: Charge(list.size, as: .pinned, to: responder.app.account),
            beginsNow: list.size <= pieceSize && responder.app.queue.hasSpareRoom)
    }

    init(_ opening: JSONObject, _ lists: [List], for responder: Responder, onEnd: @escaping () -> Void) {
        (made, self.lists, self.responder, self.onEnd) = (opening.continuation, lists[...], responder, onEnd)
    }

    func send(charge: Charge?, beginsNow: Bool) {
        let queue = responder.app.queue
        if beginsNow { makePiece() }
        guard lists.isEmpty else { return queue.send(Backfill(charge: charge, isReply: true, next: next, onCut: fail)) }
        queue.reply(responder.opening().bytes + made + "}\n".utf8)
        onEnd()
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
            if let failure, !hasBegun { return responder.opening(error: failure).bytes + "}\n".utf8 }
            var outcome = JSONWriter()
            Responder.write(outcome: failure, to: &outcome)
            piece += ",".utf8 + outcome.bytes + "}\n".utf8
        }
        guard !exchange(&hasBegun, with: true) else { return piece }
        let head = JSON.object(responder.head).bytes.dropLast()
        return Array(head) + piece[(head.count == 1 ? 1 : 0)...]
    }

    private func fail(because cause: Backfill.Cause) -> Flow? {
        failure =
            switch cause {
            case .memory: ProxyError(.limit, "this app's unread replies held too much memory; ask again")
            case .handOver: GetRequest.restart
            }
        if objectsInList != nil { made += "]".utf8 }
        lists = []
        return nil
    }
}
