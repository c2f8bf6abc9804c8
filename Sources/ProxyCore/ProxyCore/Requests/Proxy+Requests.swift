import ProxyProtocol
import UpstreamAPI

/// One request while it is being read.
struct Request {
    let name: String
    var arguments: OptionReader
    let responder: Responder
    let size: Int

    var client: Client { responder.client }
}

extension Proxy {
    private static let appOperations = [
        "hello", "ping", "status", "watch", "subscribe", "unsubscribe", "get", "metrics",
    ]
    private static let longestName = 200

    /// Handles one line of `size` bytes that was valid JSON.
    public func client(_ id: ClientID, requested line: JSON, size: Int) {
        guard let client = clients[id] else { return }
        var responder = Responder(client: client, id: nil)
        do throws(ProxyError) {
            guard let object = line.object else {
                throw ProxyError(.badRequest, "a request must be a JSON object such as {\"op\":\"status\"}")
            }
            var arguments = OptionReader(object)
            let requestID = try arguments.read("id", as: "a number or a string", \.requestID)
            responder = Responder(client: client, id: requestID)
            let name = try arguments.requiredString("op").trimmed.lowercased()
            var request = Request(name: name, arguments: arguments, responder: responder, size: size)
            environment.log(.debug, .actions, "\(client.label) asks for \(name.quoted)")
            try dispatch(&request)
        } catch {
            if error.code == .forbidden {
                environment.log(.warning, .actions, "\(client.label) was refused: \(error.message)")
            }
            responder.fail(error)
        }
        environment.settle()
        environment.delivery.relieve()
        client.updateInterest()
    }

    /// Answers a line that could not be read.
    public func client(_ id: ClientID, sentBadLine error: ProxyError, requestID: JSON? = nil) {
        guard let client = clients[id] else { return }
        Responder(client: client, id: requestID).fail(error)
        client.updateInterest()
    }

    private func dispatch(_ request: inout Request) throws(ProxyError) {
        switch request.name {
        case "hello":
            let name = try request.arguments.string("name")
            try request.arguments.finish()
            request.client.name = name.map {
                String(String.UnicodeScalarView($0.unicodeScalars.prefix(Self.longestName)))
            }
            request.responder.reply(["protocol": JSON(Product.protocolVersion), "version": .string(Product.version)])
        case "ping" where request.arguments.value("server") == nil:
            try request.arguments.finish()
            request.responder.reply()
        case "status":
            request.responder.reply(status(of: try chosenServers(&request), for: request.client))
        case "metrics":
            request.responder.reply(["text": .string(metricsText(of: try chosenServers(&request)))])
        case "watch": try watch(&request)
        case "subscribe": try subscribe(&request)
        case "get": try get(&request)
        case "unsubscribe":
            guard let number = try request.arguments.int("sub") else { throw request.arguments.missing("sub") }
            try request.arguments.finish()
            guard let subscription = request.client.subscriptions[number] else {
                throw ProxyError(.unknownSub, "this connection has no subscription \(number)")
            }
            subscription.end()
            request.responder.reply()
        case _ where Self.administrativeOperations.contains(request.name):
            try requireAdministrator(request)
            try administer(&request)
        default: try passUpstream(&request)
        }
    }

    // MARK: Servers

    func server(_ request: inout Request) throws(ProxyError) -> Server {
        let name = try request.arguments.requiredString("server")
        guard let server = servers.first(where: { $0.name == name }) else {
            let known = servers.filter { $0.access.isVisible(to: request.client) }.map(\.name)
            throw ProxyError(
                .unknownServer, "there is no server \(name.quoted); \(Suggestion.advice(for: name, among: known))")
        }
        guard server.access.isVisible(to: request.client) else { throw forbidden(request, on: server) }
        return server
    }

    /// The one server that the request names, or all that the app may see. Ends the reading of the request.
    func chosenServers(_ request: inout Request) throws(ProxyError) -> [Server] {
        let client = request.client
        let chosen =
            request.arguments.value("server") == nil
            ? servers.filter { $0.access.isVisible(to: client) } : [try server(&request)]
        try request.arguments.finish()
        return chosen
    }

    private func watch(_ request: inout Request) throws(ProxyError) {
        let chosen = try chosenServers(&request)
        let client = request.client
        if request.arguments.value("server") == nil { client.watch.isForAll = true }
        client.watch.servers = (client.watch.servers + chosen.map(\.name)).withoutRepeats
        watchers[client.id] = client
        request.responder.reply()
        for server in chosen {
            let head: JSONObject = ["event": "state", "server": .string(server.name)]
            client.notify((head + server.stateMembers(previous: server.previousState)).line)
        }
    }

    // MARK: Subscriptions

