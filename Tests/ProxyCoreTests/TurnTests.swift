import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// On a machine so slow that a few steps fill a slice of time.
final class TurnTests: XCTestCase {
    private let book: JSONObject = ["items": ["a"], "fields": ["key", "command", "v"], "mode": "COMMAND"]

    private func start(rows: Int) throws -> (Rig, FeedID) {
        let rig = try Rig()
        try rig.ask(rig.connect(), "subscribe", book)
        let feed = try rig.upstream.confirm()
        for key in 0..<rows { rig.upstream.update(feed, "k\(key)", "ADD", "old") }
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        rig.advance(by: .zero)
        rig.timeForEachLook = .microseconds(200)
        return (rig, feed)
    }

    func testAFloodOfRequestsIsAnsweredInOrderAndAnotherAppInTheFirstTurn() throws {
        let (rig, _) = try start(rows: 1)
        let (greedy, modest) = (rig.connect(), rig.connect())
        rig.flood(greedy, "status", times: 500)
        rig.flood(modest, "status", times: 1)
        _ = rig.daemon.endTurn()
        XCTAssertEqual(rig.takeOutput(of: modest).count { $0 == "\n" }, 1)
        let early = rig.takeOutput(of: greedy).count { $0 == "\n" }
        XCTAssertTrue((1...20).contains(early), "\(early)")
        XCTAssertEqual(try rig.read(greedy).count, 500 - early)
    }

    func testTheRequestsOfAnAppThatHasHungUpAreAllCarriedOut() throws {
        let (rig, _) = try start(rows: 1)
        let app = rig.connect()
        rig.flood(app, "send", times: 500)
        rig.daemon.clientHungUp(app)
        XCTAssertLessThan(rig.upstream.wasWaking.count, 500)
        rig.advance(by: .zero)
        XCTAssertEqual(rig.upstream.wasWaking.count, 500)
        XCTAssertTrue(rig.closed.contains(app))
    }

    func testALongReplyIsMadeAsItIsReadAndShowsTheTableOfOneMoment() throws {
        let (rig, feed) = try start(rows: 3000)
        let app = rig.connect()
        rig.stuck.insert(app)
        let before = rig.memory
        try rig.ask(app, "get", book + ["id": 7])
        XCTAssertLessThan(rig.memory - before, 80_000)
        rig.upstream.update(feed, "k2999", "UPDATE", "new")
        rig.upstream.update(feed, "k2998", "DELETE", "")
        rig.unstick(app)
        let replies = try rig.read(app)
        XCTAssertEqual(replies.map { [$0["id"], $0["ok"], $0["stale"]] }, [[7, true, false]])
        XCTAssertEqual(
            replies.first?["updates"]?.array?.map { $0["fields"]?["v"] }, Array(repeating: "old", count: 3000))
        XCTAssertEqual(rig.daemon.heldResources["demands of s"], 1)
    }

    func testAReplyThatARestartCutsShortIsOneWholeLineThatSaysSo() throws {
        let rig = try Rig(["totalBuffer": "400KiB"])
        let app = rig.connect()
        rig.stuck.insert(app)
        rig.flood(app, "get", book, times: 2)
        let feed = try rig.upstream.confirm()
        for key in 0..<3000 { rig.upstream.update(feed, "k\(key)", "ADD", "1") }
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        rig.advance(by: .zero)
        try rig.handOver()
        rig.unstick(app)
        XCTAssertEqual(try rig.read(app).gist, ["not_connected", "not_connected"])
    }

    func testALargeTwoLevelTableIsJoinedOverSeveralTurnsAndTakesInWhatChangesMeanwhile() throws {
        let (rig, feed) = try start(rows: 500)
        let app = rig.connect()
        rig.flood(app, "subscribe", book + ["secondLevelFields": ["price"]], times: 1)
        XCTAssertLessThan(rig.upstream.feeds.count, 100)
        rig.upstream.update(feed, "k499", "UPDATE", "new")
        rig.upstream.update(feed, "k498", "DELETE", "")
        let lines = try rig.read(app)
        XCTAssertEqual(lines.gist.last, "snapshot-end")
        let rows = lines.filter { $0["event"] == "update" }
        XCTAssertEqual(rows.map { $0["command"] }, Array(repeating: "ADD", count: 499))
        XCTAssertEqual(rows.first { $0["key"] == "k499" }?["fields"]?["v"], "new")
        XCTAssertEqual(rig.upstream.feeds.count, 500)
        rig.daemon.clientHungUp(app)
        XCTAssertGreaterThan(rig.upstream.feeds.count, 400)
        rig.advance(by: .zero)
        XCTAssertEqual(rig.upstream.feeds.count, 1)
    }

