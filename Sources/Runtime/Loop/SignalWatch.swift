import CSystemd
import Glibc

/// Turns a signal into an event of the loop.
final class SignalWatch {
    private unowned let loop: EventLoop
    private let action: () -> Void
    private var source: OpaquePointer?

    /// Call before any thread exists, so that libcurl's resolver threads inherit the mask.
    static func block(_ numbers: [Int32]) {
        var mask = sigset_t()
        sigemptyset(&mask)
        for number in numbers { sigaddset(&mask, number) }
        sigprocmask(SIG_BLOCK, &mask, nil)
    }

    init(_ number: Int32, on loop: EventLoop, action: @escaping () -> Void) throws(SystemError) {
        self.loop = loop
        self.action = action
        Self.block([number])
        // A parent may have left SIGCHLD ignored, and then no child's exit status could be read.
        if number == SIGCHLD { signal(number, SIG_DFL) }
        let fire: sd_event_signal_handler_t = { _, _, watch in
            let watch = object(watch, as: SignalWatch.self)
            watch.loop.readClocks()
            watch.action()
            return 0
        }
        try SystemError.check(
            sd_event_add_signal(loop.sources.handle, &source, number, fire, context(of: self)), "watch signals")
    }

    deinit { sd_event_source_disable_unref(source) }
}
