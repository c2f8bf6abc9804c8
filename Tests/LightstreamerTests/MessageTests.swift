import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class MessageTests: XCTestCase {
    private func summary(_ reply: Dialogue.Reply?) -> String? {
        reply.map { [$0.members["outcome"]?.string, $0.error?.code.rawValue].compactMap { $0 }.joined(separator: " ") }
    }

    func testEachMessageGetsExactlyOneOutcome() throws {
        let dialogue = try Dialogue.connected()
        let sends = try (1...8).map { try dialogue.perform("send", ["data": "order \($0)", "delayTimeout": "300ms"]) }
        let requests = dialogue.requests()
        XCTAssertEqual(requests.map { $0["msg_prog"] }, (1...8).map { String($0) })
        XCTAssertEqual([requests[0]["message"], requests[0]["max_wait"]], ["order 1", "300"])
        let name = try XCTUnwrap(requests[0]["sequence"])
        dialogue.say(
            "REQOK,1", "MSGDONE,\(name),1,filled%2C thanks", "MSGDONE,\(name),1", "MSGFAIL,\(name),2,-5,market closed",
            "MSGFAIL,\(name),3,34,error", "MSGFAIL,\(name),4,38,ignored", "MSGFAIL,\(name),6,39,2", "REQERR,7,65,bad",
            "END,41,new session")
        let expected = [
            "processed", "denied refused", "failed refused", "discarded refused", "discarded refused",
            "discarded refused", "failed refused", "aborted outcome_unknown",
        ]
        dialogue.advance(60)
        XCTAssertEqual(sends.map { summary(dialogue.reply($0)) }, expected)
        XCTAssertEqual(dialogue.reply(sends[0])?.members["response"], "filled, thanks")
        XCTAssertEqual(dialogue.reply(sends[1])?.error?.message, "prices refused the message: market closed")
    }

    func testAMessageIsSentAgainOnlyWhereTheServerDropsDuplicates() throws {
        let dialogue = try Dialogue.connected()
        let send = try dialogue.perform("send", ["data": "BUY"])
        let first = try dialogue.request()
        dialogue.cutAndRecover()
        let second = try dialogue.request()
        XCTAssertEqual([second["sequence"], second["msg_prog"]], [first["sequence"], first["msg_prog"]])
        dialogue.say("REQERR,\(second.id),32,Obsolete message")
        dialogue.say("PROG,0", "MSGFAIL,\(first["sequence"] ?? ""),1,33,Duplicate")
        XCTAssertNil(dialogue.reply(send))
        dialogue.say("MSGDONE,\(first["sequence"] ?? ""),1")
        XCTAssertEqual(summary(dialogue.reply(send)), "processed")

        try dialogue.perform("send", ["data": "SELL"])
        dialogue.say("END,41,new session")
        dialogue.waitForRetry()
        dialogue.acceptSession("Snew")
        XCTAssertEqual(dialogue.requests().count, 0)
    }

    func testAQueuedMessageWaitsAndOneThatTimedOutLeavesNoHole() throws {
        let dialogue = try Dialogue()
        dialogue.upstream.connect()
        let refused = try dialogue.perform("send", ["data": "now or never"])
        let hasty = try dialogue.perform("send", ["data": "hasty", "queue": true, "timeout": 1])
        try dialogue.perform("send", ["data": ["buy": 10], "queue": true])
        // The session arrives before the timer has had its turn.
        dialogue.context.now = dialogue.context.now + .seconds(1)
        dialogue.acceptSession()
        let request = try dialogue.request()
        XCTAssertEqual([request["message"], request["msg_prog"]], [#"{"buy":10}"#, "1"])
        XCTAssertEqual(summary(dialogue.reply(refused)), "aborted not_connected")
        XCTAssertEqual(summary(dialogue.reply(hasty)), "aborted timeout")
    }

    func testAnUnansweredMessageIsUnknownAndIsNotSentLater() throws {
        let dialogue = try Dialogue.connected()
        let send = try dialogue.perform("send", ["data": "BUY", "timeout": 1])
        dialogue.advance(1)
        XCTAssertEqual(summary(dialogue.reply(send)), "aborted outcome_unknown")
        dialogue.cutAndRecover()
        XCTAssertEqual(dialogue.requests().count, 0)
    }

    func testSequencesArePrivateAndTheirNamesAreReused() throws {
        let dialogue = try Dialogue.connected()
        try dialogue.perform("send", ["data": "x", "sequence": "orders"], client: 1000)
        let lasting = try dialogue.request()["sequence"]
        var names: Set<String?> = []
        for client in 1...50 {
            try dialogue.perform("send", ["data": "x", "sequence": "orders"], client: client)
            dialogue.upstream.clientLeft(ClientID(client))
            let request = try dialogue.request()
            XCTAssertEqual(request["msg_prog"], String(client))
            names.insert(request["sequence"])
            dialogue.say("MSGDONE,\(request["sequence"] ?? ""),\(client)")
        }
        XCTAssertEqual(names.count, 1)
        XCTAssertFalse(names.contains(lasting))
    }

    func testABusyAppThatInventsASequenceForEachMessageDoesNotPileUpNames() throws {
        let dialogue = try Dialogue.connected()
        try dialogue.perform("send", ["data": "never answered"])
        var names: Set<String> = []
        for number in 1...300 {
            try dialogue.perform("send", ["data": "x", "sequence": "s\(number)"])
            let request = try XCTUnwrap(dialogue.requests().last)
            names.insert(request["sequence"] ?? "")
            dialogue.say("MSGDONE,\(request["sequence"] ?? ""),\(request["msg_prog"] ?? "")")
        }
        XCTAssertEqual(names.count, Sequences.keptPerApp)
    }

    func testANumberThatTheServerRefusedDoesNotHoldUpTheNextMessage() throws {
        let dialogue = try Dialogue.connected()
        try dialogue.perform("send", ["data": "x"])
        dialogue.say("REQERR,\(try dialogue.request().id),65,bad")
        try dialogue.perform("send", ["data": "y"])
        XCTAssertEqual(try dialogue.request()["msg_prog"], "1")
    }

    func testUnorderedAndFireAndForget() throws {
        let dialogue = try Dialogue.connected()
        let unordered = try dialogue.perform("send", ["data": "u", "sequence": "UNORDERED_MESSAGES"])
        XCTAssertEqual(try dialogue.request().parameters, ["LS_reqId": "1", "LS_message": "u", "LS_msg_prog": "1"])
        dialogue.say("MSGDONE,*,1")
        XCTAssertEqual(summary(dialogue.reply(unordered)), "processed")
        let forgotten = try dialogue.perform("send", ["data": "f", "fireAndForget": true])
        XCTAssertEqual(
            try dialogue.request().parameters,
            ["LS_reqId": "2", "LS_message": "f", "LS_outcome": "false", "LS_ack": "false"])
        XCTAssertEqual(dialogue.reply(forgotten), Dialogue.Reply(members: ["acknowledged": false]))
        dialogue.cutAndRecover()
        XCTAssertEqual(dialogue.requests().count, 0)
    }

    func testOverHTTPOnlyNumberedMessagesSurviveAFailedRequest() throws {
        let dialogue = try Dialogue.streamingOverHTTP()
        dialogue.subscribe()
        let forgotten = try dialogue.perform("send", ["data": "f", "fireAndForget": true])
        try dialogue.perform("send", ["data": "n"])
        dialogue.answer("REQOK,\(try dialogue.request().id)")
        XCTAssertEqual(dialogue.requests().map { $0["message"] }, ["f", "n"])
        dialogue.refuse(.broken)
        dialogue.advance(2)
        XCTAssertEqual(try dialogue.request()["message"], "n")
        XCTAssertEqual(summary(dialogue.reply(forgotten)), "aborted outcome_unknown")
    }

    func testNoMessagePassesTheRequestLimit() throws {
        let dialogue = try Dialogue.connected(limit: 1000)
        for length in 800...1000 {
            let send = try dialogue.perform("send", ["data": .string(String(repeating: "x", count: length))])
            let sent = dialogue.context.take(\.sent).first?.bytes.count
            XCTAssertLessThanOrEqual(sent ?? 0, 1000)
            XCTAssertEqual(dialogue.reply(send)?.error?.code, sent == nil ? .tooLarge : nil)
            if length == 800 { XCTAssertNotNil(sent) }
        }
    }

    func testDisconnectAnswersEverything() throws {
        let dialogue = try Dialogue.connected()
        let sent = try dialogue.perform("send", ["data": "x"])
        let ping = try dialogue.perform("ping")
        dialogue.cut()
        let queued = try dialogue.perform("send", ["data": "x", "queue": true])
        dialogue.upstream.disconnect()
        XCTAssertEqual(
            [sent, queued, ping].map { dialogue.reply($0)?.error?.code },
            [.outcomeUnknown, .notConnected, .notConnected])
    }

    func testBadRequestsAreRefusedBeforeTheyTakeANumber() throws {
        let dialogue = try Dialogue.connected()
        assertRefused(naming: "sequence") { try dialogue.perform("send", ["data": "x", "sequence": "a&b"]) }
        assertRefused(naming: "data") { try dialogue.perform("send") }
        assertRefused(naming: "channel") { try dialogue.perform("send", ["data": "x", "channel": "c"]) }
        assertRefused(naming: "unordered") {
            try dialogue.perform("send", ["data": "x", "sequence": "s", "fireAndForget": true])
        }
        try dialogue.perform("send", ["data": ""])
        XCTAssertEqual(try dialogue.request()["msg_prog"], "1")
    }
}
