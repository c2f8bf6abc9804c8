import CoreSupport
import UpstreamAPI

/// Writes to each app once per turn of the loop, and sooner if buffers fill.
public final class OutputScheduler {
    public var onClose: (ClientID, _ reason: String?) -> Void = { _, _ in }
    public var onRoom: (ClientID) -> Void = { _ in }
    /// Has the writers of shared chunks let go of them.
    public var restSharedWriters: () -> Void = {}
    /// `totalBuffer` has filled, and all that apps would take has been written.
    public var onBuffersFull: () -> Void = {}

    public let environment: Environment
    let ledger: MemoryLedger
    let sockets: any ClientIO
    var pieces: [OutputPiece] = []
    public private(set) var readsRequests = true
    private var queues: [ClientID: ClientQueue] = [:]
    private var queued: [ClientQueue] = []
    /// The last turn's list, kept for its capacity.
    private var spare: [ClientQueue] = []
    private var urgent: [ClientQueue] = []

    public init(sockets: any ClientIO, environment: Environment) {
        self.sockets = sockets
        self.environment = environment
        ledger = environment.ledger
        ledger.makeRoom = { [unowned self] in makeRoom() }
    }

    public var hasWork: Bool { !queued.isEmpty }
    public var queuedCount: Int { queued.count }

    /// The daemon's own queues, whose numbers are below zero, need no removal.
    public func addQueue(for id: ClientID, framing: any EventFraming, sink: (any ClientIO)? = nil) -> ClientQueue {
        let queue = ClientQueue(id: id, framing: framing, sink: sink, scheduler: self)
        if id.number >= 0 { queues[id] = queue }
        return queue
    }

    /// Closes the socket of a queue that has been closed.
    public func removeQueue(for id: ClientID) {
        let queue = queues.removeValue(forKey: id)
        queue?.owner = nil
        (queue?.sink ?? sockets).close(id)
    }

    public func stopReadingRequests() {
        readsRequests = false
        for queue in queues.sortedValues { queue.updateInterest() }
    }

    public func finishTurn() {
        restSharedWriters()
        var due = exchange(&queued, with: exchange(&spare, with: []))
        for queue in due {
            queue.isQueuedForWriting = false
            if !queue.isClosed { queue.finishTurn() }
        }
        due.removeAll(keepingCapacity: true)
        spare = due
        ledger.makeRoomIfNeeded()
    }

    func enqueue(_ queue: ClientQueue, isUrgent: Bool) {
        if !exchange(&queue.isQueuedForWriting, with: true) { queued.append(queue) }
        if isUrgent, !exchange(&queue.isUrgent, with: true) {
            urgent.append(queue)
            ledger.hasUrgentWrites = true
        }
    }

    private func makeRoom() {
        ledger.hasUrgentWrites = false
        for queue in exchange(&urgent, with: []) {
            queue.isUrgent = false
            queue.write(makingBackfill: true)
        }
        guard ledger.buffered > ledger.bufferLimit else { return }
        restSharedWriters()
        for queue in queued where !queue.isClosed {
            // Snapshots are written too, or an app that keeps up would lose the events behind one for another app's sake.
            if !queue.isBlocked { queue.write(makingBackfill: true) }
            queue.outbox.compact()
        }
        onBuffersFull()
    }
}
