import ProxyProtocol
import UpstreamAPI

/// Collects a channel's history backwards from a point, to fill a gap or answer a rewind.
final class HistoryWalk {
    struct Outcome {
        /// Newest first, up to and including the one that was sought.
        var messages: [Message] = []
        /// Whether the walk found what it sought or the end of history, rather than a limit or a failure.
        var isComplete = false
        /// Whether it began at the serial that was asked for.
        var isExact = true
    }

    static let maxMessages = 10_000
    /// The size limit leaves room for a hundred of the largest messages.
    static let maxSize = 32 << 20
    private static let backoff = Backoff(first: .milliseconds(500), cap: .seconds(8))
    /// How long temporary failures are retried. Live messages are held back meanwhile.
    private static let patience = Duration.seconds(30)

    private(set) var deadline: Instant?
    private let authenticator: Authenticator
    private let channel: ChannelName
    private let limit: Int
    private let isLast: (Message) -> Bool
    private let completion: (Outcome) -> Void
    private var pager: HistoryPager
    private var outcome = Outcome()
    private var newest: DeliveryRecord.Mark?
    private var passedOver = 0
    private var size = 0
    private var failures = 0
    private var firstFailure: Instant?

    /// Starts at the next `wake`, so that the completion never runs inside the caller. Messages newer than `newest`
    /// are passed over.
    init(
        _ channel: ChannelName, from serial: String?, notAfter newest: DeliveryRecord.Mark? = nil, limit: Int = .max,
        authenticator: Authenticator,
        until isLast: @escaping (Message) -> Bool = { _ in false }, then: @escaping (Outcome) -> Void
    ) {
        self.authenticator = authenticator
        self.channel = channel
        self.limit = limit
        self.newest = newest
        self.isLast = isLast
        completion = then
        outcome.isExact = serial != nil
        pager = Self.pager(channel, from: serial, limit: limit, authenticator)
        deadline = authenticator.environment.now
    }

    func cancel() {
        deadline = nil
        pager.cancel()
    }

    func wake() {
        guard let due = deadline, due <= authenticator.environment.now else { return }
        deadline = nil
        readPage()
    }

    private func readPage() {
        pager.nextPage { [weak self] result in
            switch result {
            case .success(let page): self?.take(page)
            case .failure(let failure): self?.recover(from: failure)
            }
        }
    }

    private func take(_ page: [Message]) {
        for message in page {
            if let newest, message.id != newest.id, message.timestamp ?? .min >= newest.timestamp ?? .max {
                passedOver += 1
                if passedOver > Self.maxMessages { return finish(isComplete: false) }
                continue
            }
            newest = nil
            outcome.messages.append(message)
            size += message.size
            if isLast(message) || outcome.messages.count >= limit { return finish(isComplete: true) }
            if outcome.messages.count >= Self.maxMessages || size > Self.maxSize { return finish(isComplete: false) }
        }
        if pager.hasMore { readPage() } else { finish(isComplete: true) }
    }

    private func recover(from failure: RestClient.Failure) {
        let environment = authenticator.environment
        let now = environment.now
        // The serial is too old, or from another region.
        if case .refused(let error) = failure, [90008, 40024].contains(error.code), outcome.isExact {
            (outcome, size) = (Outcome(isExact: false), 0)
            pager = Self.pager(channel, from: nil, limit: limit, authenticator)
            readPage()
        } else if Self.isWorthRetrying(failure), now - (firstFailure ?? now) < Self.patience {
            failures += 1
            firstFailure = firstFailure ?? now
            deadline = now + Self.backoff.delay(attempt: failures, chance: environment.context.randomFraction())
        } else {
            let error = failure.reported("cannot read the history of \(channel.text.quoted)")
            environment.context.log(.warning, .subscriptions, error.message)
            finish(isComplete: false)
        }
    }

    /// A rate limit is not retried here, since `RestQueue` has already waited as long as is useful.
    private static func isWorthRetrying(_ failure: RestClient.Failure) -> Bool {
        switch failure {
        case .refused(let error) where error.isRateLimit: false
        case .overdue: false
        default: failure.isPassing
        }
    }

    private func finish(isComplete: Bool) {
        outcome.isComplete = isComplete
        completion(outcome)
    }

    private static func pager(
        _ channel: ChannelName, from serial: String?, limit: Int, _ authenticator: Authenticator
    ) -> HistoryPager {
        let query = Parameters(["direction": "backwards", "fromSerial": serial])
        return HistoryPager(channel, query: query, limit: limit, purpose: .feed, authenticator: authenticator)
    }
}
