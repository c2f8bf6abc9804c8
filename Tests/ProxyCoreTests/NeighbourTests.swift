import ProxyProtocol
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
