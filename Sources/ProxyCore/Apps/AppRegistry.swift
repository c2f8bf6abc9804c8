import CoreSupport
import Delivery
import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI

/// The connected apps: who may come, who administers, and who hears what of the servers.
public final class AppRegistry: ServerObserver {
    public let output: OutputScheduler
    public let views: ViewTable
    public private(set) var all: [ClientID: App] = [:]
    /// Hears of each app that has gone.
    public var onLeft: (ClientID) -> Void = { _ in }

    private let environment: Environment
    private let servers: ServerRegistry
    private let users: any UserDirectory
    private let eviction: Eviction
    private var watchers: [ClientID: App] = [:]
    private var connectionsByUser: [Principal: Int] = [:]
    /// Those with a token have a limit of their own, so that they cannot crowd out local ones.
    private var localConnections = 0
    private var administrators: (user: UInt32, group: UInt32?)

    /// `ownUser` is the daemon's, who administers it like root and `adminGroup`.
    public init(
        servers: ServerRegistry, platform: some ClientIO & UserDirectory, environment: Environment, ownUser: UInt32,
        adminGroup: String?
    ) {
        (self.servers, users, self.environment) = (servers, platform, environment)
        output = OutputScheduler(sockets: platform, environment: environment)
        views = ViewTable(ledger: environment.ledger)
        eviction = Eviction(environment: environment)
        administrators = (ownUser, nil)
        applyRules(adminGroup: adminGroup)
        servers.tell(self)
        output.onClose = { [unowned self] in closed($0, because: $1) }
        output.onRoom = { [unowned self] id in
            servers.clientHasRoom(id)
            for reader in all[id]?.readers.sortedValues ?? [] { reader.resume() }
        }
        output.restSharedWriters = views.rest
        output.onBuffersFull = { [unowned self] in
            BufferShedding.run(apps: all.values, hubs: servers.all.map(\.hub), ledger: environment.ledger)
        }
    }

    /// Call it once in each turn.
    public func keepWithinMemory() {
        if eviction.isDue { eviction.start(apps: all.values, hubs: servers.all.map(\.hub)) }
    }

    // MARK: Coming and going

    /// Why one more connection of that user would be one too many.
    public func refusal(of peer: Peer) -> ProxyError? {
        let limits = environment.limits
        let isFull = peer.user.uid != nil && localConnections >= limits.connections
        guard isFull || connectionsByUser[peer.user, default: 0] >= limits.connectionsPerUser else { return nil }
        return ProxyError(.limit, "there are too many connections (maxConnections, maxConnectionsPerUser); close some")
    }

    public func add(_ state: App.State, encoder: any EventEncoder, sink: (any ClientIO)? = nil) -> App {
        let app = App(state, encoder: encoder, output: output, views: views, sink: sink)
        app.isAdministrator = isAdministrator(state.peer)
        app.mayKnow = mayKnow
        all[app.id] = app
        if app.isWatching { watchers[app.id] = app }
        connectionsByUser[state.peer.user, default: 0] += 1
        if state.peer.user.uid != nil { localConnections += 1 }
        environment.log(.debug, .actions, "\(app.label) connected")
        return app
    }

    private lazy var mayKnow = { [servers] (names: [String], server: String, identity: Identity) in
        servers[server]?.access.mayKnow(.these(names), identity) ?? false
    }

    private func closed(_ id: ClientID, because reason: String?) {
        guard let app = all[id] else { return }
        let fate = reason.map { "was disconnected: \($0)" } ?? "left"
        environment.log(reason == nil ? .debug : .warning, .actions, "\(app.label) \(fate)")
        environment.later { [self] in
            output.removeQueue(for: id)
            (all[id], watchers[id]) = (nil, nil)
            let user = app.state.peer.user
            connectionsByUser[user] = connectionsByUser[user].flatMap { $0 > 1 ? $0 - 1 : nil }
            if user.uid != nil { localConnections -= 1 }
            app.endAllRequests()
            servers.clientLeft(id)
            onLeft(id)
        }
    }

    // MARK: Rules

    /// Call it when the rules may have changed. What an app may no longer ask for, it loses.
    public func applyRules(adminGroup: String?) {
        administrators.group = adminGroup.flatMap(users.groupID)
        if let adminGroup, administrators.group == nil {
            environment.log(.warning, .actions, "there is no group \(adminGroup.quoted), so adminGroup adds nobody")
        }
        revokeWhatIsNoLongerAllowed()
    }

    public func revokeWhatIsNoLongerAllowed() {
        for app in all.sortedValues {
            app.isAdministrator = isAdministrator(app.state.peer)
            let subscriptions = app.subscriptions.sortedValues.map { ($0.demand, $0.request) }
            for (demand, request) in subscriptions + app.gets.sortedValues.map({ ($0.demand, $0.request) }) {
                guard let server = servers[demand.hub.name], !server.access.allows(request.access, to: app.identity)
                else { continue }
                demand.fail(
                    ProxyError(.forbidden, "the rules of \(server.name.quoted) no longer allow this subscription"))
            }
            // No protocol has an event that takes back a function, a member or a watch, so the connection ends.
            for server in servers.all {
                guard
                    !server.requests.lastingAccess(of: app.id).allSatisfy({ server.access.allows($0, to: app.identity) }
                    )
                else { continue }
                app.queue.close(
                    because: "the rules of \(server.name.quoted) no longer allow what it had registered or entered")
            }
        }
    }

    /// For a change of these servers that loses what apps have registered or entered there.
    public func dismissHolders(at names: [String]) {
        for server in names.compactMap({ servers[$0] }) {
            for app in all.sortedValues where !server.requests.lastingAccess(of: app.id).isEmpty {
                app.queue.close(because: "\(server.name.quoted) has lost what it had registered or entered")
            }
        }
    }

    public func identity(of peer: Peer) -> Identity { Identity(peer: peer, isAdministrator: isAdministrator(peer)) }

    private func isAdministrator(_ peer: Peer) -> Bool {
        [0, administrators.user].contains(peer.user.uid) || administrators.group.map(peer.groups.contains) == true
    }

    // MARK: What servers say

    /// Tells the app the servers' states, now and at each change. `all` includes those that a reload adds.
    public func watch(_ chosen: [Server], all isForAll: Bool, for app: App) {
        if isForAll { app.state.watchesAllServers = true }
        app.state.watchedServers = (app.state.watchedServers + chosen.map(\.name)).withoutRepeats
        watchers[app.id] = app
        for one in chosen { server(one, tells: app.id, "state", one.describe(one.status, after: one.previousState)) }
    }

    public func server(_ server: Server, announces event: String, _ members: JSONObject, about names: AccessNames) {
        for app in watchers.sortedValues where server.access.mayKnow(names, app.identity) {
            guard app.state.watchesAllServers || app.state.watchedServers.contains(server.name) else { continue }
            // Properties tell of the account at the vendor.
            guard event != "property" || app.state.peer.user.uid != nil else { continue }
            self.server(server, tells: app.id, event, members)
        }
    }

    public func server(_ server: Server, tells client: ClientID, _ event: String, _ members: JSONObject) {
        all[client]?.notify(
            (["event": .string(event), "server": .string(server.name)] as JSONObject).followed(by: members))
    }

    public func account(of client: ClientID) -> Account? { all[client]?.account }

    public func hasRoom(_ client: ClientID) -> Bool {
        guard let queue = all[client]?.queue, !queue.hasSpareRoom else { return true }
        queue.awaitsRoom = true
        return false
    }
}
