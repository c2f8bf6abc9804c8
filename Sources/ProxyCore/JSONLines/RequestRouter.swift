import Apps
import CoreSupport
import DurableSends
import Journal
import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI

/// The daemon's configuration, as requests can see and reload it.
public protocol SettingsControl: AnyObject {
    var settings: ProxySettings { get }
    /// Why the settings in use are not the file's, if they are not.
    var settingsRefusal: ProxyError? { get }
    func reload() throws(ProxyError)
    /// The files of the credentials folder as they are now, which the daemon may not read by itself.
    func renew(credentials: JSONObject)
    /// Reads the file, and changes nothing.
    func checkSettings(credentials: JSONObject?) throws(ProxyError) -> ProxySettings
    /// Nil without `[fleet]`.
    var fleetControl: (any FleetControl)? { get }
}

/// The fleet, as requests can see and steer it.
public protocol FleetControl: AnyObject {
    var report: JSONObject { get }
    func metrics(of servers: [Server]) -> [MetricFamily]
    /// `answer` comes exactly once, unless this throws.
    func move(_ server: Server, to member: String, answer: @escaping (OperationAnswer) -> Void) throws(ProxyError)
    /// Passes a `connect` or `reconnect` on to the server's leader. False if it is this member's own business.
    func passToLeader(_ op: String, of server: Server) -> Bool
}

/// Gives each request to its handler: one of the core's own, or a server's upstream.
final class RequestRouter {
    private typealias Handler = (inout Request) throws(ProxyError) -> Void

    private struct Route {
        /// In lower case.
        let name: String
        let isForAdministrators: Bool
        let handle: Handler
    }

    private static let longestName = 200
    /// Beyond its line.
    private static let sizeOfOperation = 900

    private let servers: ServerRegistry
    private let apps: AppRegistry
    private let report: StatusReport
    private let journal: Journal
    private let environment: Environment
    private let durable: DurableSendRequests
    private unowned let control: any SettingsControl
    private var routes: [String: Route] = [:]
    /// As they are suggested to an app that has used another.
    private var names: [String] = []

    init(report: StatusReport, journal: Journal, sends: DurableSends, control: any SettingsControl) {
        (servers, apps, environment) = (report.servers, report.apps, report.environment)
        (self.report, self.journal, self.control) = (report, journal, control)
        durable = DurableSendRequests(sends: sends, journal: journal, servers: servers, environment: environment)
        let streams = StreamRequests(journal: journal, environment: environment)
        let (feeds, admin) = (
            FeedRequests(servers: servers, journal: journal, environment: environment),
            AdminRequests(report: report, control: control)
        )
        let own: [(name: String, isForAdministrators: Bool, handle: Handler)] = [
            ("hello", false, { [unowned self] request throws(ProxyError) in try hello(&request) }),
            ("ping", false, { [unowned self] request throws(ProxyError) in try ping(&request) }),
            ("status", false, { [unowned self] request throws(ProxyError) in try status(&request) }),
            ("watch", false, { [unowned self] request throws(ProxyError) in try watch(&request) }),
            (
                "subscribe", false,
                { request throws(ProxyError) in
                    try request.arguments.value("stream") == nil
                        ? feeds.subscribe(&request) : streams.subscribe(&request)
                }
            ),
            ("unsubscribe", false, feeds.unsubscribe),
            ("get", false, feeds.get),
            ("send-status", false, durable.status),
            ("metrics", false, { [unowned self] request throws(ProxyError) in try metrics(&request) }),
            ("ack", false, streams.acknowledge),
            ("streams", false, streams.listStreams),
            ("consumers", false, streams.listConsumers),
            ("consumer-reset", false, streams.resetConsumer),
            ("consumer-remove", false, streams.removeConsumer),
            ("purge", true, streams.purge),
            ("connect", true, admin.steering { $0.connect() }),
            ("disconnect", true, admin.steering { $0.disconnect() }),
            ("reconnect", true, admin.steering { $0.reconnect() }),
            ("reload", true, admin.reload),
            ("clients", true, admin.listClients),
            ("subscriptions", true, admin.listSubscriptions),
            ("kick", true, admin.kick),
            ("log-level", true, admin.setLogLevel),
            ("probe", true, admin.probe),
            ("fleet", true, admin.describeFleet),
            ("fleet-move", true, admin.moveLeader),
        ]
        for route in own { add(route.name, isForAdministrators: route.isForAdministrators, route.handle) }
        for kind in control.settings.upstreamOperations {
            add(kind.name) { [unowned self] request throws(ProxyError) in try pass(&request, as: kind) }
        }
    }

    /// The first route of a name counts.
    private func add(_ name: String, isForAdministrators: Bool = false, _ handle: @escaping Handler) {
        let route = Route(name: name.lowercased(), isForAdministrators: isForAdministrators, handle: handle)
        guard routes[route.name] == nil else { return }
        routes[route.name] = route
        names.append(name)
    }

