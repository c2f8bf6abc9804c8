import ProxyProtocol
import Synchronization

/// The events of one `subscribe`, `watch` or `register`, on a connection of its own, for one task to iterate.
///
/// Cancelling that task, calling `close` or letting go of the stream unsubscribes. If the daemon goes away, the
/// stream says `stale`, subscribes again from the last cursor, and gives a `gap` where events may be missing.
public actor EventStream: AsyncSequence {
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate let stream: EventStream

        public func next() async throws -> Event? { try await next(isolation: nil) }

        /// An event that has been read already is handed out on the caller's own thread.
        public func next(isolation: isolated (any Actor)?) async throws -> Event? {
            if !Task.isCancelled, let event = stream.inbox.withLock({ $0.take() }) { return event }
            return try await stream.next()
        }
    }

    private let connect: @Sendable () throws -> Connection
    private var connection: Connection
    private nonisolated let inbox: Mutex<Inbox>
    private var isLost = false
    private var isClosed = false

    init(_ request: JSONObject, connect: @escaping @Sendable () throws -> Connection) async throws {
        self.connect = connect
        inbox = Mutex(Inbox(Resume(request)))
        connection = try connect()
        _ = try await connection.reply(to: connection.write(request))
    }

    /// The place after the last event handed out, `live` and gaps included. Give it as `since` to carry on in another
    /// process.
    public var cursor: String? { inbox.withLock { $0.resume.cursor } }
    /// Whether the last state handed out was `stale` because of `staleAfter`.
    public var isQuiet: Bool { lastState?["reason"] == "quiet" }
    /// Why the last state handed out was `stale` or `pending`, if the daemon knows. It keeps trying.
    public var error: ClientError? { lastState.flatMap { $0["error"] == nil ? nil : ClientError(in: $0) } }

    private var lastState: Line? { inbox.withLock { $0.lastState } }

    public nonisolated func makeAsyncIterator() -> AsyncIterator { AsyncIterator(stream: self) }

    /// A request on this stream's own connection, such as a `send` that `"echo": false` should leave out.
    @discardableResult
    public func request(_ op: String, _ options: JSONObject = [:]) async throws -> Line {
        try await connection.reply(to: connection.write(["op": .string(op)] + options))
    }

    public func respond(to call: Call, data: String, more: Bool = false) async throws {
        try await request("respond", ["call": JSON(call.number), "data": .string(data), "more": .bool(more)])
    }

    public func close() {
        isClosed = true
        inbox.withLock { $0.replace(with: []) }
        connection.close()
    }

    private func next() async throws -> Event? {
        do {
            while !isClosed {
                try Task.checkCancellation()
                if let event = inbox.withLock({ $0.take() }) { return event }
                if inbox.withLock({ $0.hasEnded }) {
                    close()
                    break
                }
                if let failure = inbox.withLock({ $0.failure }) { throw failure }
                if isLost { try await reopen() } else { try await read() }
            }
        } catch {
            close()
            guard error is CancellationError else { throw error }
        }
        return nil
    }

    private func read() async throws {
        let deliveries = try await connection.nextEvents()
        guard !isClosed else { return }
        isLost = deliveries == nil
        inbox.withLock { if let deliveries { $0.replace(with: deliveries) } else { $0.connectionLost() } }
    }

    private func reopen() async throws {
        var backoff = Backoff()
        while isLost {
            try await Task.sleep(for: backoff.next())
            guard !isClosed else { return }
            do {
                connection = try connect()
                _ = try await connection.reply(to: connection.write(inbox.withLock { $0.resume.request }))
                if !isClosed { inbox.withLock { $0.resumed() } }
                isLost = false
            } catch let error as ClientError where Backoff.isPassing(error.code) {
                continue
            }
        }
    }
}
