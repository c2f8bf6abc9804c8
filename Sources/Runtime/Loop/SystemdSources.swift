import CSystemd
import Glibc

/// Timers, signals and the watchdog, which sd-event keeps. The loop watches `descriptor` like any other.
final class SystemdSources {
    let handle: OpaquePointer
    /// Readable when a source is due, provided that `needsRun` is false.
    let descriptor: Int32
    /// sd-event tells the kernel of a changed timer only when it runs, and one run serves only one source.
    var needsRun = true

    init() throws(SystemError) {
        var created: OpaquePointer?
        try SystemError.check(sd_event_new(&created), "create the event loop")
        handle = created!
        descriptor = sd_event_get_fd(handle)
    }

    deinit { sd_event_unref(handle) }

    func feedWatchdog() throws(SystemError) {
        try SystemError.check(sd_event_set_watchdog(handle, 1), "feed the watchdog")
    }

    /// Serves a source that is due, if there is one, and never waits.
    func run() throws(SystemError) {
        needsRun = false
        let result = sd_event_run(handle, 0)
        if result != -EINTR { try SystemError.check(result, "wait for events") }
        if result != 0 { needsRun = true }
    }
}
