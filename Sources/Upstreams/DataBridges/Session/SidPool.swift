/// The ids of subscriptions and calls: up to six digits, above zero, and not used again for as long as can be.
final class SidPool {
    private static let highest = 999_999

    private var last = 0
    private var live: Set<String> = []

    var count: Int { live.count }

    /// The limits on channels and waiting requests keep the live ids far below a million.
    func take() -> String {
        repeat { last = last % Self.highest + 1 } while live.contains(String(last)) && live.count < Self.highest
        live.insert(String(last))
        return String(last)
    }

    func giveBack(_ sid: String) { live.remove(sid) }
}
