import Codecs
import ProxyProtocol
import UpstreamAPI

/// Describes requests and packets for the debug log.
enum TrafficLog {
    static func describe(_ message: Message, hidingPayload: Bool = false) -> String {
        let payload = hidingPayload && !message.payload.isEmpty ? "[secret]" : message.text
        return String(decoding: message.header, as: UTF8.self) + " " + payload
    }

    /// Nil for an event, which is described once it is whole.
    static func describe(packet: [UInt8]) -> String? {
        guard !packet.starts(with: "42".utf8), !packet.starts(with: "45".utf8) else { return nil }
        // The `sid` of a handshake would let a reader of the log write to the session.
        guard let start = ["0", "40"].first(where: { packet.starts(with: $0.utf8) }) else {
            return String(decoding: packet, as: UTF8.self)
        }
        guard var terms = (try? JSONReader.parse(Array(packet.dropFirst(start.count))))?.object else { return start }
        if terms["sid"] != nil { terms["sid"] = "[secret]" }
        return start + JSON.object(terms).text
    }

    /// A path, a query, a header, a command's arguments and an answer's body may all hold secrets, and are left out.
    static func describe(_ request: LinkRequest) -> String {
        func line(_ method: String, _ url: String, _ body: [UInt8]) -> String {
            let origin = (try? WebAddress(parsing: url))?.origin ?? "[secret]"
            return "\(method) \(origin) \(String(decoding: body, as: UTF8.self))".trimmed
        }
        return switch request {
        case .http(let request): line("POST", request.url, request.body ?? [])
        case .webSocket(let request): line("WebSocket", request.url, [])
        case .command(let command): line("run", "tokenCommand", command.input)
        case .probe(let url): line("probe", url, [])
        }
    }
}

extension UpstreamContext {
    func logTraffic(_ direction: String, _ text: @autoclosure () -> String?) {
        if logsTraffic, let text = text() { log(.debug, .protocol, "\(direction) \(text)") }
    }

    func openAndLog(_ request: LinkRequest) -> LinkID {
        logTraffic(">", TrafficLog.describe(request))
        return open(request)
    }
}
