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

    private func stream(_ items: [String], _ more: JSONObject = [:]) -> JSONObject {
        ["items": JSON(items), "fields": ["v"], "mode": "DISTINCT"] + more
    }

    func testARuleAlsoBoundsTheStreamsThatAUsersListsKeepOpenOrLeaveLingering() throws {
        let rig = try Rig(server: ["allow": [["user": 5, "grant": "subscribe", "maxSubscriptions": 2]]])
        let app = rig.connect(user: 5)
        func subscribe(_ items: String...) throws -> JSON {
            let reply = try XCTUnwrap(try rig.ask(app, "subscribe", stream(items)).first)
            if reply["ok"] == true { try rig.upstream.confirm() }
            _ = try rig.read(app)
            XCTAssertLessThanOrEqual(rig.upstream.feeds.count, 2)
            return reply["sub"] ?? reply["error"]?["code"] ?? .null
        }
        let (first, second) = (try subscribe("a"), try subscribe("a", "b"))
        try rig.ask(app, "unsubscribe", ["sub": first])
        XCTAssertEqual(try subscribe("a", "b", "c"), "limit")
        try rig.ask(app, "unsubscribe", ["sub": second])
        for item in ["c", "d", "e"] {
            XCTAssertEqual(try rig.ask(app, "unsubscribe", ["sub": try subscribe("a", item)]).gist, ["ok"])
        }
    }

    func testTheRowsOfTwoLevelsKeepTheirPlacesInANewSession() throws {
        let rig = try Rig(server: ["allow": [["user": 5, "grant": "subscribe", "maxSubscriptions": 3]]])
        let app = rig.connect(user: 5)
        try rig.ask(app, "subscribe", book(["a"], ["secondLevelFields": ["price"]]))
        let feed = try XCTUnwrap(rig.upstream.feeds.keys.first)
        for keys in [["x", "y"], ["y", "z"]] {
            try rig.upstream.confirm(feed)
            for key in keys { rig.upstream.update(feed, key, "ADD", "1") }
            rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
            XCTAssertFalse(try rig.read(app).gist.contains("row-error"))
            XCTAssertEqual(rig.upstream.feeds.count, 3)
        }
    }

    func testACursorWithinOneItemsSnapshotLeadsToTheOthersToo() throws {
        let rig = try Rig()
        let (app, request) = (rig.connect(), stream(["a", "b"], ["snapshot": true]))
        try rig.ask(app, "subscribe", request)
        let feed = try rig.upstream.confirm()
        for (item, values) in [["0", "1"], ["2", "3"]].enumerated() {
            for value in values { rig.upstream.update(feed, item: item, value) }
            rig.upstream.context.report(.snapshotEnded(item: item), of: feed)
        }
        let updates = try rig.read(app).filter { $0["event"] == "update" }
        for (position, update) in updates.enumerated() {
            let rest = try rig.ask(rig.connect(), "subscribe", request + ["since": update["cursor"] ?? .null])
            XCTAssertEqual(rest.gist, ["ok", "live"] + (position + 1..<4).map { "snapshot \($0)" })
        }
    }

    func testOneOutageGivesOneGapThoughARestartOrAnotherAppsWishComesBetween() throws {
        for restarts in [false, true] {
            let rig = try Rig()
            let app = rig.connect()
            try rig.ask(rig.connect(), "subscribe", ["items": ["x"], "fields": ["v"], "snapshot": JSON(restarts)])
            let shared = try rig.upstream.confirm()
            rig.upstream.update(shared, "1")
            try rig.ask(app, "subscribe", ["items": ["x", "y"], "fields": ["v"]])
            let own = try rig.upstream.confirm()
            for feed in [shared, own] { rig.upstream.context.report(.lost(.reconnect), of: feed) }
            try rig.upstream.confirm(own)
            rig.advance(by: .zero)
            if restarts { try rig.handOver() }
            rig.upstream.context.report(
                .confirmed(shape: TableShape(itemCount: 1, fieldCount: 1, keyField: 0, commandField: 1)), of: shared)
            rig.advance(by: .zero)
            if !restarts { try rig.upstream.confirm() }
            let lines = try rig.read(app).gist
            XCTAssertEqual(lines.filter { $0.hasPrefix("gap") }, ["gap reconnect null"])
            XCTAssertEqual(lines.last, "live")
        }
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
