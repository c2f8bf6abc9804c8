import UpstreamAPI

/// Holds back the first line until apps have stopped subscribing, so that a bot's first subscription does not play
/// away the beginning of its others.
struct StartGate {
    private let settings: ReplaySettings
    private let context: any UpstreamContext
    private var quietSince: Instant
    /// An app is still reading a snapshot, and may subscribe to more after that.
    private var awaitsReader = false

    init(_ settings: ReplaySettings, context: any UpstreamContext) {
        (self.settings, self.context, quietSince) = (settings, context, context.now)
    }

    /// When to ask `opens`. Nil while that depends on apps.
    var deadline: Instant? {
        let readers = context.readers
        guard readers.count >= settings.waitFor else { return nil }
        if awaitsReader { return context.readersHaveRoom() ? context.now : nil }
        return max(quietSince, readers.latestArrival ?? quietSince) + settings.startDelay
    }

    mutating func postpone() { quietSince = context.now }

    mutating func opens() -> Bool {
        guard let deadline, deadline <= context.now else { return false }
        if exchange(&awaitsReader, with: false) {
            postpone()
            return settings.startDelay == .zero
        }
        awaitsReader = settings.isAtMaxSpeed && !context.readersHaveRoom()
        return !awaitsReader
    }
}
