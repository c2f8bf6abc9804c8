import ProxyProtocol
import UpstreamAPI

/// Serves a recording as if it were a server. It plays while anything is subscribed, and starts from the beginning
/// for the first subscriber, so that an app under test sees all of it.
public final class ReplayUpstream: TableUpstream, ChannelUpstream {
    public static let protocolName = "replay"

    /// A fast replay leaves the rest of the daemon, and its own apps, a moment after so many lines.
    private static let linesAtOnce = 500
    private static let stepsOnTime = 50
    /// Between two looks at the clock.
    private static let stepsAtOnce = 8
    /// Playing waits rather than keep more than this for a feed that is still getting its snapshot.
    private static let mostOverdue = 10_000
    private static let mostLoggedLines = 20

    private let settings: ReplaySettings
    private let context: any UpstreamContext
    private var feeds: [ReplayFeed] = []
    private var isConnected = false
    private var isStale = false
    private var hasFinished = false
    private var playhead: Playhead?
    private var state: PlayedState
    private var restUntil: Instant?
    private var linesSinceRest = 0
    /// The recorded snapshot is being read, and the feeds wait for it.
    private var isLoading = false
    private var isWorking = false
    /// The lines with a problem that have been played. Each counts once, however often the recording is.
    private var faulty: (count: Int, lastNumber: Int, first: String?) = (0, 0, nil)

    public static func settings(from options: inout OptionReader, common: CommonSettings) throws(ProxyError)
        -> ReplaySettings
    {
        try ReplaySettings(reading: &options, common: common)
    }

    public init(settings: ReplaySettings, context: any UpstreamContext) {
        self.settings = settings
        self.context = context
        state = PlayedState(settings.recording)
    }

    // MARK: The connection

    public func connect() {
        guard !isConnected else { return }
        isConnected = true
        reportStatus()
        if !feeds.isEmpty { begin() }
    }

    public func disconnect() {
        isConnected = false
        stopPlaying()
        for feed in feeds {
            feed.stop()
            context.report(.lost(.reconnect), of: feed.id)
        }
        context.report(.status(UpstreamStatus(.closed)))
    }

    public func reconfigure(_ settings: ReplaySettings) -> Bool { settings == self.settings }

    public func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        var details: JSONObject = ["speed": JSON(settings.speed), "loop": .bool(settings.loops)]
        // A complaint may quote any name in the file.
        let complaint = faulty.first.map {
            mayKnow(.unbounded) ? $0 : "a line of the recording cannot be played as it is written"
        }
        var warnings =
            complaint.map { [$0 + (faulty.count > 1 ? " (and \(faulty.count - 1) more lines)" : "")] } ?? []
        if playhead != nil, hasFinished { warnings.append("the recording has ended; `rtctl reconnect` plays it again") }
        if !warnings.isEmpty { details["warning"] = .string(warnings.joined(separator: "; ")) }
        return details
    }

    /// A finished recording reports itself as stalled, so that apps know that its values are old.
    private func reportStatus() {
        let detail = playhead == nil ? "ready" : hasFinished ? "finished" : "playing"
        let isStalled = playhead != nil && (isStale || hasFinished)
        context.report(.status(UpstreamStatus(.connected, detail: detail, isStalled: isStalled)))
    }

    // MARK: Playing

    public var deadline: Instant? {
        guard let due = playhead?.due, !hasFinished, !isWorking else { return nil }
        return max(due, restUntil ?? due)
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
        defer { context.noteHeldMemory(state.size) }
        return (0..<count).allSatisfy { _ in step() }
    }

    /// Returns false if there was nothing to do.
    private func step() -> Bool {
        guard !isLoading else {
            loadNext()
            return true
        }
        let behind = feeds.contains(where: \.isCatchingUp) ? feeds.filter(\.isCatchingUp) : []
        // Twice, so that a feed gains on the recording.
        for _ in 0..<2 { for feed in behind { feed.catchUp(to: context) } }
        let now = context.now
        guard let due = playhead?.due, max(due, restUntil ?? due) <= now, !hasFinished,
            behind.count < feeds.count, behind.allSatisfy({ $0.overdueCount < Self.mostOverdue })
        else { return !behind.isEmpty }
        playNext()
        linesSinceRest += 1
        if linesSinceRest == Self.linesAtOnce { (restUntil, linesSinceRest) = (now + .milliseconds(1), 0) }
        return true
    }

    private func playNext() {
        guard let entry = playhead?.upcoming?.entry else {
            hasFinished = !settings.loops
            if settings.loops {
                for feed in feeds { feed.clear(state, to: context) }
                rewind()
            }
            return reportStatus()
        }
        advance()
        if case .presenceClear = entry { for feed in feeds { feed.clear(state, to: context) } }
        state.apply(entry)
        for feed in feeds { feed.play(entry, to: context) }
        if case .flow(let isStale) = entry {
            self.isStale = isStale
            reportStatus()
        }
    }

    private func advance() {
        defer { playhead?.advance() }
        guard playhead?.upcoming?.problem != nil, let line = playhead?.upcoming, line.number > faulty.lastNumber,
            let complaint = line.complaint
        else { return }
        let message = "the recording, \(complaint)"
        faulty = (faulty.count + 1, line.number, faulty.first ?? message)
        guard faulty.count <= Self.mostLoggedLines else { return }
        let end = faulty.count == Self.mostLoggedLines ? " (further such lines are only counted, in the status)" : ""
        context.log(.warning, .stream, message + end)
    }

    private func rewind() {
        stopPlaying()
        playhead = Playhead(settings, now: context.now)
        (isStale, hasFinished) = (false, false)
    }

    private func stopPlaying() {
        (playhead, isLoading) = (nil, false)
        var old = exchange(&state, with: PlayedState(settings.recording))
        context.noteHeldMemory(0)
        context.keepDoing { old.dismantle() }
    }

    /// The recorded snapshot is read before any feed is confirmed, so that it is the first subscriber's snapshot too.
    private func begin() {
        rewind()
        isLoading = true
        work()
    }

    private func loadNext() {
        if let line = playhead?.upcoming, line.entry.isPartOfSnapshot {
            state.apply(line.entry)
            return advance()
        }
        isLoading = false
        playhead?.roundBegan = context.now
        reportStatus()
        for feed in feeds { feed.confirm(with: state, to: context) }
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
            let new = try ReplayFeed(feed, request, of: settings.recording)
            feeds.append(new)
            guard isConnected, !isLoading else { return }
            guard playhead != nil else { return begin() }
            new.confirm(with: state, to: context)
            work()
        } catch {
            context.report(.refused(error), of: feed)
        }
    }

    public func unsubscribe(_ feed: FeedID) {
        feeds.removeAll { $0.id == feed }
        context.report(.released, of: feed)
        guard feeds.isEmpty, isConnected else { return }
        stopPlaying()
        reportStatus()
    }
}

extension Recording.Entry {
    fileprivate var isPartOfSnapshot: Bool {
        switch self {
        case .update(_, _, isSnapshot: true), .snapshotEnd, .flow(isStale: false), .ignored: true
        case .presence(let change): change.action == .present
        default: false
        }
    }
}
