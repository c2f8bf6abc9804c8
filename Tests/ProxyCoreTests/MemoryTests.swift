import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// Who pays when a connection's share, `totalBuffer` or `maxMemory` is used up.
final class MemoryTests: XCTestCase {
    private let filler = String(repeating: "x", count: 1000)

    private func book(_ item: JSON, _ more: JSONObject = [:]) -> JSONObject {
        ["items": [item], "fields": ["key", "command", "v"], "mode": "COMMAND"] + more
    }

    private func trades(_ item: JSON, _ more: JSONObject = [:]) -> JSONObject {
        ["items": [item], "fields": ["v"], "mode": "DISTINCT"] + more
    }

    private func open(_ request: JSONObject, for app: ClientID, in rig: Rig) throws -> FeedID {
        try rig.ask(app, "subscribe", request)
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        _ = try rig.read(app)
        return feed
    }

    func testPastItsShareAConnectionIsRefusedUntilItGivesSomethingUp() throws {
        let rig = try Rig(["maxMemoryPerConnection": "100KiB"])
        let (greedy, modest) = (rig.connect(), rig.connect())
        rig.flood(greedy, "subscribe", trades("a"), times: 100)
        let replies = try rig.read(greedy)
        XCTAssertEqual(replies.gist.withoutRepeats, ["ok", "limit"])
        XCTAssertEqual(try rig.ask(modest, "subscribe", trades("a")).gist, ["ok"])
        rig.flood(greedy, "unsubscribe", ["sub": replies[0]["sub"] ?? .null], times: 1)
        XCTAssertEqual(try rig.ask(greedy, "subscribe", trades("a")).gist, ["ok", "ok"])
    }

    func testTheLargestUsersGrowingTableEndsAndNotTheLargestTable() throws {
        let rig = try Rig(["maxMemory": "4MiB"])
        let modest = rig.connect(user: 5)
        let kept = try open(book("kept"), for: modest, in: rig)
        for key in 0..<300 { rig.upstream.update(kept, "k\(key)", "ADD", filler) }
        let greedy = (0..<10).map { _ in rig.connect(user: 6) }
        let feeds = try greedy.map { try open(book("g\($0)"), for: $0, in: rig) }
        for key in 0..<200 {
            for feed in feeds { rig.upstream.update(feed, "k\(key)", "ADD", filler) }
            rig.advance(by: .zero)
            XCTAssertLessThanOrEqual(rig.memory, 2 << 20)
        }
        XCTAssertFalse(try rig.read(modest).gist.contains("limit"))
        XCTAssertTrue((5...7).contains(try greedy.count { try rig.read($0).gist.last == "limit" }))
    }

    func testAMergeThatBringsValuesWhichNobodyWantsIsUndone() throws {
        let rig = try Rig(["maxMemory": "4MiB"])
        let apps = [rig.connect(), rig.connect()]
        _ = try open(["items": .array((0..<30).map { "i\($0)" }), "fields": ["v"]], for: apps[0], in: rig)
        _ = try open(["items": ["i0"], "fields": ["blob"]], for: apps[1], in: rig)
        rig.advance(by: .seconds(4))
        let pack = try rig.upstream.confirm()
        rig.advance(by: .seconds(3))
        XCTAssertEqual(Array(rig.upstream.feeds.keys), [pack])
        let blob = String(repeating: "x", count: 100_000)
        let fields = try XCTUnwrap(rig.upstream.feeds[pack]?.table?.fields.list)
        for item in 0..<30 {
            rig.upstream.context.update(pack, item: item, row: FieldRow(fields.map { $0 == "blob" ? blob : "1" }))
        }
        rig.advance(by: .zero)
        XCTAssertLessThan(rig.memory, 1 << 20)
        for feed in rig.upstream.feeds.keys { try rig.upstream.confirm(feed) }
        rig.advance(by: .seconds(60))
        XCTAssertEqual(rig.upstream.feeds.count, 2)
        for app in apps { XCTAssertEqual(try rig.read(app).gist.suffix(3), ["stale", "gap upstream null", "live"]) }
    }

