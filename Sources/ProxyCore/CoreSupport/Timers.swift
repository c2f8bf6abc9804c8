import UpstreamAPI

/// A pending action. Cancelling it frees whatever the action holds.
public final class Timer: Comparable {
    fileprivate let deadline: Instant
    fileprivate let order: Int
    fileprivate var action: (() -> Void)?

    fileprivate init(deadline: Instant, order: Int, action: @escaping () -> Void) {
        self.deadline = deadline
        self.order = order
        self.action = action
    }

    public func cancel() { action = nil }

    public static func == (left: Timer, right: Timer) -> Bool { left === right }
    public static func < (left: Timer, right: Timer) -> Bool {
        (left.deadline, left.order) < (right.deadline, right.order)
    }
}

public final class Timers {
    private var heap = Heap<Timer>()
    private var added = 0
    private var sweepAtCount = 1024

    public var deadline: Instant? {
        while let timer = heap.first, timer.action == nil { heap.removeFirst() }
        return heap.first?.deadline
    }

    @discardableResult public func add(at deadline: Instant, _ action: @escaping () -> Void) -> Timer {
        if heap.count >= sweepAtCount {
            heap = heap.filter { $0.action != nil }
            sweepAtCount = 2 * heap.count + 1024
        }
        added += 1
        let timer = Timer(deadline: deadline, order: added, action: action)
        heap.insert(timer)
        return timer
    }

    public func fire(at now: Instant) {
        while let deadline, deadline <= now { heap.removeFirst().action.take()?() }
    }
}
