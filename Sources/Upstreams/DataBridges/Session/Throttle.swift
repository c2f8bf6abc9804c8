import UpstreamAPI
import UpstreamSupport

/// Spaces sends, calls and replies evenly. Joins and leaves never wait, but use up the same allowance, since the router
/// may count them.
struct Throttle {
    /// A little over a second, because the network can bunch messages up.
    private static let window = Duration.milliseconds(1050)

    private var pacer: Pacer
    /// The latest messages of any kind, as many as a window allows.
    private var recent = Deque<Instant>()

    init(rate: Double) { pacer = Pacer(rate: rate) }

    var rate: Double {
        get { pacer.rate }
        set { pacer.rate = newValue }
    }

    var nextSend: Instant? {
        let windowOpens = recent.count >= allowance ? recent.first.map { $0 + Self.window } : nil
        return windowOpens.map { max($0, pacer.nextSend ?? $0) } ?? pacer.nextSend
    }

    private var allowance: Int { Int(rate.rounded(.up)) }

    mutating func noteSend(at now: Instant, paced: Bool) {
        if paced { pacer.noteSend(at: now) }
        recent.append(now)
        while let oldest = recent.first, recent.count > allowance || oldest + Self.window <= now { recent.popFirst() }
    }
}
