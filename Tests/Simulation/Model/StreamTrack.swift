import ProxyProtocol

/// A DISTINCT or RAW item, or a channel: each event in order and once, or a gap in its place.
struct StreamTrack: Track {
    private enum Hole { case none, counted, uncounted }

    let topic: Topic
    private var last: Int?
    /// Whether `last` came from the past, where events may be missing unannounced.
    private var isLastFromThePast = false
    /// The latest event when the subscription first turned live. All later ones are owed.
    private var liveFrom: Int?
    private var hole = Hole.none
    private var values: [String?]?
    private var hasEndedSnapshot = false
    private var snapshotLength = 0
    private var members: [String: String] = [:]

    init(topic: Topic) { self.topic = topic }

    /// What carries over to a subscription with `since`.
    var resumed: StreamTrack {
        var track = self
        (track.values, track.members, track.hasEndedSnapshot) = (nil, [:], false)
        track.snapshotLength = 0
        if hole == .counted { track.hole = .uncounted }
        return track
    }

    mutating func turnedLive() { liveFrom = liveFrom ?? topic.latest }

    mutating func readGap(isCounted: Bool, in subscription: SubscriptionModel) {
        hole = isCounted && hole != .uncounted ? .counted : .uncounted
        if last == nil || isLastFromThePast { subscription.isCountExact = false }
    }

    mutating func read(_ event: String, _ line: JSON, in subscription: SubscriptionModel) {
        switch event {
        case "snapshot-end":
            subscription.require(subscription.wish.wantsSnapshot && !hasEndedSnapshot, .asIfAlone, "a snapshot's end")
            hasEndedSnapshot = true
        case "snapshot-clear": members = [:]
        case "presence": readPresence(line, in: subscription)
        case "message":
            let number = topic.events.lastIndex {
                $0["data"] == line["data"]?.string && $0["name"] == line["name"]?.string
            }
            guard let number, isWanted(number, by: subscription.wish) else {
                return subscription.require(false, .asIfAlone, "no such message was asked for")
            }
            advance(to: number, isFromThePast: line["rewind"]?.bool == true, in: subscription)
        default: readUpdate(line, in: subscription)
        }
    }

    private mutating func readUpdate(_ line: JSON, in subscription: SubscriptionModel) {
        let (wish, isSnapshot) = (subscription.wish, line["snapshot"]?.bool == true)
        let new = subscription.values(after: line, from: values)
        values = new
        guard let number = new[0].flatMap({ Int($0) }), number <= topic.latest,
            topic.events[number].values(of: wish.fields) == new
        else { return subscription.require(false, .asIfAlone, "no event had these values") }
        subscription.checkTime(of: line, against: [topic])
        if isSnapshot {
            subscription.require(wish.wantsSnapshot && !hasEndedSnapshot, .inOrder, "a snapshot out of place")
            snapshotLength += 1
            subscription.require(snapshotLength <= Topic.snapshotLength, .asIfAlone, "a longer snapshot than its own")
        } else {
            subscription.require(topic.events[number].wasSentLive, .inOrder, "an old event comes as new")
        }
        advance(to: number, isFromThePast: isSnapshot, in: subscription)
    }

    private mutating func readPresence(_ line: JSON, in subscription: SubscriptionModel) {
        subscription.require(subscription.wish.wantsPresence, .asIfAlone, "presence was not asked for")
        let member = Topic.memberKey(in: line)
        members[member] = line["action"]?.string == "leave" ? nil : (line["data"]?["v"] ?? line["data"])?.string ?? ""
    }

    private mutating func advance(to number: Int, isFromThePast: Bool, in subscription: SubscriptionModel) {
        subscription.require(number > last ?? 0, .inOrder, "event \(number) comes after \(last ?? 0)")
        let missing = owed(upTo: number - 1, to: subscription.wish)
        if !isFromThePast, missing > 0 {
            subscription.require(hole != .none, .inOrder, "\(missing) events before \(number) are missing in silence")
            if hole == .counted { subscription.unexplainedLoss -= missing }
            subscription.require(subscription.unexplainedLoss >= 0, .nobodyWaits, "the gaps count too few")
        }
        if !isFromThePast { hole = .none }
        (last, isLastFromThePast) = (number, isFromThePast)
    }

    private func isWanted(_ number: Int, by wish: Wish) -> Bool {
        wish.messageName == nil || topic.events[number]["name"] == wish.messageName
    }

    func owed(upTo number: Int, to wish: Wish) -> Int {
        let mayHaveHoles = topic.hasHoles || topic.kind == .channel
        let start = last == nil || (isLastFromThePast && mayHaveHoles) ? max(last ?? 0, liveFrom ?? .max) : last ?? 0
        return start >= number ? 0 : (start + 1...number).count { isWanted($0, by: wish) }
    }

    func arrears(at time: Int, excusingGaps: Bool, in subscription: SubscriptionModel) -> String? {
        let wish = subscription.wish
        let missing = owed(upTo: topic.latest(at: time), to: wish)
        let isExcused = excusingGaps || subscription.lastFellBehind >= topic.events[topic.latest].time
        if missing > 0, hole == .none || !isExcused { return "\(missing) events after \(last ?? 0) are missing" }
        if subscription.isOwedSnapshot, !hasEndedSnapshot { return "no snapshot-end" }
        let present = topic.members.mapValues(\.data)
        guard wish.wantsPresence, time == subscription.world.now, members != present else { return nil }
        return "the members are \(members.sorted { $0.key < $1.key }), not \(present.sorted { $0.key < $1.key })"
    }
}