    func testWhileOthersCachesFillTheBudgetAMiddlingAppIsStillServed() throws {
        let rig = try Rig(["maxMemory": "4MiB"])
        let modest = rig.connect()
        _ = try open(["items": .array((0..<30).map { "i\($0)" }), "fields": ["v"]], for: modest, in: rig)
        let feed = try open(book("a"), for: rig.connect(), in: rig)
        var key = 0
        while rig.memory < 1_950_000 {
            key += 1
            rig.upstream.update(feed, "k\(key)", "ADD", filler)
            rig.advance(by: .zero)
        }
        XCTAssertEqual(try rig.ask(modest, "subscribe", trades("b")).gist, ["ok"])
    }

    func testKeptEventsGoFromTheAppThatHasMostAndACutSnapshotSaysSo() throws {
        let rig = try Rig(["totalBuffer": "200KiB"])
        let (modest, greedy) = (rig.connect(), rig.connect())
        let quiet = try open(trades("quiet"), for: modest, in: rig)
        for value in 1...4 { rig.upstream.update(quiet, "\(value)" + filler) }
        // Each of these streams is smaller than the modest app's.
        let feeds = try (0..<100).map { try open(trades("g\($0)"), for: greedy, in: rig) }
        for feed in feeds + feeds { rig.upstream.update(feed, filler) }
        let whole = try rig.ask(rig.connect(), "subscribe", trades("quiet", ["snapshot": true])).gist
        XCTAssertEqual(
            whole.map { $0.prefix(10) },
            ["ok", "live", "snapshot 1", "snapshot 2", "snapshot 3", "snapshot 4", "snapshot-e"])
        let outcomes = try (0..<100).map {
            try rig.ask(rig.connect(), "subscribe", trades("g\($0)", ["snapshot": 2])).gist.dropFirst(2)
        }
        XCTAssertTrue(outcomes.contains { $0.first == "gap expired null" })
        for outcome in outcomes {
            XCTAssertEqual(outcome.first == "gap expired null", outcome.count { $0.hasSuffix(filler) } < 2)
        }
    }

    func testAGetOrARewindThatLacksDroppedEventsSaysSo() throws {
        let rig = try Rig(["maxKeptEvents": 2], hasHistory: false)
        let app = rig.connect()
        let feed = try open(trades("a"), for: app, in: rig)
        try rig.ask(app, "subscribe", ["channel": "c"])
        let channel = try rig.upstream.confirm()
        for value in ["1", "2", "3"] {
            rig.upstream.update(feed, value)
            rig.upstream.context.report(.message(ChannelMessage(name: "n", body: ["data": JSON(value)])), of: channel)
        }
        XCTAssertNil(try rig.ask(rig.connect(), "get", trades("a", ["snapshot": 2])).first?["complete"])
        XCTAssertEqual(try rig.ask(rig.connect(), "get", trades("a", ["snapshot": 3])).first?["complete"], false)
        let rewound = try rig.ask(rig.connect(), "subscribe", ["channel": "c", "rewind": 3])
        XCTAssertEqual(rewound.gist, ["ok", "live", "gap expired null", "2", "3"])
    }

    func testAnUnreadSnapshotPaysForTheRowsThatOnlyItKeepsAndIsSentAgainAfterAGap() throws {
        let rig = try Rig(["maxMemoryPerConnection": "1MiB"])
        let feed = try open(book("a"), for: rig.connect(), in: rig)
        let stuck = rig.connect()
        for key in 0..<1000 { rig.upstream.update(feed, "k\(key)", "ADD", filler) }
        rig.stuck.insert(stuck)
        try rig.ask(stuck, "subscribe", book("a"))
        for key in 0..<1000 { rig.upstream.update(feed, "k\(key)", "UPDATE", "new") }
        rig.advance(by: .zero)
        XCTAssertLessThan(rig.daemon.heldResources["backlogs"] ?? 0, 600_000)
        rig.unstick(stuck)
        let lines = try rig.read(stuck).gist.map { $0.hasPrefix("gap slow") ? "gap" : $0 }
        XCTAssertEqual(
            lines.withoutRepeats,
            ["ok", "live", "snapshot " + filler, "gap", "snapshot-clear", "snapshot new", "snapshot-end"])
        XCTAssertEqual(lines.count { $0 == "snapshot new" }, 1000)
    }

