import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// All requests to Ably's REST API pass through here. It keeps under the request rate, retries after a 429, and merges
/// identical requests.
final class RestQueue {
    /// The most urgent first.
    enum Purpose: CaseIterable {
        /// Ably limits token requests apart from the others, and the connection has its own backoff for them.
        case login
        /// Subscribers are waiting, with live messages held back.
        case feed
        case operation

        /// How long a request may wait for its turn. History that is not persisted lasts two minutes.
        fileprivate var patience: Duration { self == .feed ? .seconds(120) : .seconds(30) }
    }

    private final class Job {
        let request: RestClient.Request
        let purpose: Purpose
        let giveUpAt: Instant
        let call = Call()
        var waiters: [(call: Call, completion: RestClient.Completion)] = []
        var refusal: RestClient.Failure?

        init(_ request: RestClient.Request, purpose: Purpose, now: Instant) {
            (self.request, self.purpose) = (request, purpose)
            giveUpAt = now + purpose.patience
        }
    }

    /// Bounded, since each running request is a connection and may hold a whole page.
    private static let maxRunning = 16
    private static let backoff = Backoff(first: .milliseconds(500), cap: .seconds(8))
    private static let longestRetryAfter = Duration.seconds(60)

    let client: RestClient
    private(set) var deadline: Instant?
    private let environment: Environment
    /// The oldest first.
    private var waiting: [Purpose: [Job]] = [:]
    private var running: [Job] = []
    /// Ably's smallest package allows 50 requests a second.
    private var pacer = BurstPacer(rate: 35, burst: 10)
    private var pausedUntil: Instant?
    private var pausesInARow = 0

    init(environment: Environment) {
        self.environment = environment
        client = RestClient(environment: environment)
    }

    /// The completion never runs inside this call. A request joins an identical one only while that is waiting: the
    /// answer to one under way may be from before what the caller has seen or sent.
    func send(_ request: RestClient.Request, as purpose: Purpose, for call: Call, then: @escaping RestClient.Completion)
    {
        guard !call.isCancelled else { return }
        let twin = waiting[purpose]?.last { $0.request == request }
        let job = twin ?? Job(request, purpose: purpose, now: environment.now)
        if twin == nil { waiting[purpose, default: []].append(job) }
        job.waiters.append((call, then))
        call.abort = { [weak self, weak job] in if let job { self?.dropIfUnwanted(job) } }
        startDue()
    }

    func wake() {
        guard let due = deadline, due <= environment.now else { return }
        for purpose in Purpose.allCases {
            while let job = waiting[purpose]?.first, job.giveUpAt <= environment.now {
                waiting[purpose]?.removeFirst()
                finish(job, .failure(job.refusal ?? .overdue))
            }
        }
        startDue()
    }

    private func startDue() {
        let now = environment.now
        deadline = nil
        for purpose in Purpose.allCases {
            while purpose == .login || running.count < Self.maxRunning,
                let index = waiting[purpose]?.firstIndex(where: { job in
                    !running.contains { $0.request == job.request }
                })
            {
                let turn = max(now + pacer.wait(at: now), purpose == .login ? now : pausedUntil ?? now)
                guard turn <= now else {
                    deadline = Instant.earliest(deadline, turn)
                    break
                }
                (waiting[purpose]?.remove(at: index)).map(start)
            }
            deadline = Instant.earliest(deadline, waiting[purpose]?.first?.giveUpAt)
        }
    }

    private func start(_ job: Job) {
        running.append(job)
        pacer.noteUse(at: environment.now)
        client.send(job.request, for: job.call) { [self] result in
            running.removeAll { $0 === job }
            let checked = client.checked(result)
            if job.purpose != .login, let head = try? result.get().head, head.status == 429 {
                if case .failure(let refusal) = checked { job.refusal = refusal }
                pause(after: head)
                let place = waiting[job.purpose]?.firstIndex { $0.giveUpAt >= job.giveUpAt }
                waiting[job.purpose, default: []].insert(job, at: place ?? waiting[job.purpose]?.count ?? 0)
            } else {
                if job.purpose != .login { pausesInARow = 0 }
                finish(job, checked)
            }
            startDue()
        }
    }

    /// Requests that were under way together are refused together, and count as one refusal.
    private func pause(after head: HTTPResponseHead) {
        let now = environment.now
        if pausedUntil ?? now <= now {
            pausesInARow += 1
            pausedUntil = now + Self.backoff.delay(attempt: pausesInARow, chance: environment.context.randomFraction())
            environment.context.log(.info, .transport, "Ably's request rate is used up, so requests wait")
        }
        guard let wait = head.retryAfter(atMost: Self.longestRetryAfter) else { return }
        pausedUntil = max(pausedUntil ?? now, now + wait)
    }

    private func finish(_ job: Job, _ result: Result<Fetcher.Response, RestClient.Failure>) {
        for waiter in job.waiters where !waiter.call.isCancelled { waiter.completion(result) }
    }

    private func dropIfUnwanted(_ job: Job) {
        guard job.waiters.allSatisfy(\.call.isCancelled) else { return }
        job.call.cancel()
        running.removeAll { $0 === job }
        waiting[job.purpose]?.removeAll { $0 === job }
        // The next request starts only at the next `wake`, since the caller may be about to cancel it too.
        deadline = waiting.values.allSatisfy(\.isEmpty) ? nil : environment.now
    }
}
