import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// MERGE feeds that share items, with no limit on subscriptions.
final class MergingTests: XCTestCase {
    private let server = FakeSupplier()

    private var streams: [String] {
        server.held.sortedValues.compactMap(\.table).map {
            [$0.items, $0.fields].map { $0.list?.map(\.text).sorted().joined() ?? "" }.joined(separator: ":")
        }
    }

    func testFeedsThatShareAnItemBecomeOneWithinTenSecondsAndNoAppNotices() {
        let first = Listener(["a", "b"], on: server.hub)
        Listener(["b", "c"], on: server.hub, fields: ["w"])
        Listener(["z"], on: server.hub, fields: ["w"])
        for value in 1...100 {
            server.advance(0.1)
            server.update("a", fields: ["v": String(value), "w": "same"])
        }
        XCTAssertEqual(streams, ["z:w", "abc:vw"])
        XCTAssertEqual(first.heard, (1...100).map(String.init))
        XCTAssertEqual(server.requests.count, 4)
        server.advance(30)
        XCTAssertNil(server.environment.timers.deadline)
    }

    func testAPackServesANewFeedThatItCoversAndDropsWhatNobodyWantsAnyMore() {
        Listener(["a"], on: server.hub)
        let leaver = Listener(["a", "b"], on: server.hub, fields: ["w"])
        server.advance(10)
        server.update("b", fields: ["v": "1", "w": "2"])
        server.requests = []
        let late = Listener(["b"], on: server.hub)
        server.advance(0)
        server.update("b", fields: ["v": "3", "w": "2"])
        XCTAssertEqual([late.heard, server.requests.flatMap { $0 }], [["1", "3"], []])
        for listener in [leaver, late] { listener.demand.end() }
        server.advance(10)
        XCTAssertEqual(streams, ["a:v"])
    }

    func testAppsThatKeepComingAndGoingCauseAFewMergesAMinute() {
        var present = [Listener(["a"], on: server.hub)]
        for number in 0..<600 {
            present.append(Listener(["a"], on: server.hub, fields: [ExactString("f\(number)")]))
            if present.count > 50 { present.remove(at: 1).demand.end() }
            server.advance(0.1)
        }
        XCTAssertTrue((5...20).contains(server.requests.count - 601), "\(server.requests.count)")
    }

    func testARefusalLeavesTheFeedsInPlaceAndTheRestAreMergedLater() {
        let listeners = ["b", "c", "d", "odd"].map { Listener(["a", $0], on: server.hub, fields: [ExactString($0)]) }
        server.refusal = { $0.contains("odd") && $0.count > 2 ? .refused(ProxyError(.refused, "mixed")) : nil }
        server.advance(20)
        XCTAssertEqual(server.held.count, 4)
        XCTAssertEqual(server.requests.count, 5)
        server.advance(100)
        XCTAssertEqual(server.held.count, 3)
        XCTAssertEqual(listeners.flatMap(\.heard), [])
        XCTAssertEqual(Set(listeners.map(\.state)), [.live])
        server.refusal = { _ in nil }
        server.advance(700)
        XCTAssertEqual(server.held.count, 1)
    }

    func testManySeparateItemsAreMergedSideBySide() {
        for item in 0..<200 {
            for field: ExactString in ["v", "w"] { Listener(["i\(item)"], on: server.hub, fields: [field]) }
        }
        server.advance(12)
        XCTAssertEqual(server.held.count, 200)
    }

    func testOneItemIsNotWorthWideningThousandsAndUnfilteredFeedsStayApart() {
        Listener((0..<3000).map { "i\($0)" }, on: server.hub)
        Listener(["i0"], on: server.hub, fields: (0..<20).map { ExactString("f\($0)") })
        for field: ExactString in ["v", "w"] {
            Listener(["u"], on: server.hub, fields: [field], frequency: .unfiltered)
        }
        server.advance(60)
        XCTAssertEqual(server.requests.count, 4)
    }

    func testOneFastItemIsNotWorthQuickeningManySlowOnes() {
        Listener("abcdefghijklmnopqrstuvw".map(String.init), on: server.hub, frequency: .atMost(0.1))
        Listener(["a"], on: server.hub, fields: ["w"])
        Listener(["x"], on: server.hub, frequency: .atMost(0.1))
        Listener(["x", "y"], on: server.hub, fields: ["w"])
        server.advance(60)
        XCTAssertEqual(streams, ["abcdefghijklmnopqrstuvw:v", "a:w", "xy:vw"])
    }

    func testAnItemKeepsItsModeWhileTheServerRefusesToDropIt() {
        let leaver = Listener(["a", "b", "c"], on: server.hub)
        Listener(["a"], on: server.hub)
        server.advance(1)
        server.refusal = { $0 == ["a"] ? .refused(ProxyError(.refused, "too many")) : nil }
        leaver.demand.end()
        server.advance(300)
        XCTAssertEqual(streams, ["abc:v"])
        XCTAssertEqual(Listener(["c"], on: server.hub, mode: .distinct).demand.failure?.code, .badRequest)
    }

    func testAmongThousandsOfFieldListsTheSameOneIsStillShared() {
        let lists = (0..<2000).map { [ExactString("f\($0)")] }
        for fields in lists + lists { Listener(["a"], on: server.hub, mode: .raw, fields: fields) }
        XCTAssertEqual(server.requests.count, 2000)
    }
}
