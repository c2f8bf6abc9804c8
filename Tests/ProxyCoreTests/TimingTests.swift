import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

final class TimingTests: XCTestCase {
    private func table(_ mode: String, _ more: JSONObject = [:]) -> JSONObject {
        ["items": ["i"], "fields": mode == "COMMAND" ? ["key", "command", "v"] : ["v"], "mode": .string(mode)] + more
    }

    func testAStreamIsReleasedOnlyAfterLinger() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", table("RAW"))
        try rig.upstream.confirm()
        rig.daemon.clientHungUp(app)
        rig.advance(by: .milliseconds(29_999))
        XCTAssertEqual(rig.upstream.feeds.count, 1)
        rig.advance(by: .milliseconds(1))
        XCTAssertEqual(rig.upstream.feeds.count, 0)
    }

    func testItemsThatNobodyWantsAnyMoreAreReleasedWithoutTheRestNoticing() throws {
        let rig = try Rig()
        let (wide, narrow) = (rig.connect(), rig.connect())
        let names = { rig.upstream.feeds.sorted { $0.key < $1.key }.map(\.value) }
        let request = { (items: [ExactString]) in
            FeedRequest.table(TableRequest(mode: .merge, items: .list(items), fields: .list(["v"])))
        }
        try rig.ask(wide, "subscribe", ["items": ["i", "j", "k"], "fields": ["v"]])
        try rig.ask(narrow, "subscribe", table("MERGE"))
        let old = try rig.upstream.confirm()
        rig.upstream.update(old, "1")
        rig.daemon.clientHungUp(wide)
        rig.advance(by: .seconds(30))
        let new = try rig.upstream.confirm()
        for (feed, value) in [(old, "2"), (new, "1"), (new, "2"), (old, "3"), (new, "3")] {
            rig.upstream.update(feed, value)
        }
        XCTAssertEqual(try rig.read(narrow).gist, ["live", "snapshot 1", "2", "3"])
        XCTAssertEqual(names(), [request(["i"])])
        try rig.ask(narrow, "subscribe", ["items": ["j"], "fields": ["v"]])
        XCTAssertEqual(names(), [request(["i"]), request(["j"])])
    }

    func testAValueThatWaitedForARepackKeepsItsTimeOfArrival() throws {
        let rig = try Rig()
        let (wide, narrow) = (rig.connect(), rig.connect())
        try rig.ask(wide, "subscribe", ["items": ["i", "j", "k"], "fields": ["v"]])
        try rig.ask(narrow, "subscribe", table("MERGE"))
        rig.upstream.update(try rig.upstream.confirm(), "1")
        rig.daemon.clientHungUp(wide)
        rig.advance(by: .seconds(30))
        rig.upstream.update(try rig.upstream.confirm(), "2")
        rig.advance(by: .seconds(2))
        let last = try rig.read(narrow).last
        XCTAssertEqual([last?["fields"]?["v"], last?["time"]], ["2", 30_000])
    }

    func testAPauseAfterRefusedLoginsOutlastsAnIdleCloseButNotAnOperator() throws {
        let rig = try Rig(server: ["connect": "on-demand", "linger": 0])
        let (admin, sender) = (rig.connect(), rig.connect())
        let pause = rig.now + .seconds(900)
        try rig.ask(sender, "send")
        rig.upstream.loginsPausedUntil = pause
        rig.daemon.clientHungUp(sender)
        rig.advance(by: .seconds(1))
        XCTAssertEqual(try rig.ask(admin, "status").last?["servers"]?.array?.first?["state"], "closed")
        XCTAssertEqual(rig.upstream.loginsPausedUntil, pause)
        try rig.ask(admin, "connect")
        XCTAssertNil(rig.upstream.loginsPausedUntil)
    }

    func testARewindOnALostChannelGivesWhatIsKeptAfterAGap() throws {
        let rig = try Rig()
        let (early, late) = (rig.connect(), rig.connect())
        try rig.ask(early, "subscribe", ["channel": "c"])
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.message(ChannelMessage(name: "n", messageID: "a", body: ["data": "a"])), of: feed)
        rig.upstream.context.report(.lost(.reconnect), of: feed)
        XCTAssertEqual(
            try rig.ask(late, "subscribe", ["channel": "c", "rewind": 10]).gist,
            ["ok", "stale", "gap upstream null", "a"])
    }

    func testAnAppThatFillsTheSendQueueDoesNotLockOthersOut() throws {
        let rig = try Rig(["maxWaitingSends": 100])
        let (flooder, other) = (rig.connect(), rig.connect())
        rig.upstream.answers = false
        XCTAssertEqual(try (0..<101).flatMap { _ in try rig.ask(flooder, "send").gist }, ["limit"])
        XCTAssertEqual(try (0..<3).map { _ in try rig.ask(other, "send").gist }, [[], [], ["limit"]])
    }

    func testMergeIsConflatedForOneAppOnly() throws {
        let rig = try Rig()
        let (slow, fast) = (rig.connect(), rig.connect())
        try rig.ask(slow, "subscribe", table("MERGE", ["maxFrequency": 2]))
        try rig.ask(fast, "subscribe", table("MERGE"))
        let feed = try rig.upstream.confirm()
        for value in ["1", "2", "3"] { rig.upstream.update(feed, value) }
        rig.advance(by: .milliseconds(499))
        XCTAssertEqual(try rig.read(fast).gist, ["live", "snapshot 1", "2", "3"])
        XCTAssertEqual(try rig.read(slow).gist, ["live", "snapshot 1"])
        rig.advance(by: .milliseconds(1))
        XCTAssertEqual(try rig.read(slow).gist, ["3"])
        rig.advance(by: .seconds(5))
        rig.upstream.update(feed, "4")
        XCTAssertEqual(try rig.read(slow).gist, ["4"])
    }

    func testDistinctIsDelayedAndNothingIsDropped() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", table("DISTINCT", ["maxFrequency": 1]))
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        for value in ["1", "2", "3"] { rig.upstream.update(feed, value) }
        XCTAssertEqual(try rig.read(app).gist, ["live", "1"])
        rig.advance(by: .seconds(1))
        XCTAssertEqual(try rig.read(app).gist, ["2"])
        rig.advance(by: .seconds(1))
        XCTAssertEqual(try rig.read(app).gist, ["3"])
    }

    func testCommandIsConflatedByKey() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", table("COMMAND", ["maxFrequency": 1]))
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        for (key, value) in [("a", "a1"), ("a", "a2"), ("b", "b1"), ("a", "a3")] {
            rig.upstream.update(feed, key, "UPDATE", value)
        }
        XCTAssertEqual(try rig.read(app).gist, ["live", "snapshot-end", "a1", "b1"])
        rig.advance(by: .seconds(1))
        XCTAssertEqual(try rig.read(app).map { [$0["command"], $0["fields"]?["v"]] }, [["UPDATE", "a3"]])
    }

    func testAGetThatHearsNothingTimesOutAndLeavesNoSubscription() throws {
        let rig = try Rig()
        let app = rig.connect()
        XCTAssertEqual(try rig.ask(app, "get", table("MERGE")), [])
        rig.advance(by: .seconds(10))
        XCTAssertEqual(try rig.read(app).gist, ["timeout"])
        XCTAssertEqual(rig.upstream.feeds.count, 0)
    }

    func testLiveMessagesWaitBehindTheHistoryOfARewind() throws {
        let rig = try Rig()
        let app = rig.connect()
        let message = { (id: String) in ChannelMessage(name: "n", messageID: id, body: ["data": .string(id)]) }
        try rig.ask(app, "subscribe", ["channel": "c", "rewind": 2])
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.message(message("m4")), of: feed)
        XCTAssertEqual(try rig.read(app).gist, ["live"])
        let ticket = try XCTUnwrap(rig.upstream.backlogTickets.first)
        rig.upstream.context.report(
            .backlog(ticket: ticket, ["m1", "m2", "m3", "m4"].map(message), isComplete: true), of: feed)
        rig.upstream.context.report(.message(message("m5")), of: feed)
        XCTAssertEqual(try rig.read(app).gist, ["m2", "m3", "m4", "m5"])
    }

    func testARewindAcrossAGapStaysInOrder() throws {
        let message = { (id: String) in ChannelMessage(name: "n", messageID: id, body: ["data": .string(id)]) }
        let cases: [(history: [String], expected: [String])] = [
            (["a", "b", "c", "d"], ["a", "b", "c", "d"]), (["a", "b"], ["a", "b", "gap upstream null", "d"]),
            ([], ["b", "gap upstream null", "d"]),
        ]
        for (history, expected) in cases {
            let rig = try Rig()
            let (early, late) = (rig.connect(), rig.connect())
            try rig.ask(early, "subscribe", ["channel": "c"])
            let feed = try rig.upstream.confirm()
            for event in [
                FeedEvent.message(message("b")), .gap(.upstream, lost: nil, item: nil), .message(message("d")),
            ] {
                rig.upstream.context.report(event, of: feed)
            }
            try rig.ask(late, "subscribe", ["channel": "c", "rewind": 10])
            let ticket = try XCTUnwrap(rig.upstream.backlogTickets.first)
            rig.upstream.context.report(.backlog(ticket: ticket, history.map(message), isComplete: true), of: feed)
            XCTAssertEqual(try rig.read(late).gist, expected)
        }
    }

    func testQueuedMergeUpdatesMakeWayForEventsThatCannotBeReplaced() throws {
        let rig = try Rig(["clientBuffer": 1000])
        let app = rig.connect()
        try rig.ask(app, "subscribe", table("MERGE"))
        let prices = try rig.upstream.confirm()
        try rig.ask(app, "subscribe", table("RAW"))
        let trades = try rig.upstream.confirm()
        rig.upstream.update(prices, "p0")
        _ = try rig.read(app)
        rig.stuck.insert(app)
        for count in 1...20 { rig.upstream.update(prices, "p\(count)") }
        for count in 1...3 { rig.upstream.update(trades, "t\(count)") }
        rig.unstick(app)
        XCTAssertEqual(try rig.read(app).gist, ["t1", "t2", "t3", "gap slow 20", "snapshot p20"])
    }

    func testAFloodOfLogEntriesIsCutShortAndCounted() throws {
        let rig = try Rig(server: ["allow": []])
        let stranger = rig.connect(user: 7)
        for _ in 0..<250 { try rig.ask(stranger, "send") }
        XCTAssertEqual(rig.logged.count { $0.contains("was refused") }, 200)
        rig.advance(by: .seconds(10))
        try rig.ask(stranger, "send")
        XCTAssertTrue(rig.logged.contains("50 entries of this category were left out"))
    }
}
