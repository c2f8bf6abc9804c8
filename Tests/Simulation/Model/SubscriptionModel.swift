import ProxyProtocol
import UpstreamAPI

/// What an app knows of one item or channel, checked line by line against the topic's history.
protocol Track {
    var topic: Topic { get }

    mutating func read(_ event: String, _ line: JSON, in subscription: SubscriptionModel)
    mutating func readGap(isCounted: Bool, in subscription: SubscriptionModel)
    mutating func turnedLive()
    /// What the app has neither got nor been told of, among all that happened up to `time`.
    func arrears(at time: Int, excusingGaps: Bool, in subscription: SubscriptionModel) -> String?
}

/// One subscription as its app sees it.
final class SubscriptionModel {
    let wish: Wish
    let world: World
    let machine: Machine
    let isResumed: Bool
    /// With `since`, only an app that had got no further than `live` is.
    let isOwedSnapshot: Bool
    let askedAt: Int
    private let rulesVersion: Int
    unowned let app: App
    var sub: Int?
    var isOver = false
    var isLeaving = false
    private(set) var state = "pending"
    /// A refusal split its feed, and a neighbour's part has the last place. It fails after 15 minutes.
    private(set) var lacksPlace = false
    private(set) var liveSince: Int?
    private(set) var lastFellBehind = 0
    private(set) var bookmark: Bookmark?
    /// The events that counted gaps have reported, less those that the tracks have found missing.
    var unexplainedLoss = 0
    /// Whether every missing event can be told, so that the counts must add up exactly.
    var isCountExact: Bool
    private var tracks: [any Track]
    private var line = JSON.null
    private var hasBeenLive = false
    /// Other than `pending`.
    private var stateEvents = 0

    init(_ wish: Wish, resuming bookmark: Bookmark?, app: App, machine: Machine) {
        self.wish = wish
        self.app = app
        self.machine = machine
        world = machine.world
        askedAt = world.now
        rulesVersion = machine.rules.version
        isResumed = bookmark != nil
        isOwedSnapshot = bookmark?.isOwedSnapshot ?? wish.wantsSnapshot
        // A member that falls behind its leader cannot know which of a channel's events it has lost.
        isCountExact = bookmark == nil && !wish.wantsPresence && !(machine.plan.isFleet && wish.kind == .channel)
        tracks =
            bookmark?.tracks.compactMap { ($0 as? StreamTrack)?.resumed }
            ?? wish.topics.map { topic -> any Track in
                switch wish.kind {
                case .merge: MergeTrack(topic: topic)
                case .command: TableTrack(topic: topic)
                case .distinct, .raw, .channel: StreamTrack(topic: topic)
                }
            }
    }

    var label: String { "app \(app.id) sub \(sub ?? 0) \(JSON.object(wish.request))" }

    private var mayBeRevoked: Bool {
        machine.rules.verdicts(on: wish.need, of: app.user, since: rulesVersion).contains(false)
    }

    func require(_ holds: Bool, _ promise: Promise, _ complaint: @autoclosure () -> String) {
        world.require(holds, promise, "\(complaint()): \(label) read \(line)")
    }

    func read(_ line: JSON) {
        self.line = line
        let event = line["event"]?.string ?? ""
        switch event {
        case "subscription": readState(line["state"]?.string ?? "")
        case "gap": readGap()
        default:
            require(state != "pending", .oldDataSaysSo, "data came before live or stale")
            let name = (line["item"] ?? line["channel"])?.string
            guard let index = tracks.firstIndex(where: { $0.topic.name == name }) else {
                return require(false, .asIfAlone, "an item that was not asked for")
            }
            tracks[index].read(event, line, in: self)
        }
        noteCursor(of: line, isOwedOne: event == "gap" || line["state"] == "live")
    }

    private func noteCursor(of line: JSON, isOwedOne: Bool) {
        guard tracks.first is StreamTrack else { return require(line["cursor"] == nil, .socketProtocol, "a cursor") }
        guard let cursor = line["cursor"]?.string else {
            // The middle of a snapshot has no cursor, and lines that are shed take the following cursors with them.
            // Nor has the count of dropped lines that a revoked subscription gets just before it fails.
            let isExcused =
                wish.wantsSnapshot || (app.witness.mayOverflow && machine.plan.totalBuffer < 1 << 20)
                || (line["reason"] == "slow" && mayBeRevoked)
            return require(!isOwedOne || isExcused, .inOrder, "no cursor")
        }
        if isOwedOne { world.count("cursor without an event") }
        let isOwedSnapshot = isOwedSnapshot && line["state"] == "live" && stateEvents == 1
        bookmark = Bookmark(cursor: cursor, tracks: tracks, isOwedSnapshot: isOwedSnapshot)
    }

    func failed(_ error: JSON?) {
        isOver = true
        let isExplained =
            switch error?["code"]?.string {
            // What has worked is retried for 15 minutes, and no refusal here lasts that long.
            // A catch-up from the journal is live before the server has been asked.
            case "refused":
                wish.isBad
                    || (wish.topics.contains(where: \.wasRevoked)
                        && (!hasBeenLive || isResumed && machine.plan.hasJournal))
            case "limit": wish.account.feedLimit != nil
            case "session_limit": machine.plan.hasRivalAccounts
            case "forbidden": mayBeRevoked
            default: false
            }
        world.count("failed: \(error?["code"]?.string ?? "")")
        world.require(isExplained, .asIfAlone, "\(label) failed with \(error ?? .null)")
    }

