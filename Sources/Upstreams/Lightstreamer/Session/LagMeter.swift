import UpstreamAPI

/// Tells from the SYNC lines of one bind that updates queue up on the way, so that polling would be fresher.
struct LagMeter {
    private static let tolerated = Duration.seconds(7)
    private static let huge = Duration.seconds(20)

    /// The local time at which the server's count of seconds was zero.
    private var origin: Duration?
    private var meanLag = Duration.zero
    private var skippedLast = false

    /// Returns whether the client has fallen behind.
    mutating func sync(serverSeconds: Int, now: Duration) -> Bool {
        let start = now - .seconds(serverSeconds)
        guard let origin else {
            origin = start
            return false
        }
        let lag = start - origin
        // A single huge lag is skipped: it more likely means that this machine slept than that the network is slow.
        skippedLast = lag > Self.huge && lag > meanLag * 2 && !skippedLast
        if !skippedLast { meanLag = max(.zero, (meanLag + lag) / 2) }
        return meanLag > Self.tolerated
    }
}
