import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Ably

final class ConnectionTests: XCTestCase {
    func testAnOpenSocketIsNotYetAConnection() throws {
        let rig = try Rig(["clientId": "a b", "transportParams": ["remainPresentFor": 1000]])
        rig.upstream.connect()
        rig.upstream.link(rig.sockets[0].link, reported: .opened(HTTPResponseHead(status: 101)))
        XCTAssertEqual(
            rig.url,
            "wss://ably.test/?v=6&format=json&heartbeats=true&clientId=a%20b&remainPresentFor=1000"
                + "&key=testapp.testkey%3Anot-a-real-secret")
        rig.advance(9.9)
        XCTAssertEqual(rig.state, .connecting)
        rig.advance(0.1)
        XCTAssertEqual(rig.state, .disconnected)
    }

    func testAnOutageIsDisconnectedThenSuspendedAndAlwaysResumes() throws {
        let rig = try Rig.connected()
        rig.cut()
        XCTAssertEqual(rig.states, [.connecting, .connected, .disconnected, .connecting])
        rig.cut()
        let wait = try XCTUnwrap(rig.context.status.retryAt) - rig.context.now
        XCTAssertTrue((12...15).contains(wait.seconds))
        for _ in 0..<119 {
            rig.advance(1)
            rig.cut()
        }
        XCTAssertFalse(rig.states.contains(.suspended))
        rig.advance(1)
        XCTAssertEqual([rig.state == .suspended, rig.errorCode == 80002], [true, true])
        let attempts = rig.sockets.count
        rig.advance(29.9)
        XCTAssertEqual(rig.sockets.count, attempts)
        rig.advance(0.1)
        rig.cut()
        XCTAssertEqual(rig.states.suffix(3), [.suspended, .connecting, .suspended])
        assertContains(rig.url, "resume=secret-of-c1")
        XCTAssertFalse(zip(rig.states, rig.states.dropFirst()).contains(where: ==))
    }

    func testOnlyOneReconnectASecondIsImmediate() throws {
        let rig = try Rig.connected()
        rig.cut()
        rig.accept()
        rig.cut()
        XCTAssertEqual(rig.sockets.count, 2)
        rig.advance(1)
        XCTAssertEqual(rig.sockets.count, 3)
    }

