/// A new carrier that is taking over from older ones. Both run side by side, and each item changes over at a moment
/// when both show the same state, so that no app misses or repeats one.
final class Repack {
    /// How long an item that never comes into step is waited for.
    static let patience = Duration.seconds(2)

    let carrier: Carrier
    let replaced: [Carrier]
    /// A feed that joins without having been subscribed alone.
    let newcomer: Feed?
    var timer: Timer?
    private var itemsLeft: Int

    init(carrier: Carrier, replaced: [Carrier], newcomer: Feed?) {
        self.carrier = carrier
        self.replaced = replaced
        self.newcomer = newcomer
        itemsLeft = replaced.flatMap(\.riders).reduce(0) { $0 + $1.wantedItems.count }
        for old in replaced { old.stopBeingDirect() }
    }

    var isComplete: Bool { itemsLeft == 0 }

    func involves(_ other: Carrier) -> Bool { other === carrier || replaced.contains { $0 === other } }

    func switchIfInStep(_ source: MergeSource, item: Int, of feed: Feed) {
        guard !source.hasSwitched, feed.carrier !== carrier, let seat = carrier.seats[feed.id],
            !feed.givenUpItems.contains(item), let position = seat.positions[item],
            let (row, time) = carrier.rows[position]
        else { return }
        if !source.isReady { source.absorb(row, through: seat.map, arrivedAt: time) }
        guard source.row?.matches(row, through: seat.map) == true else { return }
        source.hasSwitched = true
        itemsLeft -= 1
    }

    /// Moves every rider to the new carrier, in step or not.
    func finish() {
        timer.take()?.cancel()
        for feed in carrier.riders where feed.carrier !== carrier {
            feed.carrier = carrier
            guard let seat = carrier.seats[feed.id] else { continue }
            for case (let source as MergeSource, let position?) in zip(feed.sources, seat.positions) {
                if !source.hasSwitched, feed.phase == .confirmed, let (row, time) = carrier.rows[position] {
                    source.absorb(row, through: seat.map, arrivedAt: time)
                }
                source.hasSwitched = false
            }
        }
    }

    func abandon() {
        timer.take()?.cancel()
        for case let source as MergeSource in replaced.flatMap(\.riders).flatMap(\.sources) {
            source.hasSwitched = false
        }
    }
}
