import UpstreamAPI

/// Notices a connection that is open but has stopped talking.
struct SilenceWatch {
    enum Verdict: Equatable { case alive, stalled, dead }

    /// The deadline is not moved while data flows, so that a frame costs no timer work.
    private(set) var deadline: Instant?
    private(set) var isStalled = false
    private(set) var lastHeard = Instant(microseconds: 0)
    private var patience = Duration.zero
    private var grace: Duration?

    /// Silence for `patience` is a stall, and `grace` more is the end. With no grace there is no stall.
    mutating func start(patience: Duration, grace: Duration?, now: Instant) {
        self = SilenceWatch(deadline: now + patience, lastHeard: now, patience: patience, grace: grace)
    }

    mutating func stop() { self = SilenceWatch() }

    /// Returns whether this ends a stall.
    @inline(__always)
    mutating func heard(at now: Instant) -> Bool {
        lastHeard = now
        guard isStalled else { return false }
        isStalled = false
        deadline = now + patience
        return true
    }

    mutating func check(now: Instant) -> Verdict {
        if now < lastHeard + patience {
            deadline = lastHeard + patience
            return .alive
        }
        // The grace runs from now, because the daemon itself may have been paused with data still unread.
        guard let grace, !isStalled else { return .dead }
        isStalled = true
        deadline = now + grace
        return .stalled
    }
}
