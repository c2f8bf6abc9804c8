import UpstreamAPI

/// Writes to each app once per turn of the loop, and keeps all backlogs together within `totalBuffer`.
final class Delivery {
    let platform: any Platform
    let ledger = MemoryLedger()
    let encoder = UpdateEncoder()
    var limits: Limits
    var clients: [ClientID: Client] = [:]
    var readsRequests = true
    var pieces: [OutputPiece] = []
    /// See `Tap.firstLine`. It is kept no longer than its view's chunk.
    var lastFirstLine: (tap: Tap, number: Int, isSnapshot: Bool, line: Line)?

    var onClose: (Client, _ reason: String?) -> Void = { _, _ in }
    var onRoom: (Client) -> Void = { _ in }
    /// Drops the oldest quarter of every stream's kept events.
    var trimKeptEvents: () -> Void = {}

    private var queued: [Client] = []
    private var urgent: [Client] = []
    private var busyViews: [View] = []

    init(platform: any Platform, limits: Limits) {
        self.platform = platform
        self.limits = limits
    }

    var hasWork: Bool { !queued.isEmpty }

    func enqueue(_ client: Client, isUrgent: Bool) {
        if !client.isQueuedForWriting {
            client.isQueuedForWriting = true
            queued.append(client)
        }
        if isUrgent, !client.isUrgent {
            client.isUrgent = true
            urgent.append(client)
        }
    }

    func noteWriting(to view: View) { busyViews.append(view) }

    /// Runs after each event's fan-out. An app that keeps up must not overflow just because a turn is long.
    @inline(__always) func relieve() {
        if !urgent.isEmpty || ledger.total > limits.totalBuffer { relieveNow() }
    }

    func finishTurn() {
        restViews()
        for client in exchange(&queued, with: []) {
            client.isQueuedForWriting = false
            if !client.isClosed { client.finishTurn() }
        }
        relieve()
    }

    private func restViews() {
        for view in busyViews { view.writer.rest() }
        busyViews.removeAll(keepingCapacity: true)
        lastFirstLine = nil
    }

    private func relieveNow() {
        for client in exchange(&urgent, with: []) {
            client.isUrgent = false
            client.write(makingBackfill: true)
        }
        guard ledger.total > limits.totalBuffer else { return }
        // Going well under the limit keeps this rare.
        let goal = limits.totalBuffer - limits.totalBuffer / 8
        restViews()
        for client in queued where !client.isClosed {
            // Snapshots too, or an app that keeps up would lose the lines behind one for another app's sake.
            if !client.isBlocked { client.write(makingBackfill: true) }
            client.outbox.compact()
        }
        while ledger.total > goal, ledger.kept > limits.totalBuffer / 2 { trimKeptEvents() }
        guard ledger.total > goal else { return }
        for client in largestBacklogsFirst where ledger.total > goal {
            client.shed { $0.isMerge }
            if ledger.total > goal { client.shed { _ in true } }
            for subscription in client.subscriptions.sortedValues where ledger.total > goal {
                subscription.dropHeldEvents()
            }
        }
        while ledger.total > goal, ledger.kept > 0 { trimKeptEvents() }
        for client in largestBacklogsFirst where ledger.total > limits.totalBuffer && client.isBlocked {
            client.close(because: "totalBuffer is full, and its backlog of replies and snapshots is the largest")
        }
    }

    private var largestBacklogsFirst: [Client] {
        let size = { (client: Client) in client.backlog + client.outbox.backfillWeight }
        return clients.values.filter { size($0) > 0 }.sorted { (size($0), $1.id) > (size($1), $0.id) }
    }
}
