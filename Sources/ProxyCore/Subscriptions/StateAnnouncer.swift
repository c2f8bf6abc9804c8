import CoreSupport
import ProxyProtocol

/// Decides which changes of a subscription's state its app hears of, so that brief or repeated trouble makes no noise.
final class StateAnnouncer {
    /// Most subscriptions are live sooner than this, and most refusals that are final have ended them by then.
    private static let delay = Duration.milliseconds(250)

    /// What the app was told last.
    var announced: SubscriptionStatus?
    private let environment: Environment
    private var waiting: SubscriptionStatus?
    private var timer: Timer?

    init(environment: Environment) { self.environment = environment }

    /// Calls `announce` now, a moment later or not at all. `mayWait` spares a new subscription its `pending`.
    func report(_ status: SubscriptionStatus, mayWait: Bool, to announce: @escaping (SubscriptionStatus) -> Void) {
        var status = status
        // One that has caught up from the journal has had data before its feed is confirmed.
        if status.state == .pending, announced?.state ?? .pending != .pending { status.state = .stale }
        let isSameTrouble =
            status.state != .live && status.state == announced?.state && status.isQuiet == announced?.isQuiet
        guard isSameTrouble || (mayWait && announced == nil) else { return flush(status, to: announce) }
        let code = status.error?.code
        guard !isSameTrouble || code == .refused || code == .limit else { return cancel() }
        waiting = status
        guard timer == nil, status != announced else { return }
        timer = environment.after(Self.delay) { [self] in
            if let waiting { flush(waiting, to: announce) }
        }
    }

    func cancel() {
        timer.take()?.cancel()
        waiting = nil
    }

    private func flush(_ status: SubscriptionStatus, to announce: (SubscriptionStatus) -> Void) {
        cancel()
        if exchange(&announced, with: status) != status { announce(status) }
    }
}
