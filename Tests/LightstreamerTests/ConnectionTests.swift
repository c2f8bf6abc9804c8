import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class ConnectionTests: XCTestCase {
    func testASessionIsCreatedOnAWebSocket() throws {
        let dialogue = try Dialogue(["adapterSet": "DEMO", "user": "alice", "password": "s3cret &=+%"])
        dialogue.upstream.connect()
        XCTAssertEqual(dialogue.lastHTTPRequest?.url, "wss://push.example.com/lightstreamer")
        XCTAssertEqual(dialogue.header("Sec-WebSocket-Protocol"), "TLCP-2.5.0.lightstreamer.com")
        XCTAssertEqual(dialogue.context.slot?.host, "push.example.com:443")
        let expected = [
            "LS_cid": "mgQkwtwdysogQz2BJ4Ji kOj2Bg", "LS_adapter_set": "DEMO", "LS_user": "alice",
            "LS_password": "s3cret &=+%",
        ]
        XCTAssertEqual(dialogue.acceptSession()?.parameters, expected)
        XCTAssertEqual(dialogue.details(), ["CONNECTING", "CONNECTED:WS-STREAMING"])
    }

    func testTheVersionStepsDownAndIsRemembered() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        for minor in [5, 4, 3, 2] {
            XCTAssertEqual(dialogue.header("Sec-WebSocket-Protocol"), "TLCP-2.\(minor).0.lightstreamer.com")
            dialogue.accept()
            XCTAssertEqual(dialogue.context.take(\.sent).first?.text, "wsok")
            dialogue.say("WSOK", "CONERR,65,Unsupported protocol version")
        }
        dialogue.accept()
        XCTAssertEqual(dialogue.context.take(\.sent).map { $0.text.prefix(6) }, ["create"])
        dialogue.say("CONOK,S1,50000,5000,*", "END,48,expired")
        dialogue.waitForRetry()
        XCTAssertEqual(dialogue.header("Sec-WebSocket-Protocol"), "TLCP-2.1.0.lightstreamer.com")
        dialogue.accept()
        dialogue.say("CONERR,65,Unsupported protocol version")
        dialogue.waitForRetry()
        XCTAssertEqual(dialogue.header("Sec-WebSocket-Protocol"), "TLCP-2.5.0.lightstreamer.com")
    }

    func testAServerThatBreaksOffAtWsokIsAskedWithoutIt() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        dialogue.accept()
        dialogue.context.sent = []
        dialogue.upstream.link(dialogue.stream, reported: .ended(closeCode: 1011))
        dialogue.accept()
        XCTAssertEqual(dialogue.context.sent.map { $0.text.prefix(6) }, ["create"])
    }

    func testAServerThatIsDownIsRetriedOnWebSocketWithCappedBackoffAndItsRealCause() throws {
        for cause in [LinkFailure.Cause.connect, .tls, .dns] {
            let dialogue = try Dialogue()
            dialogue.upstream.connect()
            var waits: [Double] = []
            for _ in 1...20 {
                XCTAssert(dialogue.isLastLinkSocket)
                dialogue.refuse(cause, "the real cause")
                waits.append(dialogue.waitForRetry())
                XCTAssertEqual(dialogue.context.status.error?.message, "the real cause")
            }
            XCTAssert(waits[..<10].allSatisfy { (1.8...2).contains($0) }, "\(waits)")
            XCTAssert((3.6...4).contains(waits[10]) && waits[15...].allSatisfy { (54...60).contains($0) }, "\(waits)")
            XCTAssertGreaterThan(Set(waits).count, 15)
            dialogue.acceptSession()
            XCTAssertEqual(dialogue.context.status, UpstreamStatus(.connected, detail: "CONNECTED:WS-STREAMING"))
        }
    }

    func testWhenBothWaysFailBothCausesShowAndWebSocketIsNotRuledOut() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        dialogue.refuse(.upgradeRefused, "upgrade refused with 503")
        dialogue.answer("<html>Sign in to the hotel's network</html>")
        let message = try XCTUnwrap(dialogue.context.status.error?.message)
        XCTAssert(message.hasPrefix("upgrade refused with 503") && message.contains("captive portal"), message)
        dialogue.upstream.networkChanged()
        XCTAssert(dialogue.isLastLinkSocket)
    }

    func testConnectTimeoutEndsASilentAttempt() throws {
        let dialogue = try Dialogue(["connectTimeout": "500ms", "forcedTransport": "ws"])
        dialogue.upstream.connect()
        dialogue.advance(0.499)
        XCTAssertEqual(dialogue.context.closed, [])
        dialogue.advance(0.002)
        XCTAssertEqual(dialogue.context.closed, [dialogue.lastLink])
        XCTAssertEqual(dialogue.detail, "DISCONNECTED:WILL-RETRY")
    }

    func testTheAutomaticTimeoutGrowsForASlowServer() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        dialogue.advance(300)
        XCTAssertEqual(dialogue.properties()["currentConnectTimeout"], 16)
    }

    func testSilenceIsAStallAndThenARecovery() throws {
        let dialogue = try Dialogue.connected()
        let deadline = dialogue.upstream.deadline
        dialogue.advance(6.9)
        dialogue.say("PROBE")
        XCTAssertEqual(dialogue.upstream.deadline, deadline, "data must not move the timer")
        dialogue.advance(7.1)
        XCTAssert(dialogue.context.status.isStalled)
        dialogue.say("PROBE")
        dialogue.advance(9.9)
        XCTAssertEqual(dialogue.details(), ["STALLED", "CONNECTED:WS-STREAMING", "STALLED"])
        dialogue.advance(0.3)
        XCTAssertEqual(dialogue.detail, "DISCONNECTED:TRYING-RECOVERY")
        XCTAssertEqual(dialogue.acceptSession()?["recovery_from"], "0")
    }

    func testEachErrorCodeRetriesOrStops() throws {
        let stopping = [-7, 0, 1, 2, 3, 11, 35, 60, 64, 67, 70, 71]
        for code in stopping + [4, 5, 6, 7, 8, 9, 10, 20, 21, 31, 32, 33, 34, 40, 41, 48, 66, 68, 69, 999] {
            let dialogue = try Dialogue()
            dialogue.upstream.connect()
            dialogue.accept()
            dialogue.say("CONERR,\(code),No%2C sorry")
            let status = dialogue.context.status
            XCTAssertEqual(status.state, stopping.contains(code) ? .failed : .disconnected, "\(code)")
            XCTAssertEqual(status.error?.upstream, ["code": JSON(code), "message": "No, sorry"])
            XCTAssertEqual(dialogue.upstream.deadline == nil, stopping.contains(code))
        }
    }

    func testBeingOustedStopsUntilTheOperatorConnects() throws {
        let dialogue = try Dialogue.connected()
        dialogue.say("END,35,Another session was opened")
        dialogue.advance(3600)
        dialogue.upstream.networkChanged()
        XCTAssertEqual(dialogue.context.status.state, .failed)
        XCTAssertEqual(dialogue.context.opened.count, 1)
        dialogue.upstream.connect()
        XCTAssertEqual(dialogue.acceptSession()?.name, "create_session")
    }

    func testAnOverloadedServerIsGivenTimeOnTheNextAttempt() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        dialogue.accept()
        dialogue.say("CONERR,5,busy")
        dialogue.waitForRetry()
        dialogue.accept()
        XCTAssertEqual(dialogue.requests().last?["ttl_millis"], "unlimited")
        dialogue.advance(50)
        dialogue.say("CONOK,S1,50000,5000,*")
        XCTAssertEqual(dialogue.context.status.state, .connected)
    }

    func testAServerThatEndsEverySessionAtOnceIsNotHammered() throws {
        let dialogue = try Dialogue.connected()
        var waited = 0.0
        for _ in 1...15 {
            dialogue.say("END,41,again")
            waited += dialogue.waitForRetry()
            dialogue.acceptSession()
        }
        XCTAssertGreaterThan(waited, 18)
    }

    func testAServersTextCannotCarryASecretIntoTheStatus() throws {
        let dialogue = try Dialogue.connected(["password": "hunter two"])
        dialogue.say("END,32,\(Dialogue.session) of hunter two or hunter%2520two")
        XCTAssertEqual(dialogue.context.status.error?.upstream?["message"], "[secret] of [secret] or [secret]")
    }

    func testDisconnectDestroysTheSessionAndWaitsOnlyBriefly() throws {
        for isAnswered in [true, false] {
            let dialogue = try Dialogue.connected()
            dialogue.upstream.disconnect()
            XCTAssertEqual(try dialogue.request()["op"], "destroy")
            dialogue.say("U,1,1,late", "REQOK,1")
            XCTAssertEqual(dialogue.context.status.state, .closing)
            if isAnswered { dialogue.say("END,31,Destroy invoked by client") } else { dialogue.advance(2) }
            XCTAssertEqual(dialogue.context.status, UpstreamStatus(.closed, detail: "DISCONNECTED"))
            XCTAssertEqual(dialogue.context.closed, [dialogue.stream])
            XCTAssertNil(dialogue.upstream.deadline)
        }
    }

    func testDisconnectLeavesNothingBehindInAnyState() throws {
        let steps: [(Dialogue) -> Void] = [
            { $0.upstream.connect() }, { $0.accept() }, { $0.say("CONOK,S1,50000,5000,*") }, { $0.advance(8) },
            { $0.advance(2.001) }, { $0.advance(0.2) }, { $0.advance(4) }, { $0.advance(30) },
        ]
        for count in 0...steps.count {
            let dialogue = try Dialogue()
            for step in steps.prefix(count) { step(dialogue) }
            dialogue.upstream.disconnect()
            dialogue.advance(2)
            XCTAssertEqual(dialogue.context.status.state, .closed, "after \(count) steps")
            XCTAssertEqual(dialogue.context.closed.sorted(), dialogue.context.opened.map(\.link))
            XCTAssertNil(dialogue.upstream.deadline)
        }
    }

    func testABlockedServerOpensNothingAndSaysSoToSenders() throws {
        let dialogue = try Dialogue()
        dialogue.context.slotAnswer = .blocked(ProxyError(.sessionLimit, "held back"))
        dialogue.upstream.connect()
        XCTAssertEqual(dialogue.context.status.state, .failed)
        XCTAssert(dialogue.context.opened.isEmpty)
        let send = try dialogue.perform("send", ["data": "x", "queue": true])
        XCTAssertEqual(dialogue.reply(send)?.error?.code, .sessionLimit)
    }
}

