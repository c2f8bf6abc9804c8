import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class RefusedLoginTests: XCTestCase {
    /// Refuses each login until the retries are 15 minutes apart or over. Returns the second of each.
    private func refuseAll(_ dialogue: Dialogue, code: Int) -> [Double] {
        var seconds = [0.0]
        while seconds.count < 50 {
            let refusal = "CONERR,\(code),no"
            if dialogue.isLastLinkSocket {
                dialogue.accept()
                dialogue.say(refusal)
            } else {
                dialogue.answer(refusal)
            }
            guard let due = dialogue.context.status.retryAt, due - dialogue.context.now < .seconds(900) else { break }
            seconds.append(seconds[seconds.count - 1] + dialogue.waitForRetry())
        }
        return seconds
    }

    func testALoginThatHasWorkedIsRetriedForAMinuteAndThenSeldom() throws {
        for code in [-10, 0, 2, 11, 60, 70, 71] {
            let dialogue = try Dialogue.connected()
            dialogue.say("END,32,closed")
            dialogue.waitForRetry()
            let seconds = refuseAll(dialogue, code: code)
            XCTAssertEqual(seconds.count, 9, "\(code)")
            XCTAssert((55...64).contains(seconds[seconds.count - 1]), "\(seconds)")
            XCTAssertEqual(dialogue.waitForRetry(), 900)
            XCTAssertEqual(refuseAll(dialogue, code: code).count, 1)
            dialogue.waitForRetry()
            dialogue.acceptSession()
            XCTAssertEqual(dialogue.context.status.state, .connected)
        }
    }

    func testAWrongPasswordFailsEvenIfItHasWorked() throws {
        let dialogue = try Dialogue.connected()
        dialogue.say("END,32,closed")
        dialogue.waitForRetry()
        XCTAssertEqual(refuseAll(dialogue, code: 1).count, 1)
        XCTAssertEqual(dialogue.context.status.state, .failed)
    }

    func testAnOrphanIsOutwaitedHoweverShortTheRetryDelay() throws {
        let dialogue = try Dialogue(["retryDelay": "50ms"])
        dialogue.upstream.connect()
        dialogue.accept()
        dialogue.cut()
        let seconds = refuseAll(dialogue, code: -9)
        XCTAssertGreaterThan(seconds[seconds.count - 1], 60)
        XCTAssertLessThan(seconds.count, 16)
        XCTAssertEqual(dialogue.context.status.state, .disconnected)
    }

    private func lastNote(of dialogue: Dialogue) throws -> String {
        let notes = dialogue.context.events.compactMap { if case .crashNote(let note) = $0 { [note] } else { nil } }
        return try XCTUnwrap(notes.last?[0])
    }

    func testACrashWhileLoginsAreRefusedDoesNotForgetThatTheyWorked() throws {
        let dialogue = try Dialogue.connected()
        dialogue.say("END,32,closed")
        dialogue.waitForRetry()
        _ = refuseAll(dialogue, code: 2)
        let next = try Dialogue()
        next.upstream.endAbandonedSession(note: try lastNote(of: dialogue), hasSameSettings: true)
        next.upstream.connect()
        XCTAssertEqual(refuseAll(next, code: 2).count, 9)
    }

    func testASessionOfEarlierSettingsIsEndedOnlyAtItsOwnServer() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        dialogue.acceptSession()
        for (address, isSame) in [("https://push.example.com", true), ("https://other.example.com", false)] {
            let next = try Dialogue(["address": .string(address), "password": "new"])
            next.upstream.endAbandonedSession(note: try lastNote(of: dialogue), hasSameSettings: false)
            XCTAssertEqual(next.requests().map { $0["op"] }, isSame ? ["destroy"] : [])
            next.upstream.connect()
            XCTAssertEqual(refuseAll(next, code: -9).count > 1, isSame)
            XCTAssertEqual(next.requests().contains { $0["old_session"] != nil }, isSame)
            XCTAssertEqual(next.context.status.state, .failed)
        }
    }

    func testACrashBeforeTheGreetingLeavesWord() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        dialogue.accept()
        let next = try Dialogue()
        next.upstream.endAbandonedSession(note: try lastNote(of: dialogue), hasSameSettings: true)
        next.upstream.connect()
        XCTAssertGreaterThan(refuseAll(next, code: -9).count, 8)
    }

    func testAFirstLoginThatTheAdapterRefusesIsTriedOnceMoreAMinuteLater() throws {
        for (code, delays) in [(-9, [Duration.seconds(60), .seconds(20), nil]), (1, [nil, nil])] {
            let dialogue = try Dialogue()
            for delay in delays {
                dialogue.upstream.connect()
                _ = refuseAll(dialogue, code: code)
                XCTAssertEqual(dialogue.context.status.state, .failed)
                XCTAssertEqual(dialogue.context.status.secondTryAt.map { $0 - dialogue.context.now }, delay)
                // The attempt after 40 s, as by a reload, is too early to count.
                dialogue.advance(40)
            }
        }
    }

    func testAFirstRefusalStandsOnceNoSessionOfOursCanBeTheCause() throws {
        let unreachable = try Dialogue(["forcedTransport": "HTTP"])
        unreachable.upstream.connect()
        unreachable.refuse(.connect)
        unreachable.waitForRetry()
        XCTAssertEqual(refuseAll(unreachable, code: -7).count, 1)

        let successor = try Dialogue()
        successor.upstream.expectLingeringSession()
        successor.upstream.connect()
        XCTAssertEqual(refuseAll(successor, code: -7).count, 4)
        XCTAssertEqual([unreachable, successor].map(\.context.status.state), [.failed, .failed])
    }
}
