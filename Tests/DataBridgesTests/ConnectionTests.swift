import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import DataBridges

final class ConnectionTests: XCTestCase {
    private func details(_ rig: Rig) -> [String] {
        rig.context.take(\.events).compactMap { if case .status(let status) = $0 { status.detail } else { nil } }
    }

    private func wait(_ rig: Rig) throws -> Double {
        (try XCTUnwrap(rig.context.status.retryAt) - rig.context.now).seconds
    }

    func testConnectedComesAfterMinUptime() throws {
        let rig = try Rig(["minUptime": 3, "clientFunctions": false])
        rig.upstream.connect()
        rig.openSession()
        let url =
            "ws://router.test:7001/socket.io/?EIO=4&transport=websocket&sessionkey=k%2F3y%2B&version=1.1&libtype=swift&cf=false"
        XCTAssertEqual(rig.context.opened.last?.request, .webSocket(HTTPRequest(url: url)))
        XCTAssertEqual(rig.context.slot, SlotClaim(host: "auth.test:443", application: "the-key"))
        XCTAssertEqual(rig.context.status.state, .connecting)
        rig.pass(2.9)
        XCTAssertEqual(rig.context.status.state, .connected)
        XCTAssertEqual(rig.error(of: rig.ask("register", ["function": "f"]))?.code, .unsupported)
    }

    func testTheVendorsStatesAppearAsDetail() throws {
        let rig = try Rig.connected()
        rig.cut()
        rig.pass(1)
        rig.answer("", status: 503)
        XCTAssertEqual(rig.context.status.error?.vendorCode, "HTTP_503")
        XCTAssertEqual(rig.upstream.statusDetails["reconnectAttempt"], 2)
        rig.pass(1.3)
        rig.openSession()
        XCTAssertEqual(
            details(rig),
            ["connection_break", "reconnecting", "reconnect_error", "reconnecting", "reconnected", "connected"])
        rig.text("41")
        XCTAssertEqual(details(rig), ["connect_error"])
        XCTAssertEqual(rig.context.status.error?.vendorCode, "DISCONNECT_REQUEST")
    }

    func testWaitsGrowToTheCapAndNeverEnd() throws {
        let rig = try Rig(["maxReconnectionDelay": 8, "reconnectionDelayGrowFactor": 2])
        rig.upstream.connect()
        for ceiling in [1.0, 2, 4] + [Double](repeating: 8, count: 50) {
            rig.answer("<html>", status: 403, headers: [HTTPHeader("content-type", "text/html")])
            XCTAssert((max(1, ceiling * 0.9)...ceiling).contains(try wait(rig)))
            rig.pass(try wait(rig) + 0.001)
        }
    }

    func testASessionThatDiesYoungDoesNotResetTheCount() throws {
        let rig = try Rig(["minUptime": 5, "maxReconnectionRetries": 2])
        rig.upstream.connect()
        for _ in 0..<3 {
            rig.openSession()
            rig.cut()
            rig.pass(2)
        }
        XCTAssertEqual(rig.context.status.state, .failed)
        XCTAssertEqual(rig.context.status.detail, "reconnect_failed")
        XCTAssertEqual(rig.context.status.error?.vendorCode, "RECONNECT_ATTEMPT_EXCEEDED")
        XCTAssertNil(rig.upstream.deadline)
    }

    func testAKeyThatNeverWorkedFailsAndOneThatDidIsRetriedSlowly() throws {
        let wrong = try Rig()
        wrong.upstream.connect()
        wrong.answer("", status: 401)
        XCTAssertEqual(wrong.context.status.state, .failed)

        let rig = try Rig.connected()
        rig.cut()
        for _ in 0..<3 {
            rig.pass(2)
            rig.answer("", status: 401)
        }
        rig.upstream.networkChanged()
        XCTAssertEqual(try wait(rig), 900)
    }

