/// Whoever makes the events of a `Flow`.
public protocol FlowOwner: AnyObject {
    /// Whether events wait with the owner, for its own pace.
    var holdsEvents: Bool { get }
    /// Whether the source of the events stops by itself while the app's buffer is full.
    var isWaitedFor: Bool { get }
    /// `isFirstLoss` if the flow was keeping up until now.
    func flowLost(_ count: Int, isFirstLoss: Bool)
    /// Queued events of the flow were dropped, so those that wait behind them must go too.
    func flowWasShed()
    /// The app reads again. Call `Flow.resume`, and tell the app what it has lost.
    func catchUp()
}

extension FlowOwner {
    public var isWaitedFor: Bool { false }
}

/// One stream of data within an app's queue. Its events are dropped and counted when the app falls behind.
public final class Flow {
    public let queue: ClientQueue
    /// Held strongly until the flow ends.
    public var owner: (any FlowOwner)?
    /// While this is set, data is counted instead of queued.
    public private(set) var isLagging = false
    /// Whether a later event makes up for a lost one. Such events are the first to be dropped.
    let isReplaceable: Bool
    public let closesOnLoss: Bool
    private var unreportedLoss = 0
    private var hasEnded = false

    public init(in queue: ClientQueue, isReplaceable: Bool, closesOnLoss: Bool) {
        (self.queue, self.isReplaceable, self.closesOnLoss) = (queue, isReplaceable, closesOnLoss)
    }

    /// Its events may pass the app's limit, since only a few can come before their source stops.
    var isWaitedFor: Bool { owner?.isWaitedFor == true }
    var mayGoFirst: Bool { isReplaceable && !isWaitedFor }

    /// Whether that much more may wait for the subscription's own pace.
    public func mayHold(_ size: Int) -> Bool { queue.mayHold(size) || isWaitedFor }

    /// Whether an event of `size` bytes may be queued or held. If not, it is counted as lost.
    public func admits(_ size: Int) -> Bool {
        // Making room may itself cost this flow its queued events.
        if !isLagging, queue.makeRoom(for: size, of: self), !isLagging { return true }
        lose(1)
        return false
    }

    /// Queues an event that `admits` has allowed. Unless it is `sealed`, `ClientQueue.extend` may add the next ones.
    public func append(_ line: Line, sealed: Bool) {
        queue.outbox.append(line, from: .data(self))
        if sealed { queue.outbox.seal() }
        queue.didQueue()
    }

    public func append(copying event: [UInt8]) { queue.append(event, from: .data(self)) }

    public func lose(_ count: Int) {
        guard queue.takesOutput, !hasEnded else { return }
        unreportedLoss += count
        queue.lost += count
        owner?.flowLost(count, isFirstLoss: !isLagging && !closesOnLoss)
        guard !isLagging else { return }
        guard !closesOnLoss else { return queue.close(because: "it fell behind, and asked to be disconnected then") }
        isLagging = true
        queue.noteLagging(self)
    }

    public func resume() { isLagging = false }

    /// What is queued stays. Nothing more is taken, or counted as lost.
    public func end() {
        (owner, hasEnded, isLagging) = (nil, true, true)
        queue.outbox.seal()
    }

    /// How many events were lost since this was last asked.
    public func takeLoss() -> Int { exchange(&unreportedLoss, with: 0) }
}
