import Codecs
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import DataBridges

final class ChannelTests: XCTestCase {
    private func claims(_ join: Message) throws -> JSON {
        try JSONReader.parse(try XCTUnwrap(Base64.decode(String(join.text.split(separator: ".")[1]))))
    }

    func testNames() {
        for name in ["a", "PVT:x", "prs:a:b", "sys:*", "A.b_c-9", String(repeating: "n", count: 64)] {
            XCTAssertNoThrow(try Destination(.channel, named: name, key: "channel"), name)
        }
        for name in ["", "a b", "é", "abc:x", ":x", "prs:*", "a\n", String(repeating: "n", count: 65)] {
            XCTAssertThrowsError(try Destination(.channel, named: name, key: "channel"), name)
        }
        XCTAssertThrowsError(try Destination(.rpcServer, named: "sys:x", key: "target"))
    }

    func testAWildcardNeedsARuleWithoutPatterns() throws {
        let rig = try Rig()
        var options = OptionReader([:])
        let scope = try rig.upstream.scope(for: ChannelRequest(name: "SYS:*"), options: &options)
        XCTAssertEqual(scope.accessNames, .unbounded)
        XCTAssertEqual(
            try rig.upstream.prepare(rig.context.operation("presence", ["channel": "Sys:*"])).access,
            .grant(.subscribe, .unbounded))
    }

    func testANewSessionRejoinsWithTheSameIdAndANewToken() throws {
        let rig = try Rig.connected()
        rig.subscribe("pvt:a")
        let first = try rig.accept(.subscribe)
        rig.reconnect()
        let second = try rig.accept(.subscribe)
        XCTAssertEqual(first.sid, second.sid)
        XCTAssertEqual(try claims(second), ["sid": "session2", "cname": "pvt:a", "pub": true, "conn_info": [:]])
        XCTAssertEqual(rig.feedSummary(), ["confirmed", "lost reconnect", "confirmed"])
    }

    func testSendsSurviveBothChangesOfMode() throws {
        let rig = try Rig.connected()
        rig.ask("send", ["channel": "news", "data": "1"])
        rig.ask("send", ["channel": "news", "data": "2"])
        try rig.accept(.connect)
        XCTAssertEqual(try rig.hear(.publish).text, "1")
        rig.subscribe("news")
        rig.pass(1)
        try rig.accept(.leave)
        try rig.accept(.subscribe)
        XCTAssertEqual(try rig.hear(.publish).text, "2")
        rig.ask("send", ["channel": "news", "data": "3"])
        rig.upstream.unsubscribe(FeedID(1))
        rig.pass(1)
        try rig.accept(.leave)
        try rig.accept(.connect)
        XCTAssertEqual(try rig.hear(.publish).text, "3")
        rig.pass(30)
        try rig.accept(.leave)
        XCTAssertEqual(rig.upstream.statusDetails["channels"], [])
        XCTAssertEqual(rig.feedSummary(), ["confirmed", "released"])
    }

