import ProxyProtocol
import UpstreamAPI

/// All the channels of the connection.
final class ChannelSet {
    private let services: ChannelServices
    private var channels: [ChannelName: Channel] = [:]
    private var feeds: [FeedID: ChannelName] = [:]
    /// Kept apart from the channels, since few have a deadline and the earliest is read in every turn of the loop.
    private var deadlines: [ChannelName: Instant] = [:]
    private var awaitingPlace: [ChannelName] = []
    /// How many lingering feeds the core has given up, whose `unsubscribe` has yet to come.
    private var promisedPlaces = 0
    /// When to stop expecting them: a feed that was not subscribed at the time brings no `unsubscribe`.
    private var promisesLapseAt: Instant?
    private var touched: Set<ChannelName> = []
    private var rateLimit: RateLimitReport?
    /// When each channel that the server delivers unasked was last told to stop.
    private var strays = RecentValues<Instant>(capacity: 256)
    private var environment: Environment { services.environment }

    init(services: ChannelServices) { self.services = services }

    var deadline: Instant? { Instant.earliest(deadlines.values.min(), promisesLapseAt) }
    var saved: [Channel.Saved] { channels.keys.sorted().compactMap { channels[$0]?.saved } }

    /// Channels that are attached only for presence also count towards `maxChannels`.
    var feedLimit: Int {
        let others = channels.values.count { !$0.countsAsFeed && $0.isNeeded }
        return max(environment.settings.maxChannels - others, 0)
    }

