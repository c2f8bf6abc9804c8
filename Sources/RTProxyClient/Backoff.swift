import ProxyProtocol

/// The pauses between attempts to subscribe again.
struct Backoff {
    private var delay = Duration.milliseconds(50)

    /// Whether time can cure the error.
    static func isPassing(_ error: ClientError) -> Bool {
        [.notConnected, .outcomeUnknown, .limit, .sessionLimit, .disk].contains(error.code)
    }

    mutating func next() -> Duration {
        defer { delay = min(delay * 2, .seconds(2)) }
        return delay * Double.random(in: 0.5...1)
    }
}
