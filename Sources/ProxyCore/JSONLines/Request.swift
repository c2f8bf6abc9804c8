import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI

/// One request while it is being read.
struct Request {
    let name: String
    var arguments: OptionReader
    let responder: Responder
    /// Of its line.
    let size: Int

    var app: App { responder.app }
    var namesServer: Bool { mutating get { arguments.value("server") != nil } }

    mutating func server(among servers: ServerRegistry) throws(ProxyError) -> Server {
        let name = try arguments.requiredString("server")
        guard let server = servers[name] else {
            let advice = Suggestion.advice(for: name, among: visible(among: servers).map(\.name))
            throw ProxyError(.unknownServer, "there is no server \(name.quoted); \(advice)")
        }
        try require(.anyGrant, on: server)
        return server
    }

    /// The one server that the request names, or all that the app may see. Ends the reading of the request.
    mutating func chosenServers(among servers: ServerRegistry) throws(ProxyError) -> [Server] {
        let chosen = namesServer ? [try server(among: servers)] : visible(among: servers)
        try arguments.finish()
        return chosen
    }

    func require(_ need: AccessNeed, on server: Server) throws(ProxyError) {
        guard !server.access.allows(need, to: app.identity) else { return }
        guard need != .administrator else { throw administratorsOnly }
        let who = app.state.peer.grantee
        throw ProxyError(.forbidden, "no allow rule of \(server.name.quoted) grants this \(name.quoted) to \(who)")
    }

    var administratorsOnly: ProxyError {
        ProxyError(.forbidden, "\(name.quoted) is for administrators: root, the daemon's user and adminGroup")
    }

    private func visible(among servers: ServerRegistry) -> [Server] {
        servers.all.filter { $0.access.allows(.anyGrant, to: app.identity) }
    }
}

extension JSON {
    /// The value, if it can be a request's `id`.
    public var requestID: JSON? { if case .number = self { self } else { string.map(JSON.string) } }
}
