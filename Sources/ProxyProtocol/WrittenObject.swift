/// A JSON object as the text that apps get. A payload is carried in this form from its arrival on, since a parsed one
/// costs many times the time and the memory.
public struct WrittenObject: Equatable, Sendable, ExpressibleByDictionaryLiteral {
    public let bytes: [UInt8]

    /// `members` writes each member with a comma after it.
    @inlinable public init(expecting size: Int = 0, members: (inout JSONWriter) -> Void) {
        var writer = JSONWriter(expecting: size)
        writer.put("{")
        members(&writer)
        writer.close(with: "}")
        bytes = writer.bytes
    }

    public init(_ object: JSONObject) { self.init { $0.put(members: object) } }
    public init(dictionaryLiteral pairs: (String, JSON)...) { self.init(JSONObject(pairs)) }

    /// Takes what `bytes` once gave.
    public init(saved: [UInt8]) { bytes = saved }
}

extension JSONWriter {
    /// Each is followed by a comma.
    public mutating func put(members object: WrittenObject) {
        guard object.bytes.count > 2 else { return }
        object.bytes.withUnsafeBufferPointer { put(Bytes(rebasing: $0[1..<$0.count - 1])) }
        put(",")
    }
}
