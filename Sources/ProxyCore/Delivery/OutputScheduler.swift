import CoreSupport
import UpstreamAPI

/// Writes to each app once per turn of the loop, and keeps all backlogs together within `totalBuffer`.
public final class OutputScheduler {
    public var onClose: (ClientID, _ reason: String?) -> Void = { _, _ in }
    public var onRoom: (ClientID) -> Void = { _ in }
    /// Has the writers of shared chunks let go of them.
    public var restSharedWriters: () -> Void = {}
    /// Drops the oldest quarter of every stream's kept events.
    public var trimKeptEvents: () -> Void = {}

    let environment: Environment
    let ledger: MemoryLedger
    let sockets: any ClientIO
    var pieces: [OutputPiece] = []
    public private(set) var readsRequests = true
    private var queues: [ClientID: ClientQueue] = [:]
    private var queued: [ClientQueue] = []
    private var urgent: [ClientQueue] = []

    public init(sockets: any ClientIO, environment: Environment) {
        self.sockets = sockets
        self.environment = environment
        ledger = environment.ledger
        ledger.makeRoom = { [unowned self] in makeRoom() }
    }

    public var hasWork: Bool { !queued.isEmpty }

    public func addQueue(for id: ClientID, framing: any EventFraming) -> ClientQueue {
        let queue = ClientQueue(id: id, framing: framing, scheduler: self)
        queues[id] = queue
        return queue
    }

    /// Closes the socket of a queue that has been closed.
    public func removeQueue(for id: ClientID) {
        queues.removeValue(forKey: id)?.owner = nil
        sockets.close(id)
    }

    public func stopReadingRequests() {
        readsRequests = false
        for queue in queues.sortedValues { queue.updateInterest() }
    }

    public func finishTurn() {
        restSharedWriters()
        for queue in exchange(&queued, with: []) {
            queue.isQueuedForWriting = false
            if !queue.isClosed { queue.finishTurn() }
        }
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
        guard ledger.total > ledger.limit else { return }
        // Going well under the limit keeps this rare.
        let goal = ledger.limit - ledger.limit / 8
        restSharedWriters()
        for queue in queued where !queue.isClosed {
            // Snapshots are written too, or an app that keeps up would lose the events behind one for another app's sake.
            if !queue.isBlocked { queue.write(makingBackfill: true) }
            queue.outbox.compact()
        }
        while ledger.total > goal, ledger.kept > ledger.limit / 2 { trimKeptEvents() }
        guard ledger.total > goal else { return }
        for queue in largestBacklogsFirst where ledger.total > goal {
            queue.shed(where: \.isReplaceable)
            if ledger.total > goal { queue.shed { _ in true } }
            queue.owner?.dropHeldEvents { ledger.total > goal }
        }
        while ledger.total > goal, ledger.kept > 0 { trimKeptEvents() }
        for queue in largestBacklogsFirst where ledger.total > ledger.limit && queue.isBlocked {
            queue.close(because: "totalBuffer is full, and its backlog of replies and snapshots is the largest")
        }
    }

    private var largestBacklogsFirst: [ClientQueue] {
        let size = { (queue: ClientQueue) in queue.backlog + queue.outbox.backfillWeight }
        return queues.values.filter { size($0) > 0 }.sorted { (size($0), $1.id) > (size($1), $0.id) }
    }
}