    /// Another app holds `count` items, whose values are known.
    private func start(items count: Int, mode: JSON = "MERGE") throws -> (Rig, FeedID, JSONObject) {
        let rig = try Rig()
        let list: JSONObject = ["items": .array((0..<count).map { "i\($0)" }), "fields": ["v"], "mode": mode]
        try rig.ask(rig.connect(), "subscribe", list)
        let feed = try rig.upstream.confirm()
        for item in 0..<count { rig.upstream.update(feed, item: item, "old") }
        rig.advance(by: .zero)
        rig.timeForEachLook = .microseconds(400)
        return (rig, feed, list)
    }

    func testALongListBeginsOverSeveralTurnsAndEachItemOnceWithItsLatestValue() throws {
        for interruption in ["none", "new session", "restart"] {
            let (rig, feed, list) = try start(items: 3000)
            let app = rig.connect()
            rig.flood(app, "subscribe", list, times: 1)
            _ = rig.daemon.endTurn()
            _ = rig.daemon.endTurn()
            var seen = rig.takeOutput(of: app).split(separator: "\n").count { $0.contains("update") }
            XCTAssertTrue((1..<2000).contains(seen), "\(seen)")
            if interruption == "new session" {
                try rig.upstream.confirm(feed)
                for item in 0..<2999 { rig.upstream.update(feed, item: item, "old") }
                seen = 0
            }
            rig.upstream.update(feed, item: 2999, "new")
            if interruption == "restart" { try rig.handOver() }
            let updates = try rig.read(app).filter { $0["event"] == "update" }
            XCTAssertEqual(updates.count, 3000 - seen, interruption)
            XCTAssertEqual(updates.filter { $0["item"] == "i2999" }.gist, ["snapshot new"], interruption)
        }
    }

    func testNothingFollowsTheEndOfALongListThatIsLetGoOverSeveralTurns() throws {
        for mode: JSON in ["MERGE", "RAW"] {
            let (rig, feed, list) = try start(items: 3000, mode: mode)
            let app = rig.connect()
            let sub = try XCTUnwrap(try rig.ask(app, "subscribe", list + ["staleAfter": 1]).first?["sub"])
            rig.advance(by: .seconds(2))
            _ = try rig.read(app)
            rig.flood(app, "unsubscribe", ["sub": sub], times: 1)
            XCTAssertEqual(rig.daemon.endTurn(), rig.now)
            rig.upstream.update(feed, "new")
            rig.upstream.context.report(.snapshotCleared(item: 0), of: feed)
            rig.upstream.context.report(.gap(.upstream, lost: 1, item: 0), of: feed)
            XCTAssertEqual(try rig.read(app).gist, ["ok"])
        }
    }

    func testManySubscriptionsStartAndEndOverSeveralTurns() throws {
        let rig = try Rig()
        let (greedy, modest) = (rig.connect(), rig.connect())
        let price: JSONObject = ["items": ["a"], "fields": ["v"]]
        rig.flood(greedy, "subscribe", price, times: 400)
        try rig.ask(modest, "subscribe", price)
        _ = try rig.read(greedy)
        rig.timeForEachLook = .microseconds(200)
        rig.upstream.update(try rig.upstream.confirm(), "1")
        _ = rig.daemon.endTurn()
        XCTAssertTrue(rig.takeOutput(of: modest).contains("update"))
        let early = rig.takeOutput(of: greedy).split(separator: "\n").count { $0.contains("update") }
        XCTAssertLessThan(early, 100)
        XCTAssertEqual(try rig.read(greedy).gist.count { $0 == "snapshot 1" }, 400 - early)
        rig.daemon.clientHungUp(greedy)
        XCTAssertGreaterThan(rig.daemon.heldResources["demands of s"] ?? 0, 300)
        rig.advance(by: .zero)
        XCTAssertEqual(rig.daemon.heldResources["demands of s"], 1)
    }
}
