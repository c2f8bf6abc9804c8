import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Lightstreamer

/// A request as the server reads it.
struct WireRequest {
    let link: LinkID
    let name: String
    let parameters: [String: String]

    init(link: LinkID, name: String, line: String) {
        self.link = link
        self.name = name
        let pairs = line.split(separator: "&").map { $0.split(separator: "=", omittingEmptySubsequences: false) }
        parameters = Dictionary(
            uniqueKeysWithValues: pairs.map { (String($0[0]), $0[1].removingPercentEncoding ?? "") })
    }

    /// `request["op"]` is `LS_op`; push parameters go by their full names.
    subscript(name: String) -> String? { parameters["LS_" + name] ?? parameters[name] }

    var id: String { self["reqId"] ?? "" }
}

/// Plays the server and the core around one upstream, on a clock that the test moves.
final class Dialogue {
    struct Reply: Equatable {
        var members: JSONObject
        var error: ProxyError?
    }

    static let session = "Sabcdef0123"

    let context: FakeContext
    let upstream: LightstreamerUpstream
    /// The link on which `say` speaks.
    var stream = LinkID(0)
    private var linksRead = 0

    static func settings(_ options: JSONObject = [:], command: Bool = false) throws -> LightstreamerSettings {
        var table: JSONObject = ["address": "https://push.example.com"]
        for member in options.members { table[member.key] = member.value }
        var reader = OptionReader(table)
        let common = CommonSettings(name: "prices", credentialsCommand: command ? Command(arguments: ["login"]) : nil)
        let settings = try LightstreamerUpstream.settings(from: &reader, common: common)
        try reader.finish()
        return settings
    }

    init(_ options: JSONObject = [:], command: Bool = false, seed: UInt64 = 1) throws {
        context = FakeContext(seed: seed)
        upstream = LightstreamerUpstream(settings: try Self.settings(options, command: command), context: context)
    }

    /// A session on a WebSocket, with the record of how it came about cleared.
    static func connected(_ options: JSONObject = [:], limit: Int = 50_000) throws -> Dialogue {
        let dialogue = try Dialogue(options)
        dialogue.upstream.connect()
        dialogue.acceptSession(limit: limit)
        dialogue.context.events = []
        return dialogue
    }

    /// A session on an HTTP stream.
    static func streamingOverHTTP(_ options: JSONObject = [:], limit: Int = 50_000) throws -> Dialogue {
        let dialogue = try Dialogue(options + ["forcedTransport": "HTTP"])
        dialogue.upstream.connect()
        dialogue.answer("CONOK,\(session),\(limit),0,*", "LOOP,0")
        dialogue.accept()
        dialogue.say("CONOK,\(session),\(limit),30000,*")
        _ = dialogue.requests()
        return dialogue
    }

    // MARK: The server's side

    var lastLink: LinkID { context.opened.last?.link ?? LinkID(0) }
    var isLastLinkSocket: Bool { if case .webSocket = context.opened.last?.request { true } else { false } }

    var lastHTTPRequest: HTTPRequest? {
        switch context.opened.last?.request {
        case .webSocket(let request), .http(let request): request
        default: nil
        }
    }

    func header(_ name: String) -> String? { lastHTTPRequest?.headers.first { $0.name == name }?.value }

    /// Answers the newest link with its head, and makes it the stream.
    func accept(headers: [HTTPHeader] = []) {
        stream = lastLink
        let head = HTTPResponseHead(status: isLastLinkSocket ? 101 : 200, headers: headers)
        upstream.link(stream, reported: .opened(head))
    }

    /// Accepts the newest link, and the session that is asked for on it.
    @discardableResult func acceptSession(_ id: String = session, limit: Int = 50_000) -> WireRequest? {
        accept()
        let request = requests().last
        say("CONOK,\(id),\(limit),5000,*")
        return request
    }

    /// Accepts the socket that follows a LOOP, and returns the bind request.
    @discardableResult func acceptRebind() -> WireRequest? {
        accept()
        say("WSOK")
        return requests().last
    }

    func say(_ lines: String...) { upstream.link(stream, receivedText: lines.map { $0 + "\r\n" }.joined()) }

    /// A whole response to the newest HTTP request.
    func answer(_ lines: String..., status: Int = 200, headers: [HTTPHeader] = []) {
        let link = lastLink
        upstream.link(link, reported: .opened(HTTPResponseHead(status: status, headers: headers)))
        if !context.closed.contains(link) { upstream.link(link, receivedText: lines.map { $0 + "\r\n" }.joined()) }
        if !context.closed.contains(link) { upstream.link(link, reported: .ended(closeCode: nil)) }
    }

    func cut() { upstream.link(stream, reported: .failed(LinkFailure(.broken, "connection reset"))) }

    func refuse(_ cause: LinkFailure.Cause, _ message: String = "refused") {
        upstream.link(lastLink, reported: .failed(LinkFailure(cause, message)))
    }

