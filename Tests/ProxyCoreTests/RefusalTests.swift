import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// What the core does when the server refuses a subscription.
final class RefusalTests: XCTestCase {
    private let denied = ProxyError(.refused, "denied", upstream: ["code": -3], keyPath: ["items"])
    private var rig: Rig { made.unsafelyUnwrapped }
    private var made: Rig?
    private var answered = FeedID(0)
    /// The items of each request that `serve` has answered.
    private var requests: [[String]] = []

    override func setUpWithError() throws { made = try Rig() }

    private func subscribe(_ items: [String], _ more: JSONObject = [:]) throws -> ClientID {
        let app = rig.connect()
        try rig.ask(app, "subscribe", ["items": .array(items.map(JSON.string)), "fields": ["v"]] + more)
        return app
    }

    /// Answers each request for so many seconds: with what `refusal` makes of its items, or else with a confirmation.
    private func serve(for seconds: Int = 0, refusal: ([String]) -> FeedEvent? = { _ in nil }) {
        for second in 0...seconds {
            rig.advance(by: .seconds(min(second, 1)))
            while let id = rig.upstream.feeds.keys.filter({ $0 > answered }).min() {
                guard case .table(let table)? = rig.upstream.feeds[id], case .list(let items) = table.items else {
                    return
                }
                answered = id
                requests.append(items.map(\.text))
                let shape = TableShape(itemCount: items.count, fieldCount: 1)
                rig.upstream.context.report(refusal(items.map(\.text)) ?? .confirmed(shape: shape), of: id)
                rig.advance(by: .zero)
            }
        }
    }

    private func revoke(_ event: FeedEvent) {
        rig.upstream.context.report(.lost(.reconnect), of: answered)
        rig.upstream.context.report(event, of: answered)
        requests = []
    }

    /// States, with the server's code where there is an error, and gaps.
    private func story(_ app: ClientID) throws -> [String] {
        try rig.read(app).map { line in
            let word = line["state"]?.string ?? line["event"]?.string ?? ""
            return line["error"]?["upstream"]?["code"].map { "\(word) \($0)" } ?? word
        }
    }

    func testARefusalOfWhatHasWorkedIsRetriedFor15Minutes() throws {
        let app = try subscribe(["a"])
        serve()
        revoke(.refused(denied))
        serve(for: 899) { _ in .refused(denied) }
        XCTAssertEqual(try story(app), ["live", "stale", "stale -3"])
        XCTAssert((30...45).contains(requests.count), "\(requests.count)")
        serve(for: 2) { _ in .refused(denied) }
        XCTAssertEqual(try story(app), ["failed -3"])
    }

    func testAHandOverDoesNotRestartThe15Minutes() throws {
        let app = try subscribe(["a"])
        serve()
        revoke(.refused(denied))
        serve(for: 600) { _ in .refused(denied) }
        try rig.handOver()
        serve(for: 302) { _ in .refused(denied) }
        XCTAssertEqual(try story(app).last, "failed -3")
    }

    func testAPassingErrorIsRetriedForEverAndEndsInAGap() throws {
        for event in [FeedEvent.faulted(denied), .refusedForNow(denied)] {
            (made, answered) = (try Rig(), FeedID(0))
            let app = try subscribe(["a"], ["mode": "RAW"])
            serve()
            revoke(event)
            serve(for: 3000) { _ in event }
            serve(for: 30)
            XCTAssertEqual(try story(app), ["live", "stale", "stale -3", "gap", "live"])
        }
    }

    func testAFirstRequestIsRetriedOnlyIfTheErrorIsSureToPass() throws {
        let events: [FeedEvent] = [.refused(denied), .faulted(denied), .refusedForNow(denied)]
        let apps = try events.indices.map { try subscribe(["item\($0)"]) }
        serve { items in events[Int(items[0].dropFirst(4)) ?? 0] }
        serve(for: 1)
        XCTAssertEqual(try apps.map(story), [["failed -3"], ["failed -3"], ["pending -3", "live"]])
    }

