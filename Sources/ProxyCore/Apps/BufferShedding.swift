import CoreSupport
import Delivery
import Sharing
import Subscriptions
import UpstreamAPI

/// Brings backlogs and kept events back within `totalBuffer`, at the cost of whoever holds most of them.
struct BufferShedding {
    /// What one app, present or departed, is answerable for.
    private final class Holder {
        var app: App?
        var total = 0
        var streams: [StreamCache] = []
        var largestStreams = Heap<Ranked<StreamCache>>()
        var hasShedBacklog = false

        var backlog: Int { app.map { $0.queue.backlog + $0.account.pinned } ?? 0 }
    }

    private let ledger: MemoryLedger
    private var holders: [ClientID: Holder] = [:]

    static func run(apps: some Collection<App>, hubs: [FeedHub], ledger: MemoryLedger) {
        // Going well under the limit keeps this rare.
        let goal = ledger.bufferLimit - ledger.bufferLimit / 8
        guard ledger.buffered > goal else { return }
        var shedding = BufferShedding(ledger: ledger)
        shedding.attribute(apps: apps, feeds: hubs.flatMap(\.directory.feeds.values))
        shedding.shed(downTo: goal)
    }

    private mutating func holder(_ client: ClientID) -> Holder {
        if holders[client] == nil { holders[client] = Holder() }
        return holders[client] ?? Holder()
    }

    private mutating func attribute(apps: some Collection<App>, feeds: [Feed]) {
        for app in apps where app.queue.backlog + app.account.pinned > 0 {
            let holder = holder(app.id)
            holder.app = app
            holder.total = holder.backlog
        }
        let shares = feeds.filter(\.isStream).compactMap { feed -> (streams: [StreamCache], payers: [ClientID])? in
            let streams = feed.caches.compactMap { $0 as? StreamCache }.filter { $0.footprint > 0 }
            return streams.isEmpty ? nil : (streams, feed.payers)
        }
        for (streams, payers) in shares {
            let part = streams.reduce(0) { $0 + $1.footprint } / payers.count
            for payer in payers { holder(payer).total += part }
        }
        // A stream that a modest app reads too is trimmed only in that app's turn.
        for (streams, payers) in shares {
            let lightest = payers.min { (holders[$0]?.total ?? 0, $0) < (holders[$1]?.total ?? 0, $1) }
            lightest.flatMap { holders[$0] }?.streams += streams
        }
    }

    private func shed(downTo goal: Int) {
        var largest = Heap<Ranked<Holder>>()
        for (client, holder) in holders { largest.insert(Ranked(holder, size: holder.total, tie: client.number)) }
        // An app that its server waits for has given up nothing, so it is closed only if nothing else helps.
        var waitedFor: [ClientQueue] = []
        while ledger.buffered > goal, largest.count > 0 {
            let next = largest.removeFirst()
            let holder = next.value
            if let freed = shedOnce(from: holder, downTo: goal) {
                holder.total -= freed
                largest.insert(Ranked(holder, size: holder.total, tie: next.tie))
            } else if ledger.buffered <= ledger.bufferLimit {
                return
            } else if let app = holder.app, app.queue.isBlocked, 2 * holder.backlog >= holder.total {
                if app.subscriptions.values.contains(where: \.isWaitedFor) {
                    waitedFor.append(app.queue)
                } else {
                    app.queue.close(because: "totalBuffer is full, and its backlog of replies is the largest")
                }
            }
        }
        for queue in waitedFor where ledger.buffered > ledger.bufferLimit {
            queue.close(because: "totalBuffer is full, and it does not read")
        }
    }

    /// Returns how much less the holder has, or nil if nothing more can be dropped.
    private func shedOnce(from holder: Holder, downTo goal: Int) -> Int? {
        for stream in exchange(&holder.streams, with: []) {
            holder.largestStreams.insert(Ranked(stream, size: stream.footprint, tie: stream.kept.openedAtNumber))
        }
        let backlog = holder.backlog
        if let queue = holder.app?.queue, !holder.hasShedBacklog,
            2 * backlog >= holder.total || holder.largestStreams.count == 0
        {
            holder.hasShedBacklog = true
            queue.giveUpBacklog { ledger.buffered > goal }
            return backlog - holder.backlog
        }
        guard holder.largestStreams.count > 0 else { return nil }
        let next = holder.largestStreams.removeFirst()
        next.value.dropOldestQuarter()
        let rest = next.value.footprint
        if rest > 0 { holder.largestStreams.insert(Ranked(next.value, size: rest, tie: next.tie)) }
        return next.size - rest
    }
}

/// Puts the largest first in a heap. `tie` keeps the order from depending on a dictionary's.
private struct Ranked<Value>: Comparable {
    let value: Value
    let size: Int
    let tie: Int

    init(_ value: Value, size: Int, tie: Int) { (self.value, self.size, self.tie) = (value, size, tie) }

    static func == (left: Ranked, right: Ranked) -> Bool { (left.size, left.tie) == (right.size, right.tie) }
    static func < (left: Ranked, right: Ranked) -> Bool { (right.size, left.tie) < (left.size, right.tie) }
}

extension Feed {
    /// The apps that use the feed, or else the last that did. Never empty.
    fileprivate var payers: [ClientID] {
        let users = Set(uses.values.compactMap { $0[0].demand.account?.client })
        return users.isEmpty ? [lastAccount?.client ?? ClientID(0)] : Array(users)
    }
}
