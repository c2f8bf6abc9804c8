import ProxyProtocol

/// Something that an upstream keeps beyond a request's end. It counts against the limits until it is freed.
public protocol Holding: AnyObject {
    var bytes: Int { get set }
}

extension JSONObject {
    /// About how much memory it takes, which can be many times its text.
    public var footprint: Int { members.reduce(48) { $0 + 24 + $1.key.utf8.count + $1.value.footprint } }
}

extension JSON {
    fileprivate var footprint: Int {
        switch self {
        case .null, .bool: 32
        case .number(let text), .string(let text): 32 + (text.utf8.count > 15 ? 48 + text.utf8.count : 0)
        case .array(let values): values.reduce(80) { $0 + $1.footprint }
        case .object(let object): 32 + object.footprint
        }
    }
}
