import ProxyProtocol
import UpstreamAPI

/// Finds a channel's messages from before now: among the kept ones, or else in the server's history.
public final class ChannelRecall {
    /// The events come oldest first.
    public typealias Answer = (_ events: [KeptEvent], _ isComplete: Bool) -> Void

    private unowned let feed: Feed
    /// What to do with the answer to each `fetchBacklog`, by its ticket.
    private var waiting: [Int: (_ messages: [ChannelMessage], _ isComplete: Bool) -> Void] = [:]
    /// What has come while an answer is awaited. A hub's answer may hold it, and the cache may not for long enough.
    private var arrivals: [(number: Int, id: ExactString)] = []

    init(feed: Feed) { self.feed = feed }

    public func find(_ rewind: Rewind, then answer: @escaping Answer) {
        guard let cache = feed.channel else { return answer([], false) }
        let (environment, kept, wallTime) = (feed.environment, Array(cache.events), feed.environment.wallTime)
        func trimmed(_ events: [KeptEvent]) -> [KeptEvent] {
            switch rewind {
            case .age(let age): events.filter { $0.time >= wallTime - age.milliseconds }
            case .count(let count):
                Array(events[(events.indices.filter { events[$0].isData }.suffix(count).first ?? events.count)...])
            }
        }
        let reachesBack =
            switch rewind {
            case .count(let count): kept.count(where: \.isData) >= count
            case .age(let age):
                cache.hasDroppedEvents
                    ? kept.first?.time ?? .max < wallTime - age.milliseconds : environment.now - cache.openedAt >= age
            }
        guard !reachesBack else { return answer(trimmed(kept), true) }
        // The upstream of a lost channel no longer knows where the kept messages stand in the history.
        guard feed.state.outage == nil, let id = feed.subscription?.id else { return answer(trimmed(kept), false) }
        // What a hub has kept of a server without history has no ids, so it joins on only to the first message here.
        guard let lifetime = feed.hub.historyLifetime, lifetime > .zero || !cache.hasDroppedEvents else {
            return answer(trimmed(kept), !cache.hasDroppedEvents)
        }
        let ticket = environment.nextNumber()
        waiting[ticket] = { [unowned self] messages, isComplete in
            // History has what a gap left out, so it replaces all that was kept before the last one.
            let lastGap = kept.lastIndex { !$0.isData }
            let unbroken = kept.dropFirst(lastGap.map { $0 + 1 } ?? 0)
            let known = Set(
                unbroken.compactMap(\.message?.messageID) + arrivals.filter { $0.number > ticket }.map(\.id))
            // Messages from history have no number, so only the marks in their cursors can find them again.
            let earlier = messages.filter { $0.messageID.map { !known.contains(ExactString($0)) } ?? true }.map {
                cache.event(for: $0, number: 0, time: $0.time ?? wallTime)
            }
            let reachesUnbroken = earlier.count < messages.count
            let rest = reachesUnbroken ? unbroken : kept.dropFirst(lastGap ?? 0)
            answer(trimmed(earlier.isEmpty ? kept : earlier + rest), isComplete)
        }
        feed.hub.supplier?.fetchBacklog(of: id, rewind, ticket: ticket)
    }

    func received(_ messages: [ChannelMessage], ticket: Int, isComplete: Bool) {
        waiting.removeValue(forKey: ticket)?(messages, isComplete)
        let oldest = waiting.keys.min() ?? .max
        arrivals.removeAll { $0.number < oldest }
    }

    @inline(__always) func note(_ message: ChannelMessage) {
        guard !waiting.isEmpty, let id = message.messageID else { return }
        arrivals.append((feed.environment.nextNumber(), ExactString(id)))
    }

    /// No answer will come from the server, so those who wait get what is kept.
    func giveUp() {
        for answer in exchange(&waiting, with: [:]).sortedValues { answer([], false) }
        if waiting.isEmpty { arrivals = [] }
    }
}
