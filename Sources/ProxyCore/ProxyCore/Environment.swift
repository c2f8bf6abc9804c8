import ProxyProtocol
import UpstreamAPI

/// What every part of the core shares: the platform, the limits, timers, the log and the way out to apps.
final class Environment {
    let platform: any Platform
    let log: Logger
    let timers = Timers()
    let views = ViewTable()
    let delivery: Delivery
    var limits: Limits { didSet { delivery.limits = limits } }
    /// Tells this daemon's cursors from those of an earlier one.
    var epoch: String
    /// Numbers feeds, links, operations and kept events alike, so that a larger number is a later one.
    var lastNumber = 0

    private var jobs = Deque<() -> Void>()
    private var isSettling = false

    init(platform: any Platform, limits: Limits, logLevel: LogLevel) {
        self.platform = platform
        self.limits = limits
        log = Logger(platform: platform, level: logLevel)
        delivery = Delivery(platform: platform, limits: limits)
        epoch = String(platform.random() >> 16, radix: 36)
    }

    var now: Instant { platform.now }

    func nextNumber() -> Int {
        lastNumber += 1
        return lastNumber
    }

    /// Runs `job` once the current event has been handled. Every call into an upstream that results from one of
    /// its own reports goes through here, so that no upstream is entered twice.
    func later(_ job: @escaping () -> Void) { jobs.append(job) }

    func settle() {
        guard !jobs.isEmpty, !isSettling else { return }
        isSettling = true
        while let job = jobs.popFirst() { job() }
        isSettling = false
    }

    func after(_ delay: Duration, _ action: @escaping () -> Void) -> Timer { timers.add(at: now + delay, action) }
}
