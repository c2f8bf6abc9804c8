enum Transport: String, Codable, CaseIterable {
    // In order of preference.
    case webSocketStreaming = "WS-STREAMING"
    case httpStreaming = "HTTP-STREAMING"
    case webSocketPolling = "WS-POLLING"
    case httpPolling = "HTTP-POLLING"

    var usesWebSocket: Bool { self == .webSocketStreaming || self == .webSocketPolling }
    var isPolling: Bool { self == .webSocketPolling || self == .httpPolling }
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

/// Remembers which transports have proved useless on this network, and picks the best of the rest.
struct StreamSense: Codable, Equatable {
    private var webSocketFails = false
    private var httpStreamIsHeldBack = false
    private var streamingIsTooFast = false

    /// When everything that `forced` allows is ruled out, the operator's choice still stands.
    func best(forced: ForcedTransport?) -> Transport {
        let allowed = Transport.allCases.filter { forced?.allows($0) ?? true }
        return allowed.first { !isRuledOut($0) } ?? allowed[0]
    }

    mutating func failed(_ transport: Transport) {
        if transport.usesWebSocket { webSocketFails = true }
        if transport == .httpStreaming { httpStreamIsHeldBack = true }
    }

    mutating func fellBehind() { streamingIsTooFast = true }

    private func isRuledOut(_ transport: Transport) -> Bool {
        (transport.usesWebSocket && webSocketFails) || (transport == .httpStreaming && httpStreamIsHeldBack)
            || (!transport.isPolling && streamingIsTooFast)
    }
}
