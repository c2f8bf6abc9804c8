import ProxyProtocol
import UpstreamAPI

/// A checked `history` operation.
struct HistoryRequest {
    enum Direction: String, CaseIterable { case backwards, forwards }

    let channel: ChannelName
    let limit: Int
    let query: Parameters
    let endsAtAttachment: Bool

    init(_ operation: Operation) throws(ProxyError) {
        var options = operation.arguments
        channel = try ChannelName(options.requiredString("channel"))
        limit = try options.int("limit", in: 1...Int.max) ?? HistoryPager.pageSize
        let direction: Direction = try options.choice("direction") ?? .backwards
        let (start, end) = (try options.int("start"), try options.int("end"))
        query = Parameters(["direction": direction.rawValue, "start": start?.description, "end": end?.description])
        endsAtAttachment = try options.bool("untilAttach") ?? false
        try options.finish()
        guard start ?? 0 <= end ?? .max else { throw options.error("start", "must not be after \"end\"") }
    }
}

/// The `history` operation: streams pages to apps as fast as they read.
final class HistoryStreams {
    private final class Stream {
        let operation: OperationID
        let pager: HistoryPager
        let limit: Int
        var page: ArraySlice<Message> = []
        var count = 0
        var isFetching = false

        init(operation: OperationID, pager: HistoryPager, limit: Int) {
            self.operation = operation
            self.pager = pager
            self.limit = limit
        }
    }

    /// Each running stream holds a page, so an app's further requests wait their turn.
    private static let runningPerApp = 4
    private static let waitingPerApp = 1000

    private let authenticator: Authenticator
    private var streams: [ClientID: [Stream]] = [:]
    private var environment: Environment { authenticator.environment }

    init(authenticator: Authenticator) { self.authenticator = authenticator }

    var count: Int { streams.values.joined().count }

    /// `attachSerial` is where the channel's attachment began, if it has one.
    func start(_ request: HistoryRequest, for operation: Operation, attachSerial: String?) throws(ProxyError) {
        var (channel, limit, query) = (request.channel, request.limit, request.query)
        if request.endsAtAttachment {
            guard query["direction"] == HistoryRequest.Direction.backwards.rawValue, let attachSerial else {
                throw operation.arguments.error(
                    "untilAttach", "works only backwards, on a channel with a live subscription")
            }
            query["fromSerial"] = attachSerial
        }
        guard streams[operation.client]?.count ?? 0 < Self.waitingPerApp else {
            throw ProxyError(.limit, "\(Self.waitingPerApp) history requests are open; wait for their replies")
        }
        let pager = HistoryPager(channel, query: query, limit: limit, purpose: .operation, authenticator: authenticator)
        streams[operation.client, default: []].append(Stream(operation: operation.id, pager: pager, limit: limit))
        advance(operation.client)
    }

    func advance(_ client: ClientID) {
        while let stream = streams[client]?.prefix(Self.runningPerApp).first(where: { !$0.isFetching }),
            environment.context.hasRoom(client)
        {
            if stream.count == stream.limit || (stream.page.isEmpty && !stream.pager.hasMore) {
                end(stream, of: client, error: nil)
            } else if let message = stream.page.popFirst() {
                stream.count += 1
                environment.context.report(.part(stream.operation, members: ["data": message.json]))
            } else {
                fetch(stream, of: client)
            }
        }
    }

    func cancel(for client: ClientID, _ error: ProxyError) {
        for stream in streams[client] ?? [] { end(stream, of: client, error: error) }
    }

    func withdraw(_ operations: Set<OperationID>, _ error: ProxyError) {
        for client in streams.keys.sorted() {
            for stream in streams[client] ?? [] where operations.contains(stream.operation) {
                end(stream, of: client, error: error)
            }
            advance(client)
        }
    }

    func cancelAll(_ error: ProxyError) {
        for client in streams.keys.sorted() { cancel(for: client, error) }
    }

    private func fetch(_ stream: Stream, of client: ClientID) {
        stream.isFetching = true
        stream.pager.nextPage { [self] result in
            stream.isFetching = false
            switch result {
            case .success(let page): stream.page = page[...]
            case .failure(let failure): end(stream, of: client, error: failure.reported("cannot read the history"))
            }
            advance(client)
        }
    }

    private func end(_ stream: Stream, of client: ClientID, error: ProxyError?) {
        stream.pager.cancel()
        streams[client]?.removeAll { $0 === stream }
        if streams[client]?.isEmpty == true { streams[client] = nil }
        environment.reply(stream.operation, ["count": JSON(stream.count)], error: error)
    }
}