    /// Cuts the stream, and lets the session be recovered on a new WebSocket. Returns the bind request.
    @discardableResult func cutAndRecover() -> WireRequest? {
        cut()
        waitForRetry()
        return acceptSession()
    }

    /// What the client has asked since the last call, over HTTP and then on sockets; `wsok` is left out.
    func requests() -> [WireRequest] {
        var requests: [WireRequest] = []
        for (link, request) in context.opened.dropFirst(linksRead) {
            guard case .http(let post) = request else { continue }
            let name = post.url.components(separatedBy: ".txt")[0].components(separatedBy: "/").last ?? ""
            let body = String(decoding: post.body ?? [], as: UTF8.self)
            let lines = body == "\r\n" ? [""] : body.components(separatedBy: "\r\n")
            requests += lines.map { WireRequest(link: link, name: name, line: $0) }
        }
        linksRead = context.opened.count
        for message in context.take(\.sent) where message.text != "wsok" {
            let lines = message.text.components(separatedBy: "\r\n")
            requests.append(WireRequest(link: message.link, name: lines[0], line: lines[1]))
        }
        return requests
    }

    /// The one request that has been made since the last call.
    func request(file: StaticString = #filePath, line: UInt = #line) throws -> WireRequest {
        let all = requests()
        XCTAssertEqual(all.count, 1, "\(all.map(\.parameters))", file: file, line: line)
        return try XCTUnwrap(all.last, file: file, line: line)
    }

    // MARK: The core's side

    var detail: String? { context.status.detail }

    func advance(_ seconds: Double) { context.advance(by: .seconds(seconds), waking: upstream) }

    /// Moves the clock to the announced retry, and returns how long that took.
    @discardableResult func waitForRetry(file: StaticString = #filePath, line: UInt = #line) -> Double {
        guard let due = context.status.retryAt else {
            XCTFail("no retry is planned: \(context.status)", file: file, line: line)
            return 0
        }
        let wait = due - context.now
        context.advance(by: wait, waking: upstream)
        return wait.seconds
    }

    func subscribe(
        _ feed: Int = 1, _ mode: SubscriptionMode = .merge, items: [String] = ["item"], fields: [String] = ["a", "b"],
        frequency: Frequency = .unlimited
    ) {
        let table = TableRequest(
            mode: mode, items: .list(items.map { ExactString($0) }), fields: .list(fields.map { ExactString($0) }),
            frequency: frequency)
        upstream.subscribe(FeedID(feed), to: table)
    }

    /// Feed 1, with the fields a and b, confirmed as subscription 1.
    func subscribeAndConfirm() {
        subscribe()
        say("SUBOK,1,1,2")
        _ = (requests(), output())
    }

    func output() -> [FakeContext.FeedOutput] { context.take(\.feedOutput) }

    func feedEvents() -> [FeedEvent] {
        output().compactMap { if case .event(_, let event) = $0 { event } else { nil } }
    }

    func updates() -> [[String?]] {
        output().compactMap { if case .update(_, _, let values, _) = $0 { values } else { nil } }
    }

    @discardableResult func perform(_ name: String, _ arguments: JSONObject = [:], client: Int = 1) throws
        -> OperationID
    {
        let operation = context.operation(name, arguments, client: client)
        try upstream.prepare(operation).run(false)
        return operation.id
    }

    /// The reply so far; there must never be two.
    func reply(_ operation: OperationID, file: StaticString = #filePath, line: UInt = #line) -> Reply? {
        let replies = context.events.compactMap { event in
            if case .reply(operation, let members, let error) = event {
                Reply(members: members, error: error)
            } else {
                nil
            }
        }
        XCTAssertLessThanOrEqual(replies.count, 1, file: file, line: line)
        return replies.first
    }

    func details() -> [String] {
        context.events.compactMap { if case .status(let status) = $0 { status.detail } else { nil } }
            .reduce(into: []) { if $0.last != $1 { $0.append($1) } }
    }

    func properties() -> JSONObject {
        context.events.reduce(into: [:]) { if case .property(let name, let value, _) = $1 { $0[name] = value } }
    }

    /// A new process that has taken over from this one.
    func restarted(_ options: JSONObject = [:]) throws -> Dialogue {
        let saved = upstream.handOver()
        let next = try Dialogue(options)
        next.context.now = context.now + .milliseconds(300)
        try next.upstream.takeOver(saved)
        next.upstream.connect()
        return next
    }
}

func assertRefused(
    _ code: ErrorCode = .badRequest, naming words: String, file: StaticString = #filePath, line: UInt = #line,
    _ body: () throws -> Void
) {
    XCTAssertThrowsError(try body(), file: file, line: line) { error in
        XCTAssertEqual((error as? ProxyError)?.code, code, file: file, line: line)
        XCTAssert("\(error)".contains(words), "\(error)", file: file, line: line)
    }
}
