import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// One connection to Ably. This type only joins the parts and routes events to them.
public final class AblyUpstream: NetworkUpstream, HistoryUpstream, OperatingUpstream {
    public static let protocolName = "ably"
    public static let operations: [OperationKind] = ["send", "ping", "presence", "history"]

    private let environment: Environment
    private let authenticator: Authenticator
    private let connection: Connection
    private let publishQueue: PublishQueue
    private let channels: ChannelSet
    private let attachQueue: AttachQueue
    private let pings: Pings
    private let histories: HistoryStreams
    private var fetcher: Fetcher { environment.fetcher }

    public static func settings(
        from options: inout OptionReader, common: CommonSettings
    ) throws(ProxyError) -> AblySettings {
        try AblySettings(reading: &options, common: common)
    }

    public static func plannedSlot(for settings: AblySettings) -> SlotClaim? {
        guard settings.common.credentialsCommand == nil,
            let credential = settings.auth.key.map(Credential.key) ?? settings.auth.token.map(Credential.token)
        else { return nil }
        return SlotClaim(host: settings.hosts.primary.hostAndPort, application: credential.application)
    }

    public init(settings: AblySettings, context: any UpstreamContext) {
        environment = Environment(settings: settings, context: context)
        authenticator = Authenticator(environment: environment)
        connection = Connection(authenticator: authenticator)
        publishQueue = PublishQueue(connection: connection)
        attachQueue = AttachQueue(connection: connection)
        pings = Pings(connection: connection)
        channels = ChannelSet(
            services: ChannelServices(
                authenticator: authenticator, connection: connection, publishQueue: publishQueue,
                attachQueue: attachQueue,
                pings: pings))
        histories = HistoryStreams(authenticator: authenticator)
        connection.observer = self
        publishQueue.isReady = { [unowned channels] outgoing in
            let channel = channels[outgoing.channel]
            return outgoing.isPresence ? channel?.machine.state == .attached : channel?.isStarting != true
        }
        publishQueue.presenceSettled = { [unowned channels] in channels.touch($0) }
    }

    // MARK: The connection

    public func connect() { acting { connection.handle(.connect) } }
    public func networkChanged() { acting { connection.handle(.networkChanged) } }

    public func disconnect() {
        authenticator.gate.endPause()
        acting { connection.handle(.close) }
    }

    public var loginsPausedUntil: Instant? {
        get { authenticator.gate.pausedUntil }
        set { authenticator.gate.pausedUntil = newValue }
    }

    public var probeURL: String? { environment.hosts.primary.httpOrigin }

