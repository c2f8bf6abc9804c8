import ProxyProtocol
import UpstreamAPI

/// What Ably's `rewind` parameter brought with a new attachment, and the first messages after that. It needs only the
/// subscribe capability, where history needs one of its own.
struct RewindWindow: Codable {
    /// Ably rewinds at most this many messages.
    private static let maxRewound = 100
    /// After this much live traffic, the core's own cache serves as well as the rewound messages.
    private static let (maxLive, maxLiveSize) = (100, 1 << 20)

    /// Oldest first, with none missing between them.
    private(set) var messages: [Message] = []
    /// Whether Ably sent all that it had of what was asked for, its own limit aside.
    var isWhole = true
    private let asked: Rewind
    private let attachedAt: Int
    private var liveCount = 0
    private var liveSize = 0

    init(asked: Rewind, attachedAt: Int) { (self.asked, self.attachedAt) = (asked, attachedAt) }

    static func parameter(for rewind: Rewind) -> String {
        switch rewind {
        case .count(let count): String(min(count, maxRewound))
        case .age(let age): "\(max(age.milliseconds - 1, 0) / 1000 + 1)s"
        }
    }

    /// Whether no more rewound messages can come.
    var isFull: Bool {
        if case .count(let count) = asked, rewoundCount >= count { true } else { rewoundCount >= Self.maxRewound }
    }

    mutating func add(rewound: [Message]) { messages += rewound }

    /// Returns false once the window is not worth keeping.
    mutating func add(live message: Message) -> Bool {
        messages.append(message)
        liveCount += 1
        liveSize += message.size
        return liveCount <= Self.maxLive && liveSize <= Self.maxLiveSize && message.id != nil
    }

    /// Whether the window answers this rewind in full, so that history need not be read.
    func covers(_ rewind: Rewind, at now: Int) -> Bool {
        guard isWhole else { return false }
        switch (rewind, asked) {
        case (.count(let count), _) where count <= messages.count: return true
        case (.count, .count): return !isFull
        case (.count, .age): return false
        case (.age(let age), .age(let reach))
        where !isFull && now &- age.milliseconds >= attachedAt &- reach.milliseconds:
            return true
        case (.age(let age), _): return messages.first?.timestamp ?? .max < now &- age.milliseconds
        }
    }

    private var rewoundCount: Int { messages.count - liveCount }
}

/// Gathers the rewound messages. They follow ATTACHED like live ones and nothing marks their end, so unless they reach
/// the count, a ping is sent after the first, and its answer is the mark.
final class RewindCollector {
    /// How long to wait for the first rewound message.
    private static let patience = Duration.seconds(2)

    private(set) var deadline: Instant?
    private let pings: Pings
    private var window: RewindWindow
    private var completion: ((RewindWindow) -> Void)?

    init(_ window: RewindWindow, services: ChannelServices, then: @escaping (RewindWindow) -> Void) {
        self.window = window
        pings = services.pings
        completion = then
        deadline = services.environment.now + Self.patience
    }

    func accept(_ messages: [Message]) {
        window.add(rewound: messages)
        guard !window.isFull else { return finish(isWhole: true) }
        guard deadline.take() != nil else { return }
        pings.roundTrip { [weak self] _, error in self?.finish(isWhole: error == nil) }
    }

    func wake(at now: Instant) {
        if let deadline, deadline <= now { finish(isWhole: false) }
    }

    private func finish(isWhole: Bool) {
        if !isWhole { window.isWhole = false }
        completion.take()?(window)
    }
}
