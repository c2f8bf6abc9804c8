import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

final class PacingTests: XCTestCase {
    func testNoSecondHoldsFiftyRequests() throws {
        let rig = try Rig.connected()
        let operations = (1...200).map { rig.perform("history", ["channel": "c\($0)"], client: $0) }
        var totals: [Int] = []
        for _ in 0..<700 {
            while rig.openRequests > 0 { rig.answer([]) }
            totals.append(rig.requests.count)
            rig.advance(0.01)
        }
        XCTAssertLessThan(zip([0] + totals, totals.dropFirst(100)).map { $1 - $0 }.max() ?? .max, 50)
        XCTAssertEqual(Set(operations.map(rig.outcome)), ["ok"])
    }

    func testARateLimitPausesAllRequestsButLogins() throws {
        let rig = try Rig(["useTokenAuth": true])
        rig.upstream.connect()
        rig.answer(["token": "testapp.t"])
        rig.accept()
        let first = rig.perform("history", ["channel": "a"])
        rig.answer("Too many", status: 429, headers: [HTTPHeader("Retry-After", "3")])
        let second = rig.perform("history", ["channel": "b"])
        rig.receive(.auth)
        assertContains(rig.answer(["token": "testapp.u"]).url, "requestToken")
        rig.advance(2.9)
        XCTAssertEqual(rig.openRequests, 0)
        rig.advance(0.1)
        for name in ["a", "b"] { assertContains(rig.answer([]).url, "/channels/\(name)/") }
        XCTAssertEqual([first, second].map(rig.outcome), ["ok", "ok"])
    }

    func testARateLimitThatLastsIsReported() throws {
        let rig = try Rig.connected()
        let history = rig.perform("history", ["channel": "a"])
        for _ in 0..<310 {
            if rig.openRequests > 0 { rig.answer(error: 42918) }
            rig.advance(0.1)
        }
        XCTAssertEqual(rig.replies(to: history).map { $0.error?.upstream?["code"] }, [42918])
        XCTAssertLessThan(rig.requests.count, 10)
    }

    func testIdenticalRequestsShareOneThatHasNotGoneOutYet() throws {
        let rig = try Rig.connected()
        let operations = (1...100).map { rig.perform("history", ["channel": "room"], client: $0) }
        rig.upstream.clientLeft(ClientID(2))
        rig.answer(history: [1])
        rig.answer(history: [2, 1])
        XCTAssertEqual(rig.requests.count, 2)
        XCTAssertEqual(
            operations.map { rig.replies(to: $0).first?.members["count"]?.int }, [1, 0] + (3...100).map { _ in 2 })
    }

    func testASuspectedGapIsFilledAheadOfAppsRequests() throws {
        let rig = try Rig.attached()
        rig.deliver(1)
        for client in 1...40 { rig.perform("history", ["channel": "c\(client)"], client: client) }
        rig.attached(serial: "s2")
        rig.advance(0.03)
        assertContains(rig.requests.last?.http.url, "/channels/room/")
    }

    func testAnAttachThatWaitsForItsTurnDoesNotTimeOut() throws {
        let rig = try Rig.connected(["realtimeRequestTimeout": 1])
        for feed in 1...2000 { rig.subscribe("c\(feed)", feed: feed) }
        var counts: [Int] = []
        for _ in 0..<10 {
            let frames = rig.takeFrames()
            counts.append(frames.count)
            for frame in frames { rig.attached(serial: "s0", channel: frame["channel"]?.string ?? "") }
            rig.advance(0.5)
        }
        XCTAssertEqual(counts, [200, 250, 250, 250, 250, 250, 250, 250, 50, 0])
        XCTAssertEqual(Set(rig.takeFeed()), ["live"])
    }
}
