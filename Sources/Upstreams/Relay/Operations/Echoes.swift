import Codecs
import ProxyProtocol
import UpstreamAPI

/// Recognises the messages that this daemon's apps have sent, for `"echo":false`: to the hub they are all one app.
final class Echoes {
    /// A message's id where the vendor has ids, and otherwise its content.
    private enum Mark: Hashable {
        case id(ExactString)
        case content(Int)
    }

    private static let memory = Duration.seconds(30)
    /// Another publisher may say the same, so content is soon forgotten.
    private static let memoryForContent = Duration.seconds(5)
    private static let mostSends = 20_000

    private var senders: [Mark: Deque<(client: ClientID, number: Int)>] = [:]
    private var order = Deque<(mark: Mark, number: Int, forgetAt: Instant)>()
    private var count = 0

    func noteSend(_ send: JSONObject, by client: ClientID, now: Instant) {
        guard let channel = send["channel"]?.string else { return }
        forget(at: now)
        let id = send["messageId"]?.string
        let mark =
            id.map { Mark.id(ExactString($0)) }
            ?? Self.mark(channel, name: send["name"]?.string ?? "message", data: send["data"])
        count += 1
        senders[mark, default: Deque()].append((client, count))
        order.append((mark, count, now + (id == nil ? Self.memoryForContent : Self.memory)))
    }

    func origin(of message: ChannelMessage, data: JSONNode?, on channel: String, now: Instant) -> ClientID? {
        guard !senders.isEmpty else { return nil }
        forget(at: now)
        return takeSender(
            message.messageID.map { .id(ExactString($0)) }
                ?? Self.mark(message.channel ?? channel, name: message.name, data: data?.json))
    }

    @discardableResult private func takeSender(_ mark: Mark) -> ClientID? {
        let sender = senders[mark]?.popFirst()
        if senders[mark]?.isEmpty == true { senders[mark] = nil }
        return sender?.client
    }

    private func forget(at now: Instant) {
        while let oldest = order.first, oldest.forgetAt <= now || order.count >= Self.mostSends {
            order.popFirst()
            if senders[oldest.mark]?.first?.number == oldest.number { takeSender(oldest.mark) }
        }
    }

    /// `Hasher` has a secret key, so no publisher can make a message that passes for another.
    private static func mark(_ channel: String, name: String?, data: JSON?) -> Mark {
        var hasher = Hasher()
        for part in [channel, name ?? "", data.map { $0.string ?? $0.text } ?? ""] { hasher.combine(ExactString(part)) }
        return .content(hasher.finalize())
    }
}
