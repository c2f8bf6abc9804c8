import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class RecoveryTests: XCTestCase {
    func testARecoveryLosesAndRepeatsNothingEvenIfTheServerGoesBack() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribeAndConfirm()
        dialogue.say("U,1,1,x|1", "PROBE", "U,9,1,unknown", "SYNC,1", "U,1,1,^Tbby|2", "MSGDONE,*,7")
        let abandoned = dialogue.stream
        XCTAssertEqual(dialogue.cutAndRecover()?["recovery_from"], "5")
        dialogue.upstream.link(abandoned, receivedText: "END,40,bound elsewhere\r\n")
        dialogue.say("PROG,3", "U,1,1,^Tbby|2")
        XCTAssertEqual(dialogue.cutAndRecover()?["recovery_from"], "5")
        dialogue.say("PROG,4", "MSGDONE,*,7", "U,1,1,|3")
        let expected: [[String?]] = [["x", "1"], ["xy", "2"], ["xy", "3"]]
        XCTAssertEqual(dialogue.context.feedOutput.count, 3)
        XCTAssertEqual(dialogue.updates(), expected)
        XCTAssertEqual(dialogue.requests().count, 0)
        XCTAssertEqual(Set(dialogue.details()), ["DISCONNECTED:TRYING-RECOVERY", "CONNECTED:WS-STREAMING"])
    }

    func testEveryFailedRecoveryEndsInANewSessionWithAGapAndFreshRows() throws {
        let failures: [(String?, (Dialogue) -> Void)] = [
            (nil, { $0.say("CONERR,20,Session not found") }),
            (Dialogue.session, { $0.say("CONERR,4,Recovery impossible") }),
            (Dialogue.session, { $0.say("CONOK,\(Dialogue.session),50000,5000,*", "PROG,9", "U,1,1,skipped|some") }),
            (Dialogue.session, { $0.say("CONOK,\(Dialogue.session),50000,5000,*", "PROG,2", "EOS,one") }),
        ]
        for (oldSession, fail) in failures {
            let dialogue = try Dialogue.connected()
            dialogue.subscribeAndConfirm()
            dialogue.say("U,1,1,old|old")
            dialogue.cut()
            dialogue.waitForRetry()
            dialogue.accept()
            _ = dialogue.output()
            fail(dialogue)
            XCTAssertEqual(dialogue.output(), [.event(FeedID(1), .lost(.reconnect))])
            dialogue.waitForRetry()
            XCTAssertEqual(dialogue.acceptSession("Snew")?["old_session"], oldSession)
            XCTAssertEqual(try dialogue.request()["op"], "add")
            dialogue.say("SUBOK,1,1,2", "U,1,1,new|")
            XCTAssertEqual(dialogue.updates(), [["new", nil]])
        }
    }

    func testRecoveryIsTriedOnlyWithinItsTimeout() throws {
        for timeout in [0, 15] {
            let dialogue = try Dialogue.connected(["sessionRecoveryTimeout": JSON(timeout)])
            let start = dialogue.context.now
            dialogue.cut()
            while dialogue.detail == "DISCONNECTED:TRYING-RECOVERY" {
                dialogue.waitForRetry()
                if dialogue.detail == "DISCONNECTED:TRYING-RECOVERY" { dialogue.refuse(.connect) }
            }
            XCTAssertEqual(dialogue.context.now - start, .seconds(timeout))
        }
    }

    func testARecoveryFindsAnotherWayWhenWebSocketsAreNowBlocked() throws {
        let dialogue = try Dialogue.connected()
        dialogue.cut()
        dialogue.waitForRetry()
        dialogue.refuse(.upgradeRefused)
        XCTAssertEqual(try dialogue.request()["recovery_from"], "0")
        dialogue.answer("CONOK,\(Dialogue.session),50000,0,*", "PROG,0", "LOOP,0")
        dialogue.refuse(.upgradeRefused)
        dialogue.acceptSession()
        XCTAssertEqual(dialogue.detail, "CONNECTED:HTTP-STREAMING")
    }

    func testEveryBindNamesItsPositionForAMinuteAfterARecovery() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribeAndConfirm()
        dialogue.cutAndRecover()
        dialogue.say("PROG,0", "SUBOK,1,1,2", "U,1,1,x|1", "LOOP,0")
        XCTAssertEqual(dialogue.acceptRebind()?["recovery_from"], "2")
        dialogue.say("CONOK,\(Dialogue.session),50000,90000,*", "PROG,2")
        dialogue.advance(60)
        _ = dialogue.requests()
        dialogue.say("LOOP,0")
        XCTAssertEqual(dialogue.acceptRebind()?.parameters, ["LS_session": Dialogue.session])
    }

    func testANewSessionOwesNothingToTheRecoveryOfTheLast() throws {
        let dialogue = try Dialogue.connected()
        dialogue.cut()
        dialogue.waitForRetry()
        dialogue.accept()
        dialogue.say("CONERR,4,Recovery impossible")
        dialogue.waitForRetry()
        dialogue.acceptSession("Snew")
        dialogue.say("LOOP,0")
        XCTAssertEqual(dialogue.acceptRebind()?.parameters, ["LS_session": "Snew"])
    }

    func testPollsThatBringOnlyRepeatsArePaced() throws {
        let dialogue = try Dialogue(["forcedTransport": "HTTP-POLLING"])
        let greeting = "CONOK,\(Dialogue.session),50000,0,*"
        dialogue.upstream.connect()
        dialogue.answer(greeting, "LOOP,0")
        dialogue.answer(greeting, "U,9,1,x", "LOOP,0")
        _ = dialogue.requests()
        dialogue.answer(greeting, "PROG,0", "U,9,1,x", "LOOP,0")
        XCTAssertEqual(dialogue.requests().count, 0)
        dialogue.advance(0.25)
        XCTAssertEqual(try dialogue.request().name, "bind_session")
        dialogue.answer(greeting, "PROG,0", "U,9,1,x", "U,9,1,y", "LOOP,0")
        XCTAssertEqual(try dialogue.request().name, "bind_session")
    }

    func testASubscriptionThatALateAddRevivesIsDeletedAgain() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribeAndConfirm()
        dialogue.upstream.unsubscribe(FeedID(1))
        dialogue.say("UNSUB,1")
        _ = (dialogue.requests(), dialogue.output())
        dialogue.say("SUBOK,1,1,2", "U,1,1,x|1", "SUBOK,2,1,2")
        let request = try dialogue.request()
        XCTAssertEqual([request["op"], request["subId"]], ["delete", "1"])
        dialogue.say("UNSUB,1")
        XCTAssertEqual(dialogue.output(), [])
    }

    func testAnAddThatTheLastProcessSentIsStillDeleted() throws {
        let old = try Dialogue.connected()
        old.subscribe()
        let next = try old.restarted()
        next.upstream.unsubscribe(FeedID(1))
        XCTAssertEqual(next.feedEvents(), [])
        next.acceptSession()
        next.say("PROG,0", "SUBOK,1,1,2")
        XCTAssertEqual(next.requests().last?["op"], "delete")
    }

    func testOnlyRequestsWithoutAnswerOrEffectAreSentAgain() throws {
        let dialogue = try Dialogue.connected()
        for feed in 1...4 { dialogue.subscribe(feed) }
        dialogue.say("REQOK,1", "SUBOK,2,1,2", "SUBOK,4,1,2")
        dialogue.upstream.unsubscribe(FeedID(4))
        dialogue.cutAndRecover()
        let again = dialogue.requests()
        XCTAssertEqual(again.map { [$0.id, $0["op"], $0["subId"]] }, [["6", "add", "3"], ["7", "delete", "4"]])
        _ = dialogue.output()
        dialogue.say("REQERR,7,19,Unexpected delete request", "UNSUB,4")
        XCTAssertEqual(dialogue.output(), [.event(FeedID(4), .released)])
    }

    func testARequestForAVanishedSessionStartsANewOneAndFailsNoFeed() throws {
        let dialogue = try Dialogue.streamingOverHTTP()
        dialogue.subscribe()
        dialogue.answer("REQERR,1,20,Session not found")
        XCTAssertEqual(dialogue.detail, "DISCONNECTED:WILL-RETRY")
        XCTAssertEqual(dialogue.feedEvents(), [.lost(.reconnect)])
    }

    func testTheNextProcessCarriesOnTheSession() throws {
        let old = try Dialogue.connected()
        old.subscribeAndConfirm()
        old.say("U,1,1,price|1")
        old.subscribe(2)
        try old.perform("set", ["options": ["retryDelay": 7]])
        let send = try old.perform("send", ["data": "x"])
        let sequence = old.requests().last?["sequence"]

        let next = try old.restarted()
        XCTAssertEqual(old.reply(send)?.error?.code, .outcomeUnknown)
        XCTAssertEqual(old.requests().count, 0)
        XCTAssertEqual(old.context.closed, [old.stream])
        XCTAssertEqual(next.acceptSession()?["recovery_from"], "2")
        let add = try next.request()
        XCTAssertEqual([add.id, add["subId"]], ["4", "2"])
        next.say("PROG,2", "U,1,1,^Tfbs|")
        XCTAssertEqual(next.output(), [.update(FeedID(1), item: 0, values: ["prices", "1"], changed: [0])])
        try next.perform("send", ["data": "y"])
        // The first message may still be on its way, and must not be overtaken.
        let second = try next.request()
        XCTAssertEqual([second["sequence"], second["msg_prog"]], [sequence, "2"])
        try next.perform("send", ["data": "z"], client: 2)
        XCTAssertNotEqual(try next.request()["sequence"], sequence)
        XCTAssertEqual(next.reply(try next.perform("options"))?.members["options"]?["retryDelay"], 7)
    }

    func testAHandOverThatCannotBeRecoveredIsAGapOfItsOwnKind() throws {
        let old = try Dialogue.connected()
        old.subscribeAndConfirm()
        let next = try old.restarted()
        next.accept()
        next.say("CONERR,20,Session not found")
        XCTAssertEqual(next.feedEvents(), [.lost(.restart)])
    }

    func testStateOfAnotherAccountOrDamagedStateIsRefused() throws {
        let old = try Dialogue.connected()
        old.subscribeAndConfirm()
        old.say("U,1,1,a|b")
        let saved = String(decoding: old.upstream.handOver(), as: UTF8.self)
        XCTAssertThrowsError(try Dialogue(["user": "bob"]).upstream.takeOver(Array(saved.utf8)))
        let damages = [
            ("\"format\":1", "\"format\":2"), ("\"fieldCount\":2", "\"fieldCount\":3"),
            ("\"received\":2", "\"received\":-2"),
        ]
        for (good, bad) in damages {
            XCTAssertThrowsError(try Dialogue().upstream.takeOver(Array(saved.replacing(good, with: bad).utf8)), bad)
        }
    }

    func testTheSessionOfACrashedProcessIsEnded() throws {
        let old = try Dialogue()
        old.upstream.connect()
        old.acceptSession()
        let notes = old.context.events.compactMap { if case .crashNote(let note) = $0 { note } else { nil } }
        let next = try Dialogue()
        next.upstream.endAbandonedSession(note: try XCTUnwrap(notes.last), hasSameSettings: true)
        XCTAssertEqual(try next.request()["op"], "destroy")
        next.answer("Not found", status: 404)
        next.upstream.connect()
        XCTAssertEqual(next.acceptSession("Snew")?["old_session"], Dialogue.session)

        let moved = try Dialogue(["address": "https://other.example.com"])
        moved.upstream.endAbandonedSession(note: try XCTUnwrap(notes.last), hasSameSettings: true)
        moved.upstream.connect()
        XCTAssertNil(moved.acceptSession()?["old_session"])
        XCTAssertEqual(moved.context.opened.count, 1)
    }
}
