/// When a consumer sends its next ack. An ack covers all events before it, so few are needed.
package struct AckPace {
    /// A reply waits behind the unread events, which a slow handler takes long to get through. So the next ack goes
    /// out after this time even without one, lest a crash repeat much work.
    private static let longestWait = Duration.milliseconds(50)

    package private(set) var unanswered = 0
    private var lastSent: ContinuousClock.Instant?

    package init() {}

    package func allowsAck(at now: ContinuousClock.Instant) -> Bool {
        guard unanswered > 0, let lastSent else { return true }
        return now - lastSent >= Self.longestWait
    }

    package mutating func sent(at now: ContinuousClock.Instant) { (unanswered, lastSent) = (unanswered + 1, now) }
    package mutating func answered() { unanswered -= 1 }
}
