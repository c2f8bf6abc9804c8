import ProxyProtocol
import UpstreamAPI

/// Serves recordings as if they were a server. It plays while anything is subscribed, and starts from the beginning
/// for the first subscriber, so that an app under test sees all of it.
public final class ReplayUpstream: TableUpstream, ChannelUpstream, OperatingUpstream {
    public static let protocolName = "replay"
    public static let operations: [OperationKind] = ["ping"]

    private enum Phase {
        case ready
        /// The recorded snapshots are being read, and the feeds wait for them.
        case loading
        /// The feeds are confirmed, and more subscriptions may come.
        case waiting
        case playing
        case finished
    }

    /// A fast replay that waits for no reader leaves its apps a moment after so many lines.
    private static let linesAtOnce = 500
    private static let stepsOnTime = 50
    /// Between two looks at the clock.
    private static let stepsAtOnce = 8

    private let settings: ReplaySettings
    private let context: any UpstreamContext
    private let audience: Audience
    private let scratch: LineValues
    private var phase = Phase.ready
    private var playhead: Playhead?
    /// The tracks whose snapshots are yet to be read, the next one last.
    private var unloaded: [Track] = []
    /// That of the next of them.
    private var opening = Opening()
    private var gate: StartGate
    private var gateOpenedAt: Instant?
    private var complaints: Complaints
    /// The files that are in a recorded stale spell.
    private var staleParts: Set<Int> = []
    private var isConnected = false
    private var restUntil = Instant(microseconds: 0)
    private var linesSinceRest = 0
    private var isWorking = false

    public static func settings(from options: inout OptionReader, common: CommonSettings) throws(ProxyError)
        -> ReplaySettings
    {
        try ReplaySettings(reading: &options, common: common)
    }

    /// A feed that lingered would have a back-test's next run begin where the last one ended.
    public static func defaultLinger(for settings: ReplaySettings) -> Duration? { settings.isAtMaxSpeed ? .zero : nil }

    public init(settings: ReplaySettings, context: any UpstreamContext) {
        (self.settings, self.context) = (settings, context)
        (audience, scratch) = (Audience(settings.catalog), LineValues(fieldCount: settings.catalog.fields.count))
        gate = StartGate(settings, context: context)
        complaints = Complaints(fileCount: settings.catalog.parts.count, context: context)
    }

    // MARK: The connection

    public var waitsForReaders: Bool { settings.isAtMaxSpeed }

    public func connect() {
        guard !isConnected else { return }
        isConnected = true
        reportStatus()
        if !audience.feeds.isEmpty { begin() }
    }

    public func disconnect() {
        isConnected = false
        stopPlaying()
        audience.stopSnapshots()
        for feed in audience.feeds { context.report(.lost(.reconnect), of: feed.id) }
        context.report(.status(UpstreamStatus(.closed)))
    }

    public func reconfigure(_ settings: ReplaySettings) -> Bool { settings == self.settings }

