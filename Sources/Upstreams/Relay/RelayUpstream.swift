import Codecs
import ProxyProtocol
import UpstreamAPI

/// A server of another daemon, the hub, to which this one is an app. This type only joins the parts:
///
/// - A `HubLine` carries bytes, and `HubConnection` makes requests and lines of them.
/// - `HubServer` follows the server's state at the hub.
/// - `RelayedFeeds` and `RelayedOperations` pass on what apps ask for.
public final class RelayUpstream: NetworkUpstream, TableUpstream, HistoryUpstream, OperatingUpstream {
    public static let protocolName = "rtproxy"
    public static var operations: [OperationKind] { GeneralRules.operations }

    /// For the answers to requests that are under way at `disconnect`.
    private static let timeToClose = Duration.seconds(1.5)
    /// Half of what a hub takes in one request by default.
    private static let mostBytesOfItems = 512 << 10
    private static let mostItems = 10_000
    private static let longestLine = 256 << 20

    public var rules: any RequestRules
    public var line: any HubLine { connection.line }
    private let context: any UpstreamContext
    private let connection: HubConnection
    private let server: HubServer
    private let feeds: RelayedFeeds
    private let operations: RelayedOperations
    private let notices: HubNotices
    private let updates = UpdateReader()
    private var status = UpstreamStatus(.initialized)
    private var closesAt: Instant?
    /// The line has resumed, and the state that is known may be the last leader's. Any change comes before new data.
    private var isStatusInDoubt = false

    public static func settings(from options: inout OptionReader, common: CommonSettings) throws(ProxyError)
        -> RelaySettings
    {
        try RelaySettings(reading: &options, common: common)
    }

    public convenience init(settings: RelaySettings, context: any UpstreamContext) {
        self.init(
            of: settings.server, over: DirectLine(settings: settings, context: context),
            rules: GeneralRules(probeURL: settings.address.httpOrigin), context: context)
    }

    /// `name` is the server's at the hub.
    public init(of name: String, over line: any HubLine, rules: any RequestRules, context: any UpstreamContext) {
        (self.context, self.rules) = (context, rules)
        connection = HubConnection(line: line, server: name, context: context)
        server = HubServer(connection: connection)
        feeds = RelayedFeeds(connection: connection, server: server)
        operations = RelayedOperations(connection: connection, server: server, echoes: feeds.echoes)
        notices = HubNotices(operations: operations, context: context)
        operations.unavailability = Self.stopped
        line.listener = self
    }

    // MARK: The connection

    private static let stopped = ProxyError(.notConnected, "the server is disconnected")
    private static let ended = ProxyError(.notConnected, "the connection to the hub has ended")
    private static let unanswered = ProxyError(.notConnected, "the hub has yet to answer")

    public func connect() {
        (operations.isStopped, closesAt) = (false, nil)
        if operations.unavailability == Self.stopped { operations.unavailability = Self.unanswered }
        if connection.phase == .open {
            reportHubsStatus()
        } else if connection.phase == .interrupted || status.state != .disconnected {
            report(UpstreamStatus(.connecting))
        }
        line.connect()
    }

    public func disconnect() {
        (operations.isStopped, operations.unavailability) = (true, Self.stopped)
        operations.giveUpUnsent(because: Self.stopped)
        guard operations.count > 0 else { return close() }
        closesAt = closesAt ?? context.now + Self.timeToClose
        report(UpstreamStatus(.closing))
    }

    private func close() {
        closesAt = nil
        line.close()
        connectionClosed(.reconnect, as: UpstreamStatus(.closed))
    }

    private func connectionClosed(_ reason: GapReason, as new: UpstreamStatus) {
        operations.isStopped = operations.isStopped || new.state == .failed
        report(new)
        let cause = new.error ?? (new.state == .closed ? Self.stopped : Self.ended)
        operations.unavailability = cause
        forgetConnection(reason, because: cause)
    }

