import ProxyProtocol

/// One run of `ProxyClient.consume`: it keeps a connection, hands out new events and acknowledges the handled ones.
struct Consumer {
    /// With this many events unconfirmed the disk has stopped, and handling stops too, or their cursors would fill memory.
    private static let mostUnconfirmed = 500_000

    private let connect: @Sendable () throws -> Connection
    private let firstRequest: JSONObject
    private let laterRequest: JSONObject
    private var place = ConsumerPlace()
    private var backoff = Backoff()
    private var hasReachedDaemon = false
    private var session: Session?

    /// What belongs to one connection.
    private struct Session {
        let connection: Connection
        let sub: JSON
        var waiting: ArraySlice<Result<Delivery, ClientError>> = []
        var pace = AckPace()
        /// The cursors of the acks in flight, by request id.
        var acks: [Int: String] = [:]
        /// When to try again after an ack that the disk did not take.
        var retryAt: ContinuousClock.Instant?
    }

    init(_ request: JSONObject, connect: @escaping @Sendable () throws -> Connection) {
        (self.connect, firstRequest, laterRequest) = (connect, request, StreamTime.pinning(request))
    }

    /// The next line for the handler, if one has been read.
    mutating func take() throws -> Delivery? {
        while let result = session?.waiting.popFirst() {
            switch result {
            case .success(let delivery): if place.isNew(delivery) { return delivery }
            case .failure(let error):
                disconnect()
                guard Backoff.isPassing(error.code) else { throw error }
                return Delivery(event: .subscription(.stale))
            }
        }
        return nil
    }

    mutating func handled(_ delivery: Delivery) {
        place.wasHandled(delivery)
        acknowledge()
        guard place.unconfirmedCount > Self.mostUnconfirmed else { return }
        acknowledge(atOnce: true)
        session?.waiting = [.failure(ClientError(.disk, "the acks are not answered"))]
    }

    /// Waits for more lines, on a new connection if need be. Call it only when `take` has none.
    mutating func read(until deadline: ContinuousClock.Instant? = nil) async throws {
        acknowledge()
        guard let current = session else { return try await subscribe(until: deadline) }
        let wakeAt = [deadline, current.retryAt].compactMap(\.self).min()
        guard let news = try await current.connection.news(answering: Array(current.acks.keys), until: wakeAt) else {
            session?.waiting = [.failure(ClientError(.notConnected, "rtproxyd went away"))]
            return
        }
        session?.waiting = news.events[...]
        for answer in news.answers { try received(answer) }
    }

    /// Returns once all that was handled is acknowledged on disk. New events are left for the next run.
    mutating func finish() async throws {
        defer { disconnect() }
        let deadline = ContinuousClock.now + Backoff.patience
        acknowledge(atOnce: true)
        while !place.isConfirmed {
            guard .now < deadline else {
                throw ClientError(.outcomeUnknown, "the last ack was not answered, so its events may come again")
            }
            while try take() != nil {}
            try await read(until: deadline)
        }
    }

    private mutating func subscribe(until deadline: ContinuousClock.Instant?) async throws {
        var inUseSince: ContinuousClock.Instant?
        while deadline.map({ .now < $0 }) ?? true {
            let request = hasReachedDaemon ? laterRequest : firstRequest
            if hasReachedDaemon { try await Task.sleep(for: backoff.next()) }
            do {
                let connection = try connect()
                hasReachedDaemon = true
                let reply = try await connection.reply(to: connection.write(request), until: deadline)
                session = Session(connection: connection, sub: reply["sub"] ?? .null)
                return place.connected()
            } catch let error as ClientError where error.code == .inUse {
                inUseSince = inUseSince ?? .now
                if let inUseSince, inUseSince + Backoff.patience < .now { throw error }
            } catch let error as ClientError where hasReachedDaemon && Backoff.isPassing(error.code) {
                inUseSince = nil
            }
        }
    }

    private mutating func acknowledge(atOnce: Bool = false) {
        let now = ContinuousClock.now
        if let retryAt = session?.retryAt {
            guard retryAt <= now else { return }
            session?.retryAt = nil
        }
        guard let cursor = place.unsent, atOnce || session?.pace.allowsAck(at: now) == true, let sub = session?.sub
        else { return }
        place.unsent = nil
        // If the daemon has gone, the next read says so.
        guard let id = try? session?.connection.write(["op": "ack", "sub": sub, "cursor": .string(cursor)]) else {
            return
        }
        session?.acks[id] = cursor
        session?.pace.sent(at: now)
    }

    private mutating func received(_ answer: Incoming.Answer) throws {
        guard let id = answer.id, let cursor = session?.acks.removeValue(forKey: id) else { return }
        session?.pace.answered()
        // A stream that has started anew does not know the cursor, and will not give its event again.
        guard answer.isFailure, case let error = ClientError(in: answer.line), error.code != .badRequest else {
            backoff = Backoff()
            return place.wasConfirmed(cursor)
        }
        // A subscription that is over says why in an event.
        guard error.code != .unknownSub else { return }
        guard Backoff.isPassing(error.code) else { throw error }
        if session?.acks.keys.contains(where: { $0 > id }) == false { place.unsent = place.unsent ?? cursor }
        session?.retryAt = .now + backoff.next()
    }

    private mutating func disconnect() { session.take()?.connection.close() }
}
