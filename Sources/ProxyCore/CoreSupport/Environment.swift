import ProxyProtocol
import UpstreamAPI

/// The machine's clocks and randomness, real or simulated.
public protocol LoopClock: AnyObject {
    /// Read once per event or turn, not at each call.
    var now: Instant { get }
    /// Unix time in milliseconds, read likewise. It may jump.
    var wallTime: Int { get }
    /// Read afresh at each call, to tell how long some work has taken.
    var preciseNow: Instant { get }
    /// Good enough for nonces and initialisation vectors.
    func random() -> UInt64
}

/// What every part of the core shares: the time, the limits, timers, deferred work, the log and the memory ledger.
public final class Environment {
    public struct State: Codable {
        /// Tells this daemon's cursors from those of an earlier one.
        public let epoch: String
        /// Numbers feeds, links, operations and kept events alike, so that a larger number is a later one.
        public var lastNumber = 0
        /// Unix milliseconds. The counters have run since then.
        public var startedAt: Int?
    }

    private static let timeForWorkers = Duration.milliseconds(4)

    public let clock: any LoopClock
    public let log: Logger
    public let timers = Timers()
    public let ledger = MemoryLedger()
    public var limits: Limits { didSet { ledger.apply(limits) } }
    public private(set) var state: State
    /// See `UpstreamContext.setArrivalTime`.
    public var earlierArrival: Int?
    /// Counts the passes of the loop.
    public private(set) var turn = 0
    /// For long work that is no app's.
    public private(set) lazy var chores = Worker(in: self)

    @usableFromInline var jobs = Deque<() -> Void>()
    var waitingWorkers = Deque<Worker>()
    private var isSettling = false

    public init(platform: some LoopClock & LogOutput, limits: Limits, logLevel: LogLevel) {
        clock = platform
        self.limits = limits
        ledger.apply(limits)
        log = Logger(clock: platform, output: platform, level: logLevel)
        state = State(epoch: String(platform.random() >> 16, radix: 36), startedAt: platform.wallTime)
    }

    @inlinable public var now: Instant { clock.now }
    @inlinable public var wallTime: Int { clock.wallTime }
    /// Of the event that an upstream is reporting.
    @inlinable public var arrivalTime: Int { earlierArrival ?? wallTime }
    @inlinable public var lastNumber: Int { state.lastNumber }

    public func nextNumber() -> Int {
        state.lastNumber += 1
        return state.lastNumber
    }

    /// A random number in 0..<1, for jitter.
    public func chance() -> Double { Double(clock.random() % 1000) / 1000 }

    /// Runs `job` once the current event has been handled. Every call into an upstream that results from one of
    /// its own reports goes through here, so that no upstream is entered twice.
    public func later(_ job: @escaping () -> Void) { jobs.append(job) }

    /// Runs the jobs that `later` has collected, and those that they add.
    @inlinable public func settle() {
        if !jobs.isEmpty { runJobs() }
    }

    @usableFromInline func runJobs() {
        guard !exchange(&isSettling, with: true) else { return }
        while let job = jobs.popFirst() { job() }
        isSettling = false
    }

    @discardableResult public func after(_ delay: Duration, _ action: @escaping () -> Void) -> Timer {
        timers.add(at: now + delay, action)
    }

    // MARK: Turns

    public var hasWaitingWork: Bool { !waitingWorkers.isEmpty }

    /// Gives the workers that have jobs left their slices. Those for whom the time does not last come first next turn.
    public func runWorkers() {
        guard hasWaitingWork else { return }
        let end = clock.preciseNow + Self.timeForWorkers
        for _ in 0..<waitingWorkers.count {
            waitingWorkers.popFirst()?.takeTurn()
            if clock.preciseNow >= end { return }
        }
    }

    public func beginTurn() { turn += 1 }

    public func finishAllWork() {
        while hasWaitingWork {
            beginTurn()
            runWorkers()
        }
    }

    /// Frees a table over some turns, since a million rows take a while.
    public func discard<Value>(_ table: consuming OrderedTable<Value>) {
        guard table.count > 1000 else { return }
        var rest = table
        chores.later { [self] in chores.keepDoing { rest.dismantle() } }
    }

    public func restore(_ saved: State) throws(UnreadableState) {
        try UnreadableState.check(counter: saved.lastNumber)
        let startedAt = saved.startedAt ?? state.startedAt
        state = saved
        state.startedAt = startedAt
    }
}
