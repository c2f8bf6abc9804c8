import ProxyProtocol
import UpstreamAPI

/// What a channel needs of the layers below it.
struct ChannelServices {
    let authenticator: Authenticator
    let connection: Connection
    let publishQueue: PublishQueue
    let attachQueue: AttachQueue
    let pings: Pings

    var environment: Environment { authenticator.environment }
}

/// One attachment, kept for as long as a feed or presence needs it.
final class Channel {
    struct Saved: Codable {
        var name: ChannelName
        var position: Position
        var machine: ChannelMachine
        var stream: FeedStream.State?
        var presence: ChannelPresence.State
    }

    /// Where the attachment stands in the channel's messages.
    struct Position: Codable {
        var serial: String?
        var attachSerial: String?
        var deltas = DeltaDecoder()
        var deltaFailures = 0
        var requestedParams = Parameters()
        /// The ATTACH that went out last, without its serial.
        var sentOptions: JSONObject?
        var granted: Frame.Flags = []
        /// The reason to report if the next attachment has a gap.
        var outage: GapReason?
    }

    /// After so many bad deltas in a row, the channel asks for whole messages.
    private static let maxDeltaFailures = 3

    let name: ChannelName
    let presence: ChannelPresence
    private(set) var stream: FeedStream?
    private(set) var machine: ChannelMachine
    private(set) var position = Position()
    /// Presence wants the channel, but the connection has no place for it yet.
    var awaitsPlace = false
    /// Whether `ChannelSet` holds it.
    var isListed = false
    var traffic = TrafficMeter()
    private let services: ChannelServices
    private var rule: ChannelRule
    /// What the ATTACH that went out last asked for, perhaps for a feed that has been given up since.
    private var sentRewind: Rewind?
    /// Whether an ATTACH has gone out on this connection. Ably may hold that attachment, and rewinds only a new one.
    private var hasAskedToAttach = false
    private var isRepeatedAttach = false
    /// Feeds that were given up, and count against the limit until the server has let go.
    private var releasing: [FeedID] = []
    private var environment: Environment { services.environment }

    init(_ name: ChannelName, services: ChannelServices) {
        self.name = name
        self.services = services
        rule = services.environment.settings.rule(for: name)
        machine = ChannelMachine(isConnected: services.connection.state == .connected)
        presence = ChannelPresence(channel: name, services: services)
    }

    convenience init(_ saved: Saved, services: ChannelServices) {
        self.init(saved.name, services: services)
        (position, machine) = (saved.position, saved.machine)
        presence.restore(saved.presence)
        stream = saved.stream.map { FeedStream($0, channel: name, services: services) }
        (position.outage, hasAskedToAttach) = (.restart, true)
    }

    var saved: Saved {
        Saved(name: name, position: position, machine: machine, stream: stream?.state, presence: presence.state)
    }

    var deadline: Instant? { Instant.earliest(machine.deadline, stream?.deadline, presence.deadline) }
    var hasAttachment: Bool { machine.state != .detached && machine.state != .failed }
    var isFinished: Bool { !isNeeded && !hasAttachment }
    var isNeeded: Bool { stream != nil || presence.needsAttachment }
    /// Whether the channel's subscribers could miss a message that is sent now.
    var isStarting: Bool { machine.state == .attaching || stream?.isRewinding == true }
    var countsAsFeed: Bool { stream != nil || !releasing.isEmpty }

    func subscribe(_ feed: FeedID, params: Parameters, rewind: Rewind?) {
        stream = FeedStream(FeedStream.State(feed: feed, rewind: rewind), channel: name, services: services)
        position.requestedParams = params
        awaitsPlace = false
        // The new feed starts from now, and not from where an attachment kept for presence left off.
        if machine.state != .attached { position.serial = nil }
        if machine.state == .failed { handle(.reattach) }
        reattachIfOptionsChanged()
        if machine.state == .attached { beginOrResumeFeed(gap: nil) }
    }

    func perform(_ request: PresenceRequest) throws(ProxyError) {
        if machine.state == .failed { handle(.reattach) }
        try presence.perform(request, channelState: machine.state)
    }

    func unsubscribe() {
        guard let stream = stream.take() else { return }
        stream.cancelRequests()
        releasing.append(stream.state.feed)
    }

