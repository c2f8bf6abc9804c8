import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class TransportTests: XCTestCase {
    private let preflightGreeting = "CONOK,\(Dialogue.session),50000,0,*"
    private let greeting = "CONOK,\(Dialogue.session),50000,5000,*"

    func testStreamSenseFallsFromWebSocketOverAHeldBackStreamToPolling() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        dialogue.refuse(.upgradeRefused)
        XCTAssertEqual(
            dialogue.lastHTTPRequest?.url,
            "https://push.example.com/lightstreamer/create_session.txt?LS_protocol=TLCP-2.5.0")
        XCTAssertEqual(try dialogue.request()["idle_millis"], "0")
        dialogue.answer(preflightGreeting, "LOOP,0")
        XCTAssert(dialogue.isLastLinkSocket)
        dialogue.refuse(.upgradeRefused)
        let stream = try dialogue.request()
        XCTAssertEqual(stream["content_length"], "50000000")
        XCTAssertEqual(dialogue.context.slot?.isHTTPStream, true)

        dialogue.subscribe()
        dialogue.answer("REQOK,\(try dialogue.request().id)")
        dialogue.advance(4.1)
        let rebind = try dialogue.request()
        XCTAssertEqual(rebind["op"], "force_rebind")
        XCTAssertEqual(dialogue.lastHTTPRequest?.url.hasSuffix("&LS_session=\(Dialogue.session)"), true)
        dialogue.answer("REQOK,\(rebind.id)")
        dialogue.stream = stream.link
        dialogue.say(greeting, "SUBOK,1,1,2", "U,1,1,held|back", "LOOP,0")
        XCTAssertEqual(dialogue.updates(), [["held", "back"]])
        XCTAssertEqual(try dialogue.request()["idle_millis"], "19000")
        XCTAssertEqual(dialogue.details(), ["CONNECTING", "CONNECTED:STREAM-SENSING", "CONNECTED:HTTP-POLLING"])
        XCTAssertNil(dialogue.context.slot)
    }

    func testABindWaitsForProofThatTheSocketCarriesFrames() throws {
        for isProven in [true, false] {
            let dialogue = try Dialogue(["earlyWSOpenEnabled": false])
            dialogue.subscribe()
            dialogue.upstream.connect()
            XCTAssertEqual(try dialogue.request().name, "create_session")
            dialogue.answer(preflightGreeting, "LOOP,0")
            dialogue.accept()
            XCTAssertEqual(dialogue.context.take(\.sent).map(\.text), ["wsok"])
            if isProven { dialogue.say("WSOK") } else { dialogue.advance(4.1) }
            let requests = dialogue.requests()
            XCTAssertEqual(requests.map(\.name), ["bind_session", "control"])
            XCTAssertEqual(requests[0].link == dialogue.stream, isProven)
            XCTAssertEqual(requests[1]["session"], isProven ? Dialogue.session : nil)
        }
    }

    func testARepeatedProofSendsNoSecondBind() throws {
        let dialogue = try Dialogue(["earlyWSOpenEnabled": false])
        dialogue.upstream.connect()
        dialogue.answer(preflightGreeting, "LOOP,0")
        XCTAssertEqual(dialogue.acceptRebind()?.name, "bind_session")
        dialogue.say("WSOK")
        XCTAssertEqual(dialogue.requests().count, 0)
    }

    func testWebSocketPollingStaysOnOneSocketAndKeepsItsInterval() throws {
        let dialogue = try Dialogue(["forcedTransport": "WS-POLLING", "pollingInterval": 20, "idleTimeout": 60])
        dialogue.upstream.connect()
        dialogue.answer(preflightGreeting, "LOOP,0")
        dialogue.accept()
        dialogue.say("WSOK")
        XCTAssertEqual(dialogue.requests().last?["polling_millis"], "20000")
        XCTAssertEqual(dialogue.detail, "CONNECTED:WS-POLLING")
        dialogue.advance(30)
        dialogue.say("CONOK,\(Dialogue.session),50000,30000,*", "LOOP,15000")
        XCTAssertEqual([dialogue.properties()["idleTimeout"], dialogue.properties()["pollingInterval"]], [30, 15])
        dialogue.advance(14.9)
        XCTAssertEqual(dialogue.requests().count, 0)
        dialogue.advance(0.2)
        XCTAssertEqual(try dialogue.request().link, dialogue.stream)
        XCTAssertNil(dialogue.context.slot)
    }

    func testAPollThatNeverEndsIsRecovered() throws {
        let dialogue = try Dialogue(["forcedTransport": "HTTP-POLLING"])
        dialogue.upstream.connect()
        dialogue.answer(preflightGreeting, "LOOP,0")
        dialogue.advance(22.9)
        XCTAssertEqual(dialogue.detail, "CONNECTED:HTTP-POLLING")
        dialogue.advance(0.3)
        XCTAssertEqual(dialogue.requests().last?["recovery_from"], "0")
    }

    func testUsePollingPollsOnceASecondWithoutIdling() throws {
        let dialogue = try Dialogue(["forcedTransport": "WS-STREAMING"])
        dialogue.context.slotAnswer = .usePolling
        dialogue.upstream.connect()
        dialogue.answer(preflightGreeting, "LOOP,0")
        let poll = dialogue.requests().last
        XCTAssertEqual([poll?["polling_millis"], poll?["idle_millis"]], ["1000", "0"])
        dialogue.answer(preflightGreeting, "LOOP,0")
        dialogue.advance(0.9)
        XCTAssertEqual(dialogue.requests().count, 0)
        dialogue.advance(0.2)
        XCTAssertEqual(try dialogue.request().name, "bind_session")
        XCTAssertEqual(dialogue.detail, "CONNECTED:HTTP-POLLING")
    }

    func testAUsedUpStreamIsBoundAgainAndAnOutageThenDoesNotRuleItOut() throws {
        let dialogue = try Dialogue.streamingOverHTTP()
        dialogue.say("LOOP,0")
        XCTAssertNil(try dialogue.request()["recovery_from"])
        dialogue.advance(4.2)
        XCTAssertEqual(try dialogue.request()["recovery_from"], "0")
        dialogue.answer(preflightGreeting, "PROG,0", "LOOP,0")
        XCTAssertNil(try dialogue.request()["polling"])
    }

    func testTheControlLinkCookiesAndHeadersFollowTheSession() throws {
        for isIgnored in [false, true] {
            let dialogue = try Dialogue([
                "forcedTransport": "HTTP", "cookies": ["preset=1"], "HTTPExtraHeaders": ["X-Desk": "fx"],
                "serverInstanceAddressIgnored": JSON(isIgnored),
                "HTTPExtraHeadersOnSessionCreationOnly": JSON(isIgnored),
            ])
            dialogue.upstream.connect()
            XCTAssertEqual([dialogue.header("Cookie"), dialogue.header("X-Desk")], ["preset=1", "fx"])
            dialogue.answer(
                "CONOK,S1,50000,0,node2.example.com", "LOOP,0",
                headers: [HTTPHeader("set-cookie", "node=2; Domain=example.com")])
            XCTAssertEqual(dialogue.lastHTTPRequest?.url.hasPrefix("https://node2.example.com/"), !isIgnored)
            XCTAssertEqual(dialogue.header("Cookie"), "preset=1; node=2")
            XCTAssertEqual(dialogue.header("X-Desk"), isIgnored ? nil : "fx")
            dialogue.answer("CONERR,20,Session not found")
            dialogue.waitForRetry()
            XCTAssertEqual(dialogue.lastHTTPRequest?.url.hasPrefix("https://push.example.com/"), true)
        }
    }

    func testChangingTheTransportRebindsTheSameSession() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribeAndConfirm()
        try dialogue.perform("set", ["name": "forcedTransport", "value": "http-streaming"])
        XCTAssertEqual(try dialogue.request()["op"], "force_rebind")
        dialogue.say("LOOP,0")
        XCTAssertEqual(dialogue.context.closed, [dialogue.stream])
        XCTAssertEqual(dialogue.acceptSession()?["session"], Dialogue.session)
        XCTAssertEqual(dialogue.details(), ["CONNECTED:HTTP-STREAMING"])
        XCTAssertEqual(dialogue.output(), [])
    }

    func testAClientThatFallsBehindChangesToPollingUnlessSlowingIsOff() throws {
        for isEnabled in [true, false] {
            let dialogue = try Dialogue.connected(["slowingEnabled": JSON(isEnabled)])
            for second in 0..<6 {
                dialogue.say("SYNC,\(second)")
                dialogue.advance(5)
            }
            XCTAssertEqual(dialogue.requests().map { $0["op"] }, isEnabled ? ["force_rebind"] : [])
            dialogue.say("LOOP,0")
            dialogue.acceptRebind()
            XCTAssertEqual(dialogue.detail, isEnabled ? "CONNECTED:WS-POLLING" : "CONNECTED:WS-STREAMING")
        }
    }

    func testOneHugeLagIsForgiven() {
        var meter = LagMeter()
        let verdicts = [(0, 0), (10, 70), (80, 80), (90, 150), (100, 160)].map {
            meter.sync(serverSeconds: $0.0, now: .seconds($0.1))
        }
        XCTAssertEqual(verdicts, [false, false, false, false, true])
    }

    func testAReverseHeartbeatGoesOnlyWhenNothingElseDid() throws {
        let dialogue = try Dialogue(["reverseHeartbeatInterval": 1])
        dialogue.upstream.connect()
        XCTAssertEqual(dialogue.acceptSession()?["inactivity_millis"], "1000")
        dialogue.advance(0.8)
        dialogue.subscribe()
        dialogue.advance(0.8)
        XCTAssertEqual(dialogue.requests().map(\.name), ["control"])
        dialogue.advance(0.2)
        XCTAssertEqual(dialogue.context.sent.map(\.text), ["heartbeat\r\n\r\n"])

        let http = try Dialogue.streamingOverHTTP(["reverseHeartbeatInterval": 1])
        http.advance(1)
        XCTAssertEqual(try http.request().name, "heartbeat")
    }

    func testHTTPRequestsAreBatchedUnderTheLimitOneAtATimeAndRetried() throws {
        let dialogue = try Dialogue.streamingOverHTTP(limit: 400)
        for feed in 1...10 { dialogue.subscribe(feed, items: ["item\(feed)"]) }
        let lost = try dialogue.request()
        dialogue.answer("Bad gateway", status: 502)
        XCTAssertEqual(dialogue.requests().count, 0)
        dialogue.advance(2)
        var batches: [[String]] = []
        while case let batch = dialogue.requests(), !batch.isEmpty {
            XCTAssertLessThanOrEqual(dialogue.lastHTTPRequest?.body?.count ?? .max, 400)
            XCTAssertFalse(batch.map(\.id).contains(lost.id))
            batches.append(batch.compactMap { $0["subId"] })
            dialogue.answer(batch.map { "REQOK,\($0.id)" }.joined(separator: "\r\n"))
        }
        XCTAssertEqual(batches.flatMap { $0 }, (1...10).map { String($0) })
        XCTAssert((2...5).contains(batches.count), "\(batches)")
    }

    func testAnOversizedLineGivesANewSessionSinceARecoveryWouldRepeatIt() throws {
        let dialogue = try Dialogue.connected()
        dialogue.refuse(.tooLarge)
        dialogue.waitForRetry()
        XCTAssertEqual(dialogue.acceptSession()?["old_session"], Dialogue.session)
    }
}