    private func forgetConnection(_ reason: GapReason, because cause: ProxyError) {
        connection.enter(.closed)
        server.connectionClosed()
        feeds.connectionClosed(reason)
        operations.giveUp(because: cause, keepingThoseThatWait: !operations.isStopped)
        operations.calls.connectionClosed()
        operations.holdings.connectionClosed(because: cause)
        operations.devices.connectionClosed()
    }

    private func report(_ new: UpstreamStatus) {
        (status, feeds.isFlowing) = (new, new.isFlowing)
        context.report(.status(new))
    }

    private func reportHubsStatus() {
        guard closesAt == nil, connection.phase == .open else { return }
        isStatusInDoubt = false
        var new = server.status
        if connection.isStalled, new.state == .connected {
            (new.isStalled, new.error) = (true, line.silence)
        }
        operations.unavailability = server.isReady && !connection.isStalled ? nil : new.error ?? Self.unanswered
        report(new)
        if new.isFlowing { operations.devices.catchUp() }
        operations.flush()
    }

    public var deadline: Instant? {
        .earliest(line.deadline, connection.deadline, server.deadline, feeds.deadline, operations.deadline, closesAt)
    }

    public func wake() {
        line.wake()
        switch connection.wake() {
        case .none: break
        case .stalled: reportHubsStatus()
        case .lost: line.drop(because: line.silence)
        }
        if let due = server.deadline, due <= context.now { server.ask() }
        feeds.wake()
        operations.wake()
        if let closesAt, closesAt <= context.now { close() }
    }

