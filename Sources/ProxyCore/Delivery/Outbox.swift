import CoreSupport

/// What one app has yet to receive, as ranges of chunks.
@usableFromInline struct Outbox {
    enum Origin {
        /// A reply, or an event that is never dropped.
        case control
        case data(Flow)
        /// The `cursor` member within an event that is never dropped. It goes if data before it does.
        case cursor(Flow)
        /// The segment holds the backfill's current lines, and is filled again once they are written.
        case backfill(Backfill)
        /// The last lines of a backfill, or the rest of a line that is partly written.
        case committed
    }

    private struct Segment {
        var chunk: Chunk?
        var start: UnsafePointer<UInt8>?
        var count: Int
        var origin: Origin

        var bytes: UnsafeBufferPointer<UInt8> { UnsafeBufferPointer(start: start, count: count) }
    }

    /// A backfill may do some work and yet give few bytes.
    private static let mostFillsAtOnce = 64
    private static let segmentCost = 2 * MemoryLayout<Segment>.stride

    /// Where the last segment ends while it may still grow; its `count` is brought up to date by `seal`.
    @usableFromInline var openEnd: UnsafePointer<UInt8>?
    @usableFromInline var bytes = 0
    private(set) var controlBytes = 0
    private(set) var backfills = 0
    /// The backfills that are replies.
    private(set) var longReplies = 0
    private var segments: [Segment] = []
    private var head = 0
    private var checkedForSparseness = 0
    /// Whether the first segment begins within an event, whose start has been written.
    var isMidEvent = false
    private var writer: ChunkWriter
    private let ledger: MemoryLedger
    private let framing: any EventFraming

    init(ledger: MemoryLedger, framing: any EventFraming) {
        (self.ledger, self.framing) = (ledger, framing)
        writer = ChunkWriter(ledger: ledger, isPrivate: true)
    }

    var isEmpty: Bool { head == segments.count }

    // MARK: Adding

    /// The common case of fan-out: the line follows the last one in its chunk.
    @inlinable @inline(__always) mutating func extend(from start: UnsafePointer<UInt8>, by count: Int, upTo limit: Int)
        -> Bool
    {
        guard start == openEnd, bytes &+ count <= limit else { return false }
        openEnd = start + count
        bytes &+= count
        return true
    }

    mutating func append(_ line: Line, from origin: Origin) {
        bytes += line.count
        if case .control = origin { controlBytes += line.count }
        push(Segment(chunk: line.chunk, start: line.start, count: line.count, origin: origin))
        openEnd = line.start + line.count
    }

    mutating func append(copying line: Span<UInt8>, from origin: Origin) { append(writer.write(line), from: origin) }

    mutating func append(_ backfill: Backfill) {
        backfills += 1
        if backfill.isReply { longReplies += 1 }
        push(Segment(chunk: nil, start: nil, count: 0, origin: .backfill(backfill)))
    }

    // MARK: Writing

    /// Lists what comes next, making up to `backfillSize` bytes of backfill lines on the way.
    mutating func gather(into pieces: inout [OutputPiece], backfillSize: Int) -> Int {
        seal()
        var (gathered, filled) = (0, 0)
        for index in head..<min(segments.count, head + 1024) {
            if case .backfill(let backfill) = segments[index].origin, segments[index].count == 0 {
                guard gathered < backfillSize, filled < Self.mostFillsAtOnce else { break }
                filled += 1
                let next = nextSegment(of: backfill, size: backfillSize)
                segments[index] = next
            }
            if let start = segments[index].start, segments[index].count > 0 {
                pieces.append(OutputPiece(start: start, count: segments[index].count))
                gathered += segments[index].count
            }
            if case .backfill = segments[index].origin { break }
        }
        return gathered
    }

    /// All that there is, if it is one range. That is the usual case for an app that keeps up.
    var onlyPiece: OutputPiece? {
        guard segments.count == 1, backfills == 0, bytes > 0, let start = segments[0].start else { return nil }
        return OutputPiece(start: start, count: bytes)
    }

    mutating func consume(_ written: Int) {
        if written == bytes, onlyPiece != nil {
            isMidEvent = false
            (openEnd, bytes, controlBytes, checkedForSparseness) = (nil, 0, 0, 0)
            segments.removeLast()
            ledger.backlogs -= Self.segmentCost
            return writer.rest()
        }
        seal()
        bytes -= written
        var remaining = written
        while head < segments.count {
            let step = min(remaining, segments[head].count)
            if step > 0, let start = segments[head].start {
                isMidEvent =
                    step < segments[head].count
                    && !framing.endsWithWholeEvent(UnsafeBufferPointer(start: start, count: step))
                segments[head].start = start + step
                segments[head].count -= step
                remaining -= step
                if case .control = segments[head].origin { controlBytes -= step }
            }
            guard segments[head].count == 0 else { break }
            segments[head].chunk = nil
            if case .backfill = segments[head].origin { break }
            head += 1
        }
        guard head * 2 >= segments.count else { return }
        ledger.backlogs -= head * Self.segmentCost
        segments.removeFirst(head)
        checkedForSparseness = max(checkedForSparseness - head, 0)
        head = 0
        if segments.capacity > 2 * segments.count + 64 { segments = segments.map { $0 } }
        if isEmpty { writer.rest() }
    }

