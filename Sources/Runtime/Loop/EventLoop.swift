import CShims
import Glibc
import UpstreamAPI

/// The daemon's one loop. It waits in an epoll of its own, in which sd-event's sources are one descriptor.
///
/// Waiting in sd-event would cost each turn a second system call. It also dispatches a single source per iteration,
/// and polls again for the next, which is quadratic when thousands of apps are ready at once.
final class EventLoop {
    struct Events: OptionSet {
        let rawValue: UInt32
        static let readable = Events(rawValue: EPOLLIN.rawValue)
        static let writable = Events(rawValue: EPOLLOUT.rawValue)
        /// Reported whatever the interest.
        static let broken = Events(rawValue: EPOLLHUP.rawValue | EPOLLERR.rawValue)
    }

    private struct Watch {
        /// Tells an event for this watch from one that was already fetched for an earlier user of the same number.
        let generation: UInt32
        var interest: Events
        let handler: (Events) -> Void
    }

    /// Bounds the work of a turn. epoll rotates its ready list, so the others come first in the next one.
    private static let eventsPerTurn = 128

    /// This clock runs on while the machine sleeps, so that data is known to be old when it wakes.
    static let clock = CLOCK_BOOTTIME

    let sources: SystemdSources
    /// As of the start of the event that is being handled.
    private(set) var now = Instant(microseconds: 0)
    private(set) var wallTime = 0

    private let poller: Int32
    private let ready = UnsafeMutablePointer<epoll_event>.allocate(capacity: eventsPerTurn)
    private var watches: [Watch?] = []
    private var generation: UInt32 = 0
    private var nextRunOfSources = Instant(microseconds: 0)
    private var deferred: [() -> Void] = []
    private var postponed: [() -> Void] = []

    init() throws(SystemError) {
        sources = try SystemdSources()
        poller = epoll_create1(Int32(EPOLL_CLOEXEC))
        guard poller >= 0,
            watch(sources.descriptor, for: .readable, handler: { [sources] _ in sources.needsRun = true })
        else { throw SystemError(cannot: "create the event loop") }
        readClocks()
    }

    deinit {
        close(poller)
        ready.deallocate()
    }

    /// Waits for something to happen, unless the caller has work left, and handles it.
    func runTurn(mayWait: Bool = true) throws(SystemError) {
        if !postponed.isEmpty { deferred += exchange(&postponed, with: []) }
        if sources.needsRun { try sources.run() }
        // A source that has just been served may have left work for the caller.
        try serveReadyDescriptors(mayWait: mayWait && deferred.isEmpty && !sources.needsRun)
        if sources.needsRun { try sources.run() }
        guard !deferred.isEmpty else { return }
        let due = deferred
        deferred = []
        readClocks()
        for work in due { work() }
    }

    /// Runs `work` from the loop, after the sources that are ready. Nothing calls back into its own caller this way.
    func later(_ work: @escaping () -> Void) {
        deferred.append(work)
    }

    /// Like `later`, but in the next turn, so that apps are written to first.
    func afterTurn(_ work: @escaping () -> Void) { postponed.append(work) }

    static var preciseNow: Instant {
        var time = timespec()
        clock_gettime(clock, &time)
        return Instant(microseconds: Int64(time.tv_sec * 1_000_000 + time.tv_nsec / 1000))
    }

    func readClocks() {
        now = Self.preciseNow
        var time = timespec()
        clock_gettime(CLOCK_REALTIME, &time)
        wallTime = time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    }

    /// Level-triggered. The descriptor must be unwatched before it is closed. False if the kernel refuses.
    @discardableResult
    func watch(_ descriptor: Int32, for interest: Events, handler: @escaping (Events) -> Void) -> Bool {
        guard descriptor >= 0 else { return false }
        while watches.count <= descriptor { watches.append(nil) }
        generation &+= 1
        guard control(EPOLL_CTL_ADD, descriptor, interest, generation) else { return false }
        watches[Int(descriptor)] = Watch(generation: generation, interest: interest, handler: handler)
        return true
    }

    func setInterest(of descriptor: Int32, to interest: Events) {
        guard isWatching(descriptor), let watch = watches[Int(descriptor)], watch.interest != interest else { return }
        watches[Int(descriptor)]?.interest = interest
        _ = control(EPOLL_CTL_MOD, descriptor, interest, watch.generation)
    }

    func unwatch(_ descriptor: Int32) {
        guard isWatching(descriptor) else { return }
        watches[Int(descriptor)] = nil
        epoll_ctl(poller, EPOLL_CTL_DEL, descriptor, nil)
    }

    func isWatching(_ descriptor: Int32) -> Bool {
        watches.indices.contains(Int(descriptor)) && watches[Int(descriptor)] != nil
    }

    private func control(_ operation: Int32, _ descriptor: Int32, _ interest: Events, _ generation: UInt32) -> Bool {
        var event = epoll_event(
            events: interest.rawValue, data: epoll_data_t(u64: UInt64(generation) << 32 | UInt64(descriptor)))
        return epoll_ctl(poller, operation, descriptor, &event) == 0
    }

    private func serveReadyDescriptors(mayWait: Bool) throws(SystemError) {
        let count = epoll_wait(poller, ready, Int32(Self.eventsPerTurn), mayWait ? -1 : 0)
        guard count >= 0 || errno == EINTR else { throw SystemError(cannot: "wait for events") }
        // Signals and the watchdog must not wait for their place among thousands of busy sockets.
        if count == Self.eventsPerTurn { sources.needsRun = true }
        readClocks()
        // sd-event feeds the watchdog early whenever it runs, which leaves a long turn most of the period.
        if now >= nextRunOfSources {
            nextRunOfSources = now + .milliseconds(250)
            try sources.run()
        }
        for index in 0..<max(0, Int(count)) {
            let tag = ready[index].data.u64
            guard let watch = watches[Int(tag & 0xFFFF_FFFF)], watch.generation == tag >> 32 else { continue }
            // An earlier handler of this turn may have withdrawn some interest.
            let events = Events(rawValue: ready[index].events).intersection(watch.interest.union(.broken))
            if !events.isEmpty { watch.handler(events) }
        }
    }
}
