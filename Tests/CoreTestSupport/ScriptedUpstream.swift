import ProxyProtocol
import UpstreamAPI

/// An upstream that only records what it is asked; the test speaks for its server.
class ScriptedUpstream: NetworkUpstream, TableUpstream, ChannelUpstream, OperatingUpstream {
    class var protocolName: String { "scripted" }
    static let operations: [OperationKind] = ["send", "register", "unregister"]
    /// The core makes the upstream, so this is how a test gets hold of it. XCTest runs one test at a time.
    nonisolated(unsafe) static var latest: ScriptedUpstream?

    let context: any UpstreamContext
    private(set) var feeds: [FeedID: FeedRequest] = [:]
    fileprivate(set) var backlogTickets: [Int] = []
    var answers = true
    var connectsAtOnce = true
    var closesAtOnce = true
    /// For each operation, whether the server was waking.
    private(set) var wasWaking: [Bool] = []
    var feedLimit: Int?
    var loginsPausedUntil: Instant?
    private var rows: [FeedID: [FieldRow]] = [:]

    let probeURL: String? = nil
    let deadline: Instant? = nil
    private var functions: [ClientID: Set<String>] = [:]

    static func settings(from options: inout OptionReader, common: CommonSettings) -> Int { 0 }

    required init(settings: Int, context: any UpstreamContext) {
        self.context = context
        Self.latest = self
    }

    /// Confirms that feed, or else the newest.
    @discardableResult func confirm(_ feed: FeedID? = nil) throws -> FeedID {
        guard let id = feed ?? feeds.keys.max() else { throw ProxyError(.unknownSub, "there is no feed") }
        guard case .table(let table)? = feeds[id], case .list(let fields) = table.fields,
            case .list(let items) = table.items
        else {
            context.report(.confirmed(shape: nil), of: id)
            return id
        }
        rows[id] = items.map { _ in FieldRow(fieldCount: fields.count) }
        context.report(
            .confirmed(
                shape: TableShape(itemCount: items.count, fieldCount: fields.count, keyField: 0, commandField: 1)),
            of: id)
        return id
    }

    func update(_ feed: FeedID, item: Int = 0, _ values: String...) {
        guard let row = rows[feed]?[item] else { preconditionFailure("the feed was not confirmed") }
        row.beginUpdate()
        for (field, value) in values.enumerated() { row.set(field, to: value) }
        context.update(feed, item: item, row: row)
    }

    func connect() { context.report(.status(UpstreamStatus(connectsAtOnce ? .connected : .connecting))) }
    func disconnect() {
        loginsPausedUntil = nil
        context.report(.status(UpstreamStatus(closesAtOnce ? .closed : .closing)))
    }
    func subscribe(_ feed: FeedID, to table: TableRequest) { feeds[feed] = .table(table) }
    func subscribe(_ feed: FeedID, to channel: ChannelRequest) { feeds[feed] = .channel(channel) }
    func scope(for channel: ChannelRequest, options: inout OptionReader) -> FeedScope { FeedScope() }
    func scope(for table: TableRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        var scope = FeedScope()
        scope.bufferSize = try options.int("bufferSize")
        scope.secondLevel = try options.strings("secondLevelFields").map {
            FeedScope.SecondLevel(fields: $0.map { ExactString($0) }, options: [:], namespace: "")
        }
        return scope
    }

    func prepare(_ operation: UpstreamAPI.Operation) -> PreparedOperation {
        let name = (operation.arguments.object["function"] ?? operation.arguments.object["channel"])?.string
        let (isSend, names) = (operation.name == "send", name.map { AccessNames.these([$0]) } ?? .unbounded)
        let access = operation.name == "unregister" ? AccessNeed.anyGrant : .grant(isSend ? .send : .register, names)
        return PreparedOperation(access, isSend: isSend, wakesServer: access != .anyGrant) { [self] isWaking in
            wasWaking.append(isWaking)
            if operation.name == "register" { functions[operation.client, default: []].insert(name ?? "") }
            if operation.name == "unregister" { functions[operation.client]?.remove(name ?? "") }
            if answers { context.report(.reply(operation.id)) }
        }
    }

    func withdraw(_ operations: Set<OperationID>, because error: ProxyError) {
        for operation in operations.sorted() { context.report(.reply(operation, error: error)) }
    }

    func lastingAccess(of client: ClientID) -> [AccessNeed] {
        functions[client]?.map { .grant(.register, .these([$0])) } ?? []
    }

    var heldResources: [String: Int] { ["functions": functions.values.joined().count] }

    func clientLeft(_ client: ClientID) { functions[client] = nil }

    func unsubscribe(_ feed: FeedID) {
        feeds[feed] = nil
        context.report(.released, of: feed)
    }

    func networkChanged() {}
    func link(_ link: LinkID, reported event: LinkEvent) {}
    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {}
    func wake() {}
    func reconfigure(_ settings: Int) -> Bool { true }
    func handOver(rows: SavedRows) -> [UInt8] { [] }
    func takeOver(_ saved: [UInt8], rows: SavedRows) {}
    func endAbandonedSession(note: String, hasSameSettings: Bool) {}
}

final class ScriptedHistory: ScriptedUpstream, HistoryUpstream {
    override class var protocolName: String { "history" }
    let historyLifetime = Duration.seconds(120)

    func fetchBacklog(of feed: FeedID, _ rewind: Rewind, ticket: Int) { backlogTickets.append(ticket) }
}
