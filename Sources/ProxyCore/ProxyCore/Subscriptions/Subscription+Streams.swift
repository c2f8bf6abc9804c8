import ProxyProtocol

/// DISTINCT and RAW, and the replay of kept events that channels have too.
extension Subscription {
    typealias Replayed = (binding: Binding, event: KeptEvent)

    func beginStreams(_ bindings: [Binding]) {
        guard let cursor = options.since else { return sendSnapshots(of: bindings) }
        replay(Resumption(after: cursor, through: bindings, server: demand.server))
    }

    /// The app has missed the item's latest event, so the next one is all new to it.
    func listenAfresh(_ binding: Binding) {
        binding.isFresh = true
        binding.source.listen(binding)
    }

    func observe(_ event: KeptEvent, through binding: Binding) {
        guard let line = line(for: event, through: binding, isFirst: binding.isFresh) else { return }
        noteEvent()
        binding.isFresh = false
        guard mode != nil else { return hold(line, pacedBy: nil) }
        guard interval == nil else {
            return hold(line, pacedBy: binding, at: (binding.source as? StreamSource)?.cursor(event.number))
        }
        offer(own: line)
        binding.source.share(binding, of: self)
    }

    /// Sends what is owed of the items' snapshots, as far as they have come.
    func sendSnapshots(of bindings: [Binding]) {
        // Which events are the last few is known only at the end.
        let owing = bindings.filter { $0.owesSnapshot && ($0.source.isReady || options.snapshotLength == nil) }
        let continuing = owing.filter { $0.snapshotSent > 0 }
        let events = owing.flatMap { binding -> [Replayed] in
            guard let source = binding.source as? EventSource else { return [] }
            let snapshot = source.snapshot
            binding.owesSnapshot = !source.isReady
            let unsent = snapshot.dropFirst(exchange(&binding.snapshotSent, with: snapshot.count))
            return unsent.suffix(options.snapshotLength ?? source.snapshotLength).map { (binding, $0) }
        }
        let ending = owing.filter(\.source.isReady)
        if !events.isEmpty || !ending.isEmpty {
            send(.backfill(backfill(of: events, isSnapshot: true, continuing: continuing, ending: ending)))
        }
    }

    /// Sends exactly what followed the cursor, after a gap if some of that cannot be had.
    func replay(_ resumption: Resumption) {
        if !resumption.isComplete { release(.gap(line(for: Gap(reason: .expired)), resumption.gapCursor)) }
        guard !resumption.events.isEmpty || !resumption.snapshots.isEmpty else { return }
        release(.backfill(backfill(of: resumption.events, isSnapshot: false, ending: resumption.snapshots)))
    }

    /// The events in the order of their arrival. Their bindings are in step afterwards; `continuing` ones are already.
    /// Each of `ending` gets its `snapshot-end` once its snapshot is through.
    func backfill(
        of events: [Replayed], isSnapshot: Bool, continuing: [Binding] = [], extra: JSONObject = [:],
        ending: [Binding] = []
    ) -> Backfill {
        var remaining = events.sorted { $0.event.number < $1.event.number }[...]
        for (binding, event) in remaining where mode != nil && event.isData {
            binding.isFresh = (binding.source as? StreamSource)?.events.last?.number != event.number
        }
        // An app that has read whole snapshots has missed nothing up to now, however old their last event is.
        if isSnapshot, let last = remaining.indices.last, events.allSatisfy(\.binding.source.isReady) {
            remaining[last].event.number = environment.lastNumber
        }
        var ending = ending[...]
        var unended = Set(ending.map(ObjectIdentifier.init))
        var started = Set(continuing.map(ObjectIdentifier.init))
        return Backfill(weight: 64 * events.count) { [self] in
            while let (binding, event) = remaining.first {
                if !isSnapshot, !event.isOld, unended.remove(ObjectIdentifier(binding)) != nil {
                    return line("snapshot-end", about: binding.source)
                }
                remaining.removeFirst()
                if case .gap(let gap) = event.content {
                    // Each item keeps a gap that was announced once for all.
                    if gap.item == nil, case .gap(gap)? = remaining.first?.event.content { continue }
                    started = []
                }
                let isFirst = event.isData && started.insert(ObjectIdentifier(binding)).inserted
                if let line = line(for: event, through: binding, isFirst: isFirst, isSnapshot: isSnapshot, extra: extra)
                {
                    return line
                }
            }
            while let binding = ending.popFirst() {
                if unended.contains(ObjectIdentifier(binding)) { return line("snapshot-end", about: binding.source) }
            }
            return nil
        }
    }

    private func line(
        for event: KeptEvent, through binding: Binding, isFirst: Bool, isSnapshot: Bool = false, extra: JSONObject = [:]
    ) -> [UInt8]? {
        switch event.content {
        case .row(_, let isOld):
            guard var update = (binding.source as? EventSource)?.update(for: event) else { return nil }
            (update.isSnapshot, update.isAllChanged) = (isSnapshot || isOld, isFirst)
            return encode(update, for: binding)
        case .message(let message, let encoded):
            return wants(message) ? ChannelSource.line("message", sub: view.number, encoded + extra.continuation) : nil
        case .gap(let gap): return line(for: gap, at: (binding.source as? StreamSource)?.cursor(after: event.number))
        case .cleared: return line("snapshot-clear", about: binding.source)
        }
    }
}
