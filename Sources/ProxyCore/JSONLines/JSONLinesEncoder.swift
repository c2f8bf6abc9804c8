import Delivery
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// The socket's wire format: one JSON object on each line.
public final class JSONLinesEncoder: EventEncoder {
    private static let newline = UInt8(ascii: "\n")
    private static let lineEnd = Array("}\n".utf8)

    private static let longestKeptLine = 128 << 10

    private let scratch = UpdateScratch()
    private var messageLine = JSONWriter()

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
        case .journaled(let event, let time, let cursor):
            let timeMember =
                if case .presence = event { [UInt8]() } else {
                    time.map { JSONObject("time", JSON($0)).continuation } ?? []
                }
            return encode(event, sub: sub).dropLast(Self.lineEnd.count) + timeMember + cursor.member + Self.lineEnd
        case .end(let cursor): return line("end", cursor.member)
        case .snapshotEnd(let item): return line("snapshot-end", ["item": .string(item)])
        case .snapshotClear(let item, let isChannel):
            return line("snapshot-clear", ["item": .string(item)] + (isChannel ? ["channel": .string(item)] : [:]))
        case .rowFailed(let item, let key, let error):
            return line("row-error", ["item": .string(item), "key": .string(key.text), "error": error.json])
        case .message(let message, let time, let isRewound):
            var out = JSONWriter(expecting: message.size)
            out.put(lineOf: message, sub: sub, time: time, isRewound: isRewound)
            return out.bytes
        case .presence(let change, let channel, let time, let isSnapshot):
            let members = Self.members(of: change, channel: channel, time: time)
            return line("presence", isSnapshot ? members.followed(by: ["snapshot": true]) : members)
        }
    }

    public func encode(_ event: SubscriptionEvent, sub: Int, into writer: inout ChunkWriter) -> Line {
        guard case .message(let message, let time, let isRewound) = event else {
            let bytes = encode(event, sub: sub)
            return writer.write(bytes.span)
        }
        messageLine.removeAll()
        messageLine.put(lineOf: message, sub: sub, time: time, isRewound: isRewound)
        defer { if messageLine.count > Self.longestKeptLine { messageLine = JSONWriter() } }
        let written = messageLine.written
        return writer.write(written.span)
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
        var out = JSONWriter(expecting: message.size)
        out.put(message, time: time)
        return out.bytes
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
        members["shape"] = status.shape.map { shape in
            var counts: JSONObject = ["items": JSON(shape.itemCount), "fields": JSON(shape.fieldCount)]
            counts["key"] = shape.keyField.map { JSON($0 + 1) }
            counts["command"] = shape.commandField.map { JSON($0 + 1) }
            return .object(counts)
        }
        return members
    }
}

extension JSONObject {
    public var line: [UInt8] {
        var out = JSONWriter()
        out.put(json: .object(self))
        out.put("\n")
        return out.bytes
    }

    /// The members as they are written after others: each follows a comma.
    var continuation: [UInt8] {
        var out = JSONWriter()
        out.put(",")
        out.put(members: self)
        out.close(with: "")
        return out.bytes
    }
}

extension Cursor {
    /// As it is written after an event's other members.
    var member: [UInt8] {
        var out = JSONWriter()
        out.put(",")
        out.put(self)
        return out.bytes
    }
}

extension JSONWriter {
    mutating func put(_ cursor: Cursor) {
        put(#""cursor":""#)
        cursor.write(to: &self)
        put("\"")
    }

    /// It follows a comma.
    mutating func put(recordedTime: Int?) {
        guard let recordedTime else { return }
        put(#","recordedTime":"#)
        put(recordedTime)
    }

    fileprivate mutating func put(lineOf message: KeptMessage, sub: Int, time: Int, isRewound: Bool) {
        put(#"{"event":"message","sub":"#)
        put(sub)
        put(message, time: time)
        if isRewound { put(#","rewind":true"#) }
        put("}\n")
    }

    /// Each member follows a comma.
    fileprivate mutating func put(_ message: KeptMessage, time: Int) {
        put(#","channel":"#)
        put(string: message.channel)
        put(#","name":"#)
        put(string: message.name)
        put(#","time":"#)
        put(time)
        put(#","messageId":"#)
        put(string: message.messageID?.text)
        put(",")
        put(message.cursor)
        put(",")
        put(members: message.body)
        close(with: "")
    }
}
