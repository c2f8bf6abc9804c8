import Codecs
import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// One user's durable sends to one server, which go out in order.
///
/// They go in batches: one commit marks a batch as in flight, the upstream gets all of it, and the next begins when
/// all of it is answered. A batch is what a crash can leave unknown, so it grows only while that saves round trips or
/// commits, and not while its sends wait for the server's rate.
final class SendLane {
    struct Key: Hashable, Comparable {
        let server: String
        let user: Principal

        init(_ send: DurableSend) { (server, user) = (send.server, send.peer.user) }

        /// To its upstream a lane is an app, with a number that no connection has.
        var client: ClientID {
            switch user {
            case .unix(let uid): ClientID(1 << 48 + Int(uid))
            case .token(let name): ClientID(Digest.sha256(Array(name.utf8)).prefix(6).reduce(2) { $0 << 8 | Int($1) })
            }
        }

        static func < (left: Key, right: Key) -> Bool { (left.server, left.user) < (right.server, right.user) }
    }

    private static let largestBatch = (count: 32, size: 256 << 10)
    private static let timeForCommit = Duration.milliseconds(20)
    private static let retries = Backoff(first: .milliseconds(100), cap: .seconds(30))
    /// After these the send has not gone out, and may yet.
    private static let passingErrors: Set<ErrorCode> = [.notConnected, .sessionLimit, .limit, .timeout]

    let key: Key
    /// Of the sends whose outcome is not yet on disk.
    private(set) var count = 0
    private let services: SendServices
    private var environment: Environment { services.environment }
    /// It may still hold sends that are over.
    private var line = Deque<DurableSend>()
    /// The first of `line`.
    private var batch: [DurableSend] = []
    private var batchLimit = 1
    private var handedOverAt: Instant?
    private var firstAnswerAt: Instant?
    private var isBatchSpoiled = false
    private var spoiledBatches = 0
    private var pause: Timer?
    private var isAdvanceDue = false

    init(key: Key, services: SendServices) { (self.key, self.services) = (key, services) }

    var hasSendsInFlight: Bool { batch.contains { $0.operation != nil } }

    func add(_ send: DurableSend) {
        line.append(send)
        count += 1
        advanceSoon()
    }

    func noteOneGone() {
        count -= 1
        if line.count > 2 * count + 64 { line = Deque(line.filter { !$0.isOver }) }
        if count == 0 {
            pause.take()?.cancel()
            services.servers.clientLeft(key.client)
        }
        advanceSoon()
    }

    func serverChanged() {
        pause.take()?.cancel()
        advanceSoon()
    }

    /// It waits for the end of the event, since the cause may be an upstream's own report.
    func advanceSoon() {
        guard !exchange(&isAdvanceDue, with: true) else { return }
        environment.later { [self] in
            isAdvanceDue = false
            if count > 0 { advance() }
        }
    }

    private func advance() {
        guard let server = services.servers[key.server] else { return }
        if !services.isStopping { server.requests.keepAwake(for: key.client) }
        let isReady = server.status.isFlowing && !services.isStopping
        if !isReady || isBatchSpoiled { takeBackBatch(from: server) }
        if handedOverAt == nil, isReady, !batch.contains(where: { if case .marking = $0.stage { true } else { false } })
        {
            handOverBatch()
        }
        guard !batch.contains(where: { !$0.isOver && !$0.isQueued }) else { return }
        endBatch()
        if isReady, pause == nil { markBatch() }
    }

    // MARK: A batch

    private func markBatch() {
        while line.first?.isOver == true { line.popFirst() }
        var size = 0
        for send in line where !send.isOver {
            guard send.isQueued, batch.count < batchLimit, size < Self.largestBatch.size,
                send.durability.route == (batch.first ?? send).durability.route
            else { return }
            batch.append(send)
            size += send.request.count
            (send.stage, send.attemptedAt) = (.marking, send.attemptedAt ?? environment.wallTime)
            services.store.save(send)
        }
    }

    private func handOverBatch() {
        for send in batch where !isBatchSpoiled {
            guard case .marked = send.stage else { continue }
            handedOverAt = environment.now
            guard send.timeLeft(at: environment.wallTime) > 0 else {
                services.expire(send)
                continue
            }
            do {
                let attempt = try services.prepare(send, as: key.client)
                send.stage = .sending(attempt.operation.id)
                attempt.server.requests.run(
                    attempt.prepared, for: attempt.operation, as: services.apps.identity(of: send.peer),
                    size: send.request.count
                ) { [self] in if case .last(let reply, let error) = $0 { answered(send, reply, error) } }
            } catch {
                services.fail(send, error)
            }
        }
    }

    private func answered(_ send: DurableSend, _ reply: JSONObject, _ error: ProxyError?) {
        firstAnswerAt = firstAnswerAt ?? environment.now
        guard let error else {
            // To try an earlier one again would now change the order.
            for earlier in batch.prefix(while: { $0 !== send }) where earlier.isQueued {
                if let setback = earlier.setback { services.fail(earlier, setback) }
            }
            return services.succeed(send, reply: reply)
        }
        if error.code == .outcomeUnknown { send.isInDoubt = true }
        guard Self.passingErrors.contains(error.code) || error.code == .outcomeUnknown,
            send.timeLeft(at: environment.wallTime) > 0 || (!send.isInDoubt && error.code != .timeout)
        else { return services.fail(send, error, reply: reply) }
        (send.setback, isBatchSpoiled) = (error, true)
        services.requeue(send)
    }

    /// Whatever has not been written goes back into the queue, where a crash does not put it in doubt.
    private func takeBackBatch(from server: Server) {
        for send in batch where send.isWaiting && !send.isQueued { services.requeue(send) }
        let error = ProxyError(.notConnected, "\(key.server.quoted) was not ready")
        server.requests.withdraw(Set(batch.compactMap(\.operation)), because: error)
    }

    private func endBatch() {
        let firstAnswer = firstAnswerAt.take() ?? environment.now
        let wasQuick = handedOverAt.take().map {
            environment.now - firstAnswer <= firstAnswer - $0 + Self.timeForCommit
        }
        if exchange(&isBatchSpoiled, with: false) {
            (batchLimit, spoiledBatches) = (1, spoiledBatches + 1)
            let delay = Self.retries.delay(attempt: spoiledBatches, chance: environment.chance())
            pause = environment.after(delay) { [weak self] in self?.serverChanged() }
        } else if let wasQuick {
            spoiledBatches = 0
            batchLimit = wasQuick ? min(2 * batch.count, Self.largestBatch.count) : max(batch.count / 2, 1)
        }
        batch = []
    }
}