    func testARefusalCountsEvenIfItsBodyIsCutOff() throws {
        let rig = try Rig()
        rig.upstream.connect()
        rig.upstream.link(rig.lastLink, reported: .opened(HTTPResponseHead(status: 401)))
        rig.upstream.link(rig.lastLink, reported: .failed(LinkFailure(.broken, "reset")))
        XCTAssertEqual(rig.context.status.error?.code, .refused)
    }

    func testCredentialsCommandRunsAgainAfterARefusal() throws {
        let command = Command(arguments: ["vault"])
        let rig = try Rig(["appKey": .null], command: command)
        rig.upstream.connect()
        rig.answer(#"{"appKey":"a\r\nInjected: header"}"#, status: nil)
        XCTAssertEqual(rig.context.status.error?.message.contains("one line"), true)
        rig.pass(2)
        rig.answer(#"{"appKey":"fresh"}"#, status: nil)
        guard case .http(let request) = rig.context.opened.last?.request else { return XCTFail("no HTTP call") }
        XCTAssert(request.headers.contains(HTTPHeader("x-api-key", "fresh")))
        rig.answer("", status: 401)
        rig.pass(2)
        XCTAssertEqual(rig.context.opened.last?.request, .command(command))
    }

    func testEachStepHasConnectionTimeout() throws {
        let rig = try Rig(["connectionTimeout": 4])
        rig.upstream.connect()
        rig.pass(4)
        XCTAssertEqual(rig.context.take(\.closed), [rig.lastLink])
        rig.upstream.networkChanged()
        rig.openSocket()
        rig.pass(4)
        XCTAssertEqual(rig.context.closed, [rig.socket])
        XCTAssertEqual(rig.context.status.detail, "connect_error")
    }

    func testOnlyAHostAndAPortMakeARouter() throws {
        for host in ["", "a/b", "a?b", "a#b", "user@a", "a b"] {
            let rig = try Rig()
            rig.upstream.connect()
            rig.answer(#"{"secured":true,"wsip":"\#(host)","wsport":443,"sessionkey":"k"}"#)
            XCTAssertEqual(rig.context.status.state, .disconnected, host)
        }
    }

    func testARefusalDoesNotRepeatTheSessionKey() throws {
        let rig = try Rig()
        rig.upstream.connect()
        rig.openSocket()
        rig.text(#"44{"message":"unknown key k/3y+"}"#)
        XCTAssertEqual(rig.context.status.error?.message, "the router refused the connection: \"unknown key [secret]\"")
    }

    func testANoticeLeavesTheSessionUpAndExplainsItsEnd() throws {
        let rig = try Rig.connected()
        rig.say(Message(kind: .system, subject: "concurrent_connection_limit"))
        XCTAssertEqual(rig.context.status.state, .connected)
        rig.cut()
        XCTAssertEqual(rig.context.status.error?.vendorCode, "ERR_CONCURRENT_CONNECTION_LIMIT")
        XCTAssertEqual(rig.context.status.state, .disconnected)
    }

    func testABlockedSlotOpensNothing() throws {
        let rig = try Rig()
        rig.context.slotAnswer = .blocked(ProxyError(.sessionLimit, "full"))
        let waiting = rig.ask("send", ["channel": "news", "queue": true])
        rig.upstream.connect()
        XCTAssert(rig.context.opened.isEmpty)
        XCTAssertEqual(rig.context.status.state, .failed)
        XCTAssertEqual(rig.error(of: waiting)?.code, .sessionLimit)
    }

    func testDisconnectWorksInEveryState() throws {
        let steps: [(Rig) -> Void] = [
            { _ in }, { $0.upstream.connect() }, { $0.openSocket() },
            { $0.say(Message(kind: .system, subject: "connection:success", payload: [65])) }, { $0.pass(1) },
            { $0.cut() },
        ]
        for count in 1...steps.count {
            let rig = try Rig()
            let waiting = rig.ask("send", ["channel": "news", "queue": true])
            for step in steps.prefix(count) { step(rig) }
            rig.upstream.disconnect()
            XCTAssertEqual(rig.context.sent.last?.text == "41", (3...5).contains(count))
            XCTAssertEqual(rig.error(of: waiting)?.code, .notConnected)
            rig.answer(Rig.routerAnswer)
            rig.pass(1000)
            XCTAssertEqual(rig.context.status.state, .closed)
        }
    }

    func testPingMeasuresOnTheMonotonicClock() throws {
        let rig = try Rig.connected()
        let ping = rig.ask("ping")
        rig.pass(0.025)
        try rig.endListing()
        XCTAssertEqual(rig.reply(to: ping)?.members, ["rtt": 25])
        let unanswered = rig.ask("ping")
        rig.pass(11)
        XCTAssertEqual(rig.error(of: unanswered)?.code, .timeout)
    }

    func testReloadReconnectsOnlyIfItMustAndKeepsFunctions() throws {
        let rig = try Rig.connected()
        rig.ask("register", ["function": "f"])
        XCTAssert(rig.upstream.reconfigure(try Rig.settings(["maxSendRate": 5, "appSecret": "new"])))
        XCTAssertEqual(rig.context.closed, [])
        XCTAssert(rig.upstream.reconfigure(try Rig.settings(["appKey": "other"])))
        XCTAssertEqual(rig.context.closed, [rig.socket])
        rig.openSession("session2")
        XCTAssertNotEqual(rig.callFunction("f"), .null)
    }

    func testARestartKeepsFunctionsAndFeedsAndTellsOfTheGap() throws {
        let old = try Rig.connected()
        old.ask("register", ["function": "f"], client: 9)
        old.subscribe("prs:room")
        old.member(.joined, "ann", sid: try old.accept(.subscribe).sid)
        try old.endListing()
        let call = old.ask("call", ["target": "math", "function": "add"])
        try old.accept(.rpcConnect)
        let unsent = old.ask("send", ["channel": "prs:room", "queue": true])
        _ = old.feedEvents()
        let saved = old.upstream.handOver()
        XCTAssertEqual([call, unsent].map { old.error(of: $0)?.code }, [.outcomeUnknown, .notConnected])
        XCTAssertEqual(old.feedEvents(), [])

        let rig = try Rig()
        XCTAssertThrowsError(try Rig().upstream.takeOver(Array(saved.dropLast())))
        try rig.upstream.takeOver(saved)
        rig.upstream.connect()
        rig.openSession("session2")
        let joins = rig.heard()
        XCTAssertEqual(Set(joins.map(\.fence)), ["prs:room", "math"])
        for join in joins { rig.settle(join) }
        try rig.endListing()
        XCTAssertEqual(rig.feedSummary(), ["lost restart", "confirmed", "leave ann"])
        XCTAssertNil(rig.error(of: rig.ask("respond", ["call": rig.callFunction("f")], client: 9)))
    }

    func testFunctionsOutlastARestartWithOtherSettings() throws {
        let (old, new) = (try Rig.connected(), try Rig(["appKey": "other"]))
        old.ask("register", ["function": "f"], client: 9)
        try new.upstream.takeOverHoldings(old.upstream.handOver())
        XCTAssertEqual(new.upstream.lastingAccess(of: ClientID(9)), [.grant(.register, .these(["f"]))])
    }

    func testBadSettingsNameTheirKey() {
        let faults: [JSONObject] = [
            ["address": .null], ["address": "wss://a.test"], ["appKey": .null], ["appKey": " "], ["engineIO": 5],
            ["maxSendRate": 0],
            ["tokenCommand": []], ["tokenUrl": "https://a.test", "tokenCommand": ["x"]],
            ["minReconnectionDelay": 1000, "maxReconnectionDelay": 120], ["reconnectionDelayGrowFactor": 0],
        ]
        for fault in faults {
            XCTAssertThrowsError(try Rig.settings(fault)) {
                XCTAssertEqual(($0 as? ProxyError)?.keyPath, [fault.members[0].key])
            }
        }
    }
}
