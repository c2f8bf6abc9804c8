import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

final class SendingTests: XCTestCase {
    private func written(_ rig: Rig) -> [String] {
        rig.takeFrames().compactMap { frame in
            frame["messages"]?.array?.first?["data"]?.string.map { "\($0)\(frame["msgSerial"] ?? .null)" }
        }
    }

    func testAcksAndNacksSettleRanges() throws {
        let rig = try Rig.connected()
        let sends = (0..<5).map { _ in rig.send("x") }
        rig.advance(1)
        rig.receive(.ack, ["msgSerial": 1, "count": 2, "res": [["serials": [.null]], ["serials": ["z"]]]])
        rig.refuse(40160, by: .nack, ["msgSerial": 2, "count": 2])
        XCTAssertEqual(sends.map(rig.outcome), ["outcome_unknown", "ok", "ok", "refused", "open"])
        XCTAssertEqual(rig.replies(to: sends[2]).first?.members["serial"], "z")
    }

    func testSendsArePacedAndAppsTakeTurns() throws {
        let rig = try Rig.connected()
        for _ in 0..<100 { rig.send("a") }
        rig.send("b", client: 2)
        rig.advance(1)
        let frames = written(rig)
        XCTAssertEqual(frames.prefix(4), ["a0", "a1", "b2", "a3"])
        XCTAssertTrue((45...50).contains(frames.count))
    }

    func testResendsKeepTheirIDsAndAreRenumberedOnlyOnANewConnection() throws {
        let rig = try Rig.connected()
        rig.send("a")
        rig.acknowledge(0)
        let pending = rig.send("b")
        rig.advance(1)
        let first = rig.takeFrames().last
        rig.cut()
        rig.send("c")
        rig.accept("c1")
        XCTAssertEqual(rig.takeFrames().first, first)
        rig.advance(1)
        XCTAssertEqual(written(rig), ["c2"])
        rig.reconnect(as: "c2")
        XCTAssertEqual(rig.context.sent.first.map { $0.text.contains(first?["messages"]?.text ?? "?") }, true)
        rig.advance(1)
        XCTAssertEqual(written(rig), ["b0", "c1"])
        rig.refuse(42911, by: .nack, ["msgSerial": 0, "count": 1])
        XCTAssertEqual(rig.outcome(pending), "outcome_unknown")
    }

    func testAMessageWhoseIDTheServerMayHaveForgottenIsNotResent() throws {
        let rig = try Rig.connected()
        let send = rig.send("a")
        rig.advance(115)
        rig.reconnect(as: "c2")
        rig.advance(1)
        XCTAssertEqual([written(rig) == ["a0"], rig.outcome(send) == "outcome_unknown"], [true, true])
    }

    func testWhatWasReportedAsNotSentIsNeverSent() throws {
        let rig = try Rig.connected()
        let inFlight = rig.send("a")
        rig.cut()
        let (hasty, brief, patient) = (rig.send("b", ["queue": false]), rig.send("c", ["timeout": 5]), rig.send("d"))
        rig.advance(5)
        XCTAssertEqual(
            [inFlight, hasty, brief, patient].map(rig.outcome), ["open", "not_connected", "timeout", "open"])
        while rig.state != .suspended { rig.advance(1) }
        XCTAssertEqual(
            [inFlight, patient, rig.send("e")].map(rig.outcome), ["outcome_unknown", "not_connected", "not_connected"])
        rig.upstream.connect()
        rig.accept("c2")
        rig.advance(5)
        XCTAssertEqual(written(rig), ["a0"])
    }

    func testATimeoutAfterWritingIsAnUnknownOutcomeAnsweredOnce() throws {
        let rig = try Rig.connected()
        let send = rig.send("a", ["timeout": 1])
        rig.advance(1)
        rig.acknowledge(0)
        XCTAssertEqual(rig.outcome(send), "outcome_unknown")
    }

    func testWithoutQueueMessagesNothingOutlivesACut() throws {
        let rig = try Rig.connected(["queueMessages": false])
        let sends = [rig.send("a"), rig.send("b")]
        rig.cut()
        XCTAssertEqual(
            (sends + [rig.send("c")]).map(rig.outcome), ["outcome_unknown", "not_connected", "not_connected"])
    }

    func testBadSendsAreRefusedBeforeTheyAreWritten() throws {
        let rig = try Rig()
        rig.upstream.connect()
        let early = rig.send("12345", ["name": "678901"])
        rig.accept("c1", ["maxMessageSize": 10])
        let sends = [early, rig.send("12345678901"), rig.send(1), rig.send("!", ["encoding": "base64"])]
        XCTAssertEqual(sends.map(rig.outcome), ["too_large", "too_large", "bad_request", "bad_request"])
        rig.send("AAAAAAAAAAAAAA==", ["encoding": "base64"])
        XCTAssertEqual(written(rig), ["AAAAAAAAAAAAAA==0"])
    }

    func testASendWaitsForItsChannelToAttachAndItsEchoNamesTheApp() throws {
        let rig = try Rig.connected()
        rig.subscribe()
        rig.send("a", client: 7)
        XCTAssertEqual(rig.takeActions(), [10])
        rig.attached(serial: "s0")
        rig.receive(text: try XCTUnwrap(rig.takeFrames().first).text)
        guard case .event(_, .message(let echo)) = rig.context.feedOutput.last else { return XCTFail("no echo") }
        XCTAssertEqual(echo.origin, ClientID(7))
    }
}