    func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        ["channels": JSON(channels.count)] + (rateLimit?.statusDetails(for: mayKnow) ?? [:])
    }

    subscript(name: ChannelName) -> Channel? { channels[name] }

    func sum(_ amount: (Channel) -> Int) -> Int { channels.values.reduce(0) { $0 + amount($1) } }

    func names(withMembersOf client: ClientID) -> [ChannelName] {
        channels.filter { !$0.value.presence.state.local.names(ownedBy: client).isEmpty }.keys.sorted()
    }

    /// Tells the apps that had members on an earlier process's channels that those are gone.
    func dropMembers(of saved: [Channel.Saved], _ error: ProxyError) {
        for entry in saved { Channel(entry, services: services).presence.channelFailed(error) }
    }

    func restore(_ saved: [Channel.Saved]) {
        for entry in saved {
            channels[entry.name] = Channel(entry, services: services)
            channels[entry.name]?.isListed = true
            if let feed = entry.stream?.feed { feeds[feed] = entry.name }
        }
    }

    func subscribe(_ feed: FeedID, to name: ChannelName, params: Parameters, rewind: Rewind?) {
        feeds[feed] = name
        change(channels[name] ?? Channel(name, services: services)) {
            $0.subscribe(feed, params: params, rewind: rewind)
        }
    }

    func unsubscribe(_ feed: FeedID) {
        promisedPlaces = max(promisedPlaces - 1, 0)
        guard let channel = feeds.removeValue(forKey: feed).flatMap({ channels[$0] }) else {
            return environment.context.report(.released, of: feed)
        }
        change(channel) { $0.unsubscribe() }
    }

    func fetchBacklog(of feed: FeedID, _ rewind: Rewind, ticket: Int) {
        change(feeds[feed].flatMap { channels[$0] }) { $0.stream?.fetchBacklog(rewind, ticket: ticket) }
    }

    /// An app's first member on a channel takes a place, as a subscription does.
    func effect(of request: PresenceRequest) -> PreparedOperation.Effect? {
        switch request.action {
        case .get: nil
        case .leave: .releases
        default: channels[request.channel]?.presence.hasMembers(of: request.client) == true ? nil : .takesPlace
        }
    }

    func answerWaitingGets() {
        for name in channels.filter(\.value.presence.hasGets).keys.sorted() {
            change(channels[name]) { if $0.machine.state == .attached { $0.presence.answerGets() } }
        }
    }

    func perform(_ request: PresenceRequest) throws(ProxyError) {
        let limit = environment.settings.maxChannels
        let channel = channels[request.channel] ?? Channel(request.channel, services: services)
        // A channel that is still detaching may have lost its place to another already.
        let others = channels.count - (channels[request.channel] == nil ? 0 : 1)
        if !channel.isNeeded, !channel.awaitsPlace, request.action != .leave, others >= limit {
            guard awaitingPlace.count < limit else { throw noPlace }
            channel.awaitsPlace = true
            awaitingPlace.append(channel.name)
        }
        defer { change(channel) { _ in } }
        try channel.perform(request)
    }

    func receive(_ frame: Frame) {
        guard let name = frame.channel else { return }
        guard let channel = channels[name] else { return dismiss(frame, on: name) }
        if frame.fields["error"]?["code"]?.int == AblyError.rateLimitedDelivery { noteRateLimit() }
        change(channel) { $0.receive(frame) }
    }

    func wake() {
        if let due = promisesLapseAt, due <= environment.now { (promisedPlaces, promisesLapseAt) = (0, nil) }
        // A search of history that fails at once may begin another, which is due at once too.
        while let due = deadline, due <= environment.now {
            for name in deadlines.filter({ $0.value <= environment.now }).keys.sorted() {
                change(channels[name]) { $0.wake() }
            }
        }
    }

    /// Call when a request's completion may have given a channel a deadline.
    func refreshDeadlines() {
        for (name, channel) in channels { deadlines[name] = channel.deadline }
    }

    /// Marks a channel that may no longer be needed, for `settleTouched`, since it cannot be changed right now.
    func touch(_ name: ChannelName) { touched.insert(name) }

    /// Returns whether there was anything to do.
    func settleTouched() -> Bool {
        admitWaiting()
        guard !touched.isEmpty else { return false }
        let names = touched.sorted()
        touched = []
        for name in names { change(channels[name]) { _ in } }
        return true
    }

    func changeAll(_ body: (Channel) -> Void) {
        for name in channels.keys.sorted() { change(channels[name], body) }
    }

    private func change(_ channel: Channel?, _ body: (Channel) -> Void) {
        guard let channel else { return }
        let feed = channel.stream?.state.feed
        body(channel)
        channel.settle()
        if let feed, channel.stream?.state.feed != feed { feeds[feed] = nil }
        // Most changes are a message, which alters neither table.
        if channel.isListed == channel.isFinished {
            channel.isListed.toggle()
            channels[channel.name] = channel.isListed ? channel : nil
        }
        let deadline = channel.isFinished ? nil : channel.deadline
        if deadline != nil || !deadlines.isEmpty { deadlines[channel.name] = deadline }
    }

    private var noPlace: ProxyError {
        let limit = environment.settings.maxChannels
        return ProxyError(.limit, "all \(limit) channels of \(environment.name) are in use; see maxChannels")
    }

    /// Lets channels that presence wants take the places of those that are leaving or only lingering.
    private func admitWaiting() {
        guard !awaitingPlace.isEmpty else { return }
        awaitingPlace.removeAll { channels[$0]?.awaitsPlace != true }
        let free = environment.settings.maxChannels - channels.values.count { !$0.awaitsPlace || $0.hasAttachment }
        for name in awaitingPlace.prefix(max(free, 0)) {
            channels[name]?.awaitsPlace = false
            awaitingPlace.removeFirst()
            touch(name)
        }
        guard !awaitingPlace.isEmpty else { return }
        // All the places that are lacking are freed together, in one round trip.
        let leaving = channels.values.count { !$0.isNeeded || ($0.awaitsPlace && $0.hasAttachment) }
        while leaving + promisedPlaces < awaitingPlace.count, environment.context.releaseLingeringFeed() {
            promisedPlaces += 1
            promisesLapseAt = environment.now + .seconds(1)
        }
        guard leaving + promisedPlaces == 0 else { return }
        for name in exchange(&awaitingPlace, with: []) {
            channels[name]?.presence.channelFailed(noPlace)
            channels[name]?.awaitsPlace = false
            touch(name)
        }
    }

    /// Detaches a channel that nobody wants, since it would count towards the limits on channels and deliveries.
    private func dismiss(_ frame: Frame, on name: ChannelName) {
        let wasToldLately = strays[name.text].map { environment.now - $0 < environment.timeouts.request } ?? false
        guard frame.action == .attached || (frame.action == .message && !wasToldLately) else { return }
        strays.remember(environment.now, as: name.text)
        services.attachQueue.write(Frame(.detach, ["channel": JSON(name.text)]))
    }

    private func noteRateLimit() {
        let rates = channels.values.map { (name: $0.name, rate: $0.traffic.perSecond(at: environment.now)) }
        let report = RateLimitReport(
            count: (rateLimit?.count ?? 0) + 1, time: environment.context.wallTime, rates: rates)
        rateLimit = report
        environment.context.log(.warning, .subscriptions, report.warning)
    }
}
