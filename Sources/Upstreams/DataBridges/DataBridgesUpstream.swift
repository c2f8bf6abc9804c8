import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// One dataBridges session. This type only joins the parts and routes events to them.
public final class DataBridgesUpstream: NetworkUpstream, ChannelUpstream, OperatingUpstream {
    /// A session cannot be resumed, so only what apps have asked for is carried over a restart.
    private struct Saved: Codable {
        let listeners: [Channels.Listener]
        let rpcServers: [Destination]
        let functions: [ClientFunctions.Registration]
        let login: LoginGate.State
    }

    public static let protocolName = "databridges"
    public static var operations: [OperationKind] { OperationHandler.kinds }

    private let context: any UpstreamContext
    private let connection: Connection
    private let memberships: MembershipTable
    private let probes: Probes
    private let channels: Channels
    private let calls: Calls
    private let functions: ClientFunctions
    private let queue: RequestQueue
    private let handler: OperationHandler
    private var announcedSessionID: String?
    private var reconnector: Reconnector { connection.reconnector }

    public static func settings(from options: inout OptionReader, common: CommonSettings) throws(ProxyError)
        -> DataBridgesSettings
    {
        try DataBridgesSettings(reading: &options, common: common)
    }

    public static func plannedSlot(for settings: DataBridgesSettings) -> SlotClaim? { settings.login.slot }

    public init(settings: DataBridgesSettings, context: any UpstreamContext) {
        self.context = context
        connection = Connection(settings: settings, context: context)
        memberships = MembershipTable(connection: connection)
        probes = Probes(connection: connection)
        channels = Channels(connection: connection, memberships: memberships, probes: probes)
        calls = Calls(connection: connection)
        functions = ClientFunctions(context: context)
        queue = RequestQueue(
            connection: connection, memberships: memberships, channels: channels, calls: calls, probes: probes)
        handler = OperationHandler(connection: connection, channels: channels, functions: functions, queue: queue)
    }

    // MARK: The connection

    public func connect() { handle(reconnector.connect().map(Connection.Event.changed)) }

    public func networkChanged() { handle(reconnector.networkChanged().map(Connection.Event.changed)) }

    public func disconnect() {
        connection.close()
        reconnector.gate.endPause()
        handle(.changed(.stopped(ProxyError(.notConnected, "the server was disconnected"))))
        context.report(.status(UpstreamStatus(.closed, detail: "disconnected")))
    }

    public var loginsPausedUntil: Instant? {
        get { reconnector.gate.pausedUntil }
        set { reconnector.gate.pausedUntil = newValue }
    }

    public var probeURL: String? { connection.login.address?.origin }

