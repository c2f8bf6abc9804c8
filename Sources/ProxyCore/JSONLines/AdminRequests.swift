import Apps
import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The requests that only administrators may make.
struct AdminRequests {
    let report: StatusReport
    unowned let control: any SettingsControl
    private var log: Logger { report.environment.log }

    /// The handler of a request that connects or disconnects a server.
    func steering(_ action: @escaping (Server) -> Void) -> (inout Request) throws(ProxyError) -> Void {
        { request throws(ProxyError) in
            let server = try request.server(among: report.servers)
            try request.arguments.finish()
            log(.info, .actions, server: server.name, "\(request.app.label) asked to \(request.name)")
            request.responder.reply()
            guard control.fleetControl?.passToLeader(request.name, of: server) != true else { return }
            server.forgetLoginPause()
            action(server)
        }
    }

    func reload(_ request: inout Request) throws(ProxyError) {
        let onlyChecks = try request.arguments.bool("check") ?? false
        let credentials = try request.arguments.read("credentials", as: "an object of names and texts", \.object)
        try request.arguments.finish()
        if !onlyChecks {
            credentials.map(control.renew)
            try control.reload()
        }
        let settings = try onlyChecks ? control.checkSettings(credentials: credentials) : control.settings
        let lists = [("warnings", settings.warnings), ("notApplied", onlyChecks ? [] : settings.notApplied)]
        request.responder.reply(JSONObject(lists.filter { !$0.1.isEmpty }.map { ($0.0, JSON($0.1)) }))
    }

    func listClients(_ request: inout Request) throws(ProxyError) {
        try request.arguments.finish()
        request.responder.reply(report.clients)
    }

    func listSubscriptions(_ request: inout Request) throws(ProxyError) {
        let limit = try request.arguments.int("limit") ?? 1000
        let chosen = try request.chosenServers(among: report.servers)
        request.responder.reply(report.subscriptions(of: chosen, limit: limit))
    }

    func kick(_ request: inout Request) throws(ProxyError) {
        guard let number = try request.arguments.int("client") else { throw request.arguments.missing("client") }
        try request.arguments.finish()
        guard let queue = report.apps.all[ClientID(number)]?.queue else {
            throw ProxyError(.badRequest, "there is no client \(number); \"clients\" lists them")
        }
        request.responder.reply()
        queue.write(makingBackfill: false)
        queue.close(because: "\(request.app.label) kicked it")
    }

    func setLogLevel(_ request: inout Request) throws(ProxyError) {
        let level: LogLevel? = try request.arguments.choice("level")
        let category: LogCategory? = try request.arguments.choice("category")
        try request.arguments.finish()
        if let level, let category {
            log.levels[category] = level
        } else if let level {
            log.setAll(to: level)
        }
        let levels = LogCategory.allCases.map { ($0.rawValue, JSON(log.levels[$0]?.rawValue)) }
        request.responder.reply(["levels": .object(JSONObject(levels))])
    }

    func describeFleet(_ request: inout Request) throws(ProxyError) {
        try request.arguments.finish()
        request.responder.reply(try fleet().report)
    }

    func moveLeader(_ request: inout Request) throws(ProxyError) {
        let (server, member) = (
            try request.server(among: report.servers), try request.arguments.requiredString("member")
        )
        try request.arguments.finish()
        let (fleet, answer) = (try fleet(), request.responder.awaitAnswers())
        log(.info, .actions, server: server.name, "\(request.app.label) asked to move it to \(member.quoted)")
        do {
            try fleet.move(server, to: member, answer: answer)
        } catch {
            answer(.last([:], error: error))
        }
    }

    private func fleet() throws(ProxyError) -> any FleetControl {
        guard let fleet = control.fleetControl else {
            throw ProxyError(.unsupported, "the configuration has no [fleet] table")
        }
        return fleet
    }

    func probe(_ request: inout Request) throws(ProxyError) {
        let server = try request.server(among: report.servers)
        try request.arguments.finish()
        server.requests.probe { [answer = request.responder.awaitAnswers()] url, failure in
            let isSecure = url?.hasPrefix("https:") == true || url?.hasPrefix("wss:") == true
            let cause: JSON? = failure.map { ["cause": .string($0.cause.rawValue), "message": .string($0.message)] }
            answer(.last(["address": JSON(url), "secure": .bool(isSecure), "failure": cause ?? .null], error: nil))
        }
    }
}
