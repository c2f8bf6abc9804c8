import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

/// Requests whose answers a cut, a timeout or an ERROR has taken.
final class RepeatedRequestTests: XCTestCase {
    private func refusalCodes(_ dialogue: Dialogue) -> [JSON?] {
        dialogue.feedEvents().map { if case .refused(let error) = $0 { error.upstream?["code"] } else { nil } }
    }

    func testAnAddThatGotAnErrorIsRepeatedAndAnyCopysAnswerCounts() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribe()
        dialogue.cutAndRecover()
        _ = dialogue.requests()
        var copies: [WireRequest] = []
        for _ in 1...2 {
            dialogue.say("ERROR,68,Internal error")
            dialogue.advance(0.3)
            copies.append(try dialogue.request())
        }
        XCTAssertEqual(copies.map { $0["subId"] }, ["1", "1"])
        dialogue.say("ERROR,68,Internal error", "REQERR,\(copies[0].id),-3,Not entitled")
        XCTAssertEqual(refusalCodes(dialogue), [-3])
        dialogue.advance(2)
        XCTAssertEqual(dialogue.requests().count, 0)
    }

    func testAnErrorOverHTTPFailsNoAddAndHoldsUpNoOtherRequest() throws {
        let dialogue = try Dialogue.streamingOverHTTP()
        dialogue.subscribe(1)
        dialogue.answer("ERROR,68,Internal error")
        dialogue.subscribe(2, items: ["other"])
        dialogue.answer("REQOK,2")
        dialogue.advance(0.3)
        XCTAssertEqual(dialogue.requests().map { $0["subId"] }, ["1", "2", "1"])
        XCTAssertEqual(dialogue.feedEvents(), [])
    }

    func testARefusalThatTakesLongerThanTheTimeoutIsHeardInTheEnd() throws {
        let dialogue = try Dialogue.streamingOverHTTP()
        dialogue.subscribe()
        dialogue.advance(6)
        let copy = try XCTUnwrap(dialogue.requests().last)
        dialogue.advance(7)
        dialogue.answer("REQERR,\(copy.id),-3,Not entitled")
        XCTAssertEqual(refusalCodes(dialogue), [-3])
    }

    func testAFailureOfTheAdapterIsNoRefusal() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribe()
        dialogue.say("REQERR,1,66,Unexpected error")
        guard case .faulted(let error)? = dialogue.feedEvents().first else { return XCTFail("not faulted") }
        XCTAssertEqual(error.upstream?["code"], 66)
    }

    func testOnlyTheMessageAfterOneThatWasGivenUpSkipsIt() throws {
        let dialogue = try Dialogue.connected()
        try dialogue.perform("send", ["data": "1", "timeout": 1])
        try dialogue.perform("send", ["data": "2", "delayTimeout": 20])
        try dialogue.perform("send", ["data": "3", "timeout": 1])
        dialogue.advance(1)
        dialogue.cutAndRecover()
        try dialogue.perform("send", ["data": "4", "delayTimeout": "100ms"])
        try dialogue.perform("send", ["data": "5"])
        let sent = dialogue.requests().map { [$0["msg_prog"], $0["max_wait"]] }
        XCTAssertEqual(sent, [["2", "500"], ["4", "100"], ["5", nil]])
    }

    func testTheFirstMessageAfterAHandOverSkipsOneOfUnknownOutcome() throws {
        let dialogue = try Dialogue.connected()
        try dialogue.perform("send", ["data": "1"])
        let next = try dialogue.restarted()
        next.acceptSession()
        try next.perform("send", ["data": "2"])
        XCTAssertEqual(next.requests().map { [$0["msg_prog"], $0["max_wait"]] }, [["2", "500"]])
    }
}
