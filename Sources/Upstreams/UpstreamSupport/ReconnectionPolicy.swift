import ProxyProtocol
import UpstreamAPI

/// The keys of a server's table that say when `Reconnector` tries again.
public struct ReconnectionPolicy: Equatable {
    /// If nil, it is drawn once from 1 to 5 seconds, so that many daemons do not return in step.
    let minDelay: Duration?
    let maxDelay: Duration
    let growFactor: Double
    /// How long a session must last to count as established.
    let minUptime: Duration
    let maxRetries: Int?
    let isAutomatic: Bool

    public init(reading options: inout OptionReader) throws(ProxyError) {
        minDelay = try options.positiveDuration("minReconnectionDelay")
        maxDelay = try options.positiveDuration("maxReconnectionDelay") ?? max(.seconds(120), minDelay ?? .zero)
        growFactor = try options.double("reconnectionDelayGrowFactor", in: 1...100) ?? 1.3
        minUptime = try options.duration("minUptime") ?? .milliseconds(200)
        maxRetries = try options.int("maxReconnectionRetries")
        isAutomatic = try options.bool("autoReconnect") ?? true
        if let minDelay, minDelay > maxDelay {
            throw options.error("minReconnectionDelay", "must not be above \"maxReconnectionDelay\"; both are seconds")
        }
    }

    /// The wait before `attempt`, from 1. Both `draw`, made once, and `chance` are in 0..<1.
    func delay(attempt: Int, draw: Double, chance: Double) -> Duration {
        let least = minDelay ?? min(.seconds(1 + 4 * draw), maxDelay)
        let backoff = Backoff(first: least, cap: maxDelay, factor: growFactor, jitter: 0.1)
        return max(least, backoff.delay(attempt: attempt, chance: chance))
    }
}
