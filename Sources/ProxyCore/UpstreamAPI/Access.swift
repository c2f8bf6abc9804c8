/// What an access rule can allow.
public enum Grant: String, Sendable, Codable, CaseIterable {
    case subscribe, send, register
}

/// What a rule's patterns are matched against.
public enum AccessNames: Equatable, Sendable, Codable {
    case these([String])
    /// The request can reach any name, as a wildcard does: it needs a rule without patterns.
    case unbounded
}

/// Who may ask for something.
public enum AccessNeed: Equatable, Sendable {
    /// Anyone who has some grant on the server. For what reveals nothing, or where the upstream checks ownership.
    case anyGrant
    /// Likewise, but no token. For what tells of the account at the vendor.
    case localGrant
    case grant(Grant, AccessNames)
    case administrator
}
