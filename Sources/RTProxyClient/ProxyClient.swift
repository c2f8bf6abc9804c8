import ProxyProtocol
import Synchronization

/// Talks to rtproxyd. It connects when first needed, and again after the daemon has been away.
///
/// `options` are the protocol's own keys. A request is never sent twice: if the connection ends before the reply,
/// it throws `outcomeUnknown`. Cancelling a request stops the waiting, and does not take the request back.
public actor ProxyClient {
    private let connect: @Sendable () throws -> Connection
    private var connection: Connection?

    /// - Parameters:
    ///   - socketPath: By default `$RTPROXY_SOCKET`, or else `/run/rtproxy.sock`.
    ///   - name: What operators see in `rtctl clients`.
    public init(socketPath: String? = nil, name: String? = nil) {
        let path = socketPath ?? UnixSocket.defaultPath
        connect = { try Connection(path: path, name: name) }
    }

    public nonisolated func subscribe(
        _ server: String, items: [String], fields: [String], mode: SubscriptionMode = .merge, since: String? = nil,
        staleAfter: Duration? = nil, options: JSONObject = [:]
    ) async throws -> EventStream {
        let table: JSONObject = ["items": JSON(items), "fields": JSON(fields), "mode": JSON(mode.rawValue)]
        return try await stream("subscribe", server, table + Self.members(since, staleAfter) + options)
    }

    public nonisolated func subscribe(
        _ server: String, channel: String, since: String? = nil, staleAfter: Duration? = nil, options: JSONObject = [:]
    ) async throws -> EventStream {
        try await stream("subscribe", server, ["channel": JSON(channel)] + Self.members(since, staleAfter) + options)
    }

    /// Reads a stream of the journal. With `until`, the last event is `.other(name: "end", _)`.
    public nonisolated func read(
        _ name: String, from: StreamTime = .now, until: StreamTime? = nil, since: String? = nil,
        options: JSONObject = [:]
    ) async throws -> EventStream {
        try await stream("subscribe", nil, Self.members(name, from, until) + Self.member("since", since) + options)
    }

    /// Gives each event of a stream to `handler`, and acknowledges it once that has returned. The next run with the
    /// same `consumer` goes on from there, so `from` counts only the first time.
    ///
    /// It ends at `until`, when its task is cancelled, or with what the handler throws; that event then comes again in
    /// the next run. It first waits until the last ack is on disk. It outlasts restarts of the daemon, and repeats no
    /// event after them.
    public func consume(
        _ stream: String, consumer name: String, from: StreamTime = .now, until: StreamTime? = nil,
        options: JSONObject = [:], isolation: isolated (any Actor)? = #isolation, handler: (Event) async throws -> Void
    ) async throws {
        let request: JSONObject = ["op": "subscribe", "consumer": .string(name)] + Self.members(stream, from, until)
        var consumer = Consumer(request + options, connect: connect)
        var failure: (any Error)?
        do {
            while !Task.isCancelled {
                guard let delivery = try consumer.take() else {
                    try await consumer.read()
                    continue
                }
                try await handler(delivery.event)
                consumer.handled(delivery)
                if delivery.isEnd { break }
            }
        } catch {
            if !(error is CancellationError && Task.isCancelled) { failure = error }
        }
        // A task of its own, which this one's cancellation does not reach.
        let lastAck = await Task { [consumer] in
            var consumer = consumer
            try await consumer.finish()
        }.result
        if let failure { throw failure }
        try lastAck.get()
    }

    /// The states of one server or all, the current ones first.
    public nonisolated func watch(_ server: String? = nil) async throws -> EventStream {
        try await stream("watch", server, [:])
    }

    /// Owns a client function, and gives its calls.
    public nonisolated func register(_ server: String, function: String) async throws -> EventStream {
        try await stream("register", server, ["function": JSON(function)])
    }

    /// The current values, once.
    public func get(
        _ server: String, items: [String], fields: [String], options: JSONObject = [:]
    ) async throws -> [Update] {
        struct Reply: Decodable { var updates: [Update] }
        let table: JSONObject = ["server": JSON(server), "items": JSON(items), "fields": JSON(fields)]
        return try await request("get", table + options).decode(Reply.self).updates
    }

    /// Returns once the upstream has accepted `data`. With `durableFor`, returns a `sendId` once the daemon has it on
    /// disk, where it may wait that long.
    @discardableResult
    public func send(
        _ server: String, channel: String? = nil, name: String? = nil, data: JSON, durableFor: Duration? = nil,
        options: JSONObject = [:]
    ) async throws -> Line {
        let address = Self.member("server", server) + Self.member("channel", channel) + Self.member("name", name)
        let durability: JSONObject = durableFor.map { ["durable": true, "timeout": JSON($0.seconds)] } ?? [:]
        return try await request("send", address + ["data": data] + durability + options)
    }

    /// A durable send's `state` and `error`. With `wait`, returns once it is `sent` or `failed`.
    public func sendStatus(_ sendID: String, wait: Bool = false) async throws -> Line {
        try await request("send-status", ["sendId": JSON(sendID), "wait": JSON(wait)])
    }

    /// Any operation. Returns its reply; for one that has parts, use `parts`.
    @discardableResult
    public func request(_ op: String, _ options: JSONObject = [:]) async throws -> Line {
        let request: JSONObject = ["op": .string(op)] + options
        if let connection, let id = try? connection.write(request) { return try await connection.reply(to: id) }
        let fresh = try connect()
        fresh.ignoreEvents()
        connection = fresh
        return try await fresh.reply(to: fresh.write(request))
    }

    /// An operation such as `history` or `call`: each part as it is wanted, and the reply last.
    public nonisolated func parts(_ op: String, _ options: JSONObject = [:]) throws -> AsyncThrowingStream<Line, Error>
    {
        let connection = try connect()
        let id = try connection.write(["op": .string(op)] + options)
        let isOver = Mutex(false)
        return AsyncThrowingStream {
            guard isOver.withLock({ !$0 }) else { return nil }
            isOver.withLock { $0 = true }
            let answer = try await connection.answer(to: id)
            isOver.withLock { $0 = answer.isLast }
            return answer.line
        }
    }

    /// Closes the connection that carries requests. Streams are closed on their own.
    public func close() { connection?.close() }

    private nonisolated func stream(_ op: String, _ server: String?, _ options: JSONObject) async throws -> EventStream
    {
        try await EventStream(["op": .string(op)] + Self.member("server", server) + options, connect: connect)
    }

    private static func members(_ since: String?, _ staleAfter: Duration?) -> JSONObject {
        member("since", since) + (staleAfter.map { ["staleAfter": JSON($0.seconds)] } ?? [:])
    }

    private static func members(_ stream: String, _ from: StreamTime, _ until: StreamTime?) -> JSONObject {
        ["stream": .string(stream), "from": from.json] + (until.map { ["until": $0.json] } ?? [:])
    }

    private static func member(_ key: String, _ value: String?) -> JSONObject {
        value.map { [key: .string($0)] } ?? [:]
    }
}