    func testSilenceDropsTheSocketAndAnyFramePutsThatOff() throws {
        let rig = try Rig.connected()
        rig.accept("c1", ["maxIdleInterval": 15000])
        rig.advance(24)
        rig.receive(text: #"{"action":99,"novel":true}"#)
        rig.advance(24.9)
        XCTAssertEqual(rig.states, [.connecting, .connected])
        rig.advance(0.1)
        XCTAssertEqual([rig.state == .connecting, rig.errorCode == 80003], [true, true])
        rig.upstream.link(rig.sockets[0].link, receivedText: #"{"action":4,"connectionId":"late"}"#)
        XCTAssertEqual(rig.state, .connecting)
    }

    func testClosingAndStartingAfresh() throws {
        let rig = try Rig.connected()
        rig.upstream.disconnect()
        XCTAssertEqual(rig.takeActions(), [7])
        rig.receive(.closed)
        XCTAssertEqual(rig.states.suffix(2), [.closing, .closed])
        XCTAssertNil(rig.upstream.deadline)
        rig.upstream.connect()
        XCTAssertFalse(rig.url.contains("resume"))
        rig.upstream.disconnect()
        rig.accept("c2")
        XCTAssertEqual(rig.takeActions(), [7])
        rig.advance(2)
        XCTAssertEqual(rig.state, .closed)
    }

    func testHostsFollowTheEndpoint() throws {
        func hosts(_ options: JSONObject) throws -> [String] {
            let hosts = try Rig.settings(["key": .string(Rig.key)] + options).hosts
            return ([hosts.primary] + hosts.fallbacks.suffix(1) + [hosts.connectivityCheck].compactMap { $0 }).map(
                \.origin)
        }
        let check = "https://internet-up.ably-realtime.com"
        XCTAssertEqual(
            try hosts([:]), ["https://main.realtime.ably.net", "https://main.e.fallback.ably-realtime.com", check])
        XCTAssertEqual(
            try hosts(["endpoint": " Nonprod:x"]),
            ["https://x.realtime.ably-nonprod.net", "https://x.e.fallback.ably-realtime-nonprod.com", check])
        XCTAssertEqual(try hosts(["endpoint": "::1", "tls": false, "port": 81]), ["http://[::1]:81"])
        XCTAssertEqual(try hosts(["endpoint": "localhost:9"]), ["https://localhost:9"])
        XCTAssertEqual(
            try hosts(["address": "http://a.test:81/", "fallbackHosts": ["b.test"]]),
            ["http://a.test:81", "http://b.test:81"])
    }

    func testFallbacksAreTriedOnlyWhenTheInternetIsUp() throws {
        let rig = try Rig(["fallbackHosts": ["a.test", "b.test"], "connectivityCheckUrl": "https://up.test/up"])
        rig.upstream.connect()
        rig.cut()
        rig.answer("Sign in")
        XCTAssertEqual([rig.state == .disconnected, rig.sockets.count == 1], [true, true])
        rig.upstream.networkChanged()
        assertContains(rig.url, "//ably.test/")
        rig.refuse(50300, by: .disconnected)
        rig.answer("yes\n")
        rig.cut(LinkFailure(.upgradeRefused, "HTTP 502", response: HTTPResponseHead(status: 502)))
        XCTAssertEqual(rig.sockets.suffix(2).map { $0.url.prefix(12) }.sorted(), ["wss://a.test", "wss://b.test"])
        rig.accept()
        rig.perform("history", ["channel": "room"])
        let host = String(rig.url.dropFirst(6).prefix(6))
        assertContains(rig.answer(error: 50000).url, host)
        assertContains(rig.answer([]).url, "//ably.test/")
    }

    func testACaptivePortalIsRetriedWithoutFallingBack() throws {
        let rig = try Rig(["fallbackHosts": ["a.test"]])
        rig.upstream.connect()
        rig.cut(LinkFailure(.upgradeRefused, "HTTP 403", response: HTTPResponseHead(status: 403)))
        XCTAssertEqual([rig.state == .disconnected, rig.sockets.count == 1], [true, true])
    }

    func testPingWaitsForTheConnectionAndNeedsItsOwnID() throws {
        let rig = try Rig()
        rig.upstream.connect()
        let (first, second) = (rig.perform("ping"), rig.perform("ping"))
        rig.accept()
        let frames = rig.takeFrames()
        rig.advance(0.25)
        rig.receive(.heartbeat)
        XCTAssertEqual([frames.count == 1, rig.outcome(first) == "open"], [true, true])
        rig.receive(.heartbeat, ["id": frames[0]["id"] ?? .null])
        XCTAssertEqual(rig.replies(to: second).first?.members, ["rtt": 250])
        let third = rig.perform("ping")
        rig.advance(10)
        XCTAssertEqual(rig.outcome(third), "timeout")
        rig.refuse(40101)
        XCTAssertEqual(rig.outcome(rig.perform("ping")), "not_connected")
    }

    func testABlockedSlotOpensNothing() throws {
        let rig = try Rig(["address": "http://ably.test"])
        rig.context.slotAnswer = .blocked(ProxyError(.sessionLimit, "taken"))
        rig.upstream.connect()
        XCTAssertEqual([rig.state == .failed, rig.context.opened.isEmpty], [true, true])
        XCTAssertEqual(rig.outcome(rig.send("x")), "session_limit")
    }

    func testSecretsThatTheServerQuotesAreRemoved() throws {
        let rig = try Rig.connected()
        rig.receive(.error, ["error": ["code": 40101, "message": "bad \(Rig.key) for secret-of-c1"]])
        assertContains(rig.context.status.error?.json.text, "bad testapp.testkey:[secret] for [secret]")
    }

    func testMistakesInTheSettingsNameTheirKey() {
        let mistakes: [JSONObject] = [
            ["key": "no-colon"], ["clientId": "*"], ["fallbackHosts": ["http://plain.test"]],
            ["transportParams": ["echo": false]], ["authHeaders": ["X": "a\r\nb"]],
            ["channels": ["a": ["cipher": ["key": "AAAA"]]]], ["channels": ["a": ["params": ["rewind": 1]]]],
        ]
        for mistake in mistakes {
            var reader = OptionReader(["key": .string(Rig.key)] + mistake)
            XCTAssertThrowsError(try AblyUpstream.settings(from: &reader, common: CommonSettings(name: "chat"))) {
                XCTAssertEqual(($0 as? ProxyError)?.keyPath.first, mistake.members[0].key)
            }
        }
    }
}
