import ProxyProtocol
import RTProxyClient

/// The lines that `--reconnect` adds to the daemon's, in the protocol's own form.
enum Notice {
    static let away = ProxyError(.notConnected, "rtproxyd is away, and rtctl is reconnecting")

    static var gap: SocketLine { line(for: .gap(lost: nil, reason: .restart), sub: nil) }

    /// For the events that `Resume` gives.
    static func line(for event: Event, sub: JSON?) -> SocketLine {
        let (name, members): (JSON, JSONObject) =
            switch event {
            case .subscription(let state): ("subscription", ["state": state.rawValue.json, "error": away.json])
            case .snapshotClear(let item): ("snapshot-clear", ["item": item.json])
            case .presenceClear(let channel): ("snapshot-clear", ["channel": channel.json])
            default: ("gap", ["lost": .null, "reason": GapReason.restart.rawValue.json])
            }
        return SocketLine(["event": name] + (sub.map { ["sub": $0] } ?? [:]) + members)
    }

    /// That the member which `request` entered is gone, or back.
    static func membership(_ state: SubscriptionState, of request: JSONObject) -> SocketLine {
        var event: JSONObject = ["event": "membership"]
        for key in ["server", "channel", "member"] { event[key] = request[key] }
        event["state"] = state.rawValue.json
        event["error"] = state == .live ? nil : away.json
        return SocketLine(event)
    }
}

extension SocketLine {
    fileprivate init(_ object: JSONObject) { self.init(bytes: JSON.object(object).bytes[...]) }
}
