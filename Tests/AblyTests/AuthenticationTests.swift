import Codecs
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

final class AuthenticationTests: XCTestCase {
    private let plain: JSONObject = ["address": "http://ably.test"]
    private let byURL: JSONObject = ["key": .null, "authUrl": "https://auth.test/token/?a=1&b=1"]
    private let text = [HTTPHeader("Content-Type", "text/plain; charset=utf-8")]

    func testOverPlainHTTPTheKeySignsATokenAndIsNeverSent() throws {
        let rig = try Rig(plain)
        rig.upstream.connect()
        let request = rig.answer(["token": "testapp.t1"])
        XCTAssertEqual(request.url, "http://ably.test/keys/testapp.testkey/requestToken")
        XCTAssertEqual(try JSONReader.parse(request.body ?? [])["clientId"], "*")
        XCTAssertFalse(request.headers.contains { $0.name == "Authorization" })
        XCTAssertTrue(rig.url.hasSuffix("heartbeats=true&accessToken=testapp.t1"))
    }

    func testClockSkewIsCorrectedFromTheServersTime() throws {
        let rig = try Rig(plain)
        rig.upstream.connect()
        rig.answer(error: 40104)
        XCTAssertEqual(rig.answer([42]).url, "http://ably.test/time")
        XCTAssertEqual(try JSONReader.parse(rig.answer(error: 40104).body ?? [])["timestamp"], 42)
        XCTAssertEqual([rig.state == .disconnected, rig.errorCode == 40104], [true, true])
    }

    func testAWrongKeyFailsOverPlainHTTPToo() throws {
        let rig = try Rig(plain)
        rig.upstream.connect()
        rig.answer(error: 40101)
        XCTAssertEqual([rig.state == .failed, rig.errorCode == 40101], [true, true])
    }

    func testRenewalInPlaceAndAfterExpiryAnyNumberOfTimes() throws {
        let rig = try Rig(byURL)
        rig.upstream.connect()
        rig.answer("t0\n", headers: text)
        rig.accept()
        for round in 1...5 {
            rig.receive(.auth)
            rig.answer("a\(round)", headers: text)
            XCTAssertEqual(rig.takeFrames(), [["action": 17, "auth": ["accessToken": "a\(round)"]]])
            rig.accept()
            rig.advance(60)
            rig.refuse(40142, by: .disconnected)
            rig.answer("b\(round)", headers: text)
            assertContains(rig.url, "resume=secret-of-c1&accessToken=b\(round)")
            rig.accept()
        }
        XCTAssertEqual([rig.state == .connected, rig.sockets.count == 6], [true, true])
    }

    func testAFailedRenewalKeepsTheConnectionAndIsTriedAgain() throws {
        let rig = try Rig(byURL)
        rig.upstream.connect()
        rig.answer("<html>", headers: [HTTPHeader("Content-Type", "text/html")])
        XCTAssertEqual([rig.state == .disconnected, rig.errorCode == 80019], [true, true])
        rig.upstream.connect()
        rig.answer("t", headers: text)
        rig.accept()
        rig.receive(.auth)
        rig.answer("", status: 500)
        rig.advance(5)
        rig.answer("u", headers: text)
        XCTAssertEqual(rig.takeFrames(), [["action": 17, "auth": ["accessToken": "u"]]])
        rig.receive(.auth)
        rig.answer("", status: 403)
        rig.advance(60)
        XCTAssertEqual([rig.state == .connected, rig.openRequests == 0], [true, true])
    }

    func testAuthURLParametersAndASignedRequest() throws {
        let rig = try Rig(byURL + ["authParams": ["b": "x y"], "clientId": "me", "authHeaders": ["X-Key": "k"]])
        rig.upstream.connect()
        let asked = rig.answer(
            ["keyName": "a.b", "mac": "m"], headers: [HTTPHeader("content-type", "application/json")])
        XCTAssertEqual(
            asked,
            HTTPRequest(url: "https://auth.test/token/?a=1&b=x%20y&clientId=me", headers: [HTTPHeader("X-Key", "k")]))
        XCTAssertEqual(rig.answer(["token": "t"]).url, "https://ably.test/keys/a.b/requestToken")

        let posting = try Rig(byURL + ["authMethod": "post", "authParams": ["c": "&"]])
        posting.upstream.connect()
        XCTAssertEqual(posting.answer("t", headers: text).body, Array("c=%26".utf8))
    }

    func testATokenThatCannotBeRenewedFails() throws {
        let rig = try Rig.connected(["key": .null, "token": "testapp.t"])
        rig.refuse(40142, by: .disconnected)
        XCTAssertEqual([rig.state == .failed, rig.errorCode == 40171], [true, true])
    }

    func testThreeRefusalsOfFreshCredentialsSlowLoginsDown() throws {
        let rig = try Rig(["key": .null], command: true)
        rig.upstream.connect()
        for attempt in 1...3 {
            XCTAssertEqual(rig.commands.count, attempt)
            rig.commandPrints(["token": "t\(attempt)"])
            rig.refuse(attempt == 1 ? 40140 : 40101)
            XCTAssertEqual(rig.state, attempt == 1 ? .connecting : .disconnected)
            if attempt == 2 { rig.advance(15) }
        }
        rig.advance(899)
        rig.upstream.networkChanged()
        XCTAssertEqual(rig.commands.count, 3)
        rig.advance(1)
        XCTAssertEqual(rig.commands.count, 4)
    }

    func testTheCommandRunsAgainOnlyWhenItsAnswerIsNeededAndHasExpired() throws {
        let rig = try Rig(["key": .null], command: true)
        rig.upstream.connect()
        rig.commandPrints(["token": "app.t", "address": "https://other.test", "expiresIn": 60])
        XCTAssertEqual(rig.context.slot?.key, "other.test:443/app")
        rig.accept()
        rig.reconnect(as: "c1")
        rig.advance(100)
        XCTAssertEqual(rig.commands.count, 1)
        rig.cut()
        rig.commandPrints(["user": "nobody"])
        assertContains(rig.context.status.error?.message, "credentialsCommand")
    }

    func testRESTRenewsItsTokenOnce() throws {
        let rig = try Rig(plain)
        let history = rig.perform("history", ["channel": "room"])
        rig.answer(["token": "t1"])
        rig.answer(error: 40142)
        rig.answer(["token": "t2"])
        XCTAssertTrue(rig.answer(error: 40142).headers.contains(HTTPHeader("Authorization", "Bearer dDI=")))
        XCTAssertEqual(rig.outcome(history), "refused")
    }
}
