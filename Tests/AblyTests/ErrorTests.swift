import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

/// What each of Ably's errors does to a connection, a token request and a channel.
final class ErrorTests: XCTestCase {
    private static let passing = [
        40014, 40104, 40105, 40111, 40112, 40114, 40115, 40150, 40151, 42910, 42917, 42921, 42922, 42924, 50000, 50001,
        50002, 50003, 50005, 50210, 50306, 50330, 50410, 80000, 80003, 80005, 80008, 80014, 80016, 80018, 80021, 80022,
        90007, 90021,
    ]
    private static let wrongKey = [40005, 40101, 40130, 40131, 40132]
    private static let other = [40000, 40100, 40102, 40110, 40113, 40120, 40160, 40300, 40400, 80013, 80030, 90010, 7]

    private func status(of code: Int) -> Int { (40000..<60000).contains(code) ? code / 100 : 400 }

    /// Refuses each login for twenty minutes, and returns the longest wait between two.
    private func longestWait(_ rig: Rig, refusing refuse: () -> Void) -> Double {
        var longest = 0.0
        let end = rig.context.now + .seconds(1200)
        while rig.context.now < end, rig.state != .failed {
            if rig.state == .connecting || rig.state == .connected { refuse() }
            guard let retryAt = rig.context.status.retryAt else { continue }
            longest = max(longest, (retryAt - rig.context.now).seconds)
            rig.context.advance(by: retryAt - rig.context.now, waking: rig.upstream)
        }
        return longest
    }

    private func fate(_ rig: Rig, refusing refuse: () -> Void) -> String {
        let wait = longestWait(rig, refusing: refuse)
        return rig.state == .failed ? "failed" : wait >= 900 ? "slowed" : wait >= 12 ? "retried" : "hammered"
    }

    private func expect(_ codes: [Int], first: String, later: String, _ fate: (Int, _ hasWorked: Bool) throws -> String)
        rethrows
    {
        for code in codes { XCTAssertEqual([try fate(code, false), try fate(code, true)], [first, later], "\(code)") }
    }

    func testAnErrorOnTheConnection() throws {
        func fate(code: Int, hasWorked: Bool) throws -> String {
            let rig = try Rig()
            rig.upstream.connect()
            if hasWorked { rig.accept() }
            return self.fate(rig) { rig.refuse(code, status: status(of: code)) }
        }
        try expect(Self.passing, first: "retried", later: "retried", fate)
        try expect(Self.wrongKey, first: "failed", later: "failed", fate)
        try expect(Self.other, first: "failed", later: "slowed", fate)
    }

    func testDisconnectedIsNeverFinal() throws {
        func fate(code: Int, hasWorked: Bool) throws -> String {
            let rig = try Rig()
            rig.upstream.connect()
            if hasWorked { rig.accept() }
            return self.fate(rig) { rig.refuse(code, status: status(of: code), by: .disconnected) }
        }
        try expect(Self.passing, first: "retried", later: "retried", fate)
        try expect([40101, 40120], first: "slowed", later: "slowed", fate)
    }

    func testARefusedTokenRequest() throws {
        func fate(code: Int, hasWorked: Bool) throws -> String {
            let rig = try Rig(["useTokenAuth": true])
            rig.upstream.connect()
            if hasWorked {
                rig.answer(["token": "testapp.t"])
                rig.accept()
                rig.refuse(40142, by: .disconnected)
            }
            return self.fate(rig) { rig.answer(error: code, status: status(of: code)) }
        }
        try expect(Self.passing, first: "retried", later: "retried", fate)
        try expect(Self.wrongKey, first: "failed", later: "failed", fate)
        try expect(Self.other, first: "failed", later: "slowed", fate)
    }

    func testAnAuthURLThatAnswersWithAStatus() throws {
        func fate(status: Int, hasWorked: Bool) throws -> String {
            let rig = try Rig(["key": .null, "authUrl": "https://auth.test/"])
            rig.upstream.connect()
            if hasWorked {
                rig.answer("token", headers: [HTTPHeader("Content-Type", "text/plain")])
                rig.accept()
                rig.refuse(40142, by: .disconnected)
            }
            return self.fate(rig) { rig.answer("", status: status) }
        }
        try expect([404, 429, 500, 503], first: "retried", later: "retried", fate)
        try expect([401], first: "slowed", later: "slowed", fate)
        try expect([403], first: "failed", later: "slowed", fate)
    }

    func testAServerThatAcceptsEachConnectionOnlyToEndItIsNotHammered() throws {
        for code in [40112, 40120] {
            let rig = try Rig.connected()
            let wait = longestWait(rig) {
                rig.accept()
                rig.refuse(code)
            }
            XCTAssertTrue((12...30).contains(wait) && rig.sockets.count < 120, "\(wait) s, \(rig.sockets.count) logins")
        }
    }

    func testAResumeThatIsRefusedIsNotAskedForAgain() throws {
        let rig = try Rig.connected()
        rig.cut()
        rig.refuse(80016, status: 400)
        XCTAssertEqual([rig.sockets.count == 3, rig.url.contains("resume")], [true, false])
    }

    func testThatALoginHasWorkedOutlivesAHandOver() throws {
        let old = try Rig.connected()
        old.upstream.disconnect()
        old.receive(.closed)
        let rig = try Rig()
        try rig.upstream.takeOver(old.upstream.handOver())
        rig.upstream.connect()
        XCTAssertEqual(fate(rig) { rig.refuse(40120) }, "slowed")
    }