    /// Handles one line of `size` bytes that was valid JSON.
    func handle(_ line: JSON, size: Int, from app: App) {
        var responder = Responder(app: app, id: nil)
        do throws(ProxyError) {
            guard let object = line.object else {
                throw ProxyError(.badRequest, "a request must be a JSON object such as {\"op\":\"status\"}")
            }
            var arguments = OptionReader(object)
            responder = Responder(app: app, id: try arguments.read("id", as: "a number or a string", \.requestID))
            let typed = try arguments.requiredString("op")
            let route = routes[typed] ?? routes[typed.trimmed.lowercased()]
            let name = route?.name ?? typed.trimmed.lowercased()
            environment.log(.debug, .actions, "\(app.label) asks for \(name.quoted)")
            guard let route else {
                let advice = Suggestion.advice(for: name, among: names)
                throw ProxyError(.unknownOp, "there is no op \(name.quoted); \(advice)")
            }
            var request = Request(name: name, arguments: consume arguments, responder: responder, size: size)
            guard app.isAdministrator || !route.isForAdministrators else { throw request.administratorsOnly }
            try route.handle(&request)
        } catch {
            if error.code == .forbidden {
                environment.log(.warning, .actions, "\(app.label) was refused: \(error.message)")
            }
            responder.fail(error)
        }
    }

    private func hello(_ request: inout Request) throws(ProxyError) {
        let (name, token) = (try request.arguments.string("name"), try request.arguments.string("token"))
        try request.arguments.finish()
        let user = request.app.state.peer.user
        guard token == nil || user.uid == nil else { throw request.arguments.error("token", "is only for /v1/socket") }
        if let token, try control.settings.tokens.pass(forTokenOrTicket: token, at: environment.wallTime).user != user {
            throw request.arguments.error("token", "cannot change who this connection is: \(user)")
        }
        request.app.state.name = name.map {
            String(String.UnicodeScalarView($0.unicodeScalars.prefix(Self.longestName)))
        }
        request.responder.reply(["protocol": JSON(Product.protocolVersion), "version": .string(Product.version)])
    }

    private func ping(_ request: inout Request) throws(ProxyError) {
        guard !request.namesServer else { return try pass(&request, as: OperationKind(request.name)) }
        try request.arguments.finish()
        request.responder.reply()
    }

    private func status(_ request: inout Request) throws(ProxyError) {
        let chosen = try request.chosenServers(among: servers)
        request.responder.reply(
            report.status(
                of: chosen, for: request.app, refusal: control.settingsRefusal, settings: control.settings)
                + ["journal": JournalReport(of: journal, for: request.app).health])
    }

    private func metrics(_ request: inout Request) throws(ProxyError) {
        let chosen = try request.chosenServers(among: servers)
        let streams = request.namesServer ? [] : JournalReport(of: journal, for: request.app).metrics
        let others = streams + (control.fleetControl?.metrics(of: chosen) ?? [])
        request.responder.reply(["text": .string(Metrics(of: chosen, in: report, adding: others).text)])
    }

    private func watch(_ request: inout Request) throws(ProxyError) {
        let chosen = try request.chosenServers(among: servers)
        request.responder.reply()
        apps.watch(chosen, all: !request.namesServer, for: request.app)
    }

    private func pass(_ request: inout Request, as kind: OperationKind) throws(ProxyError) {
        if request.arguments.isGiven("durable"), try request.arguments.bool("durable") == true {
            return try durable.send(&request)
        }
        let namesServer = request.namesServer
        let id = OperationID(environment.nextNumber())
        let operation = Operation(id: id, client: request.app.id, name: kind.name, arguments: request.arguments)
        let owner = namesServer ? nil : servers.all.first { $0.requests.owns(operation) }
        if !namesServer, owner == nil, let error = kind.errorWithoutOwner { throw error }
        let server = if let owner { owner } else { try request.server(among: servers) }
        let prepared = try server.requests.prepare(operation)
        // An app may finish with what it owns, such as a call that it was given, whatever the rules are by now.
        if prepared.access != .anyGrant { try request.require(prepared.access, on: server) }
        let charge = Charge(Self.sizeOfOperation + request.size + prepared.parsedSize, to: request.app.account)
        if prepared.effect != .releases, let refusal = request.app.account.refusal { throw refusal }
        if prepared.effect == .takesPlace {
            try server.hub.places.checkRoom(under: server.quota(of: request.app.identity, for: prepared.access))
        }
        server.requests.run(
            prepared, for: operation, as: request.app.identity, size: request.size,
            answer: request.responder.awaitAnswers(charge: charge))
    }
}
