import ProxyProtocol
import UpstreamAPI

/// One app's connection: what it has asked for, and its share of the way out.
final class Client {
    var outbox: Outbox
    /// Up to this backlog a line is queued with no further thought.
    private(set) var easyLimit = 0

    let id: ClientID
    let peer: Peer
    var connectedAt: Int
    var name: String?
    var isAdministrator = false

    var subscriptions: [Int: Subscription] = [:]
    var lookups: [Int: Lookup] = [:]
    /// The `sub` numbers of a connection only grow, so none is ever used twice.
    var lastSubNumber = 0
    var watch = Watch()
    var openOperations = 0
    var hasFinishedWriting = false
    /// Set by the reader of requests once the last line has been handled.
    var hasSaidAll = false

    var lost = 0
    var lagging: [Subscription] = []
    /// Events that wait for a subscription's own pace count as backlog too.
    var heldBytes = 0 {
        didSet {
            delivery.ledger.backlogs += heldBytes - oldValue
            // Dropping them makes room with nothing to write, and only a turn lets the app catch up.
            if heldBytes < oldValue, !lagging.isEmpty { didQueue() }
        }
    }
    /// Upstreams that have paused a stream of parts for this app.
    var waitingForRoom: [UpstreamSession] = []

    private(set) var isClosed = false
    private(set) var isBlocked = false
    var isQueuedForWriting = false
    var isUrgent = false
    private var mayHoldMergeUpdates = false
    private var noticeBytesWhileBlocked = 0
    private var interest = (reading: true, writing: false)
    private unowned(unsafe) let delivery: Delivery

    struct Watch: Codable {
        var isForAll = false
        var servers: [String] = []

        var isActive: Bool { isForAll || !servers.isEmpty }

        func includes(_ server: String) -> Bool { isForAll || servers.contains(server) }
    }

    init(id: ClientID, peer: Peer, delivery: Delivery) {
        self.id = id
        self.peer = peer
        self.delivery = delivery
        connectedAt = delivery.platform.wallTime
        outbox = Outbox(ledger: delivery.ledger)
        easyLimit = limit / 2
    }

    var label: String { "client \(id) (\(name.map { $0.quoted + ", " } ?? "")pid \(peer.pid), uid \(peer.user))" }
    var backlog: Int { outbox.bytes + heldBytes }
    var limit: Int { delivery.limits.clientBuffer }
    /// An app that does not read its replies is no longer read.
    var isBehindOnReplies: Bool {
        outbox.controlBytes > limit || outbox.backfills > delivery.limits.subscriptionsPerConnection
    }
    /// Whether there is room for lines that could as well wait.
    var hasSpareRoom: Bool { backlog < min(limit / 2, 256 << 10) }

    /// Whether one subscription may hold back that much more. The rest of the buffer is for the app's other ones.
    func mayHold(_ size: Int) -> Bool { heldBytes + size <= limit / 4 * 3 }

    // MARK: Queueing

    func reply(_ members: JSONObject) { sendControl(members.line) }

    /// An event other than data. These are never dropped, so an app that never reads them is cut off in the end.
    func notify(_ line: [UInt8]) {
        sendControl(line)
        if isBlocked { noticeBytesWhileBlocked += line.count }
        if noticeBytesWhileBlocked > max(2 * limit, 4 << 20) { close(because: "it does not read its events") }
    }

    /// Like `notify`, with a cursor that is taken out again if data of the subscription before it is shed.
    func notify(_ line: [UInt8], at cursor: Cursor?, of subscription: Subscription) {
        guard let cursor, !isClosed else { return notify(line) }
        let (member, end) = (cursor.member, Array(line.suffix(2)))
        notify(line.dropLast(end.count))
        guard !isClosed else { return }
        outbox.append(copying: member.span, from: .cursor(subscription))
        sendControl(end)
    }

    func sendControl(_ line: [UInt8]) {
        guard !isClosed else { return }
        outbox.append(copying: line.span, from: .control)
        didQueue()
    }

    /// What the last process had not written yet; it may begin in the middle of a line.
    func sendLeftover(_ bytes: [UInt8]) {
        guard !bytes.isEmpty else { return }
        outbox.append(copying: bytes.span, from: .committed)
        didQueue()
    }

    func send(_ backfill: Backfill) {
        guard !isClosed else { return }
        outbox.append(backfill)
        didQueue()
    }