    func testAMessageOfAnEarlierSubscriptionIsNotTakenForNew() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        let old = try rig.accept(.subscribe)
        rig.upstream.unsubscribe(FeedID(1))
        rig.subscribe("news", feed: 2)
        try rig.hear(.leave)
        rig.pass(10)
        try rig.accept(.subscribe)
        rig.say(Message(kind: .publish, subject: "late", sid: old.sid))
        XCTAssertEqual(rig.feedSummary(), ["confirmed", "released", "confirmed"])
    }

    func testAnUnansweredJoinIsRepeated() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        let first = try rig.hear(.subscribe)
        rig.pass(10)
        XCTAssertEqual(try rig.accept(.subscribe), first)
        rig.settle(first, "fail_error")
        XCTAssertEqual(rig.feedSummary(), ["delayed", "confirmed"])
    }

    func testARefusedListenerDoesNotCostASenderItsSend() throws {
        let rig = try Rig.connected()
        rig.subscribe("pvt:a")
        let send = rig.ask("send", ["channel": "pvt:a"])
        rig.settle(try rig.hear(.subscribe), "access_denied")
        guard case .refused(let error) = rig.feedEvents().first else { return XCTFail("not refused") }
        XCTAssertEqual(
            error.upstream, ["source": "DBNET_CHANNEL_SUBSCRIBE", "code": "ERR_ACCESS_DENIED", "message": ""])
        rig.pass(0.001)
        rig.settle(try rig.hear(.connect), "access_denied")
        XCTAssertEqual(rig.error(of: send)?.upstream?["source"], "DBNET_CHANNEL_CONNECT")
        rig.pass(100)
        XCTAssertEqual(rig.heard(), [])
        XCTAssertEqual(rig.upstream.statusDetails["channels"], [])
    }

    func testARefusalAfterAReconnectionIsRetried() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        try rig.accept(.subscribe)
        rig.reconnect()
        rig.settle(try rig.hear(.subscribe), "fail_error")
        XCTAssertEqual(rig.upstream.statusDetails["channels"]?.array?.first?["error"]?["code"], "refused")
        XCTAssertEqual(rig.error(of: rig.ask("send", ["channel": "news"]))?.code, .refused)
        rig.pass(2)
        try rig.accept(.subscribe)
        XCTAssertEqual(rig.feedSummary(), ["confirmed", "lost reconnect", "delayed", "confirmed"])
    }

    func testATokenMadeForAnOlderSessionIsDropped() throws {
        let rig = try Rig.connected(["appSecret": .null, "tokenCommand": ["mint"]])
        rig.subscribe("sys:jobs")
        let old = rig.lastLink
        rig.reconnect()
        let input = #"{"name":"sys:jobs","sessionid":"session2","action":"system_channel.subscribe"}"# + "\n"
        XCTAssertEqual(
            rig.context.opened.last?.request,
            .command(Command(arguments: ["mint"], input: Array(input.utf8), timeout: .seconds(10))))
        rig.answer(#"{"statuscode":0,"accesskey":"old"}"#, status: nil, on: old)
        rig.answer(#"{"statuscode":0,"accesskey":"new"}"#, status: nil)
        XCTAssertEqual(try rig.hear(.subscribe).text, "new")
    }

    func testProvidersRunAFewAtATimeAndMayFail() throws {
        let rig = try Rig.connected(["appSecret": .null, "tokenUrl": "https://tokens.test/mint"])
        for number in 1...10 { rig.subscribe("pvt:\(number)", feed: number) }
        XCTAssertEqual(rig.context.opened.count, 8)
        rig.answer(#"{"statuscode":1,"accesskey":"x"}"#)
        rig.answer(#"{"statuscode":0,"accesskey":""}"#)
        rig.answer(#"{"accesskey":"x"}"#, status: 500)
        rig.pass(10)
        XCTAssertEqual(rig.feedSummary(), ["refused", "refused"] + [String](repeating: "delayed", count: 8))
        XCTAssertEqual(rig.heard(), [])
    }

    func testTheRosterIsComparedAcrossSessions() throws {
        let rig = try Rig.connected()
        rig.subscribe("prs:room")
        let join = try rig.accept(.subscribe)
        XCTAssertEqual(try claims(join)["conn_info"]?["sysid"], "test-host")
        for name in ["ann", "bob"] { rig.member(.joined, name, sid: join.sid) }
        try rig.endListing()
        rig.member(.joined, "cy", sid: join.sid)
        rig.member(.joined, "cy", sid: join.sid)
        rig.member(.left, "nobody", sid: join.sid)
        XCTAssertEqual(rig.feedSummary(), ["confirmed", "present ann", "present bob", "enter cy"])
        rig.reconnect()
        try rig.accept(.subscribe)
        for name in ["bob", "cy", "di"] { rig.member(.joined, name, sid: join.sid) }
        rig.pass(1)
        XCTAssertEqual(rig.feedSummary(), ["lost reconnect", "confirmed", "leave ann", "enter di"])
    }

    func testASysidMayHoldTheSeparator() throws {
        let destination = try Destination(.channel, named: "prs:a", key: "channel")
        XCTAssertEqual(Roster.Member(Message(kind: .joined, source: "s#lib###a#b"), in: destination)?.sysid, "a#b")
    }

    func testOwnSendsAreRecognisedOnce() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        let sid = try rig.accept(.subscribe).sid
        rig.ask("send", ["channel": "news", "data": "x"], client: 4)
        var echo = try rig.hear(.publish)
        echo.sid = sid
        var foreign = echo
        foreign.sourceDetail = "another session"
        for message in [foreign, echo, echo] { rig.say(message) }
        let origins = rig.feedEvents().compactMap {
            if case .message(let message) = $0 { message.origin?.number ?? 0 } else { nil }
        }
        XCTAssertEqual(origins, [0, 4, 0])
    }

    func testAnUnreadableEventIsAGap() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        try rig.accept(.subscribe)
        rig.text("42[\"db\",16,")
        XCTAssertEqual(rig.feedEvents().last, .gap(.upstream, lost: nil, item: nil))
    }
}
