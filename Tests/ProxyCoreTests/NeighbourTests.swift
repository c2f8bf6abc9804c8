import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// What one app does wrong costs no other its subscription.
final class NeighbourTests: XCTestCase {
    private func book(_ items: JSON, _ more: JSONObject = [:]) -> JSONObject {
        ["items": items, "fields": ["key", "command", "v"], "mode": "COMMAND"] + more
    }

    func testABadItemInATwoLevelTableFailsOnlyWhoNamedIt() throws {
        let rig = try Rig()
        let (careless, careful) = (rig.connect(), rig.connect())
        try rig.ask(careless, "subscribe", book(["good", "bad"], ["secondLevelFields": ["price"]]))
        try rig.ask(careful, "subscribe", book(["good"], ["secondLevelFields": ["price"]]))
        let shared = try XCTUnwrap(rig.upstream.feeds.keys.max())
        rig.upstream.context.report(.refused(ProxyError(.refused, "no such item")), of: shared)
        XCTAssertEqual(try rig.read(careless).gist, ["refused"])
        try rig.upstream.confirm()
        XCTAssertEqual(try rig.read(careful).gist, ["live"])
    }

    func testATableThatOutgrowsItsCacheFailsOnlyItsOwnReaders() throws {
        let rig = try Rig(["maxCacheEntries": 2])
        let (greedy, modest) = (rig.connect(), rig.connect())
        try rig.ask(greedy, "subscribe", book(["large", "small"]))
        try rig.ask(modest, "subscribe", book(["small"]))
        let asker = rig.connect()
        try rig.ask(asker, "get", book(["small"]))
        let shared = try rig.upstream.confirm()
        _ = try rig.read(modest)
        for key in ["a", "b", "c"] { rig.upstream.update(shared, key, "ADD", "1") }
        XCTAssertEqual(try rig.read(greedy).gist.last, "limit")
        let own = try rig.upstream.confirm()
        XCTAssertEqual(try rig.read(modest).gist, ["stale", "gap upstream null", "live"])
        rig.upstream.update(own, "k", "ADD", "1")
        rig.upstream.context.report(.snapshotEnded(item: 0), of: own)
        XCTAssertEqual(try rig.read(asker).map { $0["updates"]?.array?.count }, [1])
    }

    func testAnAppThatFillsAPoolOfRequestsLocksNobodyOut() throws {
        for operation in ["send", "register"] {
            let rig = try Rig(["maxWaitingSends": 100])
            let (greedy, modest) = (rig.connect(), rig.connect())
            rig.upstream.answers = false
            rig.flood(greedy, operation, times: 103)
            XCTAssertEqual(try rig.read(greedy).gist, ["limit", "limit", "limit"])
            rig.upstream.answers = true
            XCTAssertEqual(try rig.ask(modest, operation).gist, ["ok"])
        }
    }

    func testARuleLimitsAUsersSubscriptionsOverAllConnectionsAndTheRowsOfTwoLevels() throws {
        let rig = try Rig(server: ["allow": [["group": 50, "grant": "subscribe", "maxSubscriptions": 3]]])
        let (first, second) = (rig.connect(user: 5, groups: [50]), rig.connect(user: 5, groups: [50]))
        try rig.ask(first, "subscribe", book(["a"], ["secondLevelFields": ["price"]]))
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        for key in ["x", "y", "z"] { rig.upstream.update(feed, key, "ADD", "1") }
        XCTAssertEqual(try rig.read(first).filter { $0["event"] == "row-error" }.map { $0["key"] }, ["z"])
        XCTAssertEqual(try rig.ask(second, "subscribe", book(["b"])).gist, ["limit"])
        XCTAssertEqual(try rig.ask(rig.connect(user: 6, groups: [50]), "subscribe", book(["b"])).gist, ["ok"])
        rig.daemon.clientHungUp(first)
        XCTAssertEqual(try rig.ask(second, "subscribe", book(["b"])).gist, ["ok"])
    }

    func testTheServersWordsAboutASharedSubscriptionReachOnlyWhoMayUseAllItsItems() throws {
        let rig = try Rig(server: ["allow": [["user": 5, "grant": "subscribe", "patterns": ["public*"]]]])
        let (trusted, limited) = (rig.connect(), rig.connect(user: 5))
        try rig.ask(trusted, "subscribe", book(["public", "secret"]))
        try rig.ask(limited, "subscribe", book(["public"]))
        let error = ProxyError(.refused, "secret is busy", upstream: ["code": 66, "message": "secret is busy"])
        rig.upstream.context.report(.delayed(error), of: try XCTUnwrap(rig.upstream.feeds.keys.first))
        rig.advance(by: .seconds(1))
        XCTAssertEqual(try rig.read(trusted).first?["error"], error.json)
        let told = try XCTUnwrap(try rig.read(limited).first)
        XCTAssertEqual(told["error"]?["upstream"], ["code": 66])
        XCTAssertFalse(told.text.contains("secret"))
    }

