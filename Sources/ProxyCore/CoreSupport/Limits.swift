import ProxyProtocol

/// Past any of these, only the offender is affected.
public struct Limits: Equatable, Sendable {
    public var memory = 2 << 30
    public var memoryPerConnection = 256 << 20
    public var clientBuffer = 8 << 20
    public var totalBuffer = 256 << 20
    public var requestSize = 1 << 20
    public var jsonDepth = 64
    public var subscriptionsPerConnection = 10_000
    public var itemsPerSubscription = 10_000
    public var fieldsPerSubscription = 1_000
    public var connections = 20_000
    public var connectionsPerUser = 10_000
    public var waitingSends = 10_000
    public var waitingSendSize = 16 << 20
    public var durableSends = 100_000
    public var durableSendSize = 64 << 20
    public var frameSize = 16 << 20
    public var keptEvents = 1_000
    public var keptEventSize = 1 << 20
    /// Rows of a COMMAND table, events of a DISTINCT snapshot, members of a presence set, items of a group.
    public var cacheEntries = 1_000_000
    public var cacheSize = 256 << 20

    public init() {}

    /// Where each app is a member of a fleet, which stands for many apps and has applied its own limits to them.
    public var forMembers: Limits {
        var limits = self
        limits.memoryPerConnection = memory
        limits.clientBuffer = max(clientBuffer, min(4 * min(clientBuffer, 1 << 50), totalBuffer / 4))
        limits.requestSize = 2 * min(max(requestSize, Limits().requestSize), 1 << 30)
        limits.itemsPerSubscription = max(itemsPerSubscription, Limits().itemsPerSubscription)
        (limits.subscriptionsPerConnection, limits.connections, limits.connectionsPerUser) = (1 << 31, 1 << 31, 1 << 31)
        return limits
    }

    public init(reading options: inout OptionReader) throws(ProxyError) {
        let counts: [(String, WritableKeyPath<Limits, Int>)] = [
            ("maxSubscriptionsPerConnection", \.subscriptionsPerConnection),
            ("maxItemsPerSubscription", \.itemsPerSubscription),
            ("maxFieldsPerSubscription", \.fieldsPerSubscription),
            ("maxConnections", \.connections),
            ("maxConnectionsPerUser", \.connectionsPerUser),
            ("maxWaitingSends", \.waitingSends),
            ("maxDurableSends", \.durableSends),
            ("maxKeptEvents", \.keptEvents),
            ("maxCacheEntries", \.cacheEntries),
        ]
        let sizes: [(String, WritableKeyPath<Limits, Int>)] = [
            ("clientBuffer", \.clientBuffer),
            ("totalBuffer", \.totalBuffer),
            ("maxRequestSize", \.requestSize),
            ("maxWaitingSendSize", \.waitingSendSize),
            ("maxDurableSendSize", \.durableSendSize),
            ("maxFrameSize", \.frameSize),
            ("maxKeptEventSize", \.keptEventSize),
            ("maxCacheSize", \.cacheSize),
        ]
        for (key, limit) in counts {
            self[keyPath: limit] = try options.int(key, in: 1...1 << 31) ?? self[keyPath: limit]
        }
        for (key, limit) in sizes { self[keyPath: limit] = try options.size(key, atLeast: 256) ?? self[keyPath: limit] }
        // A file that raises a buffer or a cache and says nothing of these two gets the room for it.
        memory =
            try options.size("maxMemory", atLeast: 64 << 10)
            ?? max(memory, 3 * min(max(totalBuffer, cacheSize, clientBuffer), 1 << 50))
        memoryPerConnection =
            try options.size("maxMemoryPerConnection", atLeast: 16 << 10).map { min($0, memory) }
            ?? min(max(memoryPerConnection, 2 * min(clientBuffer, 1 << 50)), memory / 4)
        clientBuffer = min(clientBuffer, memoryPerConnection / 2)
        // JSON values are written and freed recursively, so the stack sets this ceiling.
        jsonDepth = try options.int("maxJSONDepth", in: 2...512) ?? jsonDepth
        guard frameSize <= 256 << 20 else { throw options.error("maxFrameSize", "must be 256MiB at most") }
    }
}
