import CoreSupport
import UpstreamAPI

/// What a `ClientQueue` asks of its app.
public protocol QueueOwner: AnyObject {
    /// Whether the app has nothing open that could lead to more output.
    var expectsNothing: Bool { get }
    /// Drops the events that wait for the pace of the app's subscriptions, one subscription at a time.
    func dropHeldEvents(while isShortOfMemory: () -> Bool)
}

/// One app's way out: the bytes that it has yet to read, within its limit, and the state of its socket.
public final class ClientQueue {
    private static let mostLongReplies = 16
    private static let mostCatchUpsInATurn = 500
    /// In a turn, before events are dropped without another try. One update may be for thousands of subscriptions.
    private static let mostFruitlessWrites = 16

    @usableFromInline var outbox: Outbox
    /// Up to this backlog an event is queued with no further checks.
    @usableFromInline var easyLimit = 0

    public let id: ClientID
    /// Held strongly until the queue is removed.
    public var owner: (any QueueOwner)?
    public var lost = 0
    /// Events that wait for a subscription's own pace count as backlog too.
    public var heldBytes = 0 {
        didSet {
            scheduler.ledger.backlogs += heldBytes - oldValue
            // Dropping held events makes room with nothing to write, and only a turn lets the app catch up.
            if heldBytes < oldValue, isLagging { didQueue() }
        }
    }
    /// Whether `OutputScheduler.onRoom` is due once there is spare room.
    public var awaitsRoom = false
    /// Whether requests have been read that wait for the app's next slice of time. No more is read meanwhile.
    public var hasRequestsWaiting = false
    public private(set) var isClosed = false
    /// False once the app has hung up, or the queue is closed.
    public private(set) var takesOutput = true
    public private(set) var isBlocked = false

    var isQueuedForWriting = false
    var isUrgent = false
    private var lagging: [Flow] = []
    private var input = (hasEnded: false, isAllHandled: false)
    private var mayHoldReplaceable = false
    private var noticeBytesWhileBlocked = 0
    private var fruitlessWrites = 0
    private var timeForBackfills = TimeSlice()
    private var interest = (reading: true, writing: false)
    /// In place of the socket, or on the way to it.
    let sink: (any ClientIO)?
    private unowned(unsafe) let scheduler: OutputScheduler

    init(id: ClientID, framing: any EventFraming, sink: (any ClientIO)?, scheduler: OutputScheduler) {
        (self.id, self.sink) = (id, sink)
        self.scheduler = scheduler
        outbox = Outbox(ledger: scheduler.ledger, framing: framing)
        easyLimit = limit / 2
    }

    public var backlog: Int { outbox.bytes + heldBytes }
    public var limit: Int { scheduler.environment.limits.clientBuffer }
    public var hasBackfills: Bool { outbox.backfills > 0 }
    public var isLagging: Bool { !lagging.isEmpty }
    /// An app that does not read its replies is no longer read.
    public var isBehindOnReplies: Bool {
        outbox.controlBytes > limit || outbox.longReplies >= Self.mostLongReplies
            || outbox.backfills > scheduler.environment.limits.subscriptionsPerConnection
    }
    /// Whether there is room for events that could as well wait.
    public var hasSpareRoom: Bool { backlog < min(limit / 2, 256 << 10) }

    /// Whether one subscription may hold back that much more. The rest of the buffer is for the app's other ones.
    public func mayHold(_ size: Int) -> Bool { heldBytes + size <= limit / 4 * 3 }

    // MARK: Queueing

    /// The common case of fan-out: the line follows the last one that was queued, in the same chunk, and there is room.
    /// A flow that falls behind seals the outbox, so none of its lines gets through here.
    @inlinable @inline(__always) public func extend(by line: Line) -> Bool {
        outbox.extend(from: line.start, by: line.count, upTo: easyLimit)
    }

    public func reply(_ bytes: [UInt8]) { reply(bytes.span) }
    public func reply(_ bytes: Span<UInt8>) { append(bytes, from: .control) }

    /// Data that is never dropped, since it is made only while there is spare room.
    @inlinable public func commit(_ line: Line) {
        if !extend(by: line) { commitApart(line) }
    }

    @usableFromInline func commitApart(_ line: Line) {
        guard takesOutput else { return }
        outbox.append(line, from: .committed)
        didQueue()
    }

