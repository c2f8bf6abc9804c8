import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// MERGE under `maxFrequency` with a `bufferSize`.
final class BufferTests: XCTestCase {
    private func start(size: Int, _ top: JSONObject = [:]) throws -> (Rig, ClientID, FeedID) {
        let rig = try Rig(top)
        let app = rig.connect()
        try rig.ask(app, "subscribe", ["items": ["a"], "fields": ["v"], "maxFrequency": 4, "bufferSize": JSON(size)])
        let feed = try rig.upstream.confirm()
        rig.upstream.update(feed, "0")
        XCTAssertEqual(try rig.read(app).gist, ["live", "snapshot 0"])
        return (rig, app, feed)
    }

    func testUpdatesWaitForTheirTurnsAndConflateOnlyWhenTheBufferIsFull() throws {
        for (size, expected) in [(1, ["5"]), (3, ["1", "2", "5"]), (10, ["1", "2", "3", "4", "5"])] {
            let (rig, app, feed) = try start(size: size)
            for value in 1...5 { rig.upstream.update(feed, String(value)) }
            for value in expected {
                rig.advance(by: .milliseconds(249))
                XCTAssertEqual(try rig.read(app).gist, [])
                rig.advance(by: .milliseconds(1))
                let update = try rig.read(app)
                XCTAssertEqual(update.gist, [value])
                XCTAssertEqual(update.first?["time"], 0)
            }
            rig.advance(by: .seconds(1))
            rig.upstream.update(feed, "at once")
            XCTAssertEqual(try rig.read(app).gist, ["at once"])
        }
    }

    func testLateTimersDoNotFallBehindAServerAtTheSameRate() throws {
        let (rig, app, feed) = try start(size: 2)
        for value in 1...400 {
            rig.upstream.update(feed, String(value))
            // The loop never runs when a turn is due, but a little later.
            rig.now = Instant(microseconds: 250_000 * Int64(value) + 1000 * Int64(value % 5))
            rig.advance(by: .zero)
        }
        XCTAssertEqual(try rig.read(app).gist, (1...400).map(String.init))
    }

    func testWhatWaitsOutlastsAHandOverAndANewSession() throws {
        let (rig, app, feed) = try start(size: 10)
        for value in 1...3 { rig.upstream.update(feed, String(value)) }
        try rig.handOver()
        XCTAssertEqual(try rig.read(app).gist, ["1", "2", "3", "stale", "live"])
        let row = FieldRow(fieldCount: 1)
        for value in 4...6 {
            row.beginUpdate()
            row.set(0, to: String(value))
            rig.upstream.context.update(feed, item: 0, row: row)
        }
        rig.upstream.context.report(.lost(.reconnect), of: feed)
        rig.upstream.context.report(.confirmed(shape: TableShape(itemCount: 1, fieldCount: 1)), of: feed)
        XCTAssertEqual(try rig.read(app).gist, ["stale", "4", "5", "6", "gap reconnect null", "live"])
    }

    func testAnUnlimitedBufferEndsAtTheAppsOwnWithACountedGap() throws {
        let (rig, app, feed) = try start(size: .max, ["clientBuffer": 8192])
        for value in 1...500 { rig.upstream.update(feed, String(value)) }
        XCTAssertEqual(try rig.read(app).gist, ["gap slow 500", "snapshot 500"])
        for value in 501...503 { rig.upstream.update(feed, String(value)) }
        rig.advance(by: .seconds(1))
        XCTAssertEqual(try rig.read(app).gist, ["501", "502", "503"])
    }

    func testWhatWaitsIsFreedWhenTheAppLeaves() throws {
        let (rig, app, feed) = try start(size: 10)
        for value in 1...5 { rig.upstream.update(feed, String(value)) }
        let observer = rig.connect()
        XCTAssertGreaterThan(try rig.ask(observer, "status").first?["buffered"]?.int ?? 0, 0)
        rig.daemon.clientHungUp(app)
        rig.advance(by: .zero)
        XCTAssertEqual(try rig.ask(observer, "status").first?["buffered"], 0)
    }
}
