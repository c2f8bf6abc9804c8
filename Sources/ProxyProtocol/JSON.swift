/// A JSON value. Numbers stay text, so that they keep their digits, and objects keep their order.
public enum JSON: Sendable, Codable {
    case null
    case bool(Bool)
    /// Holds a valid JSON number.
    case number(String)
    case string(String)
    case array([JSON])
    case object(JSONObject)

    @inlinable public init(_ value: some BinaryInteger) { self = .number(String(value)) }
    public init(_ value: Int) { self = .number(value.description) }
    public init(_ value: Bool) { self = .bool(value) }
    public init(_ value: String?) { self = value.map(JSON.string) ?? .null }
    public init(_ values: [String]) { self = .array(values.map(JSON.string)) }

    public init(_ value: Double) {
        if let whole = Int64(exactly: value) {
            self.init(whole)
        } else {
            self = value.isFinite ? .number(String(value)) : .null
        }
    }

    public var isNull: Bool { if case .null = self { true } else { false } }
    public var bool: Bool? { if case .bool(let value) = self { value } else { nil } }
    public var string: String? { if case .string(let value) = self { value } else { nil } }
    public var array: [JSON]? { if case .array(let value) = self { value } else { nil } }
    public var object: JSONObject? { if case .object(let value) = self { value } else { nil } }

    /// The number, if it is finite.
    public var double: Double? {
        guard case .number(let digits) = self, let value = Double(digits), value.isFinite else { return nil }
        return value
    }

    /// The number, if it is whole and fits.
    public var int: Int? {
        guard case .number(let digits) = self else { return nil }
        return Int(digits) ?? double.flatMap { Int(exactly: $0) }
    }

    /// A member of an object; nil if it is absent or null, or this is no object.
    public subscript(key: String) -> JSON? { object?[key] }
}

extension JSON: Equatable {
    /// Compares the written form: bytes of strings, digits of numbers, order of members.
    public static func == (left: JSON, right: JSON) -> Bool {
        if case .string(let left) = left, case .string(let right) = right {
            return ExactString(left) == ExactString(right)
        }
        return left.bytes == right.bytes
    }
}

extension JSON: ExpressibleByStringInterpolation, ExpressibleByIntegerLiteral, ExpressibleByBooleanLiteral,
    ExpressibleByArrayLiteral, ExpressibleByDictionaryLiteral
{
    public init(stringLiteral value: String) { self = .string(value) }
    public init(integerLiteral value: Int) { self.init(value) }
    public init(booleanLiteral value: Bool) { self = .bool(value) }
    public init(arrayLiteral values: JSON...) { self = .array(values) }
    public init(dictionaryLiteral members: (String, JSON)...) { self = .object(JSONObject(members)) }
}

/// The members of a JSON object, in order. Looking one up takes linear time, which suits messages.
public struct JSONObject: Sendable, Equatable, Codable, ExpressibleByDictionaryLiteral {
    public struct Member: Sendable, Codable {
        public var key: String
        public var value: JSON

        public init(key: String, value: JSON) {
            self.key = key
            self.value = value
        }
    }

    public var members: [Member]

    public init() { members = [] }
    public init(members: [Member]) { self.members = members }
    public init(_ pairs: [(String, JSON)]) { members = pairs.map { Member(key: $0.0, value: $0.1) } }
    public init(dictionaryLiteral pairs: (String, JSON)...) { self.init(pairs) }

    public var isEmpty: Bool { members.isEmpty }

    /// Reads null as absent. Assigning nil removes the member; assigning `.null` writes a null.
    public subscript(key: String) -> JSON? {
        get { position(of: key).flatMap { members[$0].value.isNull ? nil : members[$0].value } }
        set {
            switch (position(of: key), newValue) {
            case (let index?, let value?): members[index].value = value
            case (nil, let value?): members.append(Member(key: key, value: value))
            case (let index?, nil): members.remove(at: index)
            case (nil, nil): break
            }
        }
    }

    public static func + (left: JSONObject, right: JSONObject) -> JSONObject {
        JSONObject(members: left.members + right.members)
    }

    public static func == (left: JSONObject, right: JSONObject) -> Bool {
        left.members.elementsEqual(right.members) { ExactString($0.key) == ExactString($1.key) && $0.value == $1.value }
    }

    private func position(of key: String) -> Int? {
        members.indices.last { ExactString(members[$0].key) == ExactString(key) }
    }
}
