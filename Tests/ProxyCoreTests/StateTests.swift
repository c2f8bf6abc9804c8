import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// Why a subscription is not live: the server's error, or `staleAfter`.
final class StateTests: XCTestCase {
    private let price: JSONObject = ["items": ["a"], "fields": ["v"]]

    private func messages(_ lines: [JSON]) -> [String] {
        lines.map { "\($0["state"]?.string ?? "") \($0["error"]?["message"]?.string ?? "-")" }
    }

    func testStaleSaysWhyAndIsRepeatedOnlyForANewRefusalThatLasts() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", price)
        try rig.upstream.confirm()
        func fail(_ code: ErrorCode, _ message: String, for time: Duration = .seconds(1)) {
            rig.upstream.context.report(.status(UpstreamStatus(.disconnected, error: ProxyError(code, message))))
            rig.upstream.context.report(.status(UpstreamStatus(.connecting)))
            rig.advance(by: time)
        }
        fail(.notConnected, "cut")
        fail(.notConnected, "no route")
        fail(.refused, "busy")
        fail(.refused, "busy")
        fail(.refused, "full")
        fail(.refused, "brief", for: .milliseconds(100))
        rig.upstream.connect()
        rig.advance(by: .seconds(1))
        XCTAssertEqual(messages(try rig.read(app)), ["live -", "stale cut", "stale busy", "stale full", "live -"])
    }

    func testAnAppThatInsistsOnUnfilteredFailsAlsoWhileTheServerIsAway() throws {
        let rig = try Rig()
        let trades = price + ["mode": "DISTINCT"]
        try rig.ask(rig.connect(), "subscribe", trades)
        let feed = try rig.upstream.confirm()
        rig.upstream.context.report(.granted(frequency: nil, filtered: true), of: feed)
        rig.upstream.context.report(.status(UpstreamStatus(.disconnected)))
        let lines = try rig.ask(rig.connect(), "subscribe", trades + ["maxFrequency": "unfiltered"])
        XCTAssertEqual(lines.gist, ["ok", "refused"])
    }

    func testPendingAndATimedOutGetSayWhy() throws {
        let rig = try Rig()
        let (app, getter) = (rig.connect(), rig.connect())
        try rig.ask(app, "subscribe", price)
        try rig.ask(getter, "get", price + ["timeout": 2])
        let feed = try XCTUnwrap(rig.upstream.feeds.keys.first)
        rig.upstream.context.report(.delayed(ProxyError(.refused, "busy", upstream: ["code": 66])), of: feed)
        rig.advance(by: .seconds(2))
        XCTAssertEqual(messages(try rig.read(app)), ["pending busy"])
        let error = try rig.read(getter).first?["error"]
        XCTAssertEqual(error?["message"], #""s" sent no value in time for "a" (busy)"#)
        XCTAssertEqual(error?["upstream"], ["code": 66])
    }

    func testAGetThatTimesOutNamesOnlyTheItemsWithoutAValue() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "get", ["items": JSON((0..<24).map { "i\($0)" }), "fields": ["v"], "timeout": 1])
        rig.upstream.update(try rig.upstream.confirm(), "1")
        rig.advance(by: .seconds(1))
        let named = (1...20).map { #""i\#($0)""# }.joined(separator: ", ")
        XCTAssertEqual(
            try rig.read(app).first?["error"]?["message"], #""s" sent no value in time for \#(named) and 3 more"#)
    }

    func testQuietComesExactlyAfterTheLastEventInEveryMode() throws {
        for (mode, more): (JSON, JSONObject) in [
            ("MERGE", [:]), ("MERGE", ["maxFrequency": 100]), ("RAW", [:]), ("DISTINCT", [:]), ("COMMAND", [:]),
            ("COMMAND", ["snapshot": false]), ("DISTINCT", ["maxFrequency": 100]),
        ] {
            let rig = try Rig()
            let app = rig.connect()
            let table: JSONObject = ["items": ["a"], "fields": ["key", "command", "v"], "mode": mode]
            try rig.ask(app, "subscribe", table + more + ["staleAfter": "2s"])
            let feed = try rig.upstream.confirm()
            rig.upstream.context.report(.snapshotEnded(item: 0), of: feed)
            // The app reads nothing meanwhile, so that each line could extend the one before.
            rig.stuck.insert(app)
            for value in 0..<4 {
                rig.upstream.update(feed, "k", "ADD", String(value))
                rig.now = rig.now + .milliseconds(1999)
                if more["maxFrequency"] != nil { rig.advance(by: .zero) }
            }
            rig.unstick(app)
            XCTAssertFalse(try rig.read(app).gist.contains("quiet"), "\(mode)")
            rig.advance(by: .milliseconds(1))
            XCTAssertEqual(try rig.read(app).gist, ["quiet"], "\(mode)")
            rig.advance(by: .seconds(60))
            rig.upstream.update(feed, "k", "UPDATE", "back")
            rig.advance(by: .seconds(2))
            XCTAssertEqual(try rig.read(app).gist, ["live", "back", "quiet"], "\(mode)")
        }
    }

    func testAnotherAppsFieldsAndTheOwnPaceChangeNothing() throws {
        let rig = try Rig()
        let (wide, narrow) = (rig.connect(), rig.connect())
        try rig.ask(wide, "subscribe", ["items": ["a"], "fields": ["v", "w"], "maxFrequency": "0.1", "staleAfter": 2])
        try rig.ask(narrow, "subscribe", price + ["staleAfter": 2])
        let feed = try rig.upstream.confirm()
        for tick in 0..<5 {
            rig.upstream.update(feed, "frozen", String(tick))
            rig.advance(by: .seconds(1))
        }
        XCTAssertEqual(try rig.read(wide).gist, ["live", "snapshot frozen"])
        XCTAssertEqual(try rig.read(narrow).gist, ["live", "snapshot frozen", "quiet"])
    }

    func testQuietOutlastsAHandOverAndAnOutage() throws {
        let rig = try Rig()
        let app = rig.connect()
        try rig.ask(app, "subscribe", ["channel": "c", "staleAfter": 10])
        let feed = try rig.upstream.confirm()
        rig.advance(by: .seconds(6))
        try rig.handOver()
        XCTAssertEqual(try rig.read(app).gist.last, "live")
        rig.advance(by: .seconds(4))
        XCTAssertEqual(try rig.read(app).gist, ["quiet"])
        try rig.handOver()
        XCTAssertEqual(try rig.read(app).gist, ["stale", "quiet"])
        rig.upstream.context.report(.message(ChannelMessage(name: "n", body: ["data": "1"])), of: feed)
        XCTAssertEqual(try rig.read(app).gist, ["live", "1"])
    }
}
