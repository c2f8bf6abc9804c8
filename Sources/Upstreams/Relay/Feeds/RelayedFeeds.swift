import Codecs
import ProxyProtocol
import UpstreamAPI

/// All feeds of a relay, and which of them each of the hub's events is for.
final class RelayedFeeds {
    /// A hub that has just taken over learns a channel's members from the vendor in about this time.
    private static let timeForRosters = Duration.seconds(1)

    let connection: HubConnection
    let server: HubServer
    let echoes = Echoes()
    /// Whether the core takes the server's data as current.
    var isFlowing = false
    var deadline: Instant? { toAskAgain.isEmpty ? rostersDue : context.now }
    private var rostersDue: Instant?
    private var toAskAgain: [FeedID] = []
    private var byID: [FeedID: RelayedFeed] = [:]
    /// By the hub's number, as an id because those hash quickly.
    private var bySub: [ID<RelayedFeed>: RelayedFeed] = [:]
    private var context: any UpstreamContext { connection.context }

    init(connection: HubConnection, server: HubServer) { (self.connection, self.server) = (connection, server) }

    subscript(id: FeedID) -> RelayedFeed? { byID[id] }

    // MARK: The core's calls

    func subscribe(_ id: FeedID, to request: FeedRequest) {
        let feed = RelayedFeed(id, request, in: self)
        byID[id] = feed
        if server.isReady { feed.ask() }
    }

    func unsubscribe(_ id: FeedID) {
        byID.removeValue(forKey: id)?.unsubscribe()
        context.report(.released, of: id)
    }

    func askForAll() {
        for feed in byID.sortedValues { feed.ask() }
    }

    func connectionClosed(_ reason: GapReason) {
        (bySub, rostersDue, toAskAgain) = ([:], nil, [])
        for feed in byID.sortedValues { feed.connectionClosed(reason) }
    }

    func forgetCursors() {
        for feed in byID.values { feed.forgetCursor() }
    }

    func save(rows: SavedRows) -> [RelayedFeed.Saved] { byID.sortedValues.map { $0.save(rows: rows) } }

    func restore(_ saved: [RelayedFeed.Saved], rows: SavedRows) throws {
        for feed in try saved.map({ try RelayedFeed($0, rows: rows, in: self) }) {
            byID[feed.id] = feed
            for case let sub? in [feed.state.current, feed.state.next] { bySub[ID(sub)] = feed }
        }
        checkRostersSoon()
    }

    // MARK: The feeds' calls

    func end(_ sub: Int?) {
        guard let sub else { return }
        forget(sub)
        connection.ask("unsubscribe", ["sub": JSON(sub)], namingServer: false)
    }

    func forget(_ sub: Int) { bySub[ID(sub)] = nil }

    func refuse(_ feed: RelayedFeed, _ error: ProxyError) {
        byID[feed.id] = nil
        feed.unsubscribe()
        context.report(.refused(error), of: feed.id)
    }

    /// To the hub a feed that only lingers here is in use. If one may be in the way it goes, and `feed` asks again.
    func makeRoom(for feed: RelayedFeed, refusedWith error: ProxyError) -> Bool {
        let isCrowdedOut =
            error.code == .limit || error.code == .badRequest && byID.values.contains(where: feed.isRival)
        guard isCrowdedOut, context.releaseLingeringFeed() else { return false }
        toAskAgain.append(feed.id)
        return true
    }

    func checkRostersSoon() { rostersDue = context.now + Self.timeForRosters }

    func wake() {
        for id in exchange(&toAskAgain, with: []) { byID[id]?.ask() }
        if let due = rostersDue, due <= context.now { checkRosters() }
    }

    /// A roster has no mark at its end, but the answer to a later request comes after it.
    private func checkRosters() {
        rostersDue = nil
        for feed in byID.sortedValues where feed.channel?.awaitsRoster == true {
            guard let sub = feed.state.current else { continue }
            if feed.state.isAway || !isFlowing {
                checkRostersSoon()
            } else {
                connection.ask("ping", namingServer: false, for: .roster(feed.id, sub: sub))
            }
        }
    }

    // MARK: The hub's lines

    func subscribed(_ id: FeedID, request: Int, sub: Int?, error: ProxyError?) {
        guard let feed = byID[id], feed.answered(request: request, sub: sub, error: error) else { return end(sub) }
        if let sub { bySub[ID(sub)] = feed }
    }

    /// The hot path.
    @inline(__always) func update(_ event: UpdateReader) {
        guard let feed = current(event.sub), let item = event.item else { return }
        feed.note(cursor: event.cursor)
        context.setArrivalTime(event.time)
        feed.table?.update(item, from: event)
        context.setArrivalTime(nil)
    }

    func message(_ event: JSONNode) {
        guard let feed = current(event["sub"]?.int) else { return }
        feed.note(cursor: event["cursor"]?.utf8)
        feed.channel?.receive(event)
    }

    /// Any other event of a subscription.
    func handle(_ name: String, _ event: JSONNode, of sub: Int) {
        guard name != "subscription" else { return bySub[ID(sub)]?.stateChanged(event.json, of: sub) ?? () }
        guard let feed = current(sub) else { return }
        let item = event["item"]?.string ?? ""
        switch name {
        case "gap":
            feed.gap(event.json)
            feed.note(cursor: event["cursor"]?.utf8)
        case "snapshot-end": feed.table?.snapshotEnded(of: item)
        case "snapshot-clear":
            feed.table?.snapshotCleared(of: item)
            feed.channel?.expectRoster()
        case "presence":
            context.setArrivalTime(event["time"]?.unixTime)
            feed.channel?.presenceChanged(event.json)
            context.setArrivalTime(nil)
        default: break
        }
    }

    @inline(__always) private func current(_ sub: Int?) -> RelayedFeed? {
        sub.flatMap { bySub[ID($0)] }.flatMap { $0.state.current == sub ? $0 : nil }
    }
}
