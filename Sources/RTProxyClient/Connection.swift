import Dispatch
import Glibc
import ProxyProtocol

/// One connection to the daemon. It reads only while a task waits, so a slow application pushes back on the daemon.
final class Connection: @unchecked Sendable {
    private let path: String
    private let descriptor: Int32
    /// Guards everything below.
    private let queue = DispatchQueue(label: "rtproxy.connection")
    private let readable: Readiness
    private let writable: Readiness
    private var wire = Wire()
    private var lines = LineBuffer()
    private var unwritten: ArraySlice<UInt8> = []
    private var waiters: [CheckedContinuation<Void, Never>] = []

    init(path: String, name: String?) throws(ClientError) {
        do {
            descriptor = try UnixSocket.connect(to: path)
        } catch {
            throw ClientError(.notConnected, error.message)
        }
        self.path = path
        let sources = DispatchGroup()
        readable = Readiness(DispatchSource.makeReadSource(fileDescriptor: descriptor, queue: queue), in: sources)
        writable = Readiness(DispatchSource.makeWriteSource(fileDescriptor: descriptor, queue: queue), in: sources)
        sources.notify(queue: queue) { [descriptor] in Glibc.close(descriptor) }
        readable.source.setEventHandler { [weak self] in self?.wakeWaiters() }
        writable.source.setEventHandler { [weak self] in _ = self?.flush() }
        if let name { forget(try write(["op": "hello", "name": .string(name)])) }
    }

    func close() {
        queue.sync {
            shutdown(descriptor, Int32(SHUT_RDWR))
            wire.hasEnded = true
            wakeWaiters()
        }
    }

    /// Returns the request's id. If this throws, the daemon has gone and nothing of the request reached it.
    func write(_ request: JSONObject) throws(ClientError) -> Int {
        let id: Int? = queue.sync {
            guard !wire.hasEnded else { return nil }
            let (id, line) = wire.begin(request)
            unwritten += line
            if flush() { return id }
            wire.forget(id)
            return nil
        }
        guard let id else { throw ClientError(.notConnected, UnixSocket.Failure(path: path, code: EPIPE).message) }
        return id
    }

    /// The next part or the reply.
    func answer(to id: Int, until deadline: ContinuousClock.Instant? = nil) async throws -> Incoming.Answer {
        guard let answer = try await next(until: deadline, { $0.takeAnswer(to: id) }) else {
            throw ClientError(.outcomeUnknown, "the connection to rtproxyd ended before its reply")
        }
        if answer.isFailure { throw ClientError(in: answer.line) }
        return answer
    }

    /// The reply, passing over any parts.
    func reply(to id: Int, until deadline: ContinuousClock.Instant? = nil) async throws -> Line {
        defer { forget(id) }
        while true {
            let answer = try await answer(to: id, until: deadline)
            if answer.isLast { return answer.line }
        }
    }

    /// At least one event, or nil once the connection has ended.
    func nextEvents() async throws -> [Result<Delivery, ClientError>]? { try await next { $0.takeEvents() } }

    typealias News = (events: [Result<Delivery, ClientError>], answers: [Incoming.Answer])

    /// Events, or replies to those requests. It is empty at the deadline, and nil once the connection has ended.
    func news(answering ids: [Int], until deadline: ContinuousClock.Instant?) async throws -> News? {
        let news: News? = try await next(until: deadline) { wire in
            let answers = ids.sorted().compactMap { wire.takeAnswer(to: $0) }
            for id in answers.compactMap(\.id) { wire.forget(id) }
            let events = wire.takeEvents() ?? []
            return events.isEmpty && answers.isEmpty ? nil : (events, answers)
        }
        return news ?? (queue.sync { wire.hasEnded } ? nil : ([], []))
    }

    /// For a connection on which nobody would take them, such as the outcomes of durable sends.
    func ignoreEvents() { queue.sync { wire.keepsEvents = false } }

    private func forget(_ id: Int) { queue.sync { wire.forget(id) } }

    /// Nil once the connection has ended or the deadline has passed.
    private func next<Value>(until deadline: ContinuousClock.Instant? = nil, _ take: (inout Wire) -> Value?)
        async throws -> Value?
    {
        if let deadline {
            queue.asyncAfter(deadline: .now() + (deadline - .now).seconds + 0.001) { [weak self] in self?.wakeWaiters()
            }
        }
        while true {
            try Task.checkCancellation()
            var found: Value?
            var isOver = false
            await withTaskCancellationHandler {
                await withCheckedContinuation { (waiter: CheckedContinuation<Void, Never>) in
                    // The closure runs on this task's thread. A later cancellation queues behind it, and finds the waiter.
                    queue.sync {
                        found = take(&wire)
                        isOver = wire.hasEnded || deadline.map { $0 <= .now } == true
                        if found != nil || isOver || Task.isCancelled || read() { return waiter.resume() }
                        waiters.append(waiter)
                        readable.isWatched = true
                    }
                }
            } onCancel: {
                queue.async { self.wakeWaiters() }
            }
            if found != nil || isOver { return found }
        }
    }

    /// False if there was nothing to read.
    private func read() -> Bool {
        switch lines.read(from: descriptor) {
        case .nothingYet: return false
        case .end: wire.hasEnded = true
        case .data: while let bytes = lines.takeLine() { bytes.withUnsafeBufferPointer { wire.received($0) } }
        }
        wakeWaiters()
        return true
    }

    private func wakeWaiters() {
        readable.isWatched = false
        for waiter in waiters { waiter.resume() }
        waiters = []
    }

    private func flush() -> Bool {
        let isOpen = UnixSocket.write(&unwritten, to: descriptor)
        if !isOpen || unwritten.isEmpty { unwritten = [] }
        writable.isWatched = !unwritten.isEmpty
        return isOpen
    }
}

/// A dispatch source that can be switched on and off. Its descriptor must stay open until it has left `group`.
private final class Readiness {
    let source: any DispatchSourceProtocol

    var isWatched = false {
        didSet { if isWatched != oldValue { isWatched ? source.resume() : source.suspend() } }
    }

    init(_ source: any DispatchSourceProtocol, in group: DispatchGroup) {
        self.source = source
        group.enter()
        source.setCancelHandler { group.leave() }
    }

    deinit {
        source.cancel()
        if !isWatched { source.resume() }
    }
}