    /// Brings the attachment in line with who needs it. Call after anything that may have changed that.
    func settle() {
        let isWanted = isNeeded && !awaitsPlace
        if isWanted != machine.isWanted { handle(.wanted(isWanted)) }
        if stream == nil, machine.state != .attached, presence.state.local.count == 0 { presence.forgetOthers() }
        guard isWanted || !machine.holdsPlace else { return }
        for feed in releasing { environment.context.report(.released, of: feed) }
        releasing = []
    }

    func wake() {
        let wasAttaching = machine.state == .attaching
        handle(.tick)
        if wasAttaching, machine.state != .attaching {
            let error = interruption(AblyError(90007, status: 408, "no answer within realtimeRequestTimeout"))
            stream?.report(.delayed(error))
            suspended(error)
        }
        stream?.wake()
        presence.wake()
    }

    func settingsChanged() {
        rule = environment.settings.rule(for: name)
        reattachIfOptionsChanged()
    }

    func connection(entered state: ConnectionState, isNew: Bool) {
        if state == .connected, isNew { (position.outage, hasAskedToAttach) = (position.outage ?? .reconnect, false) }
        if state == .closed || state == .failed {
            stream?.cancelRequests()
            position.serial = nil
        }
        handle(.connection(state))
        if !state.acceptsRequests { presence.channelWentAway(services.connection.unavailable) }
    }

    func frameWasLost(mayRepeat: Bool) {
        guard !mayRepeat else {
            position.serial = nil
            return
        }
        if machine.state == .attached { stream?.resume(at: nil, gap: SuspectedGap(reason: .upstream)) }
    }

    func receive(_ frame: Frame) {
        switch frame.action {
        case .attached:
            attached(frame)
        case .detached, .error:
            ended(by: frame)
        case .message where machine.state == .attached:
            deliver(frame)
        case .presence where machine.state == .attached, .sync where machine.state == .attached:
            if frame.action == .presence { position.serial = frame.channelSerial ?? position.serial }
            traffic.count(frame.action == .presence ? frame.presence.count : 0, at: environment.now)
            for change in presence.receive(frame, cipherKey: rule.cipherKey) { stream?.accept(.presence(change)) }
            if presence.isOverfull {
                fail(ProxyError(.limit, "the members of \(name.text.quoted) pass maxCacheEntries or maxCacheSize"))
            }
        default:
            break
        }
    }

    private var refusal: String { "\(environment.name) refused channel \(name.text.quoted)" }

    private var options: JSONObject {
        var params = rule.params.overridden(by: position.requestedParams.shareable)
        if position.deltaFailures >= Self.maxDeltaFailures { params["delta"] = nil }
        var options = JSONObject()
        if !params.object.isEmpty { options["params"] = .object(params.object) }
        if !rule.modes.isEmpty { options["flags"] = JSON(rule.modes.rawValue) }
        return options
    }

    private func error(in frame: Frame) -> AblyError {
        environment.error(from: frame.fields["error"]) ?? AblyError(90000, "no reason given")
    }

    private func reattachIfOptionsChanged() {
        if machine.state == .attached, options != position.sentOptions { handle(.reattach) }
    }

    private func handle(_ event: ChannelMachine.Event) {
        let chance = environment.context.randomFraction()
        let wasAttached = machine.state == .attached
        var timeouts = environment.timeouts
        timeouts.request += services.attachQueue.delay
        switch machine.handle(event, now: environment.now, timeouts: timeouts, chance: chance) {
        case .sendAttach:
            sendAttach(isReattaching: wasAttached && event == .reattach)
        case .sendDetach:
            services.attachQueue.write(Frame(.detach, ["channel": JSON(name.text)]))
        case nil:
            break
        }
        if machine.state != .attached { stream?.pause() }
        if machine.state == .detaching || machine.state == .failed {
            position.serial = nil
            presence.forgetOthers()
        }
    }

    private func sendAttach(isReattaching: Bool) {
        position.sentOptions = options
        isRepeatedAttach = exchange(&hasAskedToAttach, with: true)
        var frame = Frame(.attach, ["channel": JSON(name.text)] + options)
        // Ably rewinds only a new attachment, which does not go on from a serial.
        sentRewind = isReattaching ? nil : stream?.state.rewind
        if sentRewind != nil || stream?.isRewinding == true { position.serial = nil }
        if let rewind = sentRewind.map(RewindWindow.parameter) {
            frame.fields["params"] = .object((options["params"]?.object ?? [:]) + ["rewind": JSON(rewind)])
        }
        frame.fields["channelSerial"] = position.serial.map(JSON.string)
        services.attachQueue.write(frame)
    }

