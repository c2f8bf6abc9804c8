import Codecs
import Glibc
import ProxyProtocol

/// Reads `update` events. What it has read is valid only as long as the line is, and until the next one.
final class UpdateReader {
    typealias Bytes = JSONNode.Bytes

    private(set) var sub: Int?
    private(set) var item: Bytes?
    private(set) var time: Int?
    private(set) var recordedTime: Int?
    private(set) var cursor: Bytes?
    private(set) var values: [(name: Bytes, value: Bytes?)] = []
    private var strings = JSONStringReader()

    func read(_ event: JSONNode) {
        (sub, item, time, recordedTime, cursor) = (nil, nil, nil, nil, nil)
        values.removeAll(keepingCapacity: true)
        guard let members = event.members else { return }
        for (key, value) in members {
            switch key {
            case "sub": sub = value.int
            case "item": item = value.utf8
            case "time": time = value.unixTime
            case "cursor": cursor = value.utf8
            case "recordedTime": recordedTime = value.unixTime
            case "fields":
                guard let fields = value.members else { continue }
                for (name, field) in fields { values.append((name.bytes, field.utf8)) }
            default: break
            }
        }
    }

    /// Takes only an update in just the form that this daemon writes. Parsing so short a line as JSON
    /// would cost nearly as much as all else that a relay does with it.
    @inline(__always) func read(plain line: Bytes) -> Bool {
        var text = PlainText(line)
        strings.reset()
        guard text.skip(#"{"event":"update","sub":"#), let sub = text.number(),
            text.skip(#","item":"#), let item = text.string(with: &strings),
            text.skip(#","snapshot":false,"time":"#) || text.skip(#","snapshot":true,"time":"#),
            let time = text.number()
        else { return false }
        (self.sub, self.item, self.time, recordedTime, cursor) = (sub, item, time, nil, nil)
        guard text.skip(#","fields":{"#), readValues(in: &text), text.skip(#"},"changed":["#) else { return false }
        while text.string(with: &strings) != nil, text.skip(",") {}
        guard text.skip("]") else { return false }
        if text.skip(#","cursor":"#) {
            cursor = text.string(with: &strings)
        } else if text.skip(#","key":"#) {
            guard text.string(with: &strings) != nil, text.skip(#","command":"#), text.string(with: &strings) != nil
            else { return false }
        }
        return text.skip("}") && text.isAtEnd
    }

    @inline(__always) private func readValues(in text: inout PlainText) -> Bool {
        values.removeAll(keepingCapacity: true)
        repeat {
            guard let name = text.string(with: &strings), text.skip(":") else { return false }
            let value = text.string(with: &strings)
            guard value != nil || text.skip("null") else { return false }
            values.append((name, value))
        } while text.skip(",")
        return true
    }
}

/// A place in JSON that has no spaces. A step that fails does not move.
private struct PlainText {
    /// Any time of so many digits is safe to reckon with.
    private static var mostDigits: Int { 15 }

    private let bytes: JSONNode.Bytes
    private var position = 0

    init(_ bytes: JSONNode.Bytes) { self.bytes = bytes }

    var isAtEnd: Bool { position == bytes.count }

    @inline(__always) mutating func skip(_ literal: StaticString) -> Bool {
        let count = literal.utf8CodeUnitCount
        guard count <= bytes.count &- position, let start = bytes.baseAddress,
            memcmp(start + position, literal.utf8Start, count) == 0
        else { return false }
        position &+= count
        return true
    }

    @inline(__always) mutating func string(with reader: inout JSONStringReader) -> JSONNode.Bytes? {
        var end = position &+ 1
        guard !isAtEnd, bytes[position] == UInt8(ascii: "\""), let string = reader.read(in: bytes, from: &end) else {
            return nil
        }
        position = end
        return string
    }

    @inline(__always) mutating func number() -> Int? {
        let (start, limit) = (position, min(position &+ Self.mostDigits, bytes.count))
        var number = 0
        while position < limit, bytes[position] &- 0x30 < 10 {
            number = number &* 10 &+ Int(bytes[position] &- 0x30)
            position &+= 1
        }
        return position > start ? number : nil
    }
}
