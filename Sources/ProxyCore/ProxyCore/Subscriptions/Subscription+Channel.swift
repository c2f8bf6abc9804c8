import ProxyProtocol
import UpstreamAPI

extension Subscription {
    func wants(_ message: ChannelMessage) -> Bool {
        guard options.wantsEcho || message.origin != client.id else { return false }
        return options.names.map { names in message.name.map { names.contains(ExactString($0)) } ?? false } ?? true
    }

    func beginChannel(_ binding: Binding, replaying: Bool) {
        if replaying { sendRoster(through: binding, clearingFirst: false) }
        if replaying, let cursor = options.since {
            return replay(after: cursor, through: binding)
        } else if replaying, let rewind = options.rewind {
            return recall(rewind, through: binding) { [self] events, isComplete in
                if !isComplete { release(.gap(line(for: Gap(reason: .upstream)), place.lastReleased)) }
                sendRewound(events, through: binding)
            }
        }
        binding.source.share(binding, of: self)
    }

    /// Like `since` on a table, but what has left the buffer may still be in the server's history.
    private func replay(after cursor: Cursor, through binding: Binding) {
        var kept = Resumption(after: cursor, through: [binding], server: demand.server)
        guard let search = HistorySearch(after: cursor, kept: &kept, through: binding, server: demand.server) else {
            replay(kept)
            return binding.source.share(binding, of: self)
        }
        recall(search.reach, through: binding) { [self] events, isComplete in
            var (rewound, following) = search.conclude(from: events, isComplete: isComplete)
            if !rewound.isEmpty, !exchange(&following.isComplete, with: true) {
                release(.gap(line(for: Gap(reason: .expired)), cursor))
            }
            sendRewound(rewound, through: binding)
            replay(following)
        }
    }

    /// Live messages wait until `send` has queued the earlier ones.
    private func recall(_ rewind: Rewind, through binding: Binding, then send: @escaping ([KeptEvent], Bool) -> Void) {
        held.isAwaitingHistory = true
        demand.uses.first?.feed.recall(rewind) { [self] events, isComplete in
            guard binding.isAttached, held.isAwaitingHistory else { return }
            send(events, isComplete)
            held.isAwaitingHistory = false
            releaseHeldLines()
            binding.source.share(binding, of: self)
        }
    }

    private func sendRewound(_ events: [KeptEvent], through binding: Binding) {
        guard !events.isEmpty else { return }
        release(.backfill(backfill(of: events.map { (binding, $0) }, isSnapshot: false, extra: ["rewind": true])))
    }

    func observe(_ change: PresenceChange, at time: Int, through binding: Binding) {
        guard options.wantsPresence, let source = binding.source as? ChannelSource else { return }
        hold(line("presence", source.describe(change, time: time)), pacedBy: nil)
    }

    func sendRoster(through binding: Binding, clearingFirst: Bool) {
        guard options.wantsPresence, let source = binding.source as? ChannelSource else { return }
        var members = source.roster[...]
        var opening =
            clearingFirst
            ? line("snapshot-clear", ["item": .string(source.name), "channel": .string(source.name)]) : nil
        let backfill = Backfill(weight: 128 * members.count) { [self] in
            if let line = opening.take() { return line }
            guard let member = members.popFirst() else { return nil }
            var change = member.change
            change.action = .present
            return line("presence", source.describe(change, time: member.time).followed(by: ["snapshot": true]))
        }
        send(.backfill(backfill))
    }
}

extension Feed {
    /// Finds a channel's messages from before now, oldest first: among the kept ones, or else in the server's history.
    func recall(_ rewind: Rewind, _ answer: @escaping (_ events: [KeptEvent], _ isComplete: Bool) -> Void) {
        guard let source = sources.first as? ChannelSource else { return answer([], false) }
        let kept = Array(source.events)
        let wallTime = environment.platform.wallTime
        func trimmed(_ events: [KeptEvent]) -> [KeptEvent] {
            switch rewind {
            case .age(let age): return events.filter { $0.time >= wallTime - age.milliseconds }
            case .count(let count):
                return Array(
                    events[(events.indices.filter { events[$0].isData }.suffix(count).first ?? events.count)...])
            }
        }
        let reachesBack =
            switch rewind {
            case .count(let count): kept.count(where: \.isData) >= count
            case .age(let age):
                source.hasDroppedEvents
                    ? kept.first?.time ?? .max < wallTime - age.milliseconds : environment.now - source.openedAt >= age
            }
        guard !reachesBack else { return answer(trimmed(kept), true) }
        // The upstream of a lost channel no longer knows where the kept messages stand in the history.
        guard outage == nil, let id = carrier?.id else { return answer(trimmed(kept), false) }
        guard server.historyLifetime != nil else { return answer(trimmed(kept), true) }
        let ticket = environment.nextNumber()
        backlogRequests[ticket] = { messages, isComplete in
            // History has what a gap left out, so it replaces all that was kept before the last one.
            let lastGap = kept.lastIndex { !$0.isData }
            let unbroken = kept.dropFirst(lastGap.map { $0 + 1 } ?? 0)
            let known = Set((unbroken + source.events.filter { $0.number > ticket }).compactMap(\.messageID))
            // These have no number, so only the marks in their cursors can find them again.
            let earlier = messages.filter { $0.messageID.map { !known.contains(ExactString($0)) } ?? true }.map {
                source.event(for: $0, number: 0, time: $0.time ?? wallTime)
            }
            let reachesUnbroken = earlier.count < messages.count
            let rest = reachesUnbroken ? unbroken : kept.dropFirst(lastGap ?? 0)
            answer(trimmed(earlier.isEmpty ? kept : earlier + rest), isComplete)
        }
        server.callUpstream { ($0 as? any HistoryUpstream)?.fetchBacklog(of: id, rewind, ticket: ticket) }
    }
}

extension KeptEvent {
    fileprivate var messageID: ExactString? {
        if case .message(let message, _) = content { message.messageID.map { ExactString($0) } } else { nil }
    }
}