    /// Ably's clients give up on any ERROR and retry any DETACHED; here the cause decides.
    private func ended(by frame: Frame) {
        let (cause, before) = (error(in: frame), machine.state)
        let isRefusal = frame.action == .error ? !cause.isPassing : before == .attaching && cause.isDenial
        guard before != .detaching else { return handle(.detached) }
        services.connection.channel(name, wasRefused: cause, hasWorked: stream?.hasBegun == true)
        guard !isRefusal || cause.isTokenError else {
            fail(cause.reported(as: .refused, refusal))
            return handle(.error)
        }
        // An ERROR must not cut short the wait for the next attempt.
        guard before != .suspended || frame.action == .detached else { return }
        let error = interruption(cause)
        stream?.report(.delayed(error))
        handle(.detached)
        if machine.state == .suspended { suspended(error) }
    }

    private func attached(_ frame: Frame) {
        let wasAttached = machine.state == .attached
        handle(.attached)
        guard machine.state == .attached else { return }
        let isResumed = frame.flags.contains(.resumed) && (wasAttached || position.serial != nil)
        // A cut during the replay that follows must resume from before it.
        if !isResumed || !frame.flags.contains(.hasBacklog) { position.serial = frame.channelSerial ?? position.serial }
        if !isResumed { position.attachSerial = frame.channelSerial }
        position.granted = frame.flags
        let wasDropping = wasAttached || error(in: frame).code == AblyError.rateLimitedDelivery
        let gap = SuspectedGap(
            reason: position.outage.take() ?? .upstream, endSerial: frame.channelSerial, isRagged: wasDropping)
        beginOrResumeFeed(gap: isResumed ? nil : gap, attached: frame)
        sentRewind = nil
        if !wasAttached || !isResumed {
            for change in presence.attached(frame) { stream?.accept(.presence(change)) }
        }
        reattachIfOptionsChanged()
    }

    private func beginOrResumeFeed(gap: SuspectedGap?, attached frame: Frame? = nil) {
        guard let stream else { return }
        guard position.granted.grants(.subscribe) else {
            let cause = AblyError(AblyError.noCapability, status: 401, "the attachment lacks the subscribe mode")
            services.connection.channel(name, wasRefused: cause, hasWorked: stream.hasBegun)
            return refuseFeed(cause.reported(as: .refused, refusal))
        }
        let isNew = !stream.hasBegun && !stream.isRewinding
        if isNew, let frame, let sentRewind { stream.expect(sentRewind, after: frame, isRepeat: isRepeatedAttach) }
        stream.resume(at: position.serial, gap: gap)
        if isNew { for member in presence.state.members.current { stream.accept(.presence(member)) } }
    }

    private func deliver(_ frame: Frame) {
        traffic.count(frame.messages?.underestimatedCount ?? 0, at: environment.now)
        let limit = environment.settings.common.maxFrameSize
        guard let (messages, hasDelta) = position.deltas.decode(frame, cipherKey: rule.cipherKey, limit: limit) else {
            position.deltaFailures += 1
            environment.context.log(
                .warning, .subscriptions, "a delta on \(name.text.quoted) does not apply (40018); attaching again")
            // If the server keeps replaying the bad delta, attach afresh and fill the gap from history.
            if position.deltaFailures > Self.maxDeltaFailures { position.serial = nil }
            return handle(.reattach)
        }
        if position.deltaFailures < Self.maxDeltaFailures, hasDelta {
            position.deltaFailures = 0
        }
        position.serial = frame.channelSerial ?? position.serial
        stream?.accept(messages)
    }

    private func interruption(_ cause: AblyError) -> ProxyError {
        cause.reported(as: .notConnected, "channel \(name.text.quoted) is not attached")
    }

    private func suspended(_ error: ProxyError) {
        environment.context.log(.warning, .subscriptions, error.message)
        presence.channelWentAway(error)
    }

    private func refuseFeed(_ error: ProxyError) {
        stream?.report(.refused(error))
        stream.take()?.cancelRequests()
    }

    private func fail(_ error: ProxyError) {
        environment.context.log(.warning, .subscriptions, error.message)
        refuseFeed(error)
        presence.channelFailed(error)
    }
}
