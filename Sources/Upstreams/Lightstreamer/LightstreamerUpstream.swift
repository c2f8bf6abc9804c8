import Codecs
import ProxyProtocol
import UpstreamAPI

/// A Lightstreamer session, spoken in TLCP 2.1 to 2.5. This type only joins the parts:
///
/// - `Connection` keeps the session alive on the best transport.
/// - `RequestChannel` carries requests to it, and repeats those that a cut left unanswered.
/// - `StreamReader` passes on what the server says.
/// - `SubscriptionTable`, `MessageSender`, `PushService`, `BandwidthControl` and `LiveOptions` make the requests.
///
/// The parts only submit requests; each event ends with `flush`, which sends them.
public final class LightstreamerUpstream: NetworkUpstream, TableUpstream, OperatingUpstream {
    public static let protocolName = "lightstreamer"
    public static let operations = (["send", "ping", "options", "set", "cookies"] + PushRequest.names).map {
        OperationKind($0)
    }

    private let context: any UpstreamContext
    let connection: Connection
    private let requests: RequestChannel
    let subscriptions: SubscriptionTable
    private let messages: MessageSender
    private let push: PushService
    private let bandwidth: BandwidthControl
    private let liveOptions: LiveOptions
    private let reader: StreamReader
    private var settings: LightstreamerSettings

    public static func settings(from options: inout OptionReader, common: CommonSettings) throws(ProxyError)
        -> LightstreamerSettings
    {
        try LightstreamerSettings(reading: &options, common: common)
    }

    public static func plannedSlot(for settings: LightstreamerSettings) -> SlotClaim? {
        settings.options.address.flatMap(Transport.best(forced: settings.options.forcedTransport).slot)
    }

    public init(settings: LightstreamerSettings, context: any UpstreamContext) {
        self.settings = settings
        self.context = context
        connection = Connection(settings: settings, context: context)
        requests = RequestChannel(connection: connection)
        subscriptions = SubscriptionTable(settings: settings, requests: requests, context: context)
        messages = MessageSender(connection: connection, requests: requests)
        push = PushService(connection: connection, requests: requests, subscriptions: subscriptions)
        bandwidth = BandwidthControl(connection: connection, requests: requests)
        liveOptions = LiveOptions(configured: settings.options, connection: connection, bandwidth: bandwidth)
        reader = StreamReader(
            connection: connection, requests: requests, subscriptions: subscriptions, messages: messages, push: push)
        // The parts hold this object `unowned`: a weak reference would slow every retain of it, one for each update.
        connection.observer = self
        requests.delegate = self
        subscriptions.pushDevices = push.devices
    }

    private func flush() {
        // A message whose time is up must not leave just because its timer has yet to fire.
        messages.wake()
        push.wake()
        push.proceed()
        requests.flush()
    }

    // MARK: The connection

    public func connect() { connection.connect() }
    public func networkChanged() { connection.networkChanged() }
    public func expectLingeringSession() { connection.logins.patience.sessionEnded(at: context.now) }

    public func disconnect() {
        abortOperations("the server was disconnected")
        connection.disconnect()
    }

    private func abortOperations(_ cause: String) {
        messages.abortAll(cause)
        push.abortAll(cause)
        bandwidth.abortPings()
    }

    public var loginsPausedUntil: Instant? {
        get { connection.logins.gate.pausedUntil }
        set { connection.logins.gate.pausedUntil = newValue }
    }

    public var probeURL: String? { (connection.session?.origin ?? connection.options.address)?.httpOrigin }

    public func statusDetails(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        var details: JSONObject = ["upstreamSubscriptions": JSON(subscriptions.byID.count)]
        details["protocolVersion"] = connection.session.map { .string($0.version.name) }
        details["serverSocketName"] = connection.record.facts.socketName.map(JSON.string)
        return details
    }

