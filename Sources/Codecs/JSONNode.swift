import CSimdjson
import ProxyProtocol

/// A value within a document that `JSONReader.read` has checked. It reads like `JSON`, and copies nothing until asked.
public struct JSONNode {
    public typealias Bytes = UnsafeBufferPointer<UInt8>

    /// The elements of an array.
    public struct Elements: Sequence, IteratorProtocol {
        @usableFromInline var token: UnsafePointer<RTJSONToken>
        @usableFromInline var left: Int

        @inlinable init(_ token: UnsafePointer<RTJSONToken>, count: Int) { (self.token, left) = (token, count) }

        @inlinable public var underestimatedCount: Int { left }

        @inlinable public mutating func next() -> JSONNode? {
            guard left > 0 else { return nil }
            defer { (token, left) = (token + Int(token.pointee.span), left &- 1) }
            return JSONNode(token)
        }
    }

    /// The members of an object.
    public struct Members: Sequence, IteratorProtocol {
        @usableFromInline var parts: Elements

        @inlinable init(_ parts: Elements) { self.parts = parts }

        @inlinable public var underestimatedCount: Int { parts.left / 2 }

        @inlinable public mutating func next() -> (key: Key, value: JSONNode)? {
            guard let key = parts.next(), let value = parts.next() else { return nil }
            return (Key(key.ownText), value)
        }
    }

    /// A member's name, which a `switch` can match with string literals.
    public struct Key {
        public let bytes: Bytes

        @inlinable public init(_ bytes: Bytes) { self.bytes = bytes }

        @inlinable public var text: String { String(decoding: bytes, as: UTF8.self) }

        @inlinable @inline(__always) public static func ~= (name: StaticString, key: Key) -> Bool {
            Bytes(start: name.utf8Start, count: name.utf8CodeUnitCount).isSame(as: key.bytes)
        }
    }

    @usableFromInline let token: UnsafePointer<RTJSONToken>

    @inlinable init(_ token: UnsafePointer<RTJSONToken>) { self.token = token }

    @inlinable var kind: RTJSONKind { token.pointee.kind }
    @inlinable var ownText: Bytes { Bytes(start: token.pointee.text, count: Int(token.pointee.count)) }

    @inlinable public var isNull: Bool { kind == .null }
    @inlinable public var unlessNull: JSONNode? { isNull ? nil : self }
    @inlinable public var bool: Bool? { kind == .true ? true : kind == .false ? false : nil }
    /// A string's UTF-8.
    @inlinable public var utf8: Bytes? { kind == .string ? ownText : nil }
    @inlinable public var string: String? { utf8.map { String(decoding: $0, as: UTF8.self) } }
    public var double: Double? { int.map(Double.init) ?? (kind == .number ? json.double : nil) }

    public var int: Int? {
        guard kind == .number else { return nil }
        guard ownText.count <= 18 else { return json.int }
        var number = 0
        for byte in ownText {
            guard byte &- 0x30 < 10 else { return json.int }
            number = number &* 10 &+ Int(byte &- 0x30)
        }
        return number
    }

    @inlinable public var elements: Elements? {
        kind == .array ? Elements(token + 1, count: Int(token.pointee.count)) : nil
    }

    @inlinable public var members: Members? { namesAndValues.map(Members.init) }

    /// An object's members, each as its name and then its value.
    @inlinable public var namesAndValues: Elements? {
        kind == .object ? Elements(token + 1, count: 2 &* Int(token.pointee.count)) : nil
    }

    /// The value as it was written.
    @inlinable public var source: Bytes {
        var count = Int(token.pointee.source_count)
        while token.pointee.source[count &- 1] <= 0x20 { count &-= 1 }
        return Bytes(start: token.pointee.source, count: count)
    }

    /// How many levels down its deepest part is.
    public var depth: Int {
        (elements?.lazy.map(\.depth).max() ?? members?.lazy.map(\.value.depth).max()).map { $0 + 1 } ?? 0
    }

    /// The last member of that name; nil if it is absent or null, or this is no object.
    @inlinable @inline(__always) public subscript(name: StaticString) -> JSONNode? {
        guard let members else { return nil }
        var found: JSONNode?
        for (key, value) in members where name ~= key { found = value }
        return found?.unlessNull
    }

    public var json: JSON {
        if let elements { return .array(elements.map(\.json)) }
        if let members { return .object(JSONObject(members: members.map { .init(key: $0.text, value: $1.json) })) }
        if kind == .number { return .number(String(decoding: ownText, as: UTF8.self)) }
        return string.map(JSON.string) ?? bool.map(JSON.bool) ?? .null
    }
}

extension JSONWriter {
    @inlinable public mutating func put(node: JSONNode) { put(validJSON: node.source) }
}