    func testANeighbourOfARevokedItemIsBackAtOnce() throws {
        let greedy = try subscribe(["a", "b"])
        serve()
        let modest = try subscribe(["a"])
        revoke(.refused(denied))
        serve { $0.contains("b") ? .refused(denied) : nil }
        XCTAssertEqual(try story(modest).suffix(2), ["gap", "live"])
        serve(for: 5) { $0.contains("b") ? .refused(denied) : nil }
        XCTAssertEqual(try rig.read(greedy).last?["error"]?["message"], #"denied; the item "b" is refused"#)
        serve(for: 30)
        XCTAssertEqual(try story(greedy), ["gap", "live"])
        XCTAssertEqual(try story(modest), [])
    }

    func testAFailedServerGetsItsSecondTryUnlessAnOperatorHasClosedIt() throws {
        let app = rig.connect()
        for (isClosed, outcome) in [(false, "connected"), (true, "closed")] {
            var status = UpstreamStatus(.failed, error: denied)
            status.secondTryAt = rig.now + .seconds(60)
            rig.upstream.context.report(.status(status))
            if isClosed { try rig.ask(app, "disconnect") }
            rig.advance(by: .seconds(60))
            XCTAssertEqual(try rig.ask(app, "status")[0]["servers"]?.array?.first?["state"]?.string, outcome)
        }
    }

    func testANewcomerDoesNotTakeThePlaceOfAFeedBetweenTwoTries() throws {
        rig.upstream.feedLimit = 1
        let older = try subscribe(["a"], ["mode": "RAW"])
        serve()
        revoke(.refused(denied))
        let newcomer = try rig.ask(rig.connect(), "subscribe", ["items": ["b"], "fields": ["v"], "mode": "RAW"])
        XCTAssertEqual(newcomer.gist, ["limit"])
        serve(for: 1)
        XCTAssertEqual(try story(older).last, "live")
    }

    func testPackingBacksOffUnderAQuotaThatCountsItems() throws {
        rig.upstream.feedLimit = 20
        let apps = try (1...20).map { number in
            defer { serve { $0.count > 1 ? .refused(denied) : nil } }
            return try subscribe(["item\(number)"])
        }
        XCTAssertEqual(requests.count { $0.count > 1 }, 1)
        serve(for: 60) { $0.count > 1 ? .refused(denied) : nil }
        XCTAssertEqual(requests.count { $0.count > 1 }, 7)
        XCTAssertEqual(try apps.map { try story($0).last }, apps.map { _ in "live" })
    }

    func testTheRefusedItemOfAListIsFoundWithAFewRequests() throws {
        for (count, most) in [(2, 4), (10, 6), (1000, 12)] {
            for position in [0, 1, count / 2, count - 1] {
                let items = (0..<count).map { "item\($0)" }
                requests = []
                let app = try subscribe(items, ["mode": "DISTINCT"])
                serve { $0.contains(items[position]) ? .refused(denied) : nil }
                let message = try rig.read(app).last?["error"]?["message"]?.string
                XCTAssertEqual(message, #"denied; the item "item\#(position)" is refused"#)
                XCTAssertLessThanOrEqual(requests.count, most)
                let status = try rig.ask(app, "status")[0]["servers"]?.array?.first
                XCTAssertEqual(status?["upstreamSubscriptions"], 0)
            }
        }
    }

    func testNoItemIsBlamedForAQuotaOrForARefusalOfAll() throws {
        for most in [0, 3] {
            let app = try subscribe((0..<10).map { "item\($0)" })
            serve { $0.count > most ? .refused(denied) : nil }
            XCTAssertEqual(try rig.read(app).last?["error"]?["message"], "denied")
        }
    }

    func testASearchThatGetsNoAnswerEnds() throws {
        let app = try subscribe(["a", "b"])
        rig.upstream.context.report(.refused(denied), of: try XCTUnwrap(rig.upstream.feeds.keys.max()))
        rig.advance(by: .seconds(9))
        XCTAssertEqual(try story(app).last, "failed -3")
    }
}
