import ProxyProtocol
import UpstreamAPI

/// Finds the messages from before now that subscribers of one feed ask for: among the rewound ones, or in history.
final class Backlogs {
    /// Where the feed stands when it is asked.
    struct Place {
        var window: RewindWindow?
        /// The last message delivered, or else the serial at which the feed began.
        var last: DeliveryRecord.Mark?
        var firstSerial: String?
    }

    /// Gets the messages, oldest first.
    var answer: (_ ticket: Int, [Message], _ isComplete: Bool) -> Void = { _, _, _ in }
    /// Gets the last message from before the feed began, if a search comes across it.
    var foundPredecessor: (Message?) -> Void = { _ in }
    private let channel: ChannelName
    private let authenticator: Authenticator
    private var walks: [Int: HistoryWalk] = [:]

    init(channel: ChannelName, authenticator: Authenticator) {
        self.channel = channel
        self.authenticator = authenticator
    }

    var deadline: Instant? { walks.isEmpty ? nil : walks.values.lazy.compactMap(\.deadline).min() }

    func wake() {
        for ticket in walks.keys.sorted() { walks[ticket]?.wake() }
    }

    func fetch(_ rewind: Rewind, ticket: Int, from place: Place) {
        let now = authenticator.environment.context.wallTime
        var (limit, oldest) = (Int.max, Int.min)
        switch rewind {
        case .count(let count): limit = count
        case .age(let age): oldest = now &- age.milliseconds
        }
        guard limit > 0 else { return answer(ticket, [], true) }
        let isTooOld = { [oldest] (message: Message) in message.timestamp ?? .max < oldest }
        let rewound = place.window?.messages.filter { !isTooOld($0) } ?? []
        guard place.window?.covers(rewind, at: now) != true else { return answer(ticket, rewound, true) }
        walks[ticket] = HistoryWalk(
            channel, from: place.last == nil ? place.firstSerial : nil, notAfter: place.last, limit: limit,
            authenticator: authenticator, until: isTooOld
        ) { [weak self] outcome in
            guard let self else { return }
            walks[ticket] = nil
            if outcome.isExact { foundPredecessor(outcome.messages.first) }
            let found = Array(outcome.messages.filter { !isTooOld($0) }.reversed())
            answer(ticket, found.count < rewound.count ? rewound : found, outcome.isComplete)
        }
    }

    /// Stops all searches, and answers each as incomplete.
    func cancel() {
        for ticket in walks.keys.sorted() {
            walks.removeValue(forKey: ticket)?.cancel()
            answer(ticket, [], false)
        }
    }
}