    /// Makes the lines of the backfills now, until they come to about `size` bytes.
    mutating func makeBackfills(upTo size: Int) {
        guard backfills > 0 else { return }
        let before = bytes
        for var segment in takeSegments(from: head) {
            while case .backfill(let backfill) = segment.origin, bytes - before < size {
                if segment.count > 0 {
                    push(Segment(chunk: segment.chunk, start: segment.start, count: segment.count, origin: .committed))
                }
                segment = nextSegment(of: backfill, size: min(size, 64 << 10))
            }
            push(segment)
        }
        checkedForSparseness = head
    }

    var unfinishedBackfills: [Backfill] {
        segments[head...].compactMap { if case .backfill(let backfill) = $0.origin { backfill } else { nil } }
    }

    /// What has been made and is yet to be written.
    var lines: [(line: Line, origin: Origin)] {
        mutating get {
            seal()
            return segments[head...].compactMap { segment in
                guard let chunk = segment.chunk, let start = segment.start, segment.count > 0 else { return nil }
                return (Line(chunk: chunk, start: start, count: segment.count), segment.origin)
            }
        }
    }

    // MARK: Freeing memory

    /// Copies out the new lines that would each keep a chunk of other apps' lines alive.
    mutating func compact() {
        let recent = takeSegments(from: max(checkedForSparseness, head))
        var runStart = 0
        while runStart < recent.count {
            let chunk = recent[runStart].chunk
            let run = recent[runStart...].prefix { $0.chunk === chunk }
            let isSparse = chunk?.allowsCopy(of: run.reduce(0) { $0 + $1.count }) ?? false
            for var segment in run {
                if isSparse {
                    let bytes = segment.bytes
                    let copy = writer.write(bytes.span)
                    (segment.chunk, segment.start) = (copy.chunk, copy.start)
                }
                push(segment)
            }
            runStart = run.endIndex
        }
        checkedForSparseness = segments.count
    }

    /// Removes the unwritten data of the chosen flows, and tells how many events each lost.
    mutating func evict(where isChosen: (Flow) -> Bool) -> [(flow: Flow, events: Int)] {
        var losses: [(Flow, Int)] = []
        var losers: Set<ObjectIdentifier> = []
        for (position, var segment) in takeSegments(from: head).enumerated() {
            if case .data(let flow) = segment.origin, isChosen(flow) {
                let kept = position == 0 && isMidEvent ? framing.lengthOfFirstEvent(in: segment.bytes) : 0
                let lines = framing.countEvents(in: UnsafeBufferPointer(rebasing: segment.bytes[kept...]))
                if lines > 0 {
                    losses.append((flow, lines))
                    losers.insert(ObjectIdentifier(flow))
                }
                bytes -= segment.count - kept
                guard kept > 0 else { continue }
                (segment.count, segment.origin) = (kept, .committed)
            } else if case .cursor(let flow) = segment.origin, losers.contains(ObjectIdentifier(flow)) {
                bytes -= segment.count
                continue
            }
            // What stays must not keep the private chunks of what went.
            if segment.chunk?.isPrivate == true, segment.count > 0 {
                let bytes = segment.bytes
                let copy = writer.write(bytes.span)
                (segment.chunk, segment.start) = (copy.chunk, copy.start)
            }
            push(segment)
        }
        checkedForSparseness = head
        if isEmpty { writer.rest() }
        return losses
    }

    mutating func removeAll() {
        ledger.backlogs -= segments.count * Self.segmentCost
        self = Outbox(ledger: ledger, framing: framing)
    }

    // MARK: Segments

    /// After this the last segment cannot be extended.
    mutating func seal() {
        guard let end = openEnd.take(), let start = segments[segments.count - 1].start else { return }
        segments[segments.count - 1].count = end - start
    }

    private mutating func push(_ segment: Segment) {
        seal()
        if !isEmpty, continuesLast(segment) {
            segments[segments.count - 1].count += segment.count
        } else {
            segments.append(segment)
            ledger.backlogs += Self.segmentCost
        }
    }

    private func continuesLast(_ segment: Segment) -> Bool {
        let last = segments.count - 1
        guard let start = segments[last].start, start + segments[last].count == segment.start else { return false }
        switch (segments[last].origin, segment.origin) {
        case (.control, .control): return true
        case (.data(let earlier), .data(let later)): return earlier === later
        default: return false
        }
    }

    private mutating func takeSegments(from index: Int) -> [Segment] {
        seal()
        let taken = Array(segments[index...])
        segments.removeLast(taken.count)
        ledger.backlogs -= taken.count * Self.segmentCost
        return taken
    }

    private mutating func nextSegment(of backfill: Backfill, size: Int) -> Segment {
        var lines: [UInt8] = []
        var origin = Origin.backfill(backfill)
        while lines.count < size {
            guard let line = backfill.next() else {
                origin = .committed
                backfills -= 1
                if backfill.isReply { longReplies -= 1 }
                break
            }
            lines += line
        }
        guard !lines.isEmpty else { return Segment(chunk: nil, start: nil, count: 0, origin: origin) }
        let copy = writer.write(lines.span)
        bytes += copy.count
        return Segment(chunk: copy.chunk, start: copy.start, count: copy.count, origin: origin)
    }
}
