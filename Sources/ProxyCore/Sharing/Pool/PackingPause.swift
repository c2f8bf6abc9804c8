import UpstreamAPI

/// The wait after a refused pack. A quota that counts items refuses every pack, since old and new run side by side.
struct PackingPause {
    private static let backoff = Backoff(first: .milliseconds(100), cap: .seconds(300), jitter: 0)
    private static let refusalsWorthWaitingFor = 6

    private var refusals = 0
    private(set) var isRunning = false

    /// Whether a feed had better take the last place than wait for the next try.
    var isLong: Bool { refusals > Self.refusalsWorthWaitingFor }

    mutating func begin(in hub: FeedHub) {
        refusals += 1
        isRunning = true
        hub.environment.after(Self.backoff.delay(attempt: refusals, chance: 0)) { [weak hub] in
            hub?.admission.packingPause.isRunning = false
            hub?.admission.admitLater()
        }
    }
}