    /// An event other than data. These are never dropped, so an app that never reads them is cut off in the end.
    public func notify(_ event: [UInt8]) {
        append(event, from: .control)
        if isBlocked { noticeBytesWhileBlocked += event.count }
        if noticeBytesWhileBlocked > max(2 * limit, 4 << 20) { close(because: "it does not read its events") }
    }

    /// Like `notify`, with a cursor inside the event that is taken out again if data of `flow` before it is dropped.
    public func notify(_ event: [UInt8], with cursor: (offset: Int, bytes: [UInt8]), of flow: Flow) {
        notify(Array(event[..<cursor.offset]))
        append(cursor.bytes, from: .cursor(flow))
        append(Array(event[cursor.offset...]), from: .control)
    }

    public func send(_ backfill: Backfill) {
        guard takesOutput else { return }
        outbox.append(backfill)
        didQueue()
    }

    func append(_ bytes: [UInt8], from origin: Outbox.Origin) { append(bytes.span, from: origin) }

    private func append(_ bytes: Span<UInt8>, from origin: Outbox.Origin) {
        guard takesOutput, !bytes.isEmpty else { return }
        outbox.append(copying: bytes, from: origin)
        didQueue()
    }

    /// Gives the queue a part in the end of this turn.
    public func didQueue() { scheduler.enqueue(self, isUrgent: outbox.bytes > easyLimit && !isBlocked) }

    // MARK: Falling behind

    /// Returns whether an event of `size` bytes fits now.
    func makeRoom(for size: Int, of flow: Flow) -> Bool {
        guard takesOutput else { return false }
        if !fits(size), flow.isWaitedFor { return true }
        if !fits(size), fruitlessWrites < Self.mostFruitlessWrites {
            write(makingBackfill: false)
            if isBlocked { fruitlessWrites += 1 }
        }
        if !fits(size), !flow.isReplaceable, exchange(&mayHoldReplaceable, with: false) { shed(where: \.mayGoFirst) }
        if flow.isReplaceable { mayHoldReplaceable = true }
        return fits(size) && takesOutput
    }

    /// Drops the queued data of the chosen flows, which then owe their app a gap.
    func shed(where isChosen: (Flow) -> Bool) {
        for loss in outbox.evict(where: { $0.owner != nil && isChosen($0) }) {
            loss.flow.lose(loss.events)
            loss.flow.owner?.flowWasShed()
        }
    }

    /// Frees what the app holds of `totalBuffer`, its least important events first, for as long as that is needed.
    public func giveUpBacklog(while isShortOfMemory: () -> Bool) {
        if isShortOfMemory() { shed(where: \.mayGoFirst) }
        if isShortOfMemory() { cutBackfillsShort(because: .memory) }
        if isShortOfMemory() { shed { !$0.isWaitedFor } }
        owner?.dropHeldEvents(while: isShortOfMemory)
    }

    public func cutBackfillsShort(because cause: Backfill.Cause) {
        let flows = outbox.unfinishedBackfills.compactMap { $0.cutShort(because: cause) }.filter { $0.owner != nil }
        guard !flows.isEmpty else { return }
        // What is queued behind a snapshot builds on it.
        let broken = Set(flows.map(ObjectIdentifier.init))
        shed { broken.contains(ObjectIdentifier($0)) }
        for flow in flows { flow.lose(0) }
    }

    func noteLagging(_ flow: Flow) {
        outbox.seal()
        lagging.append(flow)
        didQueue()
    }

    /// An event larger than the room that is left still goes to an app that has read all that it was sent.
    private func fits(_ size: Int) -> Bool { backlog + size <= limit || outbox.bytes == 0 }

    /// Events that wait for one subscription's pace may do so for hours, and hold back only that one.
    private func letFlowsCatchUp() {
        let hasDrained = backlog <= limit / 4
        var caughtUp = 0
        for flow in exchange(&lagging, with: []) {
            if caughtUp < Self.mostCatchUpsInATurn, hasDrained || flow.owner?.holdsEvents != true {
                caughtUp += 1
                flow.owner?.catchUp()
            } else {
                lagging.append(flow)
            }
        }
        if caughtUp == Self.mostCatchUpsInATurn { didQueue() }
    }

    // MARK: Writing

