import ProxyProtocol
import UpstreamAPI

/// The states of one attachment. Nobody calls attach or detach: the machine is told whether the channel is wanted,
/// and works towards that whenever nothing else is under way.
struct ChannelMachine: Codable {
    enum State: String, Codable, CaseIterable {
        case detached, attaching, attached, detaching, suspended, failed
    }

    enum Event: Equatable {
        case wanted(Bool)
        case connection(ConnectionState)
        case attached, detached, error
        /// A delta did not apply, the parameters have changed, or an app asks again for a channel that failed.
        case reattach
        case tick
    }

    /// An attachment that the server ends twice in this time is not asked for again at once.
    private static let dropMemory = Duration.seconds(1)

    enum Action { case sendAttach, sendDetach }

    private(set) var state = State.detached
    private(set) var deadline: Instant?
    private(set) var isWanted = false
    private var isConnected: Bool
    private var retries = 0
    /// When the server last ended the attachment unasked.
    private var lastDropped: Instant?

    init(isConnected: Bool) { self.isConnected = isConnected }

    /// Whether the attachment counts towards Ably's limit on channels per connection.
    var holdsPlace: Bool { isConnected && [.attaching, .attached, .detaching].contains(state) }

    mutating func handle(_ event: Event, now: Instant, timeouts: AblySettings.Timeouts, chance: Double) -> Action? {
        switch (state, event) {
        case (_, .wanted(let wanted)):
            isWanted = wanted
        case (_, .connection(let connection)):
            (isConnected, deadline) = (connection == .connected, nil)
            if connection.acceptsRequests {
                // A resumed connection may still have the attachment, so one that is not wanted is ended.
                if state != .detached, state != .failed {
                    return begin(isWanted ? .attaching : .detaching, now + timeouts.request)
                }
            } else if state != .failed {
                state = connection == .suspended && isWanted ? .suspended : .detached
                return nil
            }
        case (.attaching, .attached), (.suspended, .attached):
            (state, deadline, retries) = (.attached, nil, 0)
        case (.detaching, .attached), (.detached, .attached), (.failed, .attached):
            return begin(.detaching, now + timeouts.request)
        case (.attached, .detached):
            defer { lastDropped = now }
            guard let lastDropped, now - lastDropped < Self.dropMemory else {
                return begin(.attaching, now + timeouts.request)
            }
            suspend(now: now, timeouts, chance)
        case (.suspended, .detached), (.attached, .reattach), (.failed, .reattach):
            return begin(.attaching, now + timeouts.request)
        case (.attaching, .detached):
            suspend(now: now, timeouts, chance)
        case (.detaching, .detached):
            (state, deadline) = (.detached, nil)
        case (_, .error):
            (state, deadline) = (state == .detaching ? .detached : .failed, nil)
        case (_, .tick) where deadline.map({ $0 <= now }) == true:
            if state == .attaching {
                suspend(now: now, timeouts, chance)
            } else {
                // Either the attach is due for a retry, or a DETACH got no answer; later messages will prompt another.
                (state, deadline) = (.detached, nil)
            }
        default:
            break
        }
        return pursueGoal(now + timeouts.request)
    }

    private mutating func pursueGoal(_ timeout: Instant) -> Action? {
        switch (state, isWanted) {
        case (.detached, true):
            return begin(.attaching, timeout)
        case (.detaching, true) where !isConnected:
            return begin(.attaching, timeout)
        case (.attached, false):
            return begin(.detaching, timeout)
        case (.suspended, false) where isConnected:
            // Ably's specification (RTL5j) sends nothing here, but an unanswered ATTACH may still count at the server.
            return begin(.detaching, timeout)
        case (.suspended, false), (.attaching, false):
            if !isConnected { (state, deadline) = (.detached, nil) }
            return nil
        default:
            return nil
        }
    }

    private mutating func begin(_ next: State, _ timeout: Instant) -> Action? {
        (state, deadline) = (next, isConnected ? timeout : nil)
        return !isConnected ? nil : next == .attaching ? .sendAttach : .sendDetach
    }

    private mutating func suspend(now: Instant, _ timeouts: AblySettings.Timeouts, _ chance: Double) {
        retries += 1
        state = .suspended
        deadline = now + ConnectionMachine.retryDelay(base: timeouts.channelRetry, attempt: retries, chance: chance)
    }
}
