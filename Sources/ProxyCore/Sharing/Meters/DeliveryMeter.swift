import CoreSupport
import UpstreamAPI

/// Times one server's events from their arrival to the write to apps. It works by the turn, from the running totals,
/// so neither an event nor a delivery costs it anything.
public final class DeliveryMeter {
    public struct State: Codable {
        /// Before the first event, when the server was set up.
        public fileprivate(set) var lastEventAt: Instant
        /// The events that took up to each of `bounds` but more than the one before, and last those that took longer.
        public fileprivate(set) var counts = [Int](repeating: 0, count: bounds.count + 1)
        public fileprivate(set) var totalSeconds = 0.0
    }

    /// In seconds.
    public static let bounds = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5]

    public private(set) var state: State
    private let environment: Environment
    /// Of the oldest bytes that have been passed on since the last write.
    private var arrival: Instant?
    /// The totals at the last write.
    private var seen = (received: 0, offered: 0)

    init(environment: Environment) {
        self.environment = environment
        state = State(lastEventAt: environment.now)
    }

    @inline(__always) public func noteArrival() {
        if arrival == nil { arrival = environment.now }
    }

    /// For bytes that have had to wait since an earlier turn.
    public func noteArrival(at time: Instant) { arrival = min(arrival ?? time, time) }

    /// All events since the last write count with the time of the oldest.
    func noteWrite(totals: Totals) {
        let (start, before) = (arrival.take(), exchange(&seen, with: (totals.received, totals.offered)))
        let events = totals.received &- before.received
        guard events > 0 else { return }
        state.lastEventAt = environment.now
        guard totals.offered != before.offered else { return }
        let seconds = Double(environment.clock.preciseNow.microseconds - (start ?? environment.now).microseconds) / 1e6
        state.counts[Self.bounds.firstIndex { seconds <= $0 } ?? Self.bounds.count] &+= events
        state.totalSeconds += seconds * Double(events)
    }

    func restore(_ saved: State?, totals: Totals) {
        seen = (totals.received, totals.offered)
        if let saved, saved.counts.count == state.counts.count { state = saved }
    }
}
