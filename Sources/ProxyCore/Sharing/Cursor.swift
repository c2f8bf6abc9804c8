import ProxyProtocol
import UpstreamAPI

/// A place among all the events that this daemon has received: the app has had those up to `number`.
///
/// As text it is `epoch.feed.number`, and then the optional parts, each after a dot and a letter.
public struct Cursor: Equatable, Codable {
    /// What a subscription starts with, and the app had not begun to get.
    public enum Opening: Equatable, Codable {
        case snapshot(length: Int?)
        case lastMessages(Int)
        case messagesSince(time: Int)
    }

    /// Larger than any time or count that means something, and safe to add.
    public static let largestValue = 1 << 50

    public let epoch: String
    public var feed: Int
    public let number: Int
    public var opening: Opening?
    public var mark: HistoryMark?
}

extension Cursor: CustomStringConvertible {
    public var description: String {
        func part(_ letter: String, _ value: Int?) -> String {
            ".\(letter)" + (value.map { String(min(max($0, 0), Self.largestValue), radix: 36) } ?? "")
        }
        var text = "\(epoch).\(feed).\(number)"
        switch opening {
        case .snapshot(let length)?: text += part("s", length)
        case .lastMessages(let count)?: text += part("n", count)
        case .messagesSince(let time)?: text += part("a", time)
        case nil: break
        }
        if let mark { text += part("t", mark.time) + (mark.digest.map { part("d", $0) } ?? "") }
        return text
    }

    public init?(_ text: String) {
        let parts = text.trimmed.split(separator: ".", maxSplits: 6)
        guard parts.count >= 3, let feed = Int(parts[1]), let number = Int(parts[2]), number >= 0 else { return nil }
        self.init(epoch: String(parts[0]), feed: feed, number: number)
        for part in parts.dropFirst(3) {
            let value = Int(part.dropFirst(), radix: 36).flatMap { (0...Self.largestValue).contains($0) ? $0 : nil }
            switch (part.first, value) {
            case ("s", _) where value != nil || part.count == 1: opening = .snapshot(length: value)
            case ("n", let count?): opening = .lastMessages(count)
            case ("a", let time?): opening = .messagesSince(time: time)
            case ("t", let time?): mark = HistoryMark(time: time)
            case ("d", let digest?) where mark != nil: mark?.digest = digest
            default: return nil
            }
        }
    }
}

/// Finds a cursor's place in a server's history, which outlasts the daemon's own numbers.
public struct HistoryMark: Equatable, Codable {
    /// Unix milliseconds: of the app's last message or, without a digest, of the attachment or gap that none has followed.
    public let time: Int
    /// Of that message's id, which may be long.
    public var digest: Int?

    /// A digest that no id has.
    public static let unfindable = Cursor.largestValue
}

extension HistoryMark {
    init?(_ message: ChannelMessage, time: Int) {
        guard let id = message.messageID else { return nil }
        guard message.isEditable != true else {
            self.init(time: time, digest: Self.unfindable)
            return
        }
        // FNV-1a, since Swift's own hashes differ from one process to the next.
        let hash = id.utf8.reduce(0xcbf2_9ce4_8422_2325 as UInt64) { ($0 ^ UInt64($1)) &* 0x100_0000_01b3 }
        self.init(time: time, digest: Int(hash % UInt64(Cursor.largestValue)))
    }
}
