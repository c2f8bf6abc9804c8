import Glibc
import UpstreamAPI

/// Passes on what one link receives, in order and for a few milliseconds of each turn. One read can hold thousands of
/// events with a wide fan-out each, and requests and other servers must not wait for all of them.
final class Inflow {
    private enum Arrival {
        case bytes([UInt8], PayloadKind, readAt: Instant)
        case event(LinkEvent)
    }

    private static let microsecondsInATurn: Int64 = 4000
    /// A write costs about this much however little it carries. Shorter turns would spend their time on writes alone.
    private static let microsecondsForAnApp: Int64 = 8
    /// While events take less than this, they are passed on in larger pieces, with fewer looks at the clock.
    private static let quickMicroseconds: Int64 = 50
    private static let quickPiece = 512
    /// A link that cannot stop reading is not allowed to get further behind than this.
    private static let mostWaiting = 4 << 20

    /// Called once all that was waiting has been passed on.
    var onCaughtUp: () -> Void = {}
    private let id: LinkID
    private let loop: EventLoop
    private var listener: (any LinkListener)?
    private let cutMark: [UInt8]
    private var waiting = Deque<Arrival>()
    private var waitingSize = 0
    /// How much of the first that waits has been passed on.
    private var offset = 0
    /// The loop's time names the turn.
    private var turn = Instant(microseconds: 0)
    private var timeEnds: Int64 = 0
    private var lastLook: Int64 = 0
    /// How many more bytes may go before the next look at the clock.
    private var credit = 0

    init(_ id: LinkID, cutMark: String?, links: Links) {
        (self.id, loop, listener, self.cutMark) = (id, links.loop, links.listener, Array((cutMark ?? "").utf8))
    }

    var isBehind: Bool { !waiting.isEmpty }

    @inline(__always) func received(_ bytes: UnsafeBufferPointer<UInt8>, as kind: PayloadKind) {
        guard waiting.isEmpty else { return keep(bytes, as: kind) }
        if let stop = pass(bytes, as: kind, from: 0) { keep(UnsafeBufferPointer(rebasing: bytes[stop...]), as: kind) }
    }

    func report(_ event: LinkEvent) {
        if waiting.isEmpty { listener?.link(id, reported: event) } else { waiting.append(.event(event)) }
    }

    /// Nothing more is passed on.
    func close() { (listener, onCaughtUp) = (nil, {}) }

    private func keep(_ bytes: UnsafeBufferPointer<UInt8>, as kind: PayloadKind) {
        let readAt = loop.now
        if waiting.isEmpty { loop.afterTurn(resume) }
        while waitingSize > Self.mostWaiting, waiting.count > 1 {
            loop.readClocks()
            passFirst()
        }
        waiting.append(.bytes(Array(bytes), kind, readAt: readAt))
        waitingSize += bytes.count
    }

    private func resume() {
        while !waiting.isEmpty {
            guard passFirst() else { return loop.afterTurn(resume) }
        }
        onCaughtUp()
    }

    /// Returns false if the time ran out first.
    @discardableResult private func passFirst() -> Bool {
        switch waiting[0] {
        case .event(let event): listener?.link(id, reported: event)
        case .bytes(let bytes, let kind, let readAt):
            listener?.link(id, isBehindSince: readAt)
            let stop = bytes.withUnsafeBufferPointer { pass($0, as: kind, from: offset) }
            offset = stop ?? 0
            guard stop == nil else { return false }
            waitingSize -= bytes.count
        }
        waiting.popFirst()
        return true
    }

    /// Returns where it stopped, if the time ran out.
    @inline(__always) private func pass(_ bytes: UnsafeBufferPointer<UInt8>, as kind: PayloadKind, from first: Int)
        -> Int?
    {
        var start = first
        repeat {
            guard let listener else { return nil }
            guard (credit > 0 && turn == loop.now) || hasTime() else { return start }
            let end =
                bytes.count - start <= Self.quickPiece && credit > 1
                ? bytes.count : cut(in: bytes, after: start + credit)
            credit -= end - start
            let piece = UnsafeBufferPointer(rebasing: bytes[start..<end])
            listener.link(id, received: piece.span, as: kind)
            start = end
        } while start < bytes.count
        return nil
    }

    /// The first piece of a turn is a small one.
    private func hasTime() -> Bool {
        let now = EventLoop.preciseNow.microseconds
        if exchange(&turn, with: loop.now) != loop.now { (timeEnds, lastLook) = (now + Self.microsecondsInATurn, 0) }
        guard now < timeEnds || now < timeEnds + Self.microsecondsForAnApp * Int64(listener?.appsAwaitingOutput ?? 0)
        else { return false }
        credit = now - exchange(&lastLook, with: now) < Self.quickMicroseconds ? Self.quickPiece : 1
        return true
    }

    /// The first place from `least` on at which the bytes may be cut, or their end.
    private func cut(in bytes: UnsafeBufferPointer<UInt8>, after least: Int) -> Int {
        guard let first = cutMark.first, let base = bytes.baseAddress else { return bytes.count }
        // The mark's first byte is rare, and memchr is many times as fast as memmem.
        var position = least
        while position < bytes.count, let found = memchr(base + position, Int32(first), bytes.count - position) {
            position = UnsafeRawPointer(found) - UnsafeRawPointer(base) + 1
            if bytes[(position - 1)...].starts(with: cutMark) { return position }
        }
        return bytes.count
    }
}
