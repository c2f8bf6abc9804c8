import Delivery
import Sharing
import UpstreamAPI

/// Past events of some streams, which an app gets in the order of their arrival and as fast as it reads.
final class Replay: PastEvents {
    enum Kind: Equatable {
        case snapshot
        case after(Cursor)
        case rewind
    }

    /// The events of one item, oldest first.
    struct Run {
        let item: StreamItem
        var events: ArraySlice<KeptEvent>

        init(_ item: StreamItem, _ events: [KeptEvent]) { (self.item, self.events) = (item, events[...]) }
    }

    /// The next event of a run.
    private struct Head: Comparable {
        let number: Int
        let run: Int

        static func < (left: Head, right: Head) -> Bool { (left.number, left.run) < (right.number, right.run) }
    }

    private let kind: Kind
    private let view: View
    private var runs: [Run]
    private var heads = Heap<Head>()
    private var ending: ArraySlice<StreamItem>
    private var unended: Set<ObjectIdentifier>
    private var started: Set<ObjectIdentifier>

    /// Nil if there is nothing to send. The items count as being in step from this call on.
    ///
    /// The app has had events of those in `continuing` already. Those in `ending` get a `snapshot-end` once their
    /// snapshots are through.
    static func backfill(of runs: [Run], as kind: Kind, continuing: [StreamItem] = [], ending: [StreamItem] = [])
        -> Backfill?
    {
        var runs = runs.filter { !$0.events.isEmpty }
        guard let subscription = (runs.first?.item ?? ending.first)?.subscription else { return nil }
        let charge = subscription.makePin()
        for run in runs {
            let (stream, numbers) = (run.item.stream, run.events.lazy.map(\.number))
            if let last = run.events.last(where: \.isData) {
                run.item.isFresh = stream.events.last?.number != last.number
            }
            stream.lend((numbers.min() ?? 0)...(numbers.max() ?? 0), to: charge)
            // What has come from a server's history is in no cache.
            charge.bytes += run.events.reduce(0) {
                $0 + ($1.number == 0 ? $1.footprint : MemoryLayout<KeptEvent>.stride)
            }
        }
        // An app that has read whole snapshots has missed nothing up to now, however old their last event is.
        if kind == .snapshot, runs.allSatisfy(\.item.stream.isReady),
            let latest = runs.indices.max(by: { runs[$0].events.last?.number ?? 0 < runs[$1].events.last?.number ?? 0 })
        {
            runs[latest].events[runs[latest].events.endIndex - 1].number = subscription.environment.lastNumber
        }
        let replay = Replay(runs, kind: kind, view: subscription.view, continuing: continuing, ending: ending)
        return subscription.backfill(of: replay, charge: charge)
    }

    private init(_ runs: [Run], kind: Kind, view: View, continuing: [StreamItem], ending: [StreamItem]) {
        (self.runs, self.kind, self.view, self.ending) = (runs, kind, view, ending[...])
        (unended, started) = (Set(ending.map(ObjectIdentifier.init)), Set(continuing.map(ObjectIdentifier.init)))
        for run in runs.indices { enter(run) }
    }

    func next() -> [UInt8]? {
        while let (item, event) = upcoming {
            if kind != .snapshot, !event.isOld, unended.remove(ObjectIdentifier(item)) != nil {
                return view.bytes(of: .snapshotEnd(item: item.name))
            }
            let run = heads.removeFirst().run
            runs[run].events.removeFirst()
            enter(run)
            switch event.content {
            case .gap(let gap):
                // A gap that was announced once for all items is kept by each of them.
                if gap.item == nil, case .gap(gap)? = upcoming?.event.content { continue }
                started = []
                return view.bytes(of: .gap(gap, at: view.key.stamp(place(item.stream.cursor(after: event.number)))))
            case .cleared: return view.bytes(of: .snapshotClear(item: item.name))
            case .row, .message:
                let isFirst = started.insert(ObjectIdentifier(item)).inserted
                if let bytes = item.bytes(of: event, isFirst: isFirst, in: self) { return bytes }
            }
        }
        while let item = ending.popFirst() {
            if unended.contains(ObjectIdentifier(item)) { return view.bytes(of: .snapshotEnd(item: item.name)) }
        }
        return nil
    }

    /// Gaps and clears stay, since no count of lost events can stand for them.
    func abandon() -> Int {
        let lost = runs.reduce(0) { sum, run in sum + run.events.count(where: run.item.wants) }
        runs = runs.map { Run($0.item, $0.events.filter { !$0.isData }) }
        heads = Heap()
        for run in runs.indices { enter(run) }
        return lost
    }

    var isSnapshot: Bool { kind == .snapshot }
    var isRewind: Bool { kind == .rewind }

    /// Where the app stands once it has had the events up to that cursor.
    func place(_ cursor: Cursor) -> Cursor {
        if case .after(let start) = kind { start.advanced(to: cursor) } else { cursor }
    }

    private var upcoming: (item: StreamItem, event: KeptEvent)? {
        heads.first.flatMap { head in runs[head.run].events.first.map { (runs[head.run].item, $0) } }
    }

    private func enter(_ run: Int) {
        if let event = runs[run].events.first {
            heads.insert(Head(number: event.number, run: run))
        } else {
            runs[run].events = []
        }
    }
}
