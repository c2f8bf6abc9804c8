/// What the MERGE items of one subscription wait for. Most wait for nothing, so they keep no room for it themselves.
struct MergeWaits {
    enum Wait {
        /// Where the item's snapshot waits in the app's queue.
        case snapshot(OwedSnapshots)
        /// Only under the app's own `maxFrequency`.
        case turn(PacedItem)
    }

    /// Those at the end of the app's queue, which more items can join.
    var latestOwed: OwedSnapshots?
    private var byRank: [Wait?] = []
    private var count = 0

    subscript(rank: Int) -> Wait? {
        get { rank < byRank.count ? byRank[rank] : nil }
        set {
            guard newValue != nil || rank < byRank.count else { return }
            while byRank.count <= rank { byRank.append(nil) }
            count += (newValue == nil ? 0 : 1) - (exchange(&byRank[rank], with: newValue) == nil ? 0 : 1)
            if count == 0 { byRank = [] }
        }
    }

    /// The app is being sent something other than data, which later snapshots must not overtake.
    mutating func noteInterruption() { latestOwed = nil }
}
