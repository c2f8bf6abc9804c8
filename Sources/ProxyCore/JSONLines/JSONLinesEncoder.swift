import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// The socket's wire format: one JSON object on each line.
public final class JSONLinesEncoder: EventEncoder {
    private static let newline = UInt8(ascii: "\n")
    private static let lineEnd = Array("}\n".utf8)

    private let scratch = UpdateScratch()
    /// A message is encoded for each of its views in a row.
    private var latest: (message: KeptMessage, members: [UInt8])?

    public init() {}

    public func encode(_ members: JSONObject) -> [UInt8] { members.line }

    public func encode(_ event: SubscriptionEvent, sub: Int) -> [UInt8] {
        func line(_ name: String, _ members: [UInt8]) -> [UInt8] {
            Array(#"{"event":"\#(name)","sub":\#(sub)"#.utf8) + members + Self.lineEnd
        }
        func line(_ name: String, _ members: JSONObject) -> [UInt8] { line(name, members.continuation) }
        switch event {
        case .status(let status): return line("subscription", Self.members(of: status))
        case .gap(let gap, let cursor):
            var members: JSONObject = [
                "lost": gap.lost.map { JSON($0) } ?? .null, "reason": .string(gap.reason.rawValue),
            ]
            members["item"] = gap.item.map(JSON.string)
            members["key"] = gap.key.map(JSON.string)
            return line("gap", members.continuation + (cursor?.member ?? []))
        case .snapshotEnd(let item): return line("snapshot-end", ["item": .string(item)])
        case .snapshotClear(let item, let isChannel):
            return line("snapshot-clear", ["item": .string(item)] + (isChannel ? ["channel": .string(item)] : [:]))
        case .rowFailed(let item, let key, let error):
            return line("row-error", ["item": .string(item), "key": .string(key.text), "error": error.json])
        case .message(let message, let time, let isRewound):
            let members = latest?.message === message ? latest?.members ?? [] : Self.members(of: message, time: time)
            latest = members.count <= 64 << 10 ? (message, members) : nil
            return line("message", isRewound ? members + #","rewind":true"#.utf8 : members)
        case .presence(let change, let channel, let time, let isSnapshot):
            let members = Self.members(of: change, channel: channel, time: time)
            return line("presence", isSnapshot ? members.followed(by: ["snapshot": true]) : members)
        }
    }

    public func insertion(of cursor: Cursor, into event: [UInt8]) -> (offset: Int, bytes: [UInt8]) {
        (event.count - Self.lineEnd.count, cursor.member)
    }

    public func updateEncoder(sub: Int, for key: View.Key) -> any ViewEncoder {
        ViewLayout(sub: sub, key: key, scratch: scratch)
    }

    public func endsWithWholeEvent(_ bytes: UnsafeBufferPointer<UInt8>) -> Bool { bytes.last == Self.newline }
    public func countEvents(in bytes: UnsafeBufferPointer<UInt8>) -> Int { bytes.count { $0 == Self.newline } }

    public func lengthOfFirstEvent(in bytes: UnsafeBufferPointer<UInt8>) -> Int {
        bytes.firstIndex(of: Self.newline).map { $0 + 1 } ?? bytes.count
    }

    /// Each member follows a comma.
    static func members(of message: KeptMessage, time: Int) -> [UInt8] {
        let envelope: JSONObject = [
            "channel": .string(message.channel), "name": JSON(message.name), "time": JSON(time),
            "messageId": JSON(message.messageID?.text), "cursor": .string(message.cursor.description),
        ]
        var members = envelope.continuation
        let body = message.body.utf8.dropFirst().dropLast()
        if !body.isEmpty { members += Array(",".utf8) + body }
        return members
    }

    static func members(of change: PresenceChange, channel: String, time: Int) -> JSONObject {
        let envelope: JSONObject = [
            "channel": .string(channel), "action": .string(change.action.rawValue), "member": .string(change.member),
            "time": JSON(time),
        ]
        return envelope.followed(by: change.body)
    }

    private static func members(of status: SubscriptionStatus) -> JSONObject {
        var members: JSONObject = ["state": .string(status.state.rawValue)]
        members["error"] = status.error?.json
        members["reason"] = status.isQuiet ? "quiet" : nil
        if status.isFiltered {
            members["filtered"] = true
            members["warning"] =
                "the server does not allow these items unfiltered, so it may drop events without notice"
        }
        members["frequency"] = status.frequency.map { JSON($0) }
        return members
    }
}

extension JSONObject {
    var line: [UInt8] { JSON.object(self).bytes + [UInt8(ascii: "\n")] }
    /// The members as they are written after others: each follows a comma.
    var continuation: [UInt8] { isEmpty ? [] : [UInt8(ascii: ",")] + JSON.object(self).bytes.dropFirst().dropLast() }
}

extension Cursor {
    /// As it is written after an event's other members. An app's own `since` may come back in it, so it is escaped.
    var member: [UInt8] { Array(#","cursor":"#.utf8) + JSON.string(description).bytes }
}
