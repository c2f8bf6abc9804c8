import ProxyProtocol

/// Decides which changes of a subscription's state its app hears of, so that brief or repeated trouble makes no noise.
final class StateAnnouncer {
    /// Most subscriptions are live sooner than this, and most refusals that are final have ended them by then.
    private static let delay = Duration.milliseconds(250)

    /// The members of the last `subscription` event, apart from its cursor.
    var announced: JSONObject?
    private let environment: Environment
    private var waiting: JSONObject?
    private var timer: Timer?

    init(environment: Environment) { self.environment = environment }

    /// Calls `announce` now, a moment later or not at all. `mayWait` spares a new subscription its `pending`.
    func report(_ members: JSONObject, mayWait: Bool, to announce: @escaping (JSONObject) -> Void) {
        let isSameTrouble =
            members["state"] != "live" && ["state", "reason"].allSatisfy { members[$0] == announced?[$0] }
        guard isSameTrouble || (mayWait && announced == nil) else { return flush(members, to: announce) }
        let code = members["error"]?["code"]?.string.flatMap(ErrorCode.init)
        guard !isSameTrouble || code == .refused || code == .limit else { return cancel() }
        waiting = members
        guard timer == nil, members != announced else { return }
        timer = environment.after(Self.delay) { [self] in
            if let waiting { flush(waiting, to: announce) }
        }
    }

    func cancel() {
        timer.take()?.cancel()
        waiting = nil
    }

    private func flush(_ members: JSONObject, to announce: (JSONObject) -> Void) {
        cancel()
        if exchange(&announced, with: members) != members { announce(members) }
    }
}
