import Codecs
import UpstreamAPI

enum Transport: String, Codable, CaseIterable {
    // In order of preference.
    case webSocketStreaming = "WS-STREAMING"
    case httpStreaming = "HTTP-STREAMING"
    case webSocketPolling = "WS-POLLING"
    case httpPolling = "HTTP-POLLING"

    var usesWebSocket: Bool { self == .webSocketStreaming || self == .webSocketPolling }
    var isPolling: Bool { self == .webSocketPolling || self == .httpPolling }

    /// When everything that `forced` allows is ruled out, the operator's choice still stands.
    static func best(forced: ForcedTransport?, but ruledOut: [Transport] = []) -> Transport {
        let allowed = allCases.filter { forced?.allows($0) ?? true }
        return allowed.first { !ruledOut.contains($0) } ?? allowed[0]
    }

    /// What the transport takes of the session limit; polling takes nothing.
    func slot(at address: WebAddress) -> SlotClaim? {
        isPolling ? nil : SlotClaim(host: address.hostAndPort, isHTTPStream: self == .httpStreaming, canPoll: true)
    }
}

enum ForcedTransport: String, Codable, CaseIterable {
    case webSocket = "WS"
    case http = "HTTP"
    case webSocketStreaming = "WS-STREAMING"
    case httpStreaming = "HTTP-STREAMING"
    case webSocketPolling = "WS-POLLING"
    case httpPolling = "HTTP-POLLING"

    func allows(_ transport: Transport) -> Bool {
        switch self {
        case .webSocket: transport.usesWebSocket
        case .http: !transport.usesWebSocket
        default: rawValue == transport.rawValue
        }
    }
}
