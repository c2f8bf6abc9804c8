import UpstreamAPI

/// Keeps a member from leading while a fitter one is ready, which more of the others can reach.
struct Standing {
    /// Longer than a lease, so that a member which has only died or restarted has no say.
    private static let timeToYield = Duration.seconds(10)
    private static let timeForFitterOnes = Duration.seconds(1)

    private var outrankedSince: Instant?
    /// A leader's word goes with its lease, and may be what tells two members apart that cannot reach each other.
    private var wasOutrankedUnderLeader = false

    mutating func note(isOutranked: Bool, isLed: Bool, at now: Instant) {
        outrankedSince = isOutranked ? outrankedSince ?? now : nil
        if isLed { wasOutrankedUnderLeader = isOutranked }
    }

    /// How much later than the others this member asks for a vacant key.
    var handicap: Duration { outrankedSince != nil || wasOutrankedUnderLeader ? Self.timeForFitterOnes : .zero }

    func mustYield(at now: Instant) -> Bool { outrankedSince.map { now - $0 >= Self.timeToYield } ?? false }
}
