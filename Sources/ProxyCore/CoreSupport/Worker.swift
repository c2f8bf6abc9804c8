import UpstreamAPI

/// The time that one kind of work for one app may take in a turn.
public struct TimeSlice {
    private static let microseconds: Int64 = 1500

    private var turn = -1
    private var spent: Int64 = 0

    public init() {}

    public func hasTime(in environment: Environment) -> Bool { turn != environment.turn || spent < Self.microseconds }

    /// `start` is an earlier `LoopClock.preciseNow`.
    public mutating func spend(since start: Instant, in environment: Environment) {
        if exchange(&turn, with: environment.turn) != turn { spent = 0 }
        spent += environment.clock.preciseNow.microseconds - start.microseconds
    }
}

/// Runs one party's jobs in order, for a slice of each turn, so that no amount of them holds up anybody else.
public final class Worker {
    /// So much work is done in a turn whatever the clock says. An app that asks for little then never waits just
    /// because the kernel has set the daemon aside.
    private static let leastItems = 256

    /// A job this large waits for the end of the turn, where no more than one such runs.
    private static let manyItems = 1000

    private unowned let environment: Environment
    private var jobs = Deque<() -> Void>()
    private var slice = TimeSlice()
    private var done = (turn: -1, items: 0)
    private var isEnlisted = false

    public init(in environment: Environment) { self.environment = environment }

    public var hasTime: Bool { slice.hasTime(in: environment) }
    public var hasJobs: Bool { !jobs.isEmpty }

    /// Runs `job`, which deals with that many items, now if there is time and else in a later turn.
    public func run(items: Int = 1, _ job: @escaping () -> Void) {
        if done.turn != environment.turn { done = (environment.turn, 0) }
        done.items += items + 8
        if jobs.isEmpty, done.items <= Self.leastItems || (hasTime && items < Self.manyItems) {
            measure(job)
        } else {
            later(job)
        }
    }

    /// Runs `job` at the end of this turn or of a later one.
    public func later(_ job: @escaping () -> Void) {
        jobs.append(job)
        if !exchange(&isEnlisted, with: true) { environment.waitingWorkers.append(self) }
    }

    /// Calls `step` until it returns false: now as far as there is time, and then in later turns.
    public func keepDoing(_ step: @escaping () -> Bool) {
        var hasMore = true
        repeat { measure { hasMore = step() } } while hasMore && hasTime
        if hasMore { later { [self] in keepDoing(step) } }
    }

    /// Runs `work` now, on this party's time.
    public func measure(_ work: () -> Void) {
        let start = environment.clock.preciseNow
        work()
        slice.spend(since: start, in: environment)
    }

    /// Like `Environment.after`, on this party's time.
    @discardableResult public func after(_ delay: Duration, _ action: @escaping () -> Void) -> Timer {
        environment.timers.add(at: environment.now + delay, on: self, action)
    }

    /// Runs waiting jobs while there is time.
    func takeTurn() {
        while hasTime, let job = jobs.popFirst() {
            let (start, before) = (environment.clock.preciseNow, slice)
            job()
            environment.settle()
            // The job may have measured its own steps.
            slice = before
            slice.spend(since: start, in: environment)
        }
        isEnlisted = !jobs.isEmpty
        if isEnlisted { environment.waitingWorkers.append(self) }
    }
}
