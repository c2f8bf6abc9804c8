import UpstreamAPI

/// Keeps sends under a vendor's rate by spacing them evenly, which satisfies any way of counting a second.
public struct Pacer: Equatable, Sendable, Codable {
    /// Messages a second; zero or less is no limit.
    public var rate: Double
    /// When the next message may go, if one has gone.
    public private(set) var nextSend: Instant?

    /// The network can bunch up messages that left evenly spaced.
    private static let margin = 1.05

    public init(rate: Double) { self.rate = rate }

    public func allowsSend(at now: Instant) -> Bool { nextSend.map { $0 <= now } ?? true }

    public mutating func noteSend(at now: Instant) {
        nextSend = rate > 0 ? now + .seconds(Self.margin / max(rate, 0.001)) : nil
    }
}