    public func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        var details: JSONObject = [
            "speed": settings.isAtMaxSpeed ? "max" : JSON(settings.speed), "loop": .bool(settings.loops),
        ]
        var warnings = complaints.warnings(mayQuote: mayKnow(.unbounded))
        let readers = context.readers
        if phase == .waiting, readers.count < settings.waitFor {
            warnings.append("playing waits for \(settings.waitFor) subscriptions (waitFor), and has \(readers.count)")
        }
        if settings.isAtMaxSpeed, let gateOpenedAt, let latest = readers.latestArrival, latest > gateOpenedAt {
            warnings.append("a subscription came after playing had begun; set waitFor, or raise startDelay")
        }
        if phase == .finished { warnings.append("the recording has ended; `rtctl reconnect` plays it again") }
        if !warnings.isEmpty { details["warning"] = .string(warnings.joined(separator: "; ")) }
        return details
    }

    /// A finished recording reports itself as stalled, so that apps know that its values are old.
    private func reportStatus() {
        let detail =
            switch phase {
            case .ready, .loading: "ready"
            case .waiting: "waiting"
            case .playing: "playing"
            case .finished: "finished"
            }
        let isStale =
            !staleParts.isEmpty && audience.feeds.contains { !$0.selection.parts.isDisjoint(with: staleParts) }
        context.report(.status(UpstreamStatus(.connected, detail: detail, isStalled: isStale || phase == .finished)))
    }

    // MARK: Operations

    /// There is only `ping`, with which relays and apps wake a server that connects on demand.
    public func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        var arguments = operation.arguments
        _ = try arguments.positiveDuration("timeout")
        try arguments.finish()
        return PreparedOperation(.anyGrant) { [self] _ throws(ProxyError) in
            guard isConnected else { throw ProxyError(.notConnected, "the server is not connected") }
            context.report(.reply(operation.id, members: ["rtt": 0]))
        }
    }

    public var heldResources: [String: Int] { [:] }
    public func withdraw(_ operations: Set<OperationID>, because error: ProxyError) {}
    public func lastingAccess(of client: ClientID) -> [AccessNeed] { [] }
    public func clientLeft(_ client: ClientID) {}

    // MARK: Steps

    /// The core asks after each turn's writes, so a reader that has made room or left needs no call of its own.
    public var deadline: Instant? {
        guard !isWorking else { return nil }
        return phase == .waiting ? gate.deadline : nextLineDue
    }

    private var nextLineDue: Instant? {
        guard phase == .playing, let playhead else { return nil }
        guard settings.isAtMaxSpeed else { return max(playhead.due, restUntil) }
        return !audience.isCatchingUp && context.readers.count > 0 && context.readersHaveRoom() ? playhead.due : nil
    }

    public func wake() {
        guard let deadline, deadline <= context.now else { return }
        // A few lines are played on time, ahead of other long work.
        if steps(Self.stepsOnTime) { work() }
    }

    /// A snapshot can have a million rows, so all is done in steps.
    private func work() {
        guard !exchange(&isWorking, with: true) else { return }
        context.keepDoing { [self] in
            isWorking = steps(Self.stepsAtOnce)
            return isWorking
        }
    }

    /// Returns false if the work ran out.
    private func steps(_ count: Int) -> Bool {
        defer { context.noteHeldMemory(audience.stateSize) }
        let now = context.now
        return (0..<count).allSatisfy { _ in step(now: now) }
    }

    /// Returns false if there was nothing to do.
    private func step(now: Instant) -> Bool {
        let wasCatchingUp = audience.isCatchingUp
        if wasCatchingUp { audience.catchUp() }
        switch phase {
        case .loading: loadNext()
        case .waiting where wasCatchingUp: gate.postpone()
        case .waiting:
            guard gate.opens() else { return false }
            startPlaying()
        case .ready, .playing, .finished:
            guard let due = nextLineDue, due <= now, audience.canTakeMore else { return wasCatchingUp }
            playNext()
            linesSinceRest += 1
            if linesSinceRest == Self.linesAtOnce { (restUntil, linesSinceRest) = (now + .milliseconds(1), 0) }
        }
        return true
    }

    // MARK: Playing

    /// The recorded snapshots are read before any feed is confirmed, so that they are the first subscribers' too.
    private func begin() {
        stopPlaying()
        let new = Playhead(settings)
        (playhead, phase, unloaded) = (new, .loading, settings.catalog.openingParts.reversed().map { new.tracks[$0] })
        work()
    }

    private func loadNext() {
        guard let track = unloaded.last else {
            (phase, gate) = (.waiting, StartGate(settings, context: context))
            if settings.waitFor == 0 { startPlaying() } else { reportStatus() }
            return audience.feeds.forEach(audience.confirm)
        }
        guard opening.takes(lineOf: track) else {
            track.insert(exchange(&opening, with: Opening()).postponed)
            return unloaded.removeLast(1)
        }
        if track.problem != nil { complaints.note(track) }
        audience.load(from: track)
        track.advance()
    }

    private func startPlaying() {
        (phase, gateOpenedAt) = (.playing, context.now)
        playhead?.start(at: context.now)
        reportStatus()
    }

    private func playNext() {
        guard let playhead, let track = playhead.current else { return endRound() }
        if track.problem != nil || track.failure != nil { complaints.note(track) }
        audience.play(from: track)
        if case .flow(let isStale) = track.entry { mark(track, isStale: isStale) }
        playhead.advance()
        // The files that go on must not stay stale for one that has ended so.
        if track.hasEnded, playhead.current != nil { mark(track, isStale: false) }
    }

    private func mark(_ track: Track, isStale: Bool) {
        if isStale { staleParts.insert(track.part.number) } else { staleParts.remove(track.part.number) }
        reportStatus()
    }

    private func endRound() {
        guard settings.loops else {
            phase = .finished
            return reportStatus()
        }
        audience.endRound()
        stopPlaying()
        playhead = Playhead(settings)
        startPlaying()
    }

    private func stopPlaying() {
        (phase, playhead, unloaded, staleParts, gateOpenedAt) = (.ready, nil, [], [], nil)
        opening = Opening()
        var old = audience.replaceState()
        context.noteHeldMemory(0)
        context.keepDoing { old.dismantle() }
    }

    // MARK: Feeds

    public func scope(for table: TableRequest, options: inout OptionReader) -> FeedScope { scope(&options) }
    public func scope(for channel: ChannelRequest, options: inout OptionReader) -> FeedScope { scope(&options) }
    public func subscribe(_ feed: FeedID, to table: TableRequest) { add(feed, .table(table)) }
    public func subscribe(_ feed: FeedID, to channel: ChannelRequest) { add(feed, .channel(channel)) }

    /// An app runs unchanged against its recording, so the live server's keys are accepted.
    private func scope(_ options: inout OptionReader) -> FeedScope {
        for key in ["dataAdapter", "selector", "params"] { _ = options.value(key) }
        var scope = FeedScope()
        let size = options.value("bufferSize").map { $0.string?.trimmed.lowercased() ?? $0.text }
        scope.bufferSize = size == "unlimited" ? .max : size.flatMap { Int($0) }
        return scope
    }

    private func add(_ feed: FeedID, _ request: FeedRequest) {
        do {
            let new = try ReplayFeed(feed, request, of: settings.catalog, scratch: scratch, context: context)
            audience.add(new)
            guard isConnected, phase != .loading else { return }
            guard phase != .ready else { return begin() }
            if !staleParts.isEmpty { reportStatus() }
            audience.confirm(new)
            work()
        } catch {
            context.report(.refused(error), of: feed)
        }
    }

    public func unsubscribe(_ feed: FeedID) {
        audience.remove(feed)
        context.report(.released, of: feed)
        guard isConnected else { return }
        if audience.feeds.isEmpty { stopPlaying() }
        reportStatus()
    }
}