    public func link(_ link: LinkID, reported event: LinkEvent) {
        if requests.owns(link) { requests.link(link, reported: event) } else { connection.link(link, reported: event) }
        flush()
    }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        if reader.read(bytes, from: link) { flush() }
    }

    public var deadline: Instant? {
        let session = earlier(connection.deadline, earlier(requests.deadline, subscriptions.deadline))
        return earlier(session, earlier(messages.deadline, earlier(push.deadline, bandwidth.deadline)))
    }

    public func wake() {
        connection.wake()
        requests.wake()
        subscriptions.wake()
        bandwidth.wake()
        liveOptions.announceTimeout()
        flush()
    }

    // MARK: Feeds

    public func scope(for table: TableRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        var scope = try SubscribeKeys.scope(of: table, reading: &options)
        scope.snapshotLength = settings.distinctSnapshotLength
        return scope
    }

    public func isValidItem(_ name: String) -> Bool { NameRules.isValidItem(name) }
    public var feedLimit: Int? { subscriptions.limit.map { max($0 - subscriptions.pushCount, 0) } }
    public func itemsThatFit(in table: TableRequest) -> Int {
        AddRequest(table: table).itemsThatFit(in: requests.largestForm)
    }

    public func subscribe(_ feed: FeedID, to table: TableRequest) {
        subscriptions.subscribe(.feed(feed), to: table)
        flush()
    }

    public func unsubscribe(_ feed: FeedID) {
        subscriptions.unsubscribe(.feed(feed))
        flush()
    }

    public func setFrequency(_ frequency: Frequency, of feed: FeedID) {
        subscriptions.setFrequency(frequency, of: .feed(feed))
        flush()
    }

    // MARK: Operations

    public func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        try read(operation).followed(by: flush)
    }

    private func read(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        func answer(_ access: AccessNeed, with members: @escaping (Operation) throws(ProxyError) -> JSONObject)
            -> PreparedOperation
        {
            PreparedOperation(access, wakesServer: false) { [context] _ throws(ProxyError) in
                context.report(.reply(operation.id, members: try members(operation)))
            }
        }
        switch operation.name {
        case "send":
            let message = try Message(operation, now: context.now)
            var prepared = PreparedOperation(.grant(.send, .unbounded), isSend: true) { [messages] in
                messages.send(message, isServerWaking: $0)
            }
            if operation.isDurable { prepared.durability = Durability() }
            return prepared
        case "ping":
            return PreparedOperation(.anyGrant) { [bandwidth] isWaking throws(ProxyError) in
                try bandwidth.ping(operation, isServerWaking: isWaking)
            }
        case "options": return answer(.localGrant, with: liveOptions.options)
        case "set": return answer(.administrator, with: liveOptions.set)
        case "cookies": return answer(.administrator, with: liveOptions.cookies)
        default: return try push.prepare(operation)
        }
    }

    public func withdraw(_ operations: Set<OperationID>, because error: ProxyError) {
        messages.withdraw(operations, error)
        push.withdraw(operations, error)
        flush()
    }

    public func lastingAccess(of client: ClientID) -> [AccessNeed] {
        push.grants(of: client).map { .grant($0, .unbounded) }
    }

    public var heldResources: [String: Int] {
        let others = [
            "push watchers": push.devices.state.watchers.count, "push requests": push.requestCount,
            "pings": bandwidth.pingCount,
        ]
        return messages.heldResources.merging(others, uniquingKeysWith: +)
    }

    public func clientLeft(_ client: ClientID) {
        messages.clientLeft(client)
        push.clientLeft(client)
    }

    // MARK: Reload and restart

    public func reconfigure(_ changed: LightstreamerSettings) -> Bool {
        guard changed.account == settings.account, subscriptions.byID.count <= changed.maxSubscriptions ?? .max,
            (try? liveOptions.reconfigure(changed.options)) != nil
        else { return false }
        connection.logins.gate.command = changed.common.credentialsCommand
        connection.dialer.cookies.replacePresets(settings.cookies, with: changed.cookies, wallTime: context.wallTime)
        subscriptions.common = changed.common
        reader.maxFrameSize = changed.common.maxFrameSize
        subscriptions.limit = changed.maxSubscriptions
        settings = changed
        subscriptions.startWaiting()
        flush()
        return true
    }

    private struct Saved: Codable {
        static let currentFormat = 1

        var format = currentFormat
        var account: JSON
        var overrides: JSONObject
        var connection: Connection.State
        var lastRequestID: UInt32
        var subscriptions: SubscriptionTable.Saved
        var sequences: Sequences.Saved
        var push: PushDevices.State
        var owedBandwidth: Bool
        var requestedBandwidth: Double?
        var presetCookies: [String]
    }

    public func prepareHandOver() {
        connection.prepareHandOver()
        flush()
    }

    public var isReadyForHandOver: Bool { !connection.binder.isBinding }

    public func handOver(rows: SavedRows) -> [UInt8] {
        abortOperations("the daemon restarted")
        let saved = Saved(
            account: settings.account, overrides: liveOptions.overrides, connection: connection.handOver(),
            lastRequestID: UInt32(clamping: requests.ledger.lastRequestID),
            subscriptions: subscriptions.save(rows: rows),
            sequences: messages.sequences.saved,
            push: push.devices.state,
            owedBandwidth: bandwidth.isUnsettled, requestedBandwidth: connection.options.requestedMaxBandwidth,
            presetCookies: settings.cookies)
        requests.cut()
        return Saving.bytes(of: saved)
    }

    public func takeOver(_ bytes: [UInt8], rows: SavedRows) throws {
        let saved = try Saving.load(Saved.self, from: bytes)
        guard saved.format == Saved.currentFormat, saved.account == settings.account,
            saved.connection.record.isPlausible
        else { throw ProxyError(.unsupported, "the saved session belongs to another format or account") }
        try liveOptions.restore(saved.overrides)
        connection.takeOver(saved.connection)
        connection.dialer.cookies.replacePresets(
            saved.presetCookies, with: settings.cookies, wallTime: context.wallTime)
        requests.ledger.lastRequestID = Int(saved.lastRequestID)
        messages.sequences.takeOver(saved.sequences)
        push.devices.takeOver(saved.push)
        try subscriptions.takeOver(saved.subscriptions, rows: rows, hasSession: connection.session != nil)
        if saved.owedBandwidth || saved.requestedBandwidth != connection.options.requestedMaxBandwidth {
            bandwidth.limitChanged()
        }
    }

    /// The members of `Saved` that outlast a session.
    private struct Holdings: Codable {
        var account: JSON
        var push: PushDevices.State
    }

    public func releaseHoldings() -> [UInt8]? {
        push.abortAll("the session ended")
        defer { push.devices.takeOver(PushDevices.State()) }
        return Saving.bytes(of: Holdings(account: settings.account, push: push.devices.state))
    }

    public func takeOverHoldings(_ bytes: [UInt8]) throws {
        let saved = try Saving.load(Holdings.self, from: bytes)
        push.devices.takeOver(saved.push)
        push.sessionEnded()
        // A device's token must not go to another account's server.
        if saved.account != settings.account { push.devices.forgetAll() }
    }

    public func endAbandonedSession(note: String, hasSameSettings: Bool) {
        connection.endAbandonedSession(note: note, isSameLogin: hasSameSettings)
    }
}

