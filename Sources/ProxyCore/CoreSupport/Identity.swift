import ProxyProtocol

/// Whom rules, quotas and ownership are about.
public enum Principal: Hashable, Comparable, Sendable, CustomStringConvertible {
    case unix(UInt32)
    /// The name of one of the configuration's tokens.
    case token(String)

    public var uid: UInt32? { if case .unix(let uid) = self { uid } else { nil } }
    public var tokenName: String? { if case .token(let name) = self { name } else { nil } }

    public var description: String {
        switch self {
        case .unix(let uid): "uid \(uid)"
        case .token(let name): "the token \(name.quoted)"
        }
    }

    /// As a reply names it.
    public var members: JSONObject {
        switch self {
        case .unix(let uid): ["uid": JSON(uid)]
        case .token(let name): ["uid": .null, "token": .string(name)]
        }
    }
}

/// A number or a string.
extension Principal: Codable {
    public init(from decoder: any Decoder) throws {
        self = try (try? UInt32(from: decoder)).map(Principal.unix) ?? .token(String(from: decoder))
    }

    public func encode(to encoder: any Encoder) throws {
        switch self {
        case .unix(let uid): try uid.encode(to: encoder)
        case .token(let name): try name.encode(to: encoder)
        }
    }
}

/// Who is at the other end of a connection: a process, as the kernel reports it, or whoever has shown a token.
public struct Peer: Equatable, Sendable, Codable {
    public var pid: Int32?
    public var user: Principal
    /// The primary group and the supplementary ones.
    public var groups: [UInt32]

    public init(pid: Int32, user: UInt32, groups: [UInt32]) {
        (self.pid, self.user, self.groups) = (pid, .unix(user), groups)
    }

    public init(_ user: Principal, groups: [UInt32] = []) { (self.user, self.groups) = (user, groups) }

    /// For a message about access rules.
    public var grantee: String { user.uid == nil ? "\(user)" : "\(user) or its groups" }
}

/// What access rules know of an app.
public struct Identity {
    public let peer: Peer
    public let isAdministrator: Bool

    public init(peer: Peer, isAdministrator: Bool) { (self.peer, self.isAdministrator) = (peer, isAdministrator) }
}

/// The numbers behind the names in the configuration; nil for an unknown name.
public protocol UserDirectory: AnyObject {
    func userID(named name: String) -> UInt32?
    func groupID(named name: String) -> UInt32?
}
