import CoreSupport
import UpstreamAPI

/// Notices that a subscription with `staleAfter` has had no event for that long.
final class QuietWatch {
    /// Nil until the subscription starts. It carries over to the next process.
    var lastEvent: Instant?
    private(set) var isQuiet = false
    private let patience: Duration
    private let environment: Environment
    private var onQuiet: (() -> Void)?
    private var timer: Timer?

    init(patience: Duration, environment: Environment) {
        self.patience = patience
        self.environment = environment
    }

    /// Only the first call counts.
    func start(onQuiet: @escaping () -> Void) {
        guard self.onQuiet == nil else { return }
        self.onQuiet = onQuiet
        lastEvent = lastEvent ?? environment.now
        check()
    }

    func stop() {
        timer.take()?.cancel()
        onQuiet = nil
    }

    /// Returns whether the event ends a quiet spell. Otherwise the timer stays, and is put off only when it fires.
    func noteEvent() -> Bool {
        lastEvent = environment.now
        guard isQuiet else { return false }
        check()
        return true
    }

    private func check() {
        let remaining = patience - (environment.now - (lastEvent ?? environment.now))
        // The clock counts whole microseconds.
        isQuiet = remaining < .microseconds(1)
        guard !isQuiet else { return }
        timer = environment.after(remaining) { [self] in
            check()
            if isQuiet { onQuiet?() }
        }
    }
}
