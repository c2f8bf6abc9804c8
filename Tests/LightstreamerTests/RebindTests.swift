import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

/// Ending a bind on purpose: for a new option, for slowing, or for a hand-over.
final class RebindTests: XCTestCase {
    private let greeting = "CONOK,\(Dialogue.session),50000,5000,*"

    func testRequestsAfterAForceRebindWaitForTheNewSocket() throws {
        let dialogue = try Dialogue.connected()
        let old = dialogue.stream
        try dialogue.perform("set", ["keepaliveInterval": 2])
        let rebind = try dialogue.request()
        XCTAssertEqual(
            [rebind["op"], rebind["close_socket"], rebind["polling_millis"]], ["force_rebind", "true", "30000"])
        try dialogue.perform("send", ["data": "x", "fireAndForget": true])
        dialogue.say("LOOP,15000")
        XCTAssertEqual(dialogue.context.closed, [old])
        XCTAssertEqual(dialogue.requests().count, 0)
        dialogue.accept()
        dialogue.say("WSOK")
        XCTAssertEqual(dialogue.requests().map(\.name), ["bind_session", "msg"])
    }

    func testAForceRebindOverHTTPWaitsForNoSlowRequest() throws {
        let dialogue = try Dialogue.streamingOverHTTP()
        dialogue.subscribe()
        dialogue.upstream.prepareHandOver()
        XCTAssertEqual(dialogue.requests().map { $0["op"] }, ["add", "force_rebind"])
        XCTAssertEqual(dialogue.context.closed.filter { $0 > dialogue.stream }, [])
    }

    func testALoopThatNeverComesEndsInARecovery() throws {
        let dialogue = try Dialogue.connected()
        try dialogue.perform("set", ["keepaliveInterval": 2])
        for _ in 1...17 {
            dialogue.say("PROBE")
            dialogue.advance(2)
        }
        XCTAssertEqual(dialogue.detail, "DISCONNECTED:TRYING-RECOVERY")
    }

    func testASessionThatSlowingLostIsFollowedByOneThatPolls() throws {
        let dialogue = try Dialogue.connected()
        for second in 0..<6 {
            dialogue.say("SYNC,\(second)")
            dialogue.advance(5)
        }
        dialogue.say("LOOP,15000")
        dialogue.acceptRebind()
        dialogue.say("CONERR,20,Session not found")
        dialogue.waitForRetry()
        dialogue.answer("CONOK,Snew,50000,0,*", "LOOP,0")
        XCTAssertEqual(dialogue.acceptRebind()?["polling"], "true")
    }

    func testAHandOverReadsToTheLoopAndBindsPlainly() throws {
        for options: JSONObject in [[:], ["sessionRecoveryTimeout": 0]] {
            let dialogue = try Dialogue.connected(options)
            dialogue.subscribeAndConfirm()
            dialogue.upstream.prepareHandOver()
            XCTAssertEqual(try dialogue.request()["op"], "force_rebind")
            dialogue.say("U,1,1,last|1")
            XCTAssertFalse(dialogue.upstream.isReadyForHandOver)
            dialogue.say("LOOP,15000")
            XCTAssert(dialogue.upstream.isReadyForHandOver)
            XCTAssertEqual(dialogue.context.opened.count, 1)
            XCTAssertEqual(dialogue.updates(), [["last", "1"]])

            let next = try dialogue.restarted(options)
            XCTAssertEqual(next.acceptSession()?.parameters, ["LS_session": Dialogue.session])
            next.say("U,1,1,|2")
            XCTAssertEqual(next.output(), [.update(FeedID(1), item: 0, values: ["last", "2"], changed: [1])])
        }
    }

    func testAHandOverFallsBackOnRecovery() throws {
        for isLoopRead in [false, true] {
            let dialogue = try Dialogue.connected()
            dialogue.subscribeAndConfirm()
            dialogue.upstream.prepareHandOver()
            if isLoopRead { dialogue.say("LOOP,15000") }
            let next = try dialogue.restarted()
            next.accept()
            if isLoopRead {
                _ = next.requests()
                next.cut()
            }
            XCTAssertEqual(next.requests().last?["recovery_from"], "1")
        }
    }

    func testAHandOverWaitsForAGreetingButNotForADeadLink() throws {
        let creating = try Dialogue()
        creating.upstream.connect()
        creating.accept()
        creating.upstream.prepareHandOver()
        XCTAssertFalse(creating.upstream.isReadyForHandOver)
        creating.say(greeting)
        XCTAssertEqual(creating.requests().last?["op"], "force_rebind")

        let stalled = try Dialogue.connected()
        stalled.advance(8)
        stalled.upstream.prepareHandOver()
        XCTAssert(stalled.upstream.isReadyForHandOver)
        XCTAssertNil(stalled.upstream.deadline)
    }
}
