import Codecs
import ProxyProtocol

/// A message from the router. It is a class so that the layers which pass it up do not copy its many strings.
final class Arrival: Equatable {
    var message: Message
    /// The attachment that is its payload.
    private var attachment: Int?

    init(_ message: Message) { self.message = message }

    /// Nil for another event or an unknown type. Null, "" and a missing argument mean the same, and a number may
    /// come as a string or the other way round.
    init?(event: JSONNode.Elements) {
        var rest = event
        func next() -> JSONNode? { rest.next()?.unlessNull }
        func text(_ node: JSONNode?) -> String? {
            node.flatMap { $0.utf8?.isEmpty == true ? nil : $0.string ?? $0.json.text }
        }
        func number(_ node: JSONNode?) -> Int? { node?.int ?? node?.string.flatMap { Int($0) } }

        guard next()?.string == "db", let kind = number(next()).flatMap(Message.Kind.init) else { return nil }
        message = Message(kind: kind, subject: text(next()), rsub: text(next()), sid: text(next()))
        let payload = next()
        (message.fence, message.isLast, message.isTracked) = (text(next()), next()?.bool, next()?.bool)
        (_, message.time, message.latency, _) = (next(), number(next()), number(next()), next())
        (message.source, message.sourceDetail) = (text(next()), text(next()))
        (_, message.sequence) = (next(), text(next()))
        if payload?["_placeholder"] != nil {
            attachment = payload?["num"]?.int ?? -1
        } else {
            message.payload = Array((text(payload) ?? "").utf8)
        }
    }

    static func == (left: Arrival, right: Arrival) -> Bool { left.message == right.message }

    /// Call it with each of the event's attachments.
    func attach(_ bytes: UnsafeBufferPointer<UInt8>, number: Int) {
        if number == attachment { (message.payload, attachment) = (Array(bytes), nil) }
    }

    var hasPayload: Bool { attachment == nil }
}
