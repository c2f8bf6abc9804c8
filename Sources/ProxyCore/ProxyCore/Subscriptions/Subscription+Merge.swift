import UpstreamAPI

/// Items whose snapshots are made as the app reads, each from the state of that moment.
final class OwedSnapshots {
    fileprivate var bindings = Deque<Binding>()
    /// Updates that went by while an app that had fallen behind was still waiting for their items.
    fileprivate var missed = 0
}

extension Subscription {
    func startMerge(_ binding: Binding) {
        guard binding.owesSnapshot else { return placeMerge(binding) }
        if isLagging { return binding.source.listen(binding) }
        if owedSnapshots == nil, client.hasSpareRoom, let snapshot = takeSnapshot(of: binding) {
            return offer(first: snapshot, through: binding)
        }
        binding.source.listen(binding)
        let owed = owedSnapshots ?? queueSnapshots()
        owed.bindings.append(binding)
        binding.personal = owed
    }

    /// The app is in step with the item, or has declined its snapshot.
    func placeMerge(_ binding: Binding) {
        guard interval != nil else {
            binding.personal = nil
            return binding.isFresh ? binding.source.listen(binding) : binding.source.share(binding, of: self)
        }
        let item = PacedItem(fieldCount: binding.map.count, client: client, environment: environment)
        if let row = (binding.source as? MergeSource)?.row { item.seen.absorb(row, through: binding.map) }
        binding.personal = item
        binding.source.listen(binding)
        if !binding.isFresh { rest(binding, item) }
    }

    func observe(_ update: Update, through binding: Binding) {
        guard view.key.isUnfiltered || update.row.hasChange(among: binding.map) else { return }
        noteEvent()
        if binding.owesSnapshot {
            if isLagging { return lose(1) }
            if binding.isCatchingUp, interval == nil { (binding.personal as? OwedSnapshots)?.missed += 1 }
        } else if let item = binding.personal as? PacedItem {
            if let bufferSize {
                guard !isLagging, item.enqueue(update, through: binding.map, capacity: bufferSize) else {
                    return lose(1)
                }
            }
            if item.nextTurn == nil { takeTurn(binding, item) }
        } else {
            binding.isFresh = false
            placeMerge(binding)
            offer(first: Update(row: update.row, time: update.time, isAllChanged: true), through: binding)
        }
    }

    private func takeSnapshot(of binding: Binding) -> Update? {
        guard binding.isAttached, binding.owesSnapshot, let source = binding.source as? MergeSource, source.isReady,
            let row = source.row, let time = source.lastTime
        else { return nil }
        (binding.owesSnapshot, binding.isCatchingUp, binding.isFresh) = (false, false, false)
        placeMerge(binding)
        return Update(row: row, time: time, isSnapshot: true, isAllChanged: true)
    }

    private func queueSnapshots() -> OwedSnapshots {
        let owed = OwedSnapshots()
        owedSnapshots = owed
        client.send(
            Backfill { [self] in
                if owed.missed > 0, isActive {
                    client.lost += owed.missed
                    return line(for: Gap(reason: .slow, lost: exchange(&owed.missed, with: 0)))
                }
                while let binding = owed.bindings.popFirst() {
                    guard binding.personal === owed else { continue }
                    binding.personal = nil
                    if let snapshot = takeSnapshot(of: binding) { return encode(snapshot, for: binding) }
                }
                if owedSnapshots === owed { owedSnapshots = nil }
                return nil
            })
        return owed
    }

    // MARK: The app's own frequency

    /// How many updates of an item may wait for their turn. Where that is one, the item's current state is it.
    private var bufferSize: Int? {
        request.scope.bufferSize.flatMap { isMerge && interval != nil && $0 > 1 ? $0 : nil }
    }

    /// Sends all that waits for the items' turns at once, since what comes next must not overtake it.
    func flushPacedUpdates(of bindings: [Binding]) {
        for binding in bindings {
            guard let item = binding.personal as? PacedItem else { continue }
            while sendNext(of: item, through: binding) {}
        }
    }

    func flushBufferedUpdates(of bindings: @autoclosure () -> [Binding]) {
        if bufferSize != nil { flushPacedUpdates(of: bindings()) }
    }

    /// Counts them as lost.
    func discardBufferedUpdates() {
        guard bufferSize != nil else { return }
        let count = demand.bindings.reduce(0) { $0 + (($1.personal as? PacedItem)?.discardWaiting() ?? 0) }
        if count > 0 { lose(count) }
    }

    private func takeTurn(_ binding: Binding, _ item: PacedItem) {
        if sendNext(of: item, through: binding) { rest(binding, item) }
    }

    /// Sends the next state that differs from what the app has seen, if there is one.
    private func sendNext(of item: PacedItem, through binding: Binding) -> Bool {
        let ownOrder = Array(binding.map.indices)
        var time: Int?
        while time == nil, let next = item.dequeue() {
            if item.seen.absorb(next.row, through: ownOrder) { time = next.time }
        }
        if bufferSize == nil, !binding.owesSnapshot, let source = binding.source as? MergeSource, source.isReady,
            let row = source.row, item.seen.absorb(row, through: binding.map)
        {
            time = source.lastTime
        }
        guard let time else { return false }
        let update = Update(row: item.seen, time: time, isAllChanged: exchange(&binding.isFresh, with: false))
        offer(own: encode(update, for: binding, map: ownOrder))
        return true
    }

    private func rest(_ binding: Binding, _ item: PacedItem) {
        item.rest(for: interval ?? .zero) { [weak self, weak binding, weak item] in
            if let binding, let item, binding.isAttached, binding.personal === item { self?.takeTurn(binding, item) }
        }
    }
}