extension LightstreamerUpstream: ConnectionObserver {
    func sessionStarted() {
        subscriptions.sessionStarted()
        bandwidth.sendNext()
    }

    func sessionEnded(_ reason: GapReason) {
        messages.sessionEnded()
        subscriptions.sessionEnded(reason)
        push.sessionEnded()
        bandwidth.abortPings()
        requests.sessionEnded()
    }

    func requestsWereCut() { requests.cut() }
    func factsChanged() { liveOptions.announceChanges() }

    func needsRebind(_ request: Form?) {
        if let request {
            requests.ledger.submit(.forceRebind, request)
        } else {
            requests.ledger.withdraw(.forceRebind)
        }
    }
}

extension LightstreamerUpstream: RequestChannelDelegate {
    func submitMessage(upTo size: Int, overWebSocket: Bool) -> Bool {
        messages.submitNext(upTo: size, overWebSocket: overWebSocket)
    }

    func requestWasWritten(_ purpose: Purpose) {
        if case .message(let operation) = purpose { messages.delivered(operation) }
        if purpose == .forceRebind { connection.binder.rebindWasWritten() }
    }

    func requestWasCut(_ purpose: Purpose) {
        if case .message(let operation) = purpose { messages.wasCut(operation) }
    }

    func request(_ purpose: Purpose, wasAnswered fault: ServerFault?) {
        switch purpose {
        case .add, .delete, .reconfigure: subscriptions.request(purpose, wasAnswered: fault)
        case .message(let operation): messages.request(operation, wasAnswered: fault)
        case .constrain: bandwidth.answered(fault)
        case .push: push.requestWasAnswered(fault)
        case .forceRebind: if fault != nil { connection.binder.rebindWasRefused() }
        }
    }
}

/// `Instant.earliest` without its array, for what the core reads in every turn of the loop.
@inline(__always)
func earlier(_ one: Instant?, _ other: Instant?) -> Instant? {
    guard let one, let other else { return one ?? other }
    return min(one, other)
}
