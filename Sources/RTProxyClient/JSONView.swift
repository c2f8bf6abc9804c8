import ProxyProtocol

/// One value in the text that a `JSONScanner` is reading. It copies nothing, and is valid only inside `scan`.
package struct JSONView {
    package typealias Bytes = UnsafeBufferPointer<UInt8>

    package enum Kind { case null, bool, number, string, array, object }

    /// An array is followed by the tokens of its elements, and an object by those of its keys and values in turn.
    struct Token {
        var source: Bytes
        var plain: Bytes
        /// The number of tokens from this one to the end of its value.
        var length = 1
        var kind: Kind
    }

    /// The elements of an array, or the keys and values of an object in turn.
    package struct Children: Sequence, IteratorProtocol {
        fileprivate var position: UnsafePointer<Token>
        fileprivate let end: UnsafePointer<Token>

        package mutating func next() -> JSONView? {
            guard position < end else { return nil }
            defer { position += position.pointee.length }
            return JSONView(token: position)
        }
    }

    package struct Members: Sequence, IteratorProtocol {
        fileprivate var children: Children

        package mutating func next() -> (key: JSONView, value: JSONView)? {
            guard let key = children.next(), let value = children.next() else { return nil }
            return (key, value)
        }
    }

    let token: UnsafePointer<Token>

    package var kind: Kind { token.pointee.kind }
    /// The value as it was written.
    package var source: Bytes { token.pointee.source }
    /// A string's own text, and any other value as it was written.
    package var plain: Bytes { token.pointee.plain }
    package var text: String { String(decoding: plain, as: UTF8.self) }

    package var string: String? { kind == .string ? text : nil }
    package var bool: Bool? { kind == .bool ? plain[0] == UInt8(ascii: "t") : nil }

    /// The number, if it is whole and fits.
    package var int: Int? {
        guard kind == .number else { return nil }
        guard plain.count <= 18, plain.allSatisfy({ $0 &- UInt8(ascii: "0") < 10 }) else { return json.int }
        return plain.reduce(0) { $0 &* 10 &+ Int($1 & 15) }
    }

    /// Empty unless this is an array.
    package var elements: Children { children(if: .array) }
    /// Empty unless this is an object.
    package var members: Members { Members(children: children(if: .object)) }

    /// A member of an object; nil if it is absent or null.
    @inline(__always) package subscript(key: StaticString) -> JSONView? {
        for member in members where member.key.equals(key) { return member.value.kind == .null ? nil : member.value }
        return nil
    }

    @inline(__always) package func equals(_ text: StaticString) -> Bool {
        plain.isSame(as: Bytes(start: text.utf8Start, count: text.utf8CodeUnitCount))
    }

    /// A copy that outlives the scan.
    package var json: JSON {
        switch kind {
        case .null: .null
        case .bool: .bool(bool == true)
        case .number: .number(text)
        case .string: .string(text)
        case .array: .array(elements.map(\.json))
        case .object: .object(JSONObject(members.map { ($0.key.text, $0.value.json) }))
        }
    }

    private func children(if wanted: Kind) -> Children {
        Children(position: token + 1, end: token + (kind == wanted ? token.pointee.length : 1))
    }
}
