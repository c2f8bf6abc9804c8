/// Who is at the other end of a local connection, as the kernel reports it.
public struct Peer: Equatable, Sendable, Codable {
    public var pid: Int32
    public var user: UInt32
    /// The primary group and the supplementary ones.
    public var groups: [UInt32]

    public init(pid: Int32, user: UInt32, groups: [UInt32]) {
        self.pid = pid
        self.user = user
        self.groups = groups
    }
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