    private func readState(_ new: String) {
        if new == "failed" { return failed(line["error"]) }
        require(new != "pending" || state == "pending", .socketProtocol, "pending again")
        require(new == "pending" || !wish.isBad, .asIfAlone, "one refused name must fail it whole")
        require(line["filtered"]?.bool != true || wish.hasCappedItem, .asIfAlone, "filtered for another's item")
        hasBeenLive = hasBeenLive || new == "live"
        liveSince = new == "live" ? liveSince ?? world.now : nil
        state = new
        lacksPlace = line["error"]?["code"] == "limit"
        require(
            !lacksPlace || wish.account.feedLimit != nil && wish.account.server.topics.contains(where: \.wasRevoked),
            .asIfAlone, "it lost its place without any refusal")
        if new != "pending" { stateEvents += 1 }
        if new == "live" { for index in tracks.indices { tracks[index].turnedLive() } }
    }

    private func readGap() {
        let (reason, lost) = (line["reason"]?.string ?? "", line["lost"]?.int)
        world.count("gap: \(reason)")
        let isExplained =
            switch reason {
            case "slow": lost ?? 0 > 0 && app.witness.mayOverflow
            case "reconnect":
                wish.account.sessions > 1 || machine.plan.isFleet
                    || wish.kind == .channel && !machine.plan.faults.isEmpty
            case "restart": machine.plan.isFleet || machine.processes > 1
            // A relay always asks for a DISTINCT snapshot, and passes on that it was cut short.
            case "expired" where machine.plan.isFleet && machine.plan.dropsKeptEvents: true
            case "expired": isResumed || (machine.plan.dropsKeptEvents && (wish.wantsSnapshot || wish.rewind != nil))
            case "disk": isResumed && machine.plan.hasJournal
            case "upstream": !machine.plan.faults.isEmpty || wish.rewind != nil
            default: false
            }
        require(isExplained, reason == "slow" ? .nobodyWaits : .inOrder, "a gap without cause")
        let mustGoOn = machine.plan.hasOnlyHandOvers && wish.kind != .channel && hasBeenLive && !isResumed
        require(!mustGoOn || reason == "slow" || reason == "expired", .inOrder, "a hand-over lost the session")
        let canMove = machine.plan.losesNothing && !(wish.account.server is DataBridgesServer)
        require(
            !canMove || !hasBeenLive || isResumed || wish.rewind != nil || reason == "slow" || reason == "expired",
            .inOrder,
            "the fleet lost the session")
        unexplainedLoss += lost ?? 0
        if reason == "slow" { lastFellBehind = world.now }
        if lost == nil { isCountExact = false }
        for index in tracks.indices where line["item"]?.string ?? tracks[index].topic.name == tracks[index].topic.name {
            tracks[index].readGap(isCounted: lost != nil, in: self)
        }
    }

    // MARK: Checks from outside

    /// For an app that reads at once, `live` must mean that the server is heard and nothing old is outstanding.
    func checkFreshness() {
        guard app.isPrompt, machine.isRunning, let liveSince else { return }
        let (account, silence) = (wish.account, world.now - wish.account.lastHeard)
        let patience = account.patience + (machine.plan.isFleet ? Fleet.relayPatience : 0)
        world.require(silence <= patience, .oldDataSaysSo, "\(label) is live after \(silence) ms of silence")
        world.require(
            machine.site.fleet?.isInTouch(machine, withLeaderOf: account) != false, .oldDataSaysSo,
            "\(label) is live without a word from its leader")
        let horizon = world.now - 2 * patience - 5000
        guard liveSince <= horizon, !wish.holdsEventsBack,
            let arrears = arrears(at: horizon, excusingGaps: true)
        else { return }
        world.fail(.oldDataSaysSo, "\(arrears), though it has long been live")
    }

    func arrears(at time: Int, excusingGaps: Bool) -> String? {
        guard state == "live" else { return "\(label) is \(state)" }
        let arrears = tracks.lazy.compactMap { track in
            track.arrears(at: time, excusingGaps: excusingGaps, in: self).map { "\(track.topic.name): \($0)" }
        }
        return arrears.first.map { "\(label) \($0)" }
    }

    /// Call it when the app has caught up.
    var miscount: String? {
        guard isCountExact, tracks.first is StreamTrack else { return nil }
        let excess = tracks.reduce(unexplainedLoss) {
            $0 - (($1 as? StreamTrack)?.owed(upTo: $1.topic.latest, to: wish) ?? 0)
        }
        return excess == 0 ? nil : "\(label): its gaps count \(excess) too many"
    }

    // MARK: For tracks

    /// The app's values after an update, given those before it.
    func values(after line: JSON, from known: [String?]?) -> [String?] {
        let (names, changed) = (wish.fields + wish.secondLevelFields, line["changed"]?.strings ?? [])
        let given = line["fields"]?.object?.members.map(\.key) ?? []
        require(given == (wish.isChangedOnly ? changed : names), .asIfAlone, "other fields than it asked for")
        let values = names.indices.map { given.contains(names[$0]) ? line["fields"]?[names[$0]]?.string : known?[$0] }
        let unmarked = names.indices.filter {
            !changed.contains(names[$0]) && (known?[$0] != values[$0] || known == nil && $0 < wish.fields.count)
        }
        require(unmarked.isEmpty, .asIfAlone, "\(unmarked.map { names[$0] }) changed unmarked")
        return values
    }

    /// The oldest state of the topic that may be shown now.
    func oldestShowable(of topic: Topic) -> Int {
        app.isPrompt && state == "live" ? topic.latest(at: machine.sessionStart(of: wish.account) - 1) : 0
    }

    func checkTime(of line: JSON, against topics: [Topic]) {
        let time = line["time"]?.int ?? 0
        require(topics.contains { $0.arrivals.contains(time) }, .oldDataSaysSo, "nothing of it arrived at that time")
    }
}
