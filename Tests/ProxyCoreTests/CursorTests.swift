import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// The cursors of `live` events and gaps: resuming from one gives what followed that line.
final class CursorTests: XCTestCase {
    private let raw: JSONObject = ["items": ["a"], "fields": ["v"], "mode": "RAW"]
    private let distinct: JSONObject = ["items": ["a"], "fields": ["v"], "mode": "DISTINCT"]
    private let channel: JSONObject = ["channel": "c"]

    /// What a new app gets after its reply and `live`.
    private func resume(_ rig: Rig, _ request: JSONObject, after line: JSON?) throws -> [String] {
        let cursor = try XCTUnwrap(line?["cursor"], "no cursor in \(line ?? .null)")
        let lines = try rig.ask(rig.connect(), "subscribe", request + ["since": cursor]).gist
        XCTAssertEqual(lines.prefix(2), ["ok", "live"])
        return Array(lines.dropFirst(2))
    }

    private func publish(_ rig: Rig, _ feed: FeedID, _ texts: String...) {
        for text in texts {
            let message = ChannelMessage(name: "n", messageID: text, body: ["data": .string(text)])
            rig.upstream.context.report(.message(message), of: feed)
        }
    }

    func testEveryCursorOfAStoryLeadsToTheRestOfIt() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", raw)
        let feed = try rig.upstream.confirm()
        rig.upstream.update(feed, "1")
        rig.upstream.context.report(.gap(.upstream, lost: 2, item: 0), of: feed)
        rig.upstream.context.report(.lost(.reconnect), of: feed)
        try rig.upstream.confirm()
        rig.upstream.update(feed, "2")
        let story = try rig.read(app).filter { $0["state"] != "stale" }
        XCTAssertEqual(story.gist, ["live", "1", "gap upstream 2", "gap reconnect null", "live", "2"])
        try rig.handOver()
        for index in story.indices {
            let rest = Array(story[(index + 1)...]).gist.filter { $0 != "live" }
            XCTAssertEqual(try resume(rig, raw, after: story[index]), rest)
        }
        let replayed = try rig.ask(rig.connect(), "subscribe", raw + ["since": story[0]["cursor"] ?? .null])
        XCTAssertEqual(try resume(rig, raw, after: replayed[1]).count, 4)
        XCTAssertEqual(try resume(rig, raw, after: replayed[3]), ["gap reconnect null", "2"])
    }

    func testLiveBeforeASnapshotLeadsToThatSnapshot() throws {
        let rig = try Rig()
        let first = rig.connect()
        try rig.ask(first, "subscribe", distinct + ["snapshot": true])
        let feed = try rig.upstream.confirm()
        for value in ["1", "2"] { rig.upstream.update(feed, value) }
        let early = try rig.read(first).first
        XCTAssertEqual(try resume(rig, distinct, after: early), ["snapshot 1", "snapshot 2"])
        let declining = try rig.ask(rig.connect(), "subscribe", distinct).last
        rig.upstream.update(feed, "3")
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        rig.upstream.update(feed, "4")
        let late = try rig.ask(rig.connect(), "subscribe", distinct + ["snapshot": 2])
        XCTAssertEqual(late.gist, ["ok", "live", "snapshot 3", "snapshot 4", "snapshot-end"])
        rig.upstream.update(feed, "5")

        let whole = ["snapshot 1", "snapshot 2", "snapshot 3", "snapshot-end", "4", "5"]
        XCTAssertEqual(try resume(rig, distinct, after: early), whole)
        XCTAssertEqual(try resume(rig, distinct, after: late[1]), ["snapshot 3", "snapshot 4", "snapshot-end", "5"])
        XCTAssertEqual(try resume(rig, distinct, after: declining), ["4", "5"])
    }

    func testLiveBeforeARewindLeadsToThatRewind() throws {
        for rewind: JSON in [2, "10s"] {
            let rig = try Rig()
            try rig.ask(rig.connect(), "subscribe", channel)
            let feed = try rig.upstream.confirm()
            publish(rig, feed, "1")
            rig.advance(by: .seconds(20))
            publish(rig, feed, "2", "3")
            let lines = try rig.ask(rig.connect(), "subscribe", channel + ["rewind": rewind])
            XCTAssertEqual(lines.gist, ["ok", "live", "2", "3"])
            rig.advance(by: .seconds(20))
            publish(rig, feed, "4")
            let again = try rig.ask(rig.connect(), "subscribe", channel + ["since": lines[1]["cursor"] ?? .null])
            XCTAssertEqual(again.gist, ["ok", "live", "2", "3", "4"])
            XCTAssertEqual(again.suffix(3).map { $0["rewind"] }, [true, true, nil])
        }
    }

    func testLiveThatOvertakesPacedEventsDoesNotSkipThem() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", distinct + ["maxFrequency": 1])
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        for value in ["1", "2", "3"] { rig.upstream.update(feed, value) }
        rig.upstream.context.report(.status(UpstreamStatus(.connected, isStalled: true)))
        rig.upstream.context.report(.status(UpstreamStatus(.connected)))
        let lines = try rig.read(app)
        XCTAssertEqual(lines.gist, ["live", "1", "stale", "live"])
        XCTAssertEqual(try resume(rig, distinct, after: lines.last), ["2", "3"])
    }

    func testAnExpiredGapIsNotToldAgain() throws {
        let rig = try Rig(["maxKeptEvents": 2])
        let app = rig.connect()
        try rig.ask(app, "subscribe", raw)
        let feed = try rig.upstream.confirm()
        for value in ["1", "2", "3"] { rig.upstream.update(feed, value) }
        let cursor = try XCTUnwrap(try rig.read(app).first?["cursor"])
        let lines = try rig.ask(rig.connect(), "subscribe", raw + ["since": cursor])
        XCTAssertEqual(lines.gist, ["ok", "live", "gap expired null", "2", "3"])
        XCTAssertEqual(try resume(rig, raw, after: lines[1]), ["gap expired null", "2", "3"])
        XCTAssertEqual(try resume(rig, raw, after: lines[2]), ["2", "3"])
    }

    func testASlowGapLeadsPastWhatItCountsAndNoFurther() throws {
        let rig = try Rig(["clientBuffer": 4096])
        let app = rig.connect()
        try rig.ask(app, "subscribe", raw)
        let feed = try rig.upstream.confirm()
        rig.stuck.insert(app)
        for value in 0..<100 { rig.upstream.update(feed, String(value)) }
        rig.unstick(app)
        let gap = try rig.read(app).last
        XCTAssertEqual(gap?["reason"], "slow")
        rig.upstream.update(feed, "next")
        XCTAssertEqual(try resume(rig, raw, after: gap), ["next"])
    }

    func testLiveBehindLinesThatAreShedLosesItsCursor() throws {
        let rig = try Rig(["totalBuffer": "1MiB", "maxKeptEvents": 1])
        let app = rig.connect()
        try rig.ask(app, "subscribe", raw)
        let feed = try rig.upstream.confirm()
        rig.stuck.insert(app)
        rig.upstream.update(feed, "owed")
        rig.upstream.context.report(.status(UpstreamStatus(.connected, isStalled: true)))
        rig.upstream.context.report(.status(UpstreamStatus(.connected)))
        for value in 0..<200 { rig.upstream.update(feed, String(value) + String(repeating: "x", count: 10_000)) }
        rig.unstick(app)
        let lines = try rig.read(app)
        XCTAssertEqual(lines.gist, ["live", "stale", "live", "gap slow 201"])
        XCTAssertEqual(lines.map { $0["cursor"] != nil }, [true, false, false, true])
    }

    func testTheLiveThatEndsAQuietSpellLeadsToItsEvent() throws {
        let rig = try Rig()
        let (app, other) = (rig.connect(), rig.connect())
        let request = channel + ["presence": true]
        for app in [app, other] { try rig.ask(app, "subscribe", request + ["staleAfter": 1]) }
        let feed = try rig.upstream.confirm()
        rig.advance(by: .seconds(2))
        publish(rig, feed, "1")
        rig.advance(by: .seconds(2))
        rig.upstream.context.report(.presence(PresenceChange(action: .leave, key: "m", member: "m")), of: feed)
        for app in [app, other] {
            let lines = try rig.read(app)
            XCTAssertEqual(lines.gist, ["live", "quiet", "live", "1", "quiet", "live", "presence"])
            XCTAssertEqual(try resume(rig, request, after: lines[2]), ["1"])
            XCTAssertEqual(try resume(rig, request, after: lines[5]), [])
        }
    }

    func testHistoryVouchesOnlyForWhatItMustStillHold() throws {
        let gap = "gap expired null"
        let cases: [(hadMessage: Bool, isEditable: Bool, away: Int, expected: [String])] = [
            (true, false, 600, ["missed", "new"]), (true, true, 60, [gap, "missed", "new"]),
            (false, false, 60, ["missed", "new"]), (false, false, 115, [gap, "missed", "new"]),
        ]
        for (hadMessage, isEditable, away, expected) in cases {
            let rig = try Rig(server: ["linger": 0])
            let (first, second) = (rig.connect(), rig.connect())
            try rig.ask(first, "subscribe", channel)
            var last = ChannelMessage(name: "n", messageID: "last", time: 0, body: ["data": "last"])
            last.isEditable = isEditable
            let old = try rig.upstream.confirm()
            if hadMessage { rig.upstream.context.report(.message(last), of: old) }
            let cursor = try XCTUnwrap(try rig.read(first).last?["cursor"])
            rig.daemon.clientHungUp(first)
            rig.advance(by: .seconds(away))

            try rig.ask(second, "subscribe", channel + ["since": cursor])
            let feed = try rig.upstream.confirm()
            publish(rig, feed, "new")
            let waiting = try rig.read(second)
            XCTAssertEqual(waiting.map { $0["cursor"] }, [cursor])
            let missed = ChannelMessage(name: "n", messageID: "missed", time: 50_000, body: ["data": "missed"])
            let ticket = try XCTUnwrap(rig.upstream.backlogTickets.last)
            let history = (hadMessage ? [last] : []) + [missed]
            rig.upstream.context.report(.backlog(ticket: ticket, history, isComplete: true), of: feed)
            XCTAssertEqual(try rig.read(second).gist, expected)
        }
    }

    func testNoCursorLeadsBackBeforeWhatHistoryHasGiven() throws {
        try checkGapCursorsAgainstHistory(keeping: [])
        try checkGapCursorsAgainstHistory(keeping: ["kept"])
    }

    private func checkGapCursorsAgainstHistory(keeping kept: [String]) throws {
        let rig = try Rig()
        let (first, second) = (rig.connect(), rig.connect())
        try rig.ask(first, "subscribe", channel)
        let feed = try rig.upstream.confirm()
        for text in kept { publish(rig, feed, text) }
        rig.advance(by: .seconds(30))
        rig.upstream.context.report(.lost(.reconnect), of: feed)
        let seen = ChannelMessage(name: "n", messageID: "seen", time: 20_000, body: ["data": "seen"])
        let since = "earlier.1.0.t\(String(20_000, radix: 36)).d1"
        var gaps = try rig.ask(second, "subscribe", channel + ["since": JSON(since)])
        try rig.upstream.confirm()
        gaps = (gaps + (try rig.read(second))).filter { $0["event"] == "gap" }
        XCTAssertEqual(gaps.gist, ["gap expired null", "gap reconnect null"])

        rig.daemon.clientHungUp(first)
        rig.daemon.clientHungUp(second)
        rig.advance(by: .seconds(60))
        for gap in gaps {
            let app = rig.connect()
            try rig.ask(app, "subscribe", channel + ["since": gap["cursor"] ?? .null])
            let feed = try rig.upstream.confirm()
            rig.advance(by: .zero)
            let ticket = try XCTUnwrap(rig.upstream.backlogTickets.last)
            rig.upstream.context.report(.backlog(ticket: ticket, [seen], isComplete: true), of: feed)
            XCTAssertFalse(try rig.read(app).gist.contains("seen"))
        }
    }

    func testMadeUpCursorsAreRefusedOrHarmless() throws {
        let rig = try Rig(hasHistory: false)
        try rig.ask(rig.connect(), "subscribe", channel)
        try rig.upstream.confirm()
        for cursor in ["e.1.1.x1", "e.1.1.d1", "e.1.1.n-1", "e.1.1.tzzzzzzzzzzzz"] {
            XCTAssertEqual(
                try rig.ask(rig.connect(), "subscribe", channel + ["since": JSON(cursor)]).gist, ["bad_request"])
        }
        for cursor in ["\"\n.1.1", "e.1.\(Int.max).nzzzzzzzzz", "e.-1.0.azzzzzzzzz.t0.d0", "e.1.1.s"] {
            XCTAssertEqual(try resume(rig, channel, after: ["cursor": JSON(cursor)]), ["gap expired null"])
        }
    }
}
