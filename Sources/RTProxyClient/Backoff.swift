import ProxyProtocol

/// The pauses between attempts to subscribe again.
package struct Backoff {
    /// How long a consumer's name may be `in_use`, and how long its last ack may take.
    package static let patience = Duration.seconds(10)

    private var delay = Duration.milliseconds(50)

    package init() {}

    /// Whether time can cure an error with that code.
    package static func isPassing(_ code: ErrorCode) -> Bool {
        [.notConnected, .outcomeUnknown, .limit, .sessionLimit, .disk].contains(code)
    }

    package mutating func next() -> Duration {
        defer { delay = min(delay * 2, .seconds(2)) }
        return delay * Double.random(in: 0.5...1)
    }
}
