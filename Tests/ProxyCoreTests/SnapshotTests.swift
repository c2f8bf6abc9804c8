import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

final class SnapshotTests: XCTestCase {
    private func trades(_ items: JSON, _ more: JSONObject = ["snapshot": "yes"]) -> JSONObject {
        ["items": items, "fields": ["v"], "mode": "DISTINCT"] + more
    }

    func testASnapshotThatAnOutageCutsShortStillEnds() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", trades(["a"]))
        let feed = try rig.upstream.confirm()
        rig.upstream.update(feed, "1")
        XCTAssertEqual(try rig.read(app).gist, ["live", "snapshot 1"])
        rig.upstream.context.report(.lost(.reconnect), of: feed)
        try rig.upstream.confirm()
        rig.upstream.update(feed, "1")
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        XCTAssertEqual(try rig.read(app).gist, ["stale", "gap reconnect null", "live", "snapshot-end"])
    }

    func testASnapshotStillEndsIfItsFeedIsThenRefusedForAnotherAppsItem() throws {
        for restarts in [false, true] {
            let rig = try Rig()
            let (other, app) = (rig.connect(), rig.connect())
            try rig.ask(other, "subscribe", trades(["a", "revoked"]))
            try rig.ask(app, "subscribe", trades(["a"]))
            let shared = try rig.upstream.confirm()
            rig.upstream.update(shared, "1")
            XCTAssertEqual(try rig.read(app).gist, ["live", "snapshot 1"])
            rig.upstream.context.report(.lost(.reconnect), of: shared)
            rig.upstream.context.report(.refused(ProxyError(.refused, "no such item")), of: shared)
            XCTAssertEqual(try rig.read(app).gist, ["stale"])
            let own = try XCTUnwrap(rig.upstream.feeds.keys.max())
            if restarts { try rig.handOver() }
            rig.upstream.context.report(.confirmed(shape: TableShape(itemCount: 1, fieldCount: 1)), of: own)
            XCTAssertEqual(try rig.read(app).gist.suffix(2), ["live", "snapshot-end"])
        }
    }

    func testATwoLevelTableIsSentAgainAfterAHandOver() throws {
        let rig = try Rig()
        let app = rig.connect()
        let book: JSONObject = ["items": ["a"], "fields": ["key", "command", "v"], "mode": "COMMAND"]
        try rig.ask(app, "subscribe", book + ["secondLevelFields": ["price"]])
        let feed = try rig.upstream.confirm()
        rig.upstream.update(feed, "k", "ADD", "1")
        rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
        XCTAssertEqual(try rig.read(app).gist, ["live", "snapshot 1", "snapshot-end"])
        try rig.handOver()
        let table = try rig.read(app).gist.filter { $0.hasPrefix("snapshot") }
        XCTAssertEqual(table, ["snapshot-clear", "snapshot 1", "snapshot-end"])
    }

    func testTheCursorOfAnOldSnapshotCoversItemsThatWereSubscribedLater() throws {
        let rig = try Rig()
        let (other, bot, redeployed) = (rig.connect(), rig.connect(), rig.connect())
        try rig.ask(other, "subscribe", trades(["a"]))
        let first = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: first)
        rig.upstream.update(first, "old")
        try rig.ask(bot, "subscribe", trades(["a", "b"]))
        let second = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: second)
        let cursor = try XCTUnwrap(try rig.read(bot).compactMap { $0["cursor"] }.last)
        rig.daemon.clientHungUp(bot)
        rig.upstream.update(second, "new")
        XCTAssertEqual(
            try rig.ask(redeployed, "subscribe", trades(["a", "b"], ["since": cursor])).gist, ["ok", "live", "new"])
    }
}