    public func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        func shown(_ kind: Destination.Kind) -> [Destination] {
            memberships.all(kind).filter { mayKnow($0.accessNames) }
        }
        return [
            "sessionId": JSON(connection.sessionID),
            "reconnectAttempt": JSON(reconnector.retries),
            "rtt": probes.lastRoundTrip,
            "channels": .array(shown(.channel).map(memberships.status)),
            "rpcServers": .array(shown(.rpcServer).map(memberships.status)),
            "functions": JSON(functions.registrations.map(\.function.text).filter { mayKnow(.these([$0])) }),
            "notice": connection.notice.map { .object($0.json) } ?? .null,
        ]
    }

    // MARK: Events

    public func link(_ link: LinkID, reported event: LinkEvent) {
        if let answer = memberships.tokens.link(link, reported: event) { memberships.tokenArrived(answer) }
        handle(connection.link(link, reported: event))
    }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        memberships.tokens.link(link, received: bytes)
        if let event = connection.link(link, received: bytes, as: kind) { handle(event) }
    }

    public var deadline: Instant? {
        .earliest(connection.deadline, memberships.deadline, probes.deadline, channels.deadline, queue.deadline)
    }

    public func wake() {
        handle(connection.wake())
        memberships.wake()
        probes.wake()
        queue.wake()
        channels.finishListings()
        settle()
    }

    private func handle(_ event: Connection.Event?) {
        switch event {
        case nil: break
        case .opened:
            announceSession()
            // Sent now, so that `rtt` is known by the time the session counts as connected.
            probes.send()
            memberships.reviewAll()
        case .changed(.established): memberships.reviewAll()
        case .message(let arrival): route(arrival.message)
        case .unreadable:
            context.log(.warning, .protocol, "dropped an event from the router that is not valid JSON")
            channels.reportGap()
        case .discarded: queue.doubtUnconfirmed()
        case .changed(.lost): sessionLost()
        case .changed(.stopped(let cause)):
            queue.failWaiting(cause)
            sessionLost()
        }
        settle()
    }

    private func route(_ message: Message) {
        switch message.kind {
        case .publish, .joined, .left: channels.received(message)
        case .subscribe, .connect, .rpcConnect, .leave: memberships.answered(message)
        case .rpcReply: calls.received(message)
        case .functionCall: if let exception = functions.called(message) { queue.raise(exception) }
        case .functionTracker: functions.tracked(message)
        case .functionQueue: functions.queueExceeded()
        case .system:
            probes.answered(message)
            channels.finishListings(answered: message.time)
        case .functionReply, .rpcCall, .channelCall, .rpcTimeout: break
        }
    }

    private func sessionLost() {
        memberships.sessionLost()
        queue.sessionLost()
        probes.sessionLost()
        functions.finishAll(wereCutOff: true)
        announceSession()
    }

    private func announceSession() {
        guard connection.sessionID != announcedSessionID else { return }
        announcedSessionID = connection.sessionID
        context.report(.property(name: "sessionId", value: JSON(announcedSessionID)))
        functions.tellOwners("property", ["name": "sessionId", "value": JSON(announcedSessionID)])
    }

    /// A membership's change can let requests go or fail them, which in turn can change memberships.
    private func settle(losing reason: GapReason? = .reconnect) {
        repeat {
            while let change = memberships.changes.popFirst() {
                switch change {
                case .online(let destination): channels.entered(destination)
                case .offline(let destination): channels.exited(destination, reason: reason)
                case .listeningDelayed(let destination, let error): channels.delay(destination, error)
                case .listeningRefused(let destination, let error): channels.refuse(destination, error)
                case .holdsRefused(let destination, let refusal): queue.refuse(destination, refusal)
                }
            }
        } while queue.pump()
    }

    // MARK: Feeds

    public func scope(for channel: ChannelRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        FeedScope(accessNames: try Destination(channel: channel.name).accessNames)
    }

    public func subscribe(_ feed: FeedID, to channel: ChannelRequest) {
        do {
            channels.add(Channels.Listener(feed: feed, destination: try Destination(channel: channel.name)))
        } catch {
            context.report(.refused(error), of: feed)
        }
        settle()
    }

    public func unsubscribe(_ feed: FeedID) {
        channels.remove(feed)
        context.report(.released, of: feed)
        settle()
    }

    // MARK: Operations

    public func owns(_ operation: Operation) -> Bool {
        let request = operation.arguments.object
        return switch operation.name {
        case "respond": request["call"]?.int.map(functions.knows) == true
        case "unregister": request["function"]?.string.flatMap(functions.owner) == operation.client
        default: false
        }
    }

    public func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        try handler.prepare(operation).followed { [self] in settle() }
    }

    public func withdraw(_ operations: Set<OperationID>, because error: ProxyError) {
        queue.withdraw(operations, error)
        settle()
    }

    public func lastingAccess(of client: ClientID) -> [AccessNeed] {
        functions.registrations.filter { $0.client == client }.map {
            OperationHandler.access(toRegister: $0.function.text)
        }
    }

    public var heldResources: [String: Int] {
        let own = [
            "open calls": calls.count, "apps with unread parts": calls.laggingAppCount, "pings": probes.pingCount,
            "functions": functions.registrations.count, "open function calls": functions.openCallCount,
            "membership holds": memberships.holdCount,
            // Memberships linger after their last use, and each has one id.
            "sids": connection.sids.count - memberships.count,
        ]
        return queue.heldResources.merging(own, uniquingKeysWith: +)
    }

    public func clientLeft(_ client: ClientID) {
        queue.clientLeft(client)
        calls.forgetUnread(of: client)
        for exception in functions.clientLeft(client) { queue.raise(exception, in: .app(client)) }
        settle()
    }

    public func clientCaughtUp(_ client: ClientID) { calls.forgetUnread(of: client) }

    // MARK: Reload and restart

    /// Opens a new session by itself where one is needed, because a new upstream would not know the apps' functions.
    public func reconfigure(_ settings: DataBridgesSettings) -> Bool {
        if connection.reconfigure(settings) {
            handle(.changed(.lost))
            connect()
        }
        return true
    }

    public func handOver(rows: SavedRows) -> [UInt8] {
        connection.close()
        queue.failWaiting(ProxyError(.notConnected, "the daemon is restarting"))
        sessionLost()
        settle(losing: nil)
        let saved = Saved(
            listeners: channels.listeners.values.sorted { $0.feed < $1.feed }, rpcServers: memberships.all(.rpcServer),
            functions: functions.registrations, login: reconnector.gate.state.withoutCredentials)
        return Saving.bytes(of: saved)
    }

    /// No message ends another connection's session, so the note only names the key that has worked.
    public func endAbandonedSession(note: String, hasSameSettings: Bool) {
        reconnector.gate.hasWorked = note == connection.settings.keyDigest
        connection.reportCrashNote()
    }

    public func takeOverHoldings(_ bytes: [UInt8]) throws { try restoreFunctions(Saving.load(Saved.self, from: bytes)) }

    private func restoreFunctions(_ saved: Saved) throws(ProxyError) {
        for entry in saved.functions { try functions.register(entry.function.text, for: entry.client) }
    }

    public func takeOver(_ bytes: [UInt8], rows: SavedRows) throws {
        let saved = try Saving.load(Saved.self, from: bytes)
        reconnector.gate.state = saved.login
        connection.reportCrashNote()
        try restoreFunctions(saved)
        for destination in saved.rpcServers { memberships.keep(destination) }
        for listener in saved.listeners {
            channels.add(listener)
            context.report(.lost(.restart), of: listener.feed)
        }
    }
}
