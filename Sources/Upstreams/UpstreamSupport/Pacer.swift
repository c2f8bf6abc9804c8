import UpstreamAPI

/// Keeps sends under a vendor's rate by spacing them evenly, which satisfies any way of counting a second.
public struct Pacer: Equatable, Sendable, Codable {
    /// Messages a second; zero or less is no limit.
    public var rate: Double
    /// When the next message may go, if one has gone.
    public private(set) var nextSend: Instant?

    /// The network can bunch up messages that left evenly spaced.
    private static let margin = 1.05

    /// In microseconds. No timer keeps a shorter spacing, so at higher rates the sends of so long go together.
    private static let finestSpacing: Int64 = 1000

    public init(rate: Double) { self.rate = rate }

    public func allowsSend(at now: Instant) -> Bool { nextSend.map { $0 <= now } ?? true }

    public mutating func noteSend(at now: Instant) {
        guard rate > 0 else {
            nextSend = nil
            return
        }
        let spacing = Int64(Self.margin * 1e6 / max(rate, 0.001))
        let earliest = now.microseconds - max(Self.finestSpacing - spacing, 0)
        let taken = min(max((nextSend ?? now).microseconds, earliest), now.microseconds)
        nextSend = Instant(microseconds: taken + spacing)
    }
}
