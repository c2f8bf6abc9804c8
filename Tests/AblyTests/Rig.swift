import Codecs
import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Ably

/// An upstream on a hand-moved clock, with the test playing the server.
final class Rig {
    static let key = "testapp.testkey:not-a-real-secret"

    let context = FakeContext()
    let upstream: AblyUpstream
    private var answered: Set<LinkID> = []

    static func settings(_ options: JSONObject, command: Bool = false) throws -> AblySettings {
        var reader = OptionReader(options)
        let common = CommonSettings(name: "chat", credentialsCommand: command ? Command(arguments: ["login"]) : nil)
        defer { XCTAssertNoThrow(try reader.finish()) }
        return try AblyUpstream.settings(from: &reader, common: common)
    }

    /// `options` are laid over a key and an address with TLS; `.null` removes one.
    init(_ options: JSONObject = [:], command: Bool = false) throws {
        var all: JSONObject = ["key": .string(Self.key), "address": "https://ably.test"]
        for member in options.members { all[member.key] = member.value.isNull ? nil : member.value }
        context.logsTraffic = false
        upstream = AblyUpstream(settings: try Self.settings(all, command: command), context: context)
    }

    static func connected(_ options: JSONObject = [:]) throws -> Rig {
        let rig = try Rig(options)
        rig.upstream.connect()
        rig.accept()
        return rig
    }

    /// Connected, with feed 1 live on `room`, and nothing yet to take.
    static func attached(_ options: JSONObject = [:]) throws -> Rig {
        let rig = try connected(options)
        rig.subscribe()
        rig.attached(serial: "s0")
        _ = (rig.takeFrames(), rig.takeFeed())
        return rig
    }

    // MARK: What the upstream did

    var state: ConnectionState { context.status.state }
    var held: [String: Int] { upstream.heldResources.filter { $0.value != 0 } }
    var errorCode: Int? { context.status.error?.upstream?["code"]?.int }

    var states: [ConnectionState] {
        context.events.compactMap { if case .status(let status) = $0 { status.state } else { nil } }
    }

    var sockets: [(link: LinkID, url: String)] {
        context.opened.compactMap { if case .webSocket(let http) = $0.request { ($0.link, http.url) } else { nil } }
    }

    var requests: [(link: LinkID, http: HTTPRequest)] {
        context.opened.compactMap { if case .http(let http) = $0.request { ($0.link, http) } else { nil } }
    }

    var openRequests: Int { requests.count { isOpen($0.link) } }
    private func isOpen(_ link: LinkID) -> Bool { !answered.contains(link) && !context.closed.contains(link) }

    var commands: [LinkID] { context.opened.compactMap { if case .command = $0.request { $0.link } else { nil } } }
    var url: String { sockets.last?.url ?? "" }

    func takeFrames() -> [JSON] { context.take(\.sent).compactMap { try? JSONReader.parse($0.bytes) } }
    func takeActions() -> [Int] { takeFrames().compactMap { $0["action"]?.int } }

    /// Each feed event in a word or two.
    func takeFeed() -> [String] {
        context.take(\.feedOutput).map { output in
            guard case .event(_, let event) = output else { return "update" }
            switch event {
            case .confirmed: return "live"
            case .suspended: return "stale"
            case .message(let message): return Self.word(message)
            case .presence(let change): return "\(change.action) \(change.member)"
            case .gap(let reason, let lost, _): return "gap \(reason)" + (lost.map { " \($0)" } ?? "")
            case .refused(let error): return "refused \(error.upstream?["code"] ?? .string(error.code.rawValue))"
            case .delayed(let error): return "delayed \(error.upstream?["code"] ?? .null)"
            case .backlog(_, let messages, let isComplete): return "\(messages.map(Self.word).joined()) \(isComplete)"
            default: return "\(event)"
            }
        }
    }

    private static func word(_ message: ChannelMessage) -> String {
        message.body.object["data"].map { $0.string ?? $0.text } ?? "null"
    }

    func replies(to id: OperationID) -> [(members: JSONObject, error: ProxyError?)] {
        context.events.compactMap { if case .reply(id, let members, let error) = $0 { (members, error) } else { nil } }
    }

    /// "open", "ok" or the error's code; more than one word means more than one reply.
    func outcome(_ id: OperationID) -> String {
        let words = replies(to: id).map { $0.error?.code.rawValue ?? "ok" }
        return words.isEmpty ? "open" : words.joined(separator: " ")
    }

    // MARK: Apps

    @discardableResult func perform(_ name: String, _ arguments: JSONObject = [:], client: Int = 1) -> OperationID {
        let operation = context.operation(name, arguments, client: client)
        do { try upstream.prepare(operation).run(false) } catch { context.report(.reply(operation.id, error: error)) }
        return operation.id
    }