    /// Makes room for a line of data if that is possible; call `didQueue` after appending it.
    func admits(_ count: Int, for subscription: Subscription) -> Bool {
        guard !isClosed else { return false }
        if !fits(count) { write(makingBackfill: false) }
        if !fits(count), !subscription.isMerge, mayHoldMergeUpdates {
            mayHoldMergeUpdates = false
            shed { $0.isMerge }
        }
        if subscription.isMerge { mayHoldMergeUpdates = true }
        return fits(count) && !isClosed
    }

    func didQueue() { delivery.enqueue(self, isUrgent: outbox.bytes > easyLimit && !isBlocked) }

    /// Drops the queued data of the chosen subscriptions, which then owe their app a gap.
    func shed(where isChosen: (Subscription) -> Bool) {
        for loss in outbox.evict(where: { $0.isActive && isChosen($0) }) {
            loss.subscription.lose(loss.lines)
            loss.subscription.dropHeldEvents(afterShedding: true)
        }
    }

    /// A line larger than the room that is left still goes to an app that has read all that it was sent.
    private func fits(_ count: Int) -> Bool { backlog + count <= limit || outbox.bytes == 0 }

    // MARK: Writing

    /// Writes what the socket takes, within a share that leaves time for other apps.
    func write(makingBackfill: Bool) {
        let backfillSize = makingBackfill ? min(limit / 4, 32 << 10) : 0
        var share = 1 << 20
        isBlocked = false
        while !isClosed, !isBlocked, !outbox.isEmpty, share > 0 {
            let pending = outbox.backfills
            let (count, written) = writeOnce(backfillSize: backfillSize)
            guard let written else { return close(because: nil) }
            outbox.consume(written)
            if written > 0 { noticeBytesWhileBlocked = 0 }
            isBlocked = written < count
            share -= written
            if count == 0, outbox.backfills == pending { break }
        }
        easyLimit = isBlocked ? limit - heldBytes : (limit - heldBytes) / 2
    }

    @inline(__always) private func writeOnce(backfillSize: Int) -> (offered: Int, written: Int?) {
        if let piece = outbox.onlyPiece {
            let written = withUnsafePointer(to: piece) {
                delivery.platform.write(UnsafeBufferPointer(start: $0, count: 1), to: id)
            }
            return (piece.count, written)
        }
        delivery.pieces.removeAll(keepingCapacity: true)
        let count = outbox.gather(into: &delivery.pieces, backfillSize: backfillSize)
        guard count > 0 else { return (0, 0) }
        return (count, delivery.pieces.withUnsafeBufferPointer { delivery.platform.write($0, to: id) })
    }

    func becameWritable() {
        isBlocked = false
        delivery.enqueue(self, isUrgent: false)
    }

    /// The app's part in the end of a turn.
    func finishTurn() {
        if !isBlocked { write(makingBackfill: true) }
        if !lagging.isEmpty, outbox.bytes <= limit / 4, outbox.backfills == 0, !isBlocked { letLaggardsCatchUp() }
        guard !isClosed else { return }
        if isBlocked { outbox.compact() } else if !outbox.isEmpty { delivery.enqueue(self, isUrgent: false) }
        if hasSaidAll, outbox.isEmpty, subscriptions.isEmpty, lookups.isEmpty, openOperations == 0, !watch.isActive {
            return close(because: nil)
        }
        if !waitingForRoom.isEmpty, hasSpareRoom { delivery.onRoom(self) }
        updateInterest()
    }

    /// Lines that wait for one subscription's pace may do so for hours, and hold back only that one.
    private func letLaggardsCatchUp() {
        let hasDrained = backlog <= limit / 4
        for subscription in exchange(&lagging, with: []) {
            if hasDrained || subscription.held.isEmpty { subscription.catchUp() } else { lagging.append(subscription) }
        }
    }

    func updateInterest() {
        let wanted = (reading: !hasFinishedWriting && !isBehindOnReplies && delivery.readsRequests, writing: isBlocked)
        guard wanted != interest, !isClosed else { return }
        interest = wanted
        delivery.platform.watch(id, reading: wanted.reading, writing: wanted.writing)
    }

    /// Safe in the middle of a fan-out: the subscriptions are ended afterwards.
    func close(because reason: String?) {
        guard !isClosed else { return }
        isClosed = true
        outbox.removeAll()
        delivery.onClose(self, reason)
    }
}

extension JSONObject {
    /// The object as a line of the socket protocol.
    var line: [UInt8] { JSON.object(self).bytes + [UInt8(ascii: "\n")] }
}
