import CoreSupport
import Delivery
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// Queues one reader's events for its app, no faster than the app reads, so that none ever has to be dropped.
final class ReaderOutput {
    let app: App
    let sub: Int
    let key: View.Key
    private let updates: any ViewEncoder
    private let layout: StreamLayout
    private let columns: [Int]
    private let queue: ClientQueue
    private var encoders: [ItemEncoder?] = []
    private var chunks: ChunkWriter

    init(to app: App, sub: Int, key: View.Key, layout: StreamLayout, environment: Environment) {
        (self.app, self.sub, self.key, self.layout, queue) = (app, sub, key, layout, app.queue)
        updates = app.encoder.updateEncoder(sub: sub, for: key)
        columns = Array(0..<(key.fields.list?.count ?? 0))
        chunks = ChunkWriter(ledger: environment.ledger, isPrivate: false)
    }

    /// After false, `PacedReader.resume` is due.
    func hasRoom() -> Bool {
        if queue.hasSpareRoom { return queue.takesOutput }
        queue.awaitsRoom = true
        return false
    }

    /// Whether the app has had no update of the item, to which everything in the next one is then new.
    @inline(__always) func isFresh(_ item: Int) -> Bool { item >= encoders.count || encoders[item] == nil }

    /// After a gap.
    func makeAllFresh() { encoders = [] }

    @inline(__always) func send(_ update: Update, of item: Int) {
        if isFresh(item) { addEncoder(for: item) }
        if let line = encoders[item]?.encode(update, into: &chunks) { queue.commit(line) }
    }

    func send(_ event: SubscriptionEvent) { queue.commit(app.encoder.encode(event, sub: sub, into: &chunks)) }

    /// Call it after a run of events.
    func rest() { chunks.rest() }

    private func addEncoder(for item: Int) {
        if item >= encoders.count { encoders += repeatElement(nil, count: item + 1 - encoders.count) }
        encoders[item] = updates.encoder(forItem: layout.items.all[item].text, map: columns)
    }
}
