/// A number that names one thing of a kind and is never used again, also across a hand-over.
public struct ID<Kind>: Hashable, Comparable, Sendable, CustomStringConvertible {
    public let number: Int

    @inlinable public init(_ number: Int) { self.number = number }

    public var description: String { String(number) }

    @inlinable public func hash(into hasher: inout Hasher) { hasher.combine(number) }

    /// What `Dictionary` and `Set` call. The daemon chooses the numbers itself, so they need no slow, secure hash.
    @inlinable public func _rawHashValue(seed: Int) -> Int {
        let (high, low) = UInt(bitPattern: number ^ seed).multipliedFullWidth(by: 0x9E37_79B9_7F4A_7C15)
        return Int(bitPattern: high ^ low)
    }

    @inlinable public static func == (left: ID, right: ID) -> Bool { left.number == right.number }
    @inlinable public static func < (left: ID, right: ID) -> Bool { left.number < right.number }
}

extension ID: Codable {
    public init(from decoder: any Decoder) throws { number = try Int(from: decoder) }
    public func encode(to encoder: any Encoder) throws { try number.encode(to: encoder) }
}

public enum IDKind {
    public enum Client {}
    public enum Link {}
    public enum Feed {}
    public enum Operation {}
}

/// A local app's connection.
public typealias ClientID = ID<IDKind.Client>
/// One WebSocket, HTTP request or child process.
public typealias LinkID = ID<IDKind.Link>
/// One upstream subscription or channel.
public typealias FeedID = ID<IDKind.Feed>
/// One request of an app that an upstream has to answer.
public typealias OperationID = ID<IDKind.Operation>
