import Codecs
import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import DataBridges

/// An upstream on a hand-moved clock, with the test in the router's part.
final class Rig {
    static let secret = "test-secret-0123456789abcdef0123456789"
    static let routerAnswer = #"{"secured":false,"wsip":"router.test","wsport":"7001","sessionkey":"k/3y+"}"#

    let context = FakeContext()
    let upstream: DataBridgesUpstream
    private(set) var socket = LinkID(0)
    private let isRevision3: Bool

    static func settings(_ changes: JSONObject = [:], command: Command? = nil) throws -> DataBridgesSettings {
        var table: JSONObject = [
            "address": "https://auth.test/client/v1/authenticate", "appKey": "the-key", "appSecret": .string(secret),
            "minReconnectionDelay": 1,
        ]
        for change in changes.members { table[change.key] = change.value.isNull ? nil : change.value }
        var options = OptionReader(table)
        let settings = try DataBridgesUpstream.settings(
            from: &options, common: CommonSettings(name: "jobs", credentialsCommand: command))
        try options.finish()
        return settings
    }

    init(_ changes: JSONObject = [:], command: Command? = nil) throws {
        upstream = DataBridgesUpstream(settings: try Self.settings(changes, command: command), context: context)
        isRevision3 = changes["engineIO"]?.int == 3
    }

    /// Connected, with nothing on record.
    static func connected(_ changes: JSONObject = [:]) throws -> Rig {
        let rig = try Rig(changes)
        rig.upstream.connect()
        rig.openSession()
        rig.context.events = []
        rig.context.sent = []
        rig.context.opened = []
        return rig
    }

    var held: [String: Int] { upstream.heldResources.filter { $0.value != 0 } }
    var lastLink: LinkID { context.opened.last?.link ?? LinkID(0) }

    func pass(_ seconds: Double) { context.advance(by: .seconds(seconds), waking: upstream) }

    func answer(_ body: String, status: Int? = 200, headers: [HTTPHeader] = [], on link: LinkID? = nil) {
        let link = link ?? lastLink
        if let status { upstream.link(link, reported: .opened(HTTPResponseHead(status: status, headers: headers))) }
        upstream.link(link, receivedText: body)
        upstream.link(link, reported: .ended(closeCode: nil))
    }

    func openSocket(handshake: String = #"0{"pingInterval":900000,"pingTimeout":20000}"#) {
        answer(Self.routerAnswer)
        socket = lastLink
        upstream.link(socket, reported: .opened(HTTPResponseHead(status: 101)))
        text(handshake)
        text("40")
    }

    /// Answers the attempt that is under way and its first probe, and waits out `minUptime`.
    func openSession(_ id: String = "session1", roundTrip: Double = 0) {
        openSocket()
        if isRevision3 { text("3") }
        say(Message(kind: .system, subject: "connection:success", payload: Array(id.utf8)))
        if let index = context.sent.lastIndex(where: { $0.text.contains("rttping") }) {
            let rest = Array(context.sent[..<index] + context.sent[(index + 2)...])
            context.sent = Array(context.sent[index...].prefix(2))
            pass(roundTrip)
            say(Message(kind: .system, subject: "rttpong", time: heard().first?.time))
            context.sent = rest + context.sent
        }
        pass(0.2 - roundTrip)
    }

    func cut() { upstream.link(socket, reported: .failed(LinkFailure(.broken, "reset"))) }

    func reconnect(as id: String = "session2") {
        cut()
        pass(1)
        openSession(id)
    }

    func text(_ text: String) { upstream.link(socket, receivedText: text) }

    func binary(_ bytes: [UInt8]) { upstream.link(socket, received: bytes.span, as: .binary) }

    func say(_ message: Message) {
        text(String(decoding: message.header, as: UTF8.self))
        binary((isRevision3 ? [4] : []) + message.payload)
    }

    /// Takes the `db` events that have been sent.
    func heard() -> [Message] {
        var reader = SocketIO(revision: isRevision3 ? .three : .four, maxEventSize: .max)
        return context.take(\.sent).compactMap {
            let bytes = $0.bytes
            let action = reader.received(bytes.span, as: $0.kind, now: context.now)
            return if case .deliver(let arrival) = action { arrival.message } else { nil }
        }
    }

    /// Takes the one event that has been sent, which must be of that kind.
    @discardableResult func hear(_ kind: Message.Kind, line: UInt = #line) throws -> Message {
        let messages = heard()
        XCTAssertEqual(messages.map(\.kind), [kind], "asked at line \(line)")
        return try XCTUnwrap(messages.first)
    }

    func settle(_ request: Message, _ result: String = "success") {
        say(Message(kind: request.kind, subject: result, sid: request.sid, fence: request.fence))
    }

    @discardableResult func accept(_ kind: Message.Kind, line: UInt = #line) throws -> Message {
        let request = try hear(kind, line: line)
        settle(request)
        return request
    }

    func subscribe(_ name: String, feed: Int = 1) {
        upstream.subscribe(FeedID(feed), to: ChannelRequest(name: name))
    }

    func feedEvents() -> [FeedEvent] {
        context.take(\.feedOutput).compactMap { if case .event(_, let event) = $0 { event } else { nil } }
    }

    /// Presence changes as "action member", and other events by their name.
    func feedSummary() -> [String] {
        feedEvents().map { event in
            if case .presence(let change) = event { return "\(change.action) \(change.member)" }
            if case .lost(let reason) = event { return "lost \(reason)" }
            return String("\(event)".prefix { $0 != "(" })
        }
    }

    @discardableResult func ask(_ name: String, _ arguments: JSONObject = [:], client: Int = 1) -> OperationID {
        let operation = context.operation(name, arguments, client: client)
        do {
            try upstream.prepare(operation).run(false)
        } catch {
            context.report(.reply(operation.id, error: error))
        }
        return operation.id
    }

    func reply(to operation: OperationID) -> (members: JSONObject, error: ProxyError?)? {
        let replies = context.events.compactMap { event -> (JSONObject, ProxyError?)? in
            if case .reply(operation, let members, let error) = event { (members, error) } else { nil }
        }
        XCTAssertLessThanOrEqual(replies.count, 1)
        return replies.first
    }

    func error(of operation: OperationID) -> ProxyError? { reply(to: operation)?.error }

    func clientEvents(_ name: String) -> [JSONObject] {
        context.events.compactMap { if case .clientEvent(_, name, let members) = $0 { members } else { nil } }
    }

    /// Calls a client function, and returns the number that its owner is given.
    func callFunction(_ name: String, replyID: String = "r1") -> JSON {
        say(Message(kind: .functionCall, subject: name, rsub: replyID, sid: "0"))
        return clientEvents("call").last?["call"] ?? .null
    }

    func member(_ kind: Message.Kind, _ name: String, sid: String?) {
        say(Message(kind: kind, sid: sid, source: "s-\(name)#nodejs#192.0.2.1##\(name)", sourceDetail: #"{"desk":7}"#))
    }

    /// Answers the probe that marks the end of a channel's list of members.
    func endListing() throws {
        say(Message(kind: .system, subject: "rttpong", time: try hear(.system).time))
    }
}

extension ProxyError {
    var vendorCode: String? { upstream?["code"]?.string }
}