    func testThatALoginHasWorkedOutlivesACrash() throws {
        let notes = try Rig.connected().context.events.compactMap {
            if case .crashNote(let note) = $0 { note } else { nil }
        }
        let rig = try Rig()
        rig.upstream.endAbandonedSession(note: try XCTUnwrap(notes.last), hasSameSettings: true)
        rig.upstream.connect()
        XCTAssertEqual(fate(rig) { rig.refuse(40120) }, "slowed")
    }

    func testAnErrorOnAChannel() throws {
        for code in Self.passing + [40142] {
            let rig = try Rig.attached()
            rig.refuse(code, status: status(of: code), ["channel": "room"])
            XCTAssertEqual(rig.takeFeed(), ["delayed \(code)", "stale"])
            for _ in 1...50 {
                XCTAssertEqual(rig.takeFrames(), [["action": 10, "channel": "room", "channelSerial": "s0"]])
                rig.refuse(code, status: status(of: code), ["channel": "room"])
                rig.advance(11.9)
                XCTAssertEqual(rig.takeActions(), [])
                rig.context.advance(by: try XCTUnwrap(rig.upstream.deadline) - rig.context.now, waking: rig.upstream)
            }
            rig.attached(serial: "s0", .resumed)
            XCTAssertEqual(rig.takeFeed().suffix(2), ["delayed \(code)", "live"])
        }
        for code in Self.other {
            let rig = try Rig.attached()
            rig.refuse(code, status: status(of: code), ["channel": "room"])
            XCTAssertEqual(rig.takeFeed(), ["refused \(code)"])
        }
    }

    private func attachedWithCommand(channels: Int) throws -> Rig {
        let rig = try Rig(["key": .null], command: true)
        rig.upstream.connect()
        rig.commandPrints(["token": "testapp.t"])
        rig.accept()
        for number in 1...channels {
            rig.subscribe("room\(number)", feed: number)
            rig.attached(serial: "s0", channel: "room\(number)")
        }
        return rig
    }

    /// Refuses each ATTACH with a token error for 15 minutes, and returns how often the command ran.
    private func runsForRefusedChannels(answer: (Rig) -> Void) throws -> Int {
        let rig = try attachedWithCommand(channels: 20)
        var answered = 1
        for _ in 1...900 {
            for frame in rig.takeFrames() where frame["action"] == 10 {
                rig.refuse(40142, ["channel": frame["channel"] ?? .null])
                if exchange(&answered, with: rig.commands.count) < rig.commands.count { answer(rig) }
            }
            rig.advance(1)
        }
        return rig.commands.count - 1
    }

    func testRefusedChannelsBringFewLogins() throws {
        let accepted = try runsForRefusedChannels { $0.commandPrints(["token": "testapp.t"]) }
        XCTAssertTrue((7...13).contains(accepted), "\(accepted)")
        let refused = try runsForRefusedChannels { rig in
            var failure = LinkFailure(.command, "no")
            failure.exitStatus = 77
            rig.upstream.link(rig.commands.last ?? LinkID(0), reported: .failed(failure))
        }
        XCTAssertEqual(refused, 3)
    }

    func testOnlyAChannelThatHasWorkedBringsANewTokenForItsCapability() throws {
        let rig = try attachedWithCommand(channels: 1)
        rig.subscribe("never", feed: 2)
        rig.refuse(40160, ["channel": "never"])
        XCTAssertEqual(rig.commands.count, 1)
        for attempt in 1...2 {
            rig.refuse(40160, ["channel": "room1"])
            _ = rig.takeFrames()
            rig.commandPrints(["token": "testapp.t\(attempt)"])
            XCTAssertEqual(rig.takeFrames(), [["action": 17, "auth": ["accessToken": "testapp.t\(attempt)"]]])
            rig.advance(15)
            rig.subscribe("room1", feed: 2 + attempt)
        }
    }

    func testHistoryThatFailsIsWaitedForHalfAMinute() throws {
        for (seconds, expected) in [(20, ["live", "2"]), (45, ["live", "gap reconnect"])] {
            let rig = try Rig.attached()
            rig.deliver(1)
            rig.reconnect(as: "c2")
            rig.attached(serial: "s2")
            _ = rig.takeFeed()
            for second in 0..<60 {
                rig.advance(1)
                guard rig.openRequests > 0 else { continue }
                if second < seconds { rig.answer(error: 50003, status: 503) } else { rig.answer(history: [2, 1]) }
            }
            XCTAssertEqual(rig.takeFeed(), expected)
        }
    }

    func testDetachedIsARefusalOnlyIfItDeniesTheAttach() throws {
        let rig = try Rig.attached()
        for _ in 1...2 { rig.refuse(40160, by: .detached, ["channel": "room"]) }
        XCTAssertEqual(rig.takeFeed(), ["delayed 40160", "stale", "refused 40160"])
    }

    func testAnAttachmentThatIsEndedAsSoonAsItIsMadeWaits() throws {
        let rig = try Rig.attached()
        for _ in 1...2 {
            rig.attached(serial: "s0", .resumed)
            rig.refuse(50000, ["channel": "room"])
        }
        XCTAssertEqual(rig.takeActions(), [10])
        rig.advance(15)
        XCTAssertEqual(rig.takeActions(), [10])
    }
}
