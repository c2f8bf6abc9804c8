import CSystemd
import UpstreamAPI

/// Fires once at its deadline, unless that is changed or the timer is released first.
final class Timer {
    private unowned let loop: EventLoop
    /// Held strongly, since a timer may outlive its loop.
    private let sources: SystemdSources
    private let action: () -> Void
    private var source: OpaquePointer?

    var deadline: Instant? {
        didSet {
            guard deadline != oldValue else { return }
            if let deadline { sd_event_source_set_time(source, UInt64(clamping: deadline.microseconds)) }
            sd_event_source_set_enabled(source, Int32(deadline == nil ? SD_EVENT_OFF : SD_EVENT_ONESHOT))
            sources.needsRun = true
        }
    }

    init(on loop: EventLoop, action: @escaping () -> Void) {
        self.loop = loop
        self.action = action
        sources = loop.sources
        let fire: sd_event_time_handler_t = { _, _, timer in
            object(timer, as: Timer.self).fire()
            return 0
        }
        // An accuracy of 0 would mean sd-event's default of 250 ms.
        let accuracyInMicroseconds: UInt64 = 1
        sd_event_add_time(
            sources.handle, &source, EventLoop.clock, .max, accuracyInMicroseconds, fire, context(of: self))
        sd_event_source_set_enabled(source, Int32(SD_EVENT_OFF))
    }

    deinit {
        sd_event_source_disable_unref(source)
        if deadline != nil { sources.needsRun = true }
    }

    func start(after delay: Duration) { deadline = loop.now + delay }

    private func fire() {
        deadline = nil
        loop.readClocks()
        action()
    }
}
