public enum Product {
    public static let version = "0.2.0"
    /// The version of the socket protocol, as `hello` reports it.
    public static let protocolVersion = 1
    public static let defaultSocketPath = "/run/rtproxy.sock"
}

public enum ConnectionState: String, Sendable, Codable, CaseIterable {
    case initialized, connecting, connected, disconnected, suspended, closing, closed, failed
}

public enum SubscriptionState: String, Sendable, Codable, CaseIterable {
    case pending, live, stale, failed
}

public enum SubscriptionMode: String, Sendable, Codable, CaseIterable {
    case merge = "MERGE"
    case distinct = "DISTINCT"
    case command = "COMMAND"
    case raw = "RAW"
}

public enum GapReason: String, Sendable, Codable, CaseIterable {
    case slow, reconnect, upstream, expired, restart, disk
}

public enum PresenceAction: String, Sendable, Codable, CaseIterable {
    case present, enter, update, leave
}

public enum LogCategory: String, Sendable, CaseIterable {
    case stream, `protocol`, session, subscriptions, actions, transport, reachability
}

public enum LogLevel: String, Sendable, CaseIterable, Comparable {
    case debug, info, warning, error

    public static func < (left: LogLevel, right: LogLevel) -> Bool { left.rank < right.rank }

    private var rank: Int { Self.allCases.firstIndex(of: self) ?? 0 }
}