    @discardableResult func send(_ data: JSON, _ more: JSONObject = [:], client: Int = 1) -> OperationID {
        perform("send", ["channel": "room", "data": data] + more, client: client)
    }

    @discardableResult func presence(_ action: String, _ member: String?, data: JSON = .null, client: Int = 1)
        -> OperationID
    {
        perform(
            "presence", ["channel": "room", "action": JSON(action), "member": JSON(member), "data": data],
            client: client)
    }

    func subscribe(_ name: String = "room", feed: Int = 1, options: JSONObject = [:], rewind: Rewind? = nil) {
        upstream.subscribe(FeedID(feed), to: ChannelRequest(name: name, options: options, rewind: rewind))
    }

    func advance(_ seconds: Double) {
        context.advance(by: .milliseconds(Int((seconds * 1000).rounded())), waking: upstream)
    }

    func advance(until wanted: ConnectionState) {
        for _ in 0..<1000 where state != wanted { advance(1) }
        XCTAssertEqual(state, wanted)
    }

    // MARK: The server

    func receive(text: String) { upstream.link(sockets.last?.link ?? LinkID(0), receivedText: text) }
    func receive(_ action: Frame.Action, _ fields: JSONObject = [:]) {
        receive(text: JSON.object(Frame(action, fields).fields).text)
    }

    func accept(_ id: String = "c1", _ details: JSONObject = [:]) {
        let usual: JSONObject = ["connectionKey": "secret-of-\(id)", "clientId": "*", "maxIdleInterval": 0]
        receive(.connected, ["connectionId": JSON(id), "connectionDetails": .object(usual + details)])
    }

    func refuse(_ code: Int, status: Int? = nil, by action: Frame.Action = .error, _ fields: JSONObject = [:]) {
        let error: JSON = ["code": JSON(code), "statusCode": JSON(status ?? code / 100), "message": "no"]
        receive(action, ["error": error] + fields)
    }

    func cut(_ failure: LinkFailure = LinkFailure(.broken, "reset")) {
        upstream.link(sockets.last?.link ?? LinkID(0), reported: .failed(failure))
    }

    /// A cut, and the next attempt's CONNECTED.
    func reconnect(as id: String) {
        cut()
        advance(1)
        accept(id)
    }

    func attached(serial: String, _ flags: Frame.Flags = [], channel: String = "room", _ fields: JSONObject = [:]) {
        receive(
            .attached,
            ["channel": JSON(channel), "channelSerial": JSON(serial), "flags": JSON(flags.rawValue)] + fields)
    }

    /// Message number `n` has that as its data, and is `n` ms younger than the start of the test.
    func item(_ number: Int) -> JSON {
        ["id": "m\(number)", "data": "\(number)", "timestamp": JSON(1_700_001_000_000 + number)]
    }

    func deliver(_ numbers: Int..., channel: String = "room") {
        for number in numbers {
            receive(.message, ["channel": JSON(channel), "channelSerial": "s\(number)", "messages": [item(number)]])
        }
    }

    func acknowledge(_ serial: Int, count: Int = 1) {
        receive(.ack, ["msgSerial": JSON(serial), "count": JSON(count)])
    }

    /// Answers the oldest open HTTP request, and returns it.
    @discardableResult func answer(
        _ body: JSON, status: Int = 200, headers: [HTTPHeader] = [], line: UInt = #line, file: StaticString = #filePath
    ) -> HTTPRequest {
        advance(0)
        guard let request = requests.first(where: { isOpen($0.link) }) else {
            XCTFail("no request is open", file: file, line: line)
            return HTTPRequest(url: "")
        }
        answered.insert(request.link)
        upstream.link(request.link, reported: .opened(HTTPResponseHead(status: status, headers: headers)))
        upstream.link(request.link, receivedText: body.string ?? body.text)
        upstream.link(request.link, reported: .ended(closeCode: nil))
        return request.http
    }

    @discardableResult func answer(error code: Int, status: Int? = nil) -> HTTPRequest {
        let status = status ?? code / 100
        return answer(["error": ["code": JSON(code), "statusCode": JSON(status), "message": "no"]], status: status)
    }

    @discardableResult func answer(history numbers: [Int], next: String? = nil) -> HTTPRequest {
        answer(.array(numbers.map(item)), headers: next.map { [HTTPHeader("Link", "<\($0)>; rel=\"next\"")] } ?? [])
    }

    func commandPrints(_ values: JSON) {
        upstream.link(commands.last ?? LinkID(0), receivedText: values.text)
        upstream.link(commands.last ?? LinkID(0), reported: .ended(closeCode: nil))
    }
}

func assertContains(_ text: String?, _ part: String, file: StaticString = #filePath, line: UInt = #line) {
    XCTAssertTrue(text?.contains(part) == true, "\(text ?? "nil") lacks \(part)", file: file, line: line)
}
