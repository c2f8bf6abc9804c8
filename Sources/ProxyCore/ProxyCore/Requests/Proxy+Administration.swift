import ProxyProtocol
import UpstreamAPI

extension Proxy {
    static let administrativeOperations = [
        "connect", "disconnect", "reconnect", "reload", "clients", "subscriptions", "kick", "log-level", "probe",
    ]
    private static let probeTimeout = Duration.seconds(10)

    func administer(_ request: inout Request) throws(ProxyError) {
        let responder = request.responder
        switch request.name {
        case "connect", "disconnect", "reconnect":
            let server = try server(&request)
            try request.arguments.finish()
            environment.log(.info, .actions, server: server.name, "\(request.client.label) asked to \(request.name)")
            responder.reply()
            if server.session.isAtRest { server.callNetwork { $0.loginsPausedUntil = nil } }
            if request.name == "connect" {
                server.connect()
            } else if request.name == "disconnect" {
                server.disconnect()
            } else {
                server.reconnect()
            }
        case "reload":
            let onlyChecks = try request.arguments.bool("check") ?? false
            try request.arguments.finish()
            if !onlyChecks { try reload() }
            let warnings = try (onlyChecks ? environment.platform.checkSettings() : settings).warnings
            responder.reply(warnings.isEmpty ? [:] : ["warnings": JSON(warnings)])
        case "clients":
            try request.arguments.finish()
            responder.reply(["clients": .array(clients.sortedValues.map { .object(describe($0)) })])
        case "subscriptions":
            let limit = try request.arguments.int("limit") ?? 1000
            responder.reply(describeSubscriptions(of: try chosenServers(&request), limit: limit))
        case "kick":
            guard let number = try request.arguments.int("client") else { throw request.arguments.missing("client") }
            try request.arguments.finish()
            guard let client = clients[ClientID(number)] else {
                throw ProxyError(.badRequest, "there is no client \(number); \"clients\" lists them")
            }
            responder.reply()
            client.write(makingBackfill: false)
            client.close(because: "\(request.client.label) kicked it")
        case "log-level": try setLogLevel(&request)
        default:
            let server = try server(&request)
            try request.arguments.finish()
            probe(server, responder: responder)
        }
    }

    private func setLogLevel(_ request: inout Request) throws(ProxyError) {
        let level: LogLevel? = try request.arguments.choice("level")
        let category: LogCategory? = try request.arguments.choice("category")
        try request.arguments.finish()
        if let level, let category {
            environment.log.levels[category] = level
        } else if let level {
            environment.log.setAll(to: level)
        }
        let levels = LogCategory.allCases.map { ($0.rawValue, JSON(environment.log.levels[$0]?.rawValue)) }
        request.responder.reply(["levels": .object(JSONObject(levels))])
    }

    private func probe(_ server: Server, responder: Responder) {
        guard let url = server.network?.probeURL else {
            return responder.reply(["address": .null, "secure": false, "failure": .null])
        }
        let link = LinkID(environment.nextNumber())
        var timer: Timer?
        let finish = { [self] (failure: LinkFailure?) in
            timer?.cancel()
            links.remove(link)
            responder.client.openOperations -= 1
            responder.reply([
                "address": .string(url), "secure": .bool(url.hasPrefix("https:") || url.hasPrefix("wss:")),
                "failure": failure.map { ["cause": .string($0.cause.rawValue), "message": .string($0.message)] }
                    ?? .null,
            ])
        }
        timer = environment.after(Self.probeTimeout) { [self] in
            environment.platform.close(link)
            finish(LinkFailure(.connect, "no answer within \(Self.probeTimeout.components.seconds) seconds"))
        }
        responder.client.openOperations += 1
        links.add(link, owner: .probe(finish))
        environment.platform.open(link, .probe(url: url), network: server.settings.network)
    }
}
