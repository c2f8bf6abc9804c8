import Apps
import CoreSupport
import Delivery
import Fleet
import FrontDoor
import JSONLines
import Journal
import ProxyProtocol
import Sessions
import Sharing
import UpstreamAPI

/// The order in which the parts save themselves for the next process, and in which they are put together again there.
struct HandOver {
    /// It holds secrets, so it lives only in memory. A field that is added to any part of it must be optional: then
    /// this release's state opens in the next, and the other way round.
    struct State: Codable {
        struct SavedServer: Codable {
            var session: Server.State
            var feeds: FeedHub.State
        }

        var environment: Environment.State
        var servers: [SavedServer]
        var connections: [SocketConnections.Saved]
        var journal: Journal.State?
        var door: FrontDoor.State?
        var fleet: Fleet.State?
        /// What several parts refer to.
        var shared: Range<Int>

        var clients: [ClientID] { (connections + (door?.connections ?? [])).map(\.app.state.id) }
    }

    let environment: Environment
    let servers: ServerRegistry
    let apps: AppRegistry
    let journal: Journal
    let socket: SocketConnections
    let door: FrontDoor
    let fleet: Fleet

    func save(to writer: StateWriter) -> State {
        environment.finishAllWork()
        for app in apps.all.sortedValues { app.failWaitingGets() }
        journal.openRequests.failAll()
        for server in servers.all { server.hub.pool.prepareHandOver() }
        environment.settle()
        let membership = fleet.save(to: writer)
        environment.settle()
        let sessions = servers.all.map { $0.handOver(to: writer) }
        environment.beginTurn()
        // Snapshots that are made now take memory of their own for each app.
        let allowance = environment.ledger.bufferLimit / 8 / max(apps.all.values.count(where: \.queue.hasBackfills), 1)
        for app in apps.all.sortedValues { app.sendAllThatIsOwed(allowance: allowance) }
        journal.sendAllThatIsOwed()
        let chunks = SavedChunks()
        let streams = journal.save(to: writer, chunks: chunks)
        let connections = socket.save(to: writer, chunks: chunks)
        let webClients = door.save(to: writer, chunks: chunks)
        let saved = zip(sessions, servers.all).map { State.SavedServer(session: $0, feeds: $1.hub.save(to: writer)) }
        let shared = writer.section {
            writer.put(all: writer.rows.all, each: writer.put)
            chunks.save(to: writer)
        }
        return State(
            environment: environment.state, servers: saved, connections: connections, journal: streams,
            door: webClients, fleet: membership, shared: shared)
    }

    /// `clients` are the apps whose sockets came through.
    func restore(_ state: State, from reader: StateReader, clients: Set<ClientID>) throws(UnreadableState) {
        try environment.restore(state.environment)
        try reader.open(state.shared)
        reader.rows.all = try reader.list { () throws(UnreadableState) in try reader.row() }
        let chunks = try SavedChunks(from: reader, ledger: environment.ledger)
        var kept: [(server: Server, saved: Server.State)] = []
        for saved in state.servers {
            guard let server = servers[saved.session.name], server.settings.protocolName == saved.session.protocolName,
                !kept.contains(where: { $0.server === server })
            else { continue }
            try server.hub.restore(saved.feeds, from: reader)
            kept.append((server, saved.session))
        }
        func hub(named name: String) -> Result<FeedHub, ProxyError> {
            kept.first { $0.server.name == name }.map { .success($0.server.hub) } ?? .failure(Server.removal(of: name))
        }
        var placeSteps: [() -> Void] = []
        func isWanted(_ id: ClientID) -> Bool { clients.contains(id) && apps.all[id] == nil }
        for saved in state.connections where isWanted(saved.app.state.id) {
            placeSteps += try socket.restore(saved, from: reader).restore(
                saved.app, from: reader, chunks: chunks, hub: hub)
        }
        if let webClients = state.door {
            for (app, saved) in try door.restore(webClients, from: reader, wanted: isWanted) {
                placeSteps += try app.restore(saved, from: reader, chunks: chunks, hub: hub)
            }
        }
        if let saved = state.journal {
            placeSteps += try journal.restore(saved, from: reader, chunks: chunks, hub: hub)
        }
        if let saved = state.fleet { try fleet.restore(saved, from: reader) }
        // Only from here on do apps hear anything, and only what differs from what they last heard.
        for (server, saved) in kept { try server.takeOver(saved, from: reader) { apps.all[$0] != nil } }
        for place in placeSteps { place() }
        environment.settle()
        environment.finishAllWork()
        for subscription in apps.all.sortedValues.flatMap(\.subscriptions.sortedValues) { subscription.open() }
        journal.reopen()
        for server in servers.all { server.hub.releaseUnusedFeeds() }
        door.dismissWhoMayNotStay()
        apps.revokeWhatIsNoLongerAllowed()
        environment.settle()
    }
}