    public func link(_ link: LinkID, reported event: LinkEvent) { line.link(link, reported: event) }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        line.link(link, received: bytes, as: kind)
    }

    public func networkChanged() { line.networkChanged() }
    public var probeURL: String? { rules.probeURL }
    /// A relay has no login that could be locked.
    public var loginsPausedUntil: Instant?
    public func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject { server.details(for: mayKnow) }

    /// Has the hub `connect` or `reconnect`, which it does only for an administrator. False without a connection.
    public func steerHub(_ op: String) -> Bool {
        connection.ask(op)
        return connection.phase != .closed
    }

    // MARK: The hub's lines

    private func handle(_ line: JSONNode) {
        guard var members = line.members, let (key, value) = members.next() else { return }
        // The hub writes `event` first, so the frequent lines need no search for it.
        let event = "event" ~= key ? value : line["event"]
        guard let name = event?.utf8.map(JSONNode.Key.init) else { return answered(line) }
        if isStatusInDoubt, line["sub"] != nil, !("subscription" ~= name) { reportHubsStatus() }
        if "update" ~= name {
            updates.read(line)
            return feeds.update(updates)
        }
        if "message" ~= name { return feeds.message(line) }
        let text = name.text
        if let sub = line["sub"]?.int {
            if text == "subscription", status.isStalled, line["state"]?.string == SubscriptionState.live.rawValue {
                server.stallEnded()
                reportHubsStatus()
            }
            feeds.handle(text, line, of: sub)
        } else if text == "state" {
            server.changed(line.json)
            reportHubsStatus()
        } else {
            notices.handle(text, line.json.object ?? [:])
        }
    }

    private func answered(_ reply: JSONNode) {
        let error = reply["error"].map { ProxyError($0.json) }
        guard let id = reply["id"]?.int ?? (error?.code == .tooLarge ? connection.longestRequest : nil) else {
            // It is the hub's last word.
            return error.map(line.drop) ?? ()
        }
        switch connection.takePurpose(of: id) {
        case .status: statusArrived(reply.json, error: error)
        case .watch: if error != nil { server.watchFailed() }
        case .wakeUp:
            server.wakeUpEnded()
            reportHubsStatus()
        case .subscribe(let feed): feeds.subscribed(feed, request: id, sub: reply["sub"]?.int, error: error)
        case .roster(let feed, let sub): if feeds[feed]?.state.current == sub { feeds[feed]?.channel?.rosterEnded() }
        case .backlog(let feed, let ticket): feeds[feed]?.channel?.backlogArrived(reply, ticket: ticket)
        case .restore(let name):
            operations.holdings.takenAgain(name, error: error)
            reply["sessionId"].map { notices.sessionIs($0.json) }
        case .registerDevice(let id): operations.devices.registeredAgain(id, error: error)
        case .listDevice(let id): operations.devices.listed(id, in: reply.json, error: error)
        case nil:
            reply["sessionId"].map { notices.registered(in: $0.json) }
            operations.answered(id, with: reply.json.object ?? [:], error: error)
            if closesAt != nil, operations.count == 0 { close() }
        }
    }

    private func statusArrived(_ reply: JSON, error: ProxyError?) {
        let wasReady = server.isReady
        server.answered(reply, error: error)
        guard server.isReady || !wasReady else {
            return line.drop(
                because: server.status.error ?? ProxyError(.notConnected, "the hub has lost its way to the vendor"))
        }
        operations.holdings.defaultMember = server.clientID
        if server.isReady, !wasReady {
            feeds.askForAll()
            operations.holdings.takeAllAgain()
        }
        reportHubsStatus()
        if let refusal = operations.unavailability, status.error != nil {
            operations.giveUpUnsent(because: refusal, keepingThoseThatWait: status.state != .failed)
        }
    }

    // MARK: Feeds

    public func scope(for table: TableRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        try rules.scope(for: .table(table), options: &options)
    }

    public func scope(for channel: ChannelRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        try rules.scope(for: .channel(channel), options: &options)
    }

    public func itemsThatFit(in table: TableRequest) -> Int {
        guard let items = table.items.list else { return .max }
        var room = Self.mostBytesOfItems
        let fitting = items.prefix(Self.mostItems).prefix { item in
            room -= item.text.utf8.count + 3
            return room >= 0
        }
        return fitting.count
    }

    public func subscribe(_ feed: FeedID, to table: TableRequest) { feeds.subscribe(feed, to: .table(table)) }
    public func subscribe(_ feed: FeedID, to channel: ChannelRequest) { feeds.subscribe(feed, to: .channel(channel)) }
    public func unsubscribe(_ feed: FeedID) { feeds.unsubscribe(feed) }
    public func setFrequency(_ frequency: Frequency, of feed: FeedID) { feeds[feed]?.setFrequency(frequency) }
    public var historyLifetime: Duration { server.vendor.historyLifetime }

    public func fetchBacklog(of feed: FeedID, _ rewind: Rewind, ticket: Int) {
        feeds[feed]?.channel?.fetchBacklog(rewind, ticket: ticket)
    }

    // MARK: Operations

    public func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        try operations.prepare(operation, as: rules.prepare(operation))
    }

    public func owns(_ operation: Operation) -> Bool {
        let request = operation.arguments.object
        guard operation.name != "respond" else { return request["call"]?.int.map(operations.calls.knows) == true }
        guard operation.name == "unregister", let function = request["function"]?.string else { return false }
        return operations.holdings.owners(of: .function(ExactString(function))) == [operation.client]
    }

    public func withdraw(_ ids: Set<OperationID>, because error: ProxyError) {
        operations.withdraw(ids, because: error)
    }
    public func lastingAccess(of client: ClientID) -> [AccessNeed] { operations.holdings.lastingAccess(of: client) }
    public var heldResources: [String: Int] { operations.heldResources }
    public func clientLeft(_ client: ClientID) { operations.clientLeft(client) }

    // MARK: Reload and restart

    private struct Saved: Codable {
        var line: [UInt8]?
        var connection: HubConnection.State
        var server: HubServer.State
        var feeds: [RelayedFeed.Saved]
        var holdings: [Holdings.Entry]
        var calls: FunctionCalls.State
        var devices: RelayedDevices.State
    }

    private struct SavedHoldings: Codable {
        var holdings: [Holdings.Entry]
        var devices: RelayedDevices.State
        var destination: [String?]
    }

    private var destination: [String?] { [rules.probeURL, connection.server] }

    /// A new token needs no new connection: the hub closes the old one when it drops the old token.
    public func reconfigure(_ settings: RelaySettings) -> Bool {
        guard let line = line as? DirectLine, line.settings.address == settings.address,
            line.settings.server == settings.server
        else { return false }
        let hasNewToken = exchange(&line.settings, with: settings).token != settings.token
        if hasNewToken, status.state == .failed || status.state == .disconnected { connect() }
        return true
    }

    public func prepareHandOver() { line.prepareHandOver() }
    public var isReadyForHandOver: Bool { line.isReadyForHandOver }

    public func handOver(rows: SavedRows) -> [UInt8] {
        operations.giveUp(because: ProxyError(.notConnected, "the daemon is restarting"), keepingThoseThatWait: false)
        let saved = Saved(
            line: line.handOver(), connection: connection.state, server: server.state, feeds: feeds.save(rows: rows),
            holdings: operations.holdings.saved, calls: operations.calls.state, devices: operations.devices.state)
        line.close()
        return Saving.bytes(of: saved)
    }

    public func takeOver(_ bytes: [UInt8], rows: SavedRows) throws {
        let saved = try Saving.load(Saved.self, from: bytes)
        try feeds.restore(saved.feeds, rows: rows)
        (connection.state, server.state, operations.calls.state) = (saved.connection, saved.server, saved.calls)
        operations.holdings.restore(saved.holdings)
        operations.devices.state = saved.devices
        (line as? DirectLine)?.hasWorked = server.hasWorked
        guard let resumable = saved.line, (try? line.takeOver(resumable)) != nil else {
            return forgetConnection(.restart, because: ProxyError(.notConnected, "the daemon has restarted"))
        }
        connection.enter(.interrupted)
        operations.unavailability = nil
    }

    public func releaseHoldings() -> [UInt8]? {
        Saving.bytes(
            of: SavedHoldings(
                holdings: operations.holdings.saved, devices: operations.devices.state, destination: destination))
    }

    public func takeOverHoldings(_ bytes: [UInt8]) throws {
        let saved = try Saving.load(SavedHoldings.self, from: bytes)
        operations.holdings.restore(saved.holdings)
        operations.devices.state = saved.devices
        operations.devices.connectionClosed()
        // A device's token must not go to another server.
        if saved.destination != destination { operations.devices.forgetAll() }
        operations.holdings.connectionClosed(because: ProxyError(.notConnected, "the server has other settings now"))
    }

    public func endAbandonedSession(note: String, hasSameSettings: Bool) {}
}

