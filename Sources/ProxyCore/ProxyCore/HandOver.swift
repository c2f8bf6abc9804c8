import Apps
import CoreSupport
import JSONLines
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
    }

    let environment: Environment
    let servers: ServerRegistry
    let apps: AppRegistry
    let socket: SocketConnections

    func save() -> StateFile {
        let bytes = SavedBytes()
        for get in apps.all.sortedValues.flatMap(\.gets.sortedValues) {
            get.demand.fail(ProxyError(.notConnected, "the daemon is restarting; ask again"))
        }
        for server in servers.all { server.hub.pool.prepareHandOver() }
        environment.settle()
        let sessions = servers.all.map { $0.handOver(into: bytes) }
        for app in apps.all.sortedValues { app.sendAllThatIsOwed() }
        let connections = socket.save(into: bytes)
        let saved = zip(sessions, servers.all).map { State.SavedServer(session: $0, feeds: $1.hub.state) }
        return StateFile(
            state: State(environment: environment.state, servers: saved, connections: connections), raw: bytes)
    }

    /// `clients` are the apps whose sockets came through.
    func restore(_ file: StateFile, clients: Set<ClientID>) throws(UnreadableState) {
        try environment.restore(file.state.environment)
        var kept: [(server: Server, saved: Server.State)] = []
        for saved in file.state.servers {
            guard let server = servers[saved.session.name], server.settings.protocolName == saved.session.protocolName,
                !kept.contains(where: { $0.server === server })
            else { continue }
            try server.hub.restore(saved.feeds)
            kept.append((server, saved.session))
        }
        var placeSteps: [() -> Void] = []
        for saved in file.state.connections
        where clients.contains(saved.app.state.id) && apps.all[saved.app.state.id] == nil {
            placeSteps += try socket.restore(saved, from: file.raw).restore(saved.app, from: file.raw) { name in
                kept.first { $0.server.name == name }.map { .success($0.server.hub) }
                    ?? .failure(Server.removal(of: name))
            }
        }
        // Only from here on do apps hear anything, and only what differs from what they last heard.
        for (server, saved) in kept { try server.takeOver(saved, from: file.raw) { apps.all[$0] != nil } }
        for place in placeSteps { place() }
        environment.settle()
        for subscription in apps.all.sortedValues.flatMap(\.subscriptions.sortedValues) { subscription.open() }
        for server in servers.all { server.hub.releaseUnusedFeeds() }
        apps.revokeWhatIsNoLongerAllowed()
        environment.settle()
    }
}
