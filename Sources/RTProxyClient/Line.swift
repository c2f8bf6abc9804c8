import FoundationEssentials
import ProxyProtocol

/// One line from the daemon: a reply, a part or an event.
public struct Line: Sendable, CustomStringConvertible {
    public let bytes: [UInt8]

    public var description: String { String(decoding: bytes, as: UTF8.self) }

    /// The whole line as a type of your own.
    public func decode<Value: Decodable>(_: Value.Type = Value.self) throws -> Value {
        try JSONDecoder().decode(Value.self, from: Data(bytes))
    }

    /// The line's `data` as a type of your own.
    public func decodeData<Value: Decodable>(_: Value.Type = Value.self) throws -> Value {
        try decode(DataMember<Value>.self).data
    }

    /// The line as a JSON value, with keys sorted and numbers normalised. It is decoded at each use.
    public var json: JSON { (try? JSONView.of(bytes) { $0.json.normalised }) ?? .null }

    public subscript(key: String) -> JSON? { (try? JSONView.of(bytes) { $0.json })?[key]?.normalised }
}

private struct DataMember<Value: Decodable>: Decodable {
    var data: Value
}

extension JSON {
    fileprivate var normalised: JSON {
        switch self {
        case .null, .bool, .string: return self
        case .number(let digits): return Decimal(string: digits).map { .number($0.description) } ?? JSON(double ?? .nan)
        case .array(let elements): return .array(elements.map(\.normalised))
        case .object(let object):
            let members = Dictionary(object.members.map { ($0.key, $0.value.normalised) }) { first, _ in first }
            return .object(JSONObject(members.sorted { $0.key < $1.key }))
        }
    }
}

/// A request or a subscription failed.
public struct ClientError: Error, CustomStringConvertible {
    /// `notConnected` means that nothing was sent; `outcomeUnknown`, that it was and no answer came.
    public var code: ErrorCode
    public var message: String
    /// The daemon's own line, with `error.upstream` and `outcome`. Nil if the daemon was away.
    public var line: Line?

    public var description: String { "\(message) (\(code.rawValue))" }

    init(_ code: ErrorCode, _ message: String) {
        self.code = code
        self.message = message
    }

    init(in line: Line) {
        let error = line["error"]
        code = error?["code"]?.string.flatMap(ErrorCode.init) ?? .refused
        message = error?["message"]?.string ?? line.description
        self.line = line
    }
}
