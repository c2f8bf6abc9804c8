import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// DISTINCT under a `maxFrequency`, where each item has its own pace.
final class PaceTests: XCTestCase {
    private func start(items: Int) throws -> (rig: Rig, app: ClientID, feed: FeedID, request: JSONObject) {
        let rig = try Rig()
        let app = rig.connect()
        let request: JSONObject = ["items": JSON((0..<items).map { "i\($0)" }), "fields": ["v"], "mode": "DISTINCT"]
        try rig.ask(app, "subscribe", request + ["maxFrequency": 10])
        let feed = try rig.upstream.confirm()
        for item in 0..<items { rig.upstream.context.report(.snapshotEnded(item: item), of: feed) }
        _ = try rig.read(app)
        return (rig, app, feed, request)
    }

    func testABusyItemDoesNotHoldUpAQuietOne() throws {
        let (rig, app, feed, _) = try start(items: 2)
        for value in 0..<50 { rig.upstream.update(feed, "busy \(value)") }
        rig.upstream.update(feed, item: 1, "quiet")
        XCTAssertEqual(try rig.read(app).gist, ["busy 0", "quiet"])
        for value in 1..<50 {
            rig.advance(by: .milliseconds(100))
            XCTAssertEqual(try rig.read(app).gist, ["busy \(value)"])
        }
    }

    func testEveryCursorLeadsToExactlyWhatFollowedItAlsoThoseOfTheResumedLines() throws {
        for (items, events) in [(4, 60), (260, 700)] {
            var random = SeededRandom(seed: UInt64(items))
            let (rig, app, feed, request) = try start(items: items)
            for value in 0..<events {
                rig.upstream.update(
                    feed, item: items < 10 ? .random(in: 0..<items, using: &random) : value % items, "\(value)")
                if items < 10 { rig.advance(by: .milliseconds(.random(in: 0..<30, using: &random))) }
            }
            rig.advance(by: .seconds(10))
            var lines = try rig.read(app)
            XCTAssertEqual(Set(lines.gist).count, events)
            func resume(after index: Int) throws -> [JSON] {
                let since = request + ["since": lines[index]["cursor"] ?? .null]
                let rest = try rig.ask(rig.connect(), "subscribe", since).dropFirst(2)
                XCTAssertEqual(Array(rest).gist.sorted(), Array(lines[(index + 1)...]).gist.sorted())
                return Array(rest)
            }
            for index in stride(from: 0, to: events, by: events / 60 * (items < 10 ? 1 : 6)) {
                _ = try resume(after: index)
            }
            while lines.count > 3 { lines = try resume(after: lines.count / 3) }
        }
    }
}