extension RelayUpstream: HubLineListener {
    public func line(reported event: HubLineEvent) {
        switch event {
        case .opened:
            connection.enter(.open)
            connection.ask("hello", ["name": "relay on \(context.hostName)"], namingServer: false)
            server.ask()
        case .interrupted(let cause):
            connection.enter(.interrupted)
            if closesAt == nil { report(UpstreamStatus(.connecting, error: cause)) }
        case .resumed:
            connection.enter(.open)
            server.ask()
            isStatusInDoubt = true
        case .closed(let status): closesAt == nil ? connectionClosed(.reconnect, as: status) : close()
        case .overflowed: feeds.forgetCursors()
        }
    }

    public func line(received bytes: Span<UInt8>) {
        if connection.noteHeard() { reportHubsStatus() }
        let fits = connection.split(bytes, limit: Self.longestLine) { line in
            if !isStatusInDoubt, line.withUnsafeBufferPointer({ updates.read(plain: $0) }) {
                return feeds.update(updates)
            }
            guard (try? JSONReader.read(line, maxDepth: JSONReader.deepestNesting, use: handle)) == nil else { return }
            dropUnreadable()
        }
        if !fits { dropUnreadable() }
    }

    private func dropUnreadable() {
        feeds.forgetCursors()
        line.drop(because: ProxyError(.notConnected, "the hub has sent a line that cannot be read"))
    }
}