final class LoginTests: XCTestCase {
    private func logIn(_ dialogue: Dialogue, _ output: String) {
        XCTAssertEqual(dialogue.context.opened.last?.request, .command(Command(arguments: ["login"])))
        let link = dialogue.lastLink
        dialogue.upstream.link(link, receivedText: output)
        dialogue.upstream.link(link, reported: .ended(closeCode: nil))
    }

    func testTheCommandsAnswerReplacesTheConfiguredAccountAndIsKept() throws {
        let dialogue = try Dialogue(["address": .null, "user": "old", "adapterSet": "DEMO"], command: true)
        dialogue.upstream.connect()
        logIn(
            dialogue, #"{"address":"https://apd.example.com/","user":"A1","password":"CST-1","adapterSet":null,"x":1}"#)
        XCTAssertEqual(dialogue.lastHTTPRequest?.url, "wss://apd.example.com/lightstreamer")
        let create = dialogue.acceptSession()
        XCTAssertEqual([create?["user"], create?["password"], create?["adapter_set"]], ["A1", "CST-1", "DEMO"])
        dialogue.say("END,48,too old")
        dialogue.waitForRetry()
        XCTAssertEqual(dialogue.acceptSession()?["password"], "CST-1")
    }

    func testThreeRefusalsOfFreshCredentialsPauseLoginsEvenAcrossARestart() throws {
        let dialogue = try Dialogue(command: true)
        dialogue.upstream.connect()
        for attempt in 1...3 {
            logIn(dialogue, #"{"password":"token"}"#)
            dialogue.accept()
            dialogue.say("CONERR,1,User/password check failed")
            if attempt < 3 { XCTAssertLessThan(dialogue.waitForRetry(), 3) }
        }
        let due = dialogue.context.now + .seconds(900)
        dialogue.upstream.networkChanged()
        XCTAssertEqual(dialogue.context.status.retryAt, due)

        let next = try Dialogue(command: true)
        next.context.now = dialogue.context.now
        try next.upstream.takeOver(dialogue.upstream.handOver())
        next.upstream.connect()
        XCTAssertEqual(next.context.status.retryAt, due)
        XCTAssert(next.context.opened.isEmpty)
    }

    func testAnUnusableAnswerIsNamedAndAskedForAgain() throws {
        let dialogue = try Dialogue(command: true)
        dialogue.upstream.connect()
        logIn(dialogue, #"{"address":"secret.example.com"}"#)
        let message = try XCTUnwrap(dialogue.context.status.error?.message)
        XCTAssert(message.contains("\"address\" must start with") && !message.contains("secret"), message)
        dialogue.waitForRetry()
        logIn(dialogue, "{}")
        XCTAssert(dialogue.isLastLinkSocket)
    }
}