    private func subscribe(_ request: inout Request) throws(ProxyError) {
        let (wish, demand) = try demand(&request)
        let client = request.client
        let view = environment.views.acquire(
            wish.viewKey, above: client.lastSubNumber, ledger: environment.delivery.ledger)
        let subscription = Subscription(client: client, view: view, request: wish, demand: demand)
        request.responder.reply(["sub": JSON(view.number)])
        demand.open(for: subscription)
    }

    private func get(_ request: inout Request) throws(ProxyError) {
        let allowsStale = try request.arguments.bool("allowStale") ?? false
        let timeout = try request.arguments.positiveDuration("timeout") ?? .seconds(10)
        let (wish, demand) = try demand(&request)
        let lookup = Lookup(
            demand: demand, options: wish.options, allowsStale: allowsStale, timeout: timeout,
            responder: request.responder)
        demand.open(for: lookup)
    }

    private func demand(_ request: inout Request) throws(ProxyError) -> (SubscriptionRequest, Demand) {
        let server = try server(&request)
        let wish = try SubscriptionRequest(reading: &request.arguments, for: server, isLookup: request.name == "get")
        try request.arguments.finish()
        guard server.access.allows(.subscribe, on: wish.accessNames, to: request.client) else {
            throw forbidden(request, on: server)
        }
        guard request.name != "get" || wish.table?.mode != .raw else {
            throw ProxyError(.badRequest, "RAW has no current values to get; subscribe instead")
        }
        guard request.client.subscriptions.count + request.client.lookups.count < limits.subscriptionsPerConnection
        else {
            throw ProxyError(
                .limit,
                "this connection has \(limits.subscriptionsPerConnection) subscriptions, which is maxSubscriptionsPerConnection"
            )
        }
        try server.noteDemand()
        let demand = Demand(server: server, request: wish.feed, scope: wish.scope)
        server.feeds.place(demand)
        if let failure = demand.failure { throw failure }
        return (wish, demand)
    }

    func revokeWhatIsNoLongerAllowed(to client: Client) {
        for subscription in client.subscriptions.sortedValues {
            let server = subscription.demand.server
            guard !server.access.allows(.subscribe, on: subscription.request.accessNames, to: client) else { continue }
            subscription.demand.fail(
                ProxyError(.forbidden, "the rules of \(server.name.quoted) no longer allow this subscription"))
        }
        for server in servers {
            let held = (server.upstream as? any OperatingUpstream)?.lastingAccess(of: client.id) ?? []
            guard
                held.contains(where: {
                    if case .grant(let grant, let names) = $0 {
                        !server.access.allows(grant, on: names, to: client)
                    } else {
                        false
                    }
                })
            else { continue }
            client.close(
                because: "the rules of \(server.name.quoted) no longer allow what it had registered or entered")
        }
    }

    // MARK: Upstream operations

    private func passUpstream(_ request: inout Request) throws(ProxyError) {
        let offered = settings.upstreamOperations
        let kind = offered.first { $0.name.lowercased() == request.name }
        let name = kind?.name ?? request.name
        guard kind != nil || name == "ping" else {
            let known = (Self.appOperations + Self.administrativeOperations + offered.map(\.name)).withoutRepeats
            throw ProxyError(.unknownOp, "there is no op \(name.quoted); \(Suggestion.advice(for: name, among: known))")
        }
        let (id, client) = (OperationID(environment.nextNumber()), request.client)
        let isUnaddressed = request.arguments.value("server") == nil
        let operation = Operation(id: id, client: client.id, name: name, arguments: request.arguments)
        let owner =
            isUnaddressed ? servers.first { ($0.upstream as? any OperatingUpstream)?.owns(operation) == true } : nil
        if isUnaddressed, owner == nil, let error = kind?.errorWithoutOwner { throw error }
        let server = if let owner { owner } else { try server(&request) }
        guard let upstream = server.upstream as? any OperatingUpstream,
            type(of: upstream).operations.contains(where: { $0.name == name })
        else {
            throw ProxyError(
                .unsupported,
                "\(server.name.quoted) speaks \(server.settings.protocolName), which has no \(name.quoted)")
        }
        let prepared = try upstream.prepare(operation)
        switch prepared.access {
        case .anyGrant: break
        case .administrator: try requireAdministrator(request)
        case .grant(let grant, let names):
            guard server.access.allows(grant, on: names, to: client) else { throw forbidden(request, on: server) }
        }
        if prepared.wakesServer { try server.noteDemand() }
        try server.session.perform(operation, as: prepared, size: request.size, responder: request.responder)
    }

    private func requireAdministrator(_ request: Request) throws(ProxyError) {
        guard !request.client.isAdministrator else { return }
        throw ProxyError(
            .forbidden, "\(request.name.quoted) is for administrators: root, the daemon's user and adminGroup")
    }

    private func forbidden(_ request: Request, on server: Server) -> ProxyError {
        let user = request.client.peer.user
        return ProxyError(
            .forbidden,
            "no allow rule of \(server.name.quoted) grants this \(request.name.quoted) to uid \(user) or its groups")
    }
}
