import Codecs
import FrontDoor
import ProxyCore
import UpstreamAPI

/// A member's HTTP port, as the others' links meet it.
final class Door: Host {
    let machine: Machine
    /// With TLS, a restart cannot keep the connections.
    private let isSecure: Bool

    init(of machine: Machine, isSecure: Bool) { (self.machine, self.isSecure) = (machine, isSecure) }

    var host: String { machine.host }
    var asleepUntil: Int { machine.asleepUntil }

    func reach(_ connection: Connection) {
        guard !machine.isOff else { return connection.silence(bothWays: true) }
        guard let daemon = machine.wakeDaemon() else {
            return connection.refuse(LinkFailure(.connect, "the connection was refused"))
        }
        switch daemon.answer(request(on: connection)) {
        case .reply(let response) where connection.isWebSocket:
            let head = HTTPResponseHead(status: response.status, headers: response.headers)
            connection.refuse(LinkFailure(.upgradeRefused, "HTTP \(response.status)", response: head))
        case .reply(let response):
            connection.open(status: response.status, headers: response.headers)
            if !response.body.isEmpty { connection.send(response.body, as: .binary) }
            connection.end()
        case .takeOver(let begin):
            let socket = DoorSocket(id: machine.site.nextClientID(), connection: connection, machine: machine)
            machine.accept(socket)
            begin(socket.id)
        }
    }

    private func request(on connection: Connection) -> WebRequest {
        let sent = connection.request
        var request = WebRequest(
            method: sent.body == nil ? "GET" : "POST", path: "/" + sent.path.joined(separator: "/"))
        request.query = sent.query.sorted { $0.key < $1.key }
        request.headers = [HTTPHeader("Host", String(sent.url.split(separator: "/")[1]))] + sent.headers
        (request.localHost, request.isSecure) = (host, isSecure)
        guard connection.isWebSocket else { return request }
        request.headers += [
            HTTPHeader("Upgrade", "websocket"), HTTPHeader("Connection", "Upgrade"),
            HTTPHeader("Sec-WebSocket-Version", "13"),
            HTTPHeader("Sec-WebSocket-Key", Base64.encode(Array(repeating: 7, count: 16))),
        ]
        return request
    }
}