    func testAReplayThatIsCutShortKeepsItsGapsAndClears() throws {
        let rig = try Rig(["maxMemoryPerConnection": "1MiB", "maxKeptEvents": 900])
        let (owner, stuck) = (rig.connect(), rig.connect())
        let feed = try open(trades("a"), for: owner, in: rig)
        rig.upstream.update(feed, "first")
        let cursor = try XCTUnwrap(try rig.read(owner).last?["cursor"])
        for _ in 0..<700 { rig.upstream.update(feed, filler) }
        rig.upstream.context.report(.gap(.reconnect, lost: nil, item: nil), of: feed)
        rig.upstream.context.report(.snapshotCleared(item: 0), of: feed)
        rig.stuck.insert(stuck)
        try rig.ask(stuck, "subscribe", trades("a", ["since": cursor]))
        for _ in 0..<900 { rig.upstream.update(feed, filler) }
        rig.advance(by: .zero)
        rig.unstick(stuck)
        let lines = try rig.read(stuck).gist.map { $0.hasPrefix("gap slow") ? "slow" : $0 }
        XCTAssertEqual(
            lines.filter { $0 != filler }, ["ok", "live", "slow", "gap reconnect null", "snapshot-clear", "slow"])
    }

    func testAPacedTableHoldsOnlyItsChangesAndFailsPastTheShare() throws {
        let rig = try Rig(["maxMemoryPerConnection": "200KiB"])
        let (owner, paced) = (rig.connect(), rig.connect())
        let feed = try open(book("a"), for: owner, in: rig)
        for key in 0..<2000 { rig.upstream.update(feed, "k\(key)", "ADD", "1") }
        try rig.ask(paced, "subscribe", book("a", ["maxFrequency": "0.01"]))
        let before = rig.memory
        rig.upstream.update(feed, "k0", "UPDATE", "2")
        XCTAssertEqual(try rig.read(paced).gist, ["2"])
        XCTAssertLessThan(rig.memory - before, 1000)
        for key in 0..<2000 { rig.upstream.update(feed, "k\(key)", "UPDATE", "3") }
        XCTAssertEqual(try rig.read(paced).gist.last, "limit")
        XCTAssertEqual(try rig.read(owner).gist.last, "3")
    }

    func testAPacedAppLeavesNoTimerAndNoByteBehind() throws {
        for mode: JSON in ["MERGE", "DISTINCT", "COMMAND"] {
            let rig = try Rig(server: ["linger": 0])
            let app = rig.connect()
            let feed = try open(
                ["items": ["a"], "fields": ["key", "command", "v"], "maxFrequency": "0.01", "mode": mode], for: app,
                in: rig)
            for value in ["1", "2", "3"] { rig.upstream.update(feed, "k", "ADD", value) }
            rig.daemon.clientHungUp(app)
            rig.advance(by: .zero)
            XCTAssertNil(rig.daemon.endTurn(), "\(mode)")
            XCTAssertEqual(rig.daemon.heldResources, [:])
        }
    }

    func testBytesThatManyAppsHaveYetToReadAreHandedOverOnceAndCanStillBeDropped() throws {
        let rig = try Rig(["totalBuffer": "500KiB", "maxKeptEvents": 1])
        let apps = (0..<50).map { _ in rig.connect() }
        let feed = try open(trades("a"), for: apps[0], in: rig)
        for app in apps.dropFirst() { try rig.ask(app, "subscribe", trades("a")) }
        rig.stuck = Set(apps)
        for _ in 0..<200 { rig.upstream.update(feed, filler) }
        try rig.handOver()
        XCTAssertLessThan(rig.savedSize, 400_000)
        rig.unstick(apps[0])
        XCTAssertEqual(try rig.read(apps[0]).gist.count { $0 == filler }, 200)
        for _ in 0..<500 { rig.upstream.context.update(feed, item: 0, row: FieldRow([filler])) }
        rig.unstick(apps[1])
        XCTAssertEqual(try rig.read(apps[1]).gist.last, "gap slow 700")
        XCTAssertEqual(rig.closed, [])
    }
}
