import ProxyProtocol
import UpstreamAPI

/// The last time that Ably dropped messages for the connection's delivery rate, and which channels were busiest then.
struct RateLimitReport {
    typealias Rate = (name: ChannelName, rate: Double)

    let count: Int
    private let time: Int
    private let busiest: [Rate]

    init(count: Int, time: Int, rates: [Rate]) {
        (self.count, self.time) = (count, time)
        busiest = Array(rates.filter { $0.rate > 0 }.sorted { ($1.rate, $0.name) < ($0.rate, $1.name) }.prefix(5))
    }

    var warning: String { Self.warning(naming: busiest) }

    func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        let shown = busiest.filter { mayKnow($0.name.accessNames) }
        let entries = shown.map { entry -> JSON in
            ["channel": JSON(entry.name.text), "messagesPerSecond": JSON((entry.rate * 10).rounded() / 10)]
        }
        let details: JSON = ["count": JSON(count), "time": JSON(time), "busiestChannels": .array(entries)]
        return ["rateLimited": details, "warning": JSON(Self.warning(naming: shown))]
    }

    private static func warning(naming channels: [Rate]) -> String {
        let names = channels.map(\.name.text.quoted).joined(separator: ", ")
        return "Ably dropped messages past the connection's delivery rate (80020)"
            + (channels.isEmpty ? "" : "; the busiest channels were " + names)
    }
}
