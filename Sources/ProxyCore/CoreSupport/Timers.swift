import UpstreamAPI

/// A pending action. Cancelling it frees the timer and whatever the action holds.
public final class Timer {
    fileprivate let due: (deadline: Instant, order: Int)
    fileprivate let worker: Worker?
    fileprivate var action: (() -> Void)?
    /// Its place in the heap, until it is due or cancelled.
    fileprivate var place: Int?
    private unowned let timers: Timers

    fileprivate init(due: (Instant, Int), in timers: Timers, worker: Worker?, action: @escaping () -> Void) {
        (self.due, self.timers, self.worker, self.action) = (due, timers, worker, action)
    }

    public func cancel() {
        if let place { timers.remove(at: place) }
        action = nil
    }
}

/// A binary heap in which each timer knows its place, so that any of them can leave at once.
public final class Timers {
    private var heap: [Timer] = []
    private var added = 0

    deinit { for timer in heap { timer.place = nil } }

    public var count: Int { heap.count }
    public var deadline: Instant? { heap.first?.due.deadline }

    @discardableResult public func add(at deadline: Instant, on worker: Worker? = nil, _ action: @escaping () -> Void)
        -> Timer
    {
        added += 1
        let timer = Timer(due: (deadline, added), in: self, worker: worker, action: action)
        heap.append(timer)
        sift(timer, from: heap.count - 1)
        return timer
    }

    public func cancelAll() {
        while let timer = heap.last { timer.cancel() }
    }

    public func fire(at now: Instant) {
        while let timer = heap.first, timer.due.deadline <= now {
            remove(at: 0)
            if let worker = timer.worker { worker.run { timer.action.take()?() } } else { timer.action.take()?() }
        }
    }

    fileprivate func remove(at index: Int) {
        heap[index].place = nil
        let last = heap.removeLast()
        if index < heap.count { sift(last, from: index) }
        if heap.capacity > 4 * heap.count + 1024 { heap = heap.map { $0 } }
    }

    /// Moves the timer up or down from `start`, whose present entry is given up.
    private func sift(_ timer: Timer, from start: Int) {
        var index = start
        func move(_ other: Int) {
            put(heap[other], at: index)
            index = other
        }
        while index > 0, timer.due < heap[(index - 1) / 2].due { move((index - 1) / 2) }
        while 2 * index + 1 < heap.count {
            var child = 2 * index + 1
            if child + 1 < heap.count, heap[child + 1].due < heap[child].due { child += 1 }
            guard heap[child].due < timer.due else { break }
            move(child)
        }
        put(timer, at: index)
    }

    private func put(_ timer: Timer, at index: Int) {
        heap[index] = timer
        timer.place = index
    }
}