    /// Writes what the socket takes, within a share that leaves time for other apps.
    public func write(makingBackfill: Bool) {
        let environment = scheduler.environment
        var share = 1 << 20
        isBlocked = false
        while !isClosed, !isBlocked, !outbox.isEmpty, share > 0 {
            let pending = outbox.backfills
            let start =
                makingBackfill && pending > 0 && timeForBackfills.hasTime(in: environment)
                ? environment.clock.preciseNow : nil
            let (count, written) = writeOnce(backfillSize: start == nil ? 0 : min(limit / 4, 32 << 10))
            if let start { timeForBackfills.spend(since: start, in: environment) }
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
                (sink ?? scheduler.sockets).write(UnsafeBufferPointer(start: $0, count: 1), to: id)
            }
            return (piece.count, written)
        }
        scheduler.pieces.removeAll(keepingCapacity: true)
        let count = outbox.gather(into: &scheduler.pieces, backfillSize: backfillSize)
        guard count > 0 else { return (0, 0) }
        return (count, scheduler.pieces.withUnsafeBufferPointer { (sink ?? scheduler.sockets).write($0, to: id) })
    }

    /// The app's part in the end of a turn.
    func finishTurn() {
        fruitlessWrites = 0
        if !isBlocked { write(makingBackfill: true) }
        if isLagging, outbox.bytes <= limit / 4, outbox.backfills == 0, !isBlocked { letFlowsCatchUp() }
        guard !isClosed else { return }
        if isBlocked { outbox.compact() } else if !outbox.isEmpty { scheduler.enqueue(self, isUrgent: false) }
        if input.isAllHandled, outbox.isEmpty, owner?.expectsNothing == true { return close(because: nil) }
        if awaitsRoom, hasSpareRoom {
            awaitsRoom = false
            scheduler.onRoom(id)
        }
        updateInterest()
    }

    // MARK: The socket

    public func becameWritable() {
        isBlocked = false
        scheduler.enqueue(self, isUrgent: false)
    }

    /// The app will send no more. Once its last request `isAllHandled` and answered, its connection is closed.
    public func inputEnded(isAllHandled: Bool) {
        input = (true, isAllHandled)
        updateInterest()
        didQueue()
    }

    public func updateInterest() {
        let isReading = !input.hasEnded && !hasRequestsWaiting && !isBehindOnReplies && scheduler.readsRequests
        let wanted = (reading: isReading, writing: isBlocked)
        guard wanted != interest, !isClosed else { return }
        interest = wanted
        (sink ?? scheduler.sockets).watch(id, reading: wanted.reading, writing: wanted.writing)
    }

    /// Safe in the middle of a fan-out: the app's subscriptions are ended afterwards.
    public func close(because reason: String?) {
        guard !exchange(&isClosed, with: true) else { return }
        dropOutput()
        scheduler.onClose(id, reason)
    }

    /// What is queued is no longer wanted, though later events are.
    public func discardOutput() {
        lagging = []
        outbox.removeAll()
    }

    /// Nobody reads any more, though the app's last requests may still be carried out.
    public func dropOutput() {
        (takesOutput, isBlocked, lagging) = (false, false, [])
        outbox.removeAll()
    }

    // MARK: Restarts

    /// Makes about `size` bytes of the backfills now, since the next process cannot.
    public func makeBackfills(upTo size: Int) { outbox.makeBackfills(upTo: size) }

    /// Call it once all backfills are made. `number` tells the flows apart, and is nil for one that has ended.
    public func save(to writer: StateWriter, chunks: SavedChunks, number: (Flow) -> Int?) {
        writer.put(outbox.isMidEvent)
        writer.put(all: outbox.lines) { line, origin in
            chunks.save(line, to: writer)
            switch origin {
            case .control: writer.put(1)
            case .data(let flow): writer.put(2 * (number(flow) ?? 0))
            case .cursor(let flow): writer.put(number(flow).map { 2 * $0 + 1 } ?? 0)
            case .backfill, .committed: writer.put(0)
            }
        }
    }

    public func restore(from reader: StateReader, chunks: SavedChunks, flow: (Int) -> Flow?) throws(UnreadableState) {
        (outbox.isMidEvent, mayHoldReplaceable) = (try reader.flag(), true)
        for _ in 0..<(try reader.count()) {
            let (line, kind) = (try chunks.line(from: reader), try reader.number())
            let origin: Outbox.Origin? = flow(kind / 2).map { kind % 2 == 0 ? .data($0) : .cursor($0) }
            outbox.append(line, from: origin ?? (kind == 1 ? .control : .committed))
        }
        outbox.seal()
        didQueue()
    }
}
