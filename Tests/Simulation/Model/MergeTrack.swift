import ProxyProtocol
import UpstreamAPI

/// A MERGE item: the app's states are the topic's, in order.
struct MergeTrack: Track {
    let topic: Topic
    private var values: [String?]?
    /// The earliest state that the values can stand for.
    private var number = 0
    private var isAfterGap = false
    /// The topic's state when the subscription last turned live.
    private var liveFrom = 0
    private var lastRead: Int?

    init(topic: Topic) { self.topic = topic }

    mutating func turnedLive() { liveFrom = topic.latest }

    mutating func readGap(isCounted: Bool, in subscription: SubscriptionModel) {
        isAfterGap = true
        liveFrom = topic.latest
    }

    mutating func read(_ event: String, _ line: JSON, in subscription: SubscriptionModel) {
        let (wish, isSnapshot) = (subscription.wish, line["snapshot"]?.bool == true)
        subscription.require(event == "update", .socketProtocol, "no event of MERGE")
        subscription.checkTime(of: line, against: [topic])
        let new = subscription.values(after: line, from: values)
        guard let found = topic.firstState(from: number, with: new, of: wish.fields) else {
            return subscription.require(false, .inOrder, "no state from \(number) on has these values")
        }
        let oldest = subscription.oldestShowable(of: topic)
        subscription.require(
            topic.firstState(from: oldest, with: new, of: wish.fields) != nil, .oldDataSaysSo,
            "a lost session's values pass for live")
        if values == nil, !isAfterGap {
            subscription.require(isSnapshot == wish.wantsSnapshot, .asIfAlone, "the first update's snapshot flag")
        } else if !isAfterGap {
            subscription.require(!isSnapshot, .inOrder, "a second snapshot without a gap")
            subscription.require(wish.isUnfiltered || new != values, .asIfAlone, "an update that changes nothing")
            let isNext = !wish.isUnfiltered || !wish.fields.contains("n") || found == number + 1
            subscription.require(isNext, .inOrder, "unfiltered, but state \(found) follows \(number)")
            // A hand-over sends what was held back at once.
            let isFirstProcess = subscription.machine.processes == 1 && subscription.machine.isRunning
            // So does a gap, which in a fleet can follow `stale` within a pause. A frozen member writes late.
            let isOnTime =
                !subscription.machine.plan.isFleet
                || subscription.state == "live" && lastRead != subscription.machine.asleepUntil
            if let rate = wish.rate, let lastRead, subscription.app.isPrompt, isFirstProcess, isOnTime {
                let pause = subscription.machine.clock.measure(subscription.world.now - lastRead)
                subscription.require(pause >= 1000 / rate, .asIfAlone, "too frequent")
            }
        }
        // An outage has one gap, so while it lasts an item's new snapshot may still follow what was cached or paced.
        isAfterGap = isAfterGap && subscription.state == "stale"
        (values, number, lastRead) = (new, found, subscription.world.now)
    }

    func arrears(at time: Int, excusingGaps: Bool, in subscription: SubscriptionModel) -> String? {
        let (wish, due) = (subscription.wish, topic.latest(at: time))
        if let values, topic.firstState(from: due, with: values, of: wish.fields) != nil { return nil }
        let hasHeardNothing = !(wish.wantsSnapshot && topic.hasSnapshot) && (values == nil || isAfterGap)
        return hasHeardNothing && (due <= liveFrom || !wish.fields.contains("n")) ? nil : "state \(number), not \(due)"
    }
}