    public func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        var details = JSONObject()
        if connection.state == .connected {
            details["connectionId"] = (connection.session?.id).map(JSON.string)
            details["host"] = (connection.dialer.host?.authority).map(JSON.string)
        }
        details["clientId"] = (connection.session?.clientID ?? connection.identity).map(JSON.string)
        return details + channels.statusDetails(for: mayKnow)
    }

    // MARK: Events

    public func link(_ link: LinkID, reported event: LinkEvent) {
        acting {
            if link == connection.dialer.link {
                connection.socketReported(event)
            } else if authenticator.gate.owns(link) {
                authenticator.commandReported(event)
            } else {
                fetcher.link(link, reported: event)
            }
            channels.refreshDeadlines()
        }
    }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        if link == connection.dialer.link {
            connection.socketReceived(bytes)
        } else if authenticator.gate.owns(link) {
            authenticator.gate.received(bytes)
        } else {
            fetcher.link(link, received: bytes)
            channels.refreshDeadlines()
        }
        finishEvent()
    }

    public var deadline: Instant? {
        Instant.earliest(
            connection.deadline, fetcher.deadline, authenticator.rest.deadline, channels.deadline,
            attachQueue.deadline, publishQueue.deadline, pings.deadline)
    }

    public func wake() {
        acting {
            connection.wake()
            attachQueue.flush()
            // Ending a request may let a channel search on, and a channel may end a request.
            repeat {
                if requestsAreDue {
                    fetcher.wake()
                    authenticator.rest.wake()
                    channels.refreshDeadlines()
                }
                channels.wake()
            } while requestsAreDue
            pings.wake()
        }
    }

    private var requestsAreDue: Bool {
        Instant.earliest(fetcher.deadline, authenticator.rest.deadline).map { $0 <= environment.now } ?? false
    }

    /// Runs `body`, then settles channels and sends: any event may free a channel or let a send go.
    private func acting(_ body: () -> Void) {
        body()
        finishEvent()
    }

    private func finishEvent() {
        repeat { publishQueue.flush() } while channels.settleTouched()
    }

    // MARK: Feeds

    public func scope(for request: ChannelRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        let name = try ChannelName(request.name)
        let params = try options.channelParameters().shareable.object
        return FeedScope(options: params.isEmpty ? [:] : ["params": .object(params)], accessNames: name.accessNames)
    }

    public var feedLimit: Int? { channels.feedLimit }

    public func subscribe(_ feed: FeedID, to request: ChannelRequest) {
        var options = OptionReader(request.options)
        let params = (try? options.channelParameters()) ?? Parameters()
        let name = ChannelName(unchecked: request.name)
        acting { channels.subscribe(feed, to: name, params: params, rewind: request.rewind) }
    }

    public func unsubscribe(_ feed: FeedID) { acting { channels.unsubscribe(feed) } }

    public var historyLifetime: Duration { .seconds(120) }

    public func fetchBacklog(of feed: FeedID, _ rewind: Rewind, ticket: Int) {
        channels.fetchBacklog(of: feed, rewind, ticket: ticket)
    }

    // MARK: Operations

    public func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        var prepared = try read(operation).followed(by: finishEvent)
        prepared.parsedSize = operation.arguments.object["extras"]?.object?.footprint ?? 0
        return prepared
    }

    private func read(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        switch operation.name {
        case "send":
            let request = try SendRequest(operation, in: environment)
            var prepared = PreparedOperation(.grant(.send, request.outgoing.channel.accessNames), isSend: true) {
                [self] isWaking throws(ProxyError) in
                try publishQueue.send(request, for: operation, isServerWaking: isWaking) { channels[$0] != nil }
            }
            if operation.isDurable {
                prepared.durability = Durability(
                    fixedArguments: ["messageId": .string(request.messageID)], repeatWindow: PublishQueue.resendWindow)
            }
            return prepared
        case "presence":
            let request = try PresenceRequest(operation, identity: connection.identity, in: environment)
            let access = AccessNeed.grant(request.action == .get ? .subscribe : .send, request.channel.accessNames)
            return PreparedOperation(access, effect: channels.effect(of: request)) {
                [channels] isWaking throws(ProxyError) in
                var request = request
                request.isServerWaking = isWaking
                try channels.perform(request)
            }
        case "history":
            let request = try HistoryRequest(operation)
            return PreparedOperation(.grant(.subscribe, request.channel.accessNames)) { [self] _ throws(ProxyError) in
                guard ![.closing, .closed, .failed].contains(connection.state) else { throw connection.unavailable }
                let attached = channels[request.channel].flatMap { $0.machine.state == .attached ? $0 : nil }
                try histories.start(request, for: operation, attachSerial: attached?.position.attachSerial)
            }
        default: return PreparedOperation(.anyGrant) { [pings] _ throws(ProxyError) in try pings.start(operation) }
        }
    }

    public func withdraw(_ operations: Set<OperationID>, because error: ProxyError) {
        acting {
            publishQueue.withdraw(operations, error)
            histories.withdraw(operations, error)
            channels.changeAll { $0.presence.failGets(error) { operations.contains($0.request.operation) } }
        }
    }

    public func lastingAccess(of client: ClientID) -> [AccessNeed] {
        channels.names(withMembersOf: client).map { .grant(.send, $0.accessNames) }
    }

    public var heldResources: [String: Int] {
        let own = [
            "pings": pings.count,
            "history streams": histories.count, "presence members": channels.sum { $0.presence.state.local.count },
            "presence requests": channels.sum(\.presence.requestCount),
            "channels awaiting a place": channels.sum { $0.awaitsPlace ? 1 : 0 },
        ]
        return publishQueue.heldResources.merging(own, uniquingKeysWith: +)
    }

    public func clientLeft(_ client: ClientID) {
        acting {
            histories.cancel(for: client, ProxyError(.notConnected, "the app has left"))
            channels.changeAll { $0.presence.clientLeft(client) }
        }
    }

    public func clientCaughtUp(_ client: ClientID) {
        acting {
            histories.advance(client)
            channels.answerWaitingGets()
        }
    }

    // MARK: Reload and restart

    private struct HandOver: Codable {
        var host: String
        var session: Session?
        var publishQueue: PublishQueue.State
        var channels: [Channel.Saved]
        var login: LoginGate.State
    }

    public func reconfigure(_ settings: AblySettings) -> Bool {
        let old = environment.settings
        guard settings.hosts.primary == old.hosts.primary, Self.plannedSlot(for: settings) == Self.plannedSlot(for: old)
        else { return false }
        let needsNewConnection =
            settings.auth != old.auth || settings.common.credentialsCommand != old.common.credentialsCommand
            || settings.transportParams != old.transportParams
        environment.settings = settings
        acting {
            // Reconnecting here keeps the apps' presence members, and lets channels go on where they were.
            if needsNewConnection { connection.startOver() }
            channels.changeAll { $0.settingsChanged() }
        }
        return true
    }

    public func handOver(rows: SavedRows) -> [UInt8] {
        let error = ProxyError(.notConnected, "the daemon is restarting; try again")
        publishQueue.stop(error)
        histories.cancelAll(error)
        connection.hangUp()
        attachQueue.connectionChanged()
        authenticator.cancel()
        channels.changeAll { channel in
            channel.stream?.cancelRequests()
            channel.presence.failRequests(error)
            channel.connection(entered: .disconnected, isNew: false)
        }
        pings.failAll(error)
        let saved = HandOver(
            host: environment.settings.hosts.primary.text, session: connection.session,
            publishQueue: publishQueue.state,
            channels: channels.saved, login: authenticator.gate.state.withoutCredentials)
        return Saving.bytes(of: saved)
    }

    public func takeOver(_ bytes: [UInt8], rows: SavedRows) throws {
        let saved = try Saving.load(HandOver.self, from: bytes)
        guard saved.host == environment.settings.hosts.primary.text, saved.publishQueue.isPlausible else {
            throw ProxyError(.unsupported, "the saved connection is damaged, or of another server")
        }
        connection.recover(saved.session)
        authenticator.gate.state = saved.login
        publishQueue.state = saved.publishQueue
        channels.restore(saved.channels)
    }

    public func releaseHoldings() -> [UInt8]? {
        let error = ProxyError(.notConnected, "the server has other settings now; enter the member again")
        acting { channels.changeAll { $0.presence.channelFailed(error) } }
        return nil
    }

    public func takeOverHoldings(_ bytes: [UInt8]) throws {
        let error = ProxyError(.notConnected, "the daemon has restarted with other settings; enter the member again")
        channels.dropMembers(of: try Saving.load(HandOver.self, from: bytes).channels, error)
    }

    public func endAbandonedSession(note: String, hasSameSettings: Bool) {
        if hasSameSettings { connection.endAbandonedSession(note: note) }
    }
}

extension AblyUpstream: ConnectionObserver {
    func connection(entered state: ConnectionState, isNew: Bool) {
        // The queue renumbers its frames before channels add to it; ATTACH frames still go out first.
        publishQueue.connection(entered: state, isNew: isNew)
        attachQueue.connectionChanged()
        channels.changeAll { $0.connection(entered: state, isNew: isNew) }
        pings.connectionChanged()
        guard state == .closed || state == .failed else { return }
        histories.cancelAll(connection.unavailable)
        authenticator.cancel()
        if state == .failed { authenticator.discard() }
    }

    func connection(received frame: Frame) {
        switch frame.action {
        case .heartbeat: pings.heard(frame)
        case .ack, .nack: publishQueue.acknowledge(frame)
        default: channels.receive(frame)
        }
    }

    func connectionLostFrame(mayRepeat: Bool) { channels.changeAll { $0.frameWasLost(mayRepeat: mayRepeat) } }
}
