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

    /// An item that is paced alone and has yet to catch up: the app has had its events only up to `number`.
    public struct Straggler: Equatable, Codable {
        public let item: Int
        public var number: Int

        /// `item` is the `digest` of its name.
        public init(item: Int, number: Int) { (self.item, self.number) = (item, number) }
    }

    /// Keeps a cursor below 4 KiB.
    public static let mostStragglers = 200
    /// Larger than any time or count that means something, and safe to add.
    public static let largestValue = 1 << 50

    public let epoch: String
    public var feed: Int
    public var number: Int
    public var opening: Opening?
    public var mark: HistoryMark?
    /// A digest of the app's fields. Other fields may lead to other feeds, which number the same events differently.
    public var fields: Int?
    public var stragglers: [Straggler] = []

    public init(epoch: String, feed: Int, number: Int) { (self.epoch, self.feed, self.number) = (epoch, feed, number) }

    public static func digest(ofItem name: String) -> Int { Int(name.digest % (1 << 41)) }

    public static func digest(of fields: TableRequest.Names) -> Int {
        Int((fields.list ?? []).reduce(0) { $0 &+ $1.text.digest } % (1 << 25))
    }

    /// What `fields` adds to the text.
    public static func part(forFields digest: Int) -> String { ".f" + String(digest, radix: 36) }

    /// `later` for an app that stood here and has since had all events up to that cursor's number.
    public func advanced(to later: Cursor) -> Cursor {
        guard later.epoch == epoch, later.number < number, !stragglers.isEmpty else { return later }
        var cursor = later
        cursor.number = number
        cursor.stragglers = stragglers.map { Straggler(item: $0.item, number: max($0.number, later.number)) }
        return cursor
    }
}

extension Cursor: CustomStringConvertible {
    public var description: String {
        var out = JSONWriter()
        out.put(raw: "\(epoch).\(feed).")
        writeTail(to: &out)
        return out.text
    }

    /// As the inside of a JSON string. An app's own `since` may come back in it, so it is escaped.
    public func write(to out: inout JSONWriter) {
        Self.writeHead(epoch: epoch, feed: feed, to: &out)
        writeTail(to: &out)
    }

    /// All before the number.
    public static func writeHead(epoch: String, feed: Int, to out: inout JSONWriter) {
        out.put(escaping: epoch)
        out.put(".")
        out.put(feed)
        out.put(".")
    }

    private func writeTail(to out: inout JSONWriter) {
        func part(_ letter: StaticString, _ value: Int?) {
            out.put(letter)
            if let value { out.put(min(max(value, 0), Self.largestValue), radix: 36) }
        }
        out.put(number)
        switch opening {
        case .snapshot(let length)?: part(".s", length)
        case .lastMessages(let count)?: part(".n", count)
        case .messagesSince(let time)?: part(".a", time)
        case nil: break
        }
        if let mark { part(".t", mark.time) }
        if let digest = mark?.digest { part(".d", digest) }
        for straggler in stragglers {
            part(".i", straggler.item)
            part(".b", number &- straggler.number)
        }
        if let fields { part(".f", fields) }
    }

    public init?(_ text: String) {
        guard text.utf8.count <= 8 << 10 else { return nil }
        let parts = text.trimmed.split(separator: ".", maxSplits: 7 + 2 * Self.mostStragglers)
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
            case ("f", let digest?): fields = digest
            case ("i", let digest?): stragglers.append(Straggler(item: digest, number: number))
            case ("b", let distance?) where !stragglers.isEmpty && distance <= number:
                stragglers[stragglers.count - 1].number = number - distance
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

    public init(time: Int, digest: Int? = nil) { (self.time, self.digest) = (time, digest) }
}

extension HistoryMark {
    init?(_ message: ChannelMessage, time: Int) {
        guard let id = message.messageID else { return nil }
        guard message.isEditable != true else {
            self.init(time: time, digest: Self.unfindable)
            return
        }
        self.init(time: time, digest: Int(id.digest % UInt64(Cursor.largestValue)))
    }
}
