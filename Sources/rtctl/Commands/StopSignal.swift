import Glibc

nonisolated(unsafe) private var stopEvent: Int32 = -1
nonisolated(unsafe) private var hasStopArrived: sig_atomic_t = 0

/// Turns the first SIGINT or SIGTERM into something to poll for. The same signal again ends the process as usual.
struct StopSignal {
    init() {
        var ends: [Int32] = [-1, -1]
        pipe(&ends)
        for end in ends { _ = fcntl(end, F_SETFD, FD_CLOEXEC) }
        (readable, stopEvent) = (pollfd(readable: ends[0]), ends[1])
        for number in [SIGINT, SIGTERM] {
            let earlier = signal(number) { number in
                signal(number, SIG_DFL)
                hasStopArrived = 1
                _ = write(stopEvent, ("!" as StaticString).utf8Start, 1)
            }
            // A shell has its background jobs ignore Ctrl-C.
            if unsafeBitCast(earlier, to: Int.self) == unsafeBitCast(SIG_IGN, to: Int.self) { signal(number, SIG_IGN) }
        }
    }

    let readable: pollfd
    var hasArrived: Bool { hasStopArrived != 0 }
}