    func testSinceWithOtherFieldsNeverRepeatsAnEventThatAnotherFeedHadBrought() throws {
        let rig = try Rig()
        let app = rig.connect()
        let both: JSONObject = ["items": ["a", "b"], "mode": "RAW"]
        try rig.ask(rig.connect(), "subscribe", ["items": ["a"], "fields": ["v"], "mode": "RAW"])
        let narrow = try rig.upstream.confirm()
        try rig.ask(app, "subscribe", both + ["fields": ["v", "w"]])
        let wide = try rig.upstream.confirm()
        rig.upstream.update(wide, "once", "")
        rig.upstream.update(narrow, "once")
        let since = both + ["since": try XCTUnwrap(try rig.read(app).last?["cursor"])]
        XCTAssertEqual(try rig.ask(rig.connect(), "subscribe", since + ["fields": ["w", "v"]]).gist, ["ok", "live"])
        XCTAssertEqual(
            try rig.ask(rig.connect(), "subscribe", since + ["fields": ["v"]]).gist, ["ok", "live", "gap expired null"])
    }

    func testKeysThatDifferOnlyInBytesThatAreNotTextStayTwoRows() throws {
        let rig = try Rig()
        try rig.ask(rig.connect(), "subscribe", book(["a"]))
        let feed = try rig.upstream.confirm()
        for key: [UInt8] in [[0x6B, 0xE9], [0x6B, 0xE8], [0x6B, 0xE9]] {
            let row = FieldRow([nil, "ADD", "1"])
            row.set(0, to: key.span)
            rig.upstream.context.update(feed, item: 0, row: row)
        }
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        try rig.handOver()
        let rows = try rig.ask(rig.connect(), "get", book(["a"])).first?["updates"]?.array ?? []
        XCTAssertEqual(
            rows.flatMap { [$0["key"], $0["fields"]?["key"]] },
            ["k\u{FFFD}E9", "k\u{FFFD}E9", "k\u{FFFD}E8", "k\u{FFFD}E8"])
    }

    func testDelayedEventsDoNotSilenceTheAppsOtherSubscriptions() throws {
        let rig = try Rig(["clientBuffer": 10_000])
        let app = rig.connect()
        try rig.ask(app, "subscribe", ["items": ["i"], "fields": ["v"], "mode": "DISTINCT", "maxFrequency": 1])
        let trades = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: trades)
        try rig.ask(app, "subscribe", ["items": ["j"], "fields": ["v"], "mode": "RAW"])
        let news = try rig.upstream.confirm()
        for _ in 0..<100 { rig.upstream.update(trades, "trade") }
        _ = try rig.read(app)
        let story = String(repeating: "x", count: 1000)
        rig.upstream.update(news, story)
        XCTAssertEqual(try rig.read(app).gist, [story])
        rig.stuck.insert(app)
        for _ in 0..<3 { rig.upstream.update(news, story) }
        rig.unstick(app)
        XCTAssertEqual(try rig.read(app).gist, [story, story, "gap slow 1"])
        let essay = String(repeating: "x", count: 5000)
        rig.upstream.update(news, essay)
        XCTAssertEqual(try rig.read(app).gist, [essay])
    }

    func testAnAppCatchesUpOnceItsDelayedEventsHaveMadeWayForAnothers() throws {
        let rig = try Rig(["clientBuffer": 600_000, "totalBuffer": 800_000, "maxKeptEvents": 1])
        let (paced, stuck) = (rig.connect(), rig.connect())
        let filler = String(repeating: "x", count: 10_000)
        try rig.ask(paced, "subscribe", ["items": ["i"], "fields": ["v"], "mode": "DISTINCT", "maxFrequency": 1])
        let trades = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: trades)
        for _ in 0..<100 { rig.upstream.update(trades, filler) }
        try rig.ask(stuck, "subscribe", ["items": ["j"], "fields": ["v"], "mode": "RAW"])
        let news = try rig.upstream.confirm()
        XCTAssertEqual(try rig.read(paced).gist, ["live", filler])
        rig.stuck.insert(stuck)
        for _ in 0..<50 { rig.upstream.update(news, filler) }
        XCTAssertEqual(try rig.read(paced).gist, ["gap slow 99"])
    }
}
