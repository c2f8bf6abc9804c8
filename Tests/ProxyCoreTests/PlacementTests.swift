import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// Which apps share an upstream subscription, where sharing could change what they see.
final class PlacementTests: XCTestCase {
    private let item: JSONObject = ["items": ["a"], "fields": ["v"]]

    private func tables(_ rig: Rig) -> [TableRequest] {
        rig.upstream.feeds.sorted { $0.key < $1.key }.compactMap {
            if case .table(let table) = $0.value { table } else { nil }
        }
    }

    func testTheFirstLiveUpdateReachesAnAppWithoutSnapshot() throws {
        for more: JSONObject in [[:], ["maxFrequency": 1], ["maxFrequency": "unfiltered"]] {
            let rig = try Rig()
            let (wanting, declining) = (rig.connect(), rig.connect())
            try rig.ask(wanting, "subscribe", item + more)
            try rig.upstream.confirm()
            try rig.ask(declining, "subscribe", item + more + ["snapshot": false])
            XCTAssertEqual(tables(rig).map(\.hasSnapshot), [true, false])
            let feed = try rig.upstream.confirm()
            rig.upstream.update(feed, "2")
            rig.upstream.update(feed, "4")
            rig.advance(by: .seconds(1))
            XCTAssertEqual(try rig.read(declining).gist, ["live", "2", "4"])
        }
    }

    func testAKnownStateIsSharedWhateverTheWishUntilANewSession() throws {
        for wantsSnapshot in [true, false] {
            let rig = try Rig()
            let (first, second) = (rig.connect(), rig.connect())
            try rig.ask(first, "subscribe", item + ["snapshot": .bool(!wantsSnapshot)])
            let shared = try rig.upstream.confirm()
            rig.upstream.update(shared, "1")
            let start = try rig.ask(second, "subscribe", item + ["snapshot": .bool(wantsSnapshot)]).gist
            XCTAssertEqual(start, wantsSnapshot ? ["ok", "live", "snapshot 1"] : ["ok", "live"])
            XCTAssertEqual(tables(rig).count, 1)

            rig.upstream.context.report(.lost(.reconnect), of: shared)
            try rig.upstream.confirm()
            rig.advance(by: .zero)
            XCTAssertEqual(tables(rig).map(\.hasSnapshot), [!wantsSnapshot, wantsSnapshot])
            rig.upstream.update(try rig.upstream.confirm(), "2")
            XCTAssertEqual(
                try rig.read(second).gist, ["stale", "gap reconnect null", "live", wantsSnapshot ? "snapshot 2" : "2"])
        }
    }

    func testUnderAVendorsLimitAnAppWithoutSnapshotStaysAndLosesNoUpdate() throws {
        let rig = try Rig()
        rig.upstream.feedLimit = 2
        let (wanting, declining) = (rig.connect(), rig.connect())
        try rig.ask(wanting, "subscribe", item)
        let shared = try rig.upstream.confirm()
        rig.upstream.update(shared, "1")
        try rig.ask(declining, "subscribe", item + ["snapshot": false])
        rig.upstream.context.report(.lost(.reconnect), of: shared)
        rig.upstream.update(try rig.upstream.confirm(), "2")
        XCTAssertEqual(try rig.read(declining).gist, ["stale", "gap reconnect null", "live", "snapshot 2"])
        XCTAssertEqual(tables(rig).count, 1)
    }

    func testANeighboursCappedItemFiltersNobodyElse() throws {
        let rig = try Rig()
        let (capped, early, late) = (rig.connect(), rig.connect(), rig.connect())
        let stream = item + ["mode": "DISTINCT"]
        try rig.ask(capped, "subscribe", ["items": ["a", "capped"], "fields": ["v"], "mode": "DISTINCT"])
        try rig.ask(early, "subscribe", stream + ["maxFrequency": "unfiltered"])
        rig.upstream.context.report(.granted(frequency: nil, filtered: true), of: try rig.upstream.confirm())
        try rig.ask(late, "subscribe", stream)
        XCTAssertEqual(tables(rig).map(\.items), [.list(["a", "capped"]), .list(["a"])])
        try rig.upstream.confirm()
        let lives = try [capped, early, late].map { try rig.read($0).last }
        XCTAssertEqual(lives.map { $0?["state"] }, ["live", "live", "live"])
        XCTAssertEqual(lives.map { $0?["filtered"] }, [true, nil, nil])
    }

    func testAnUpdateRightBehindAnotherFeedsConfirmationComesOnce() throws {
        let rig = try Rig()
        let (first, second) = (rig.connect(), rig.connect())
        try rig.ask(first, "subscribe", item)
        let shared = try rig.upstream.confirm()
        rig.upstream.update(shared, "1")
        try rig.ask(second, "subscribe", ["items": ["a", "b"], "fields": ["v"]])
        try rig.upstream.confirm()
        rig.upstream.update(shared, "2")
        XCTAssertEqual(try rig.read(second).gist, ["live", "snapshot 2"])
    }

    func testAHandOverMovesNoAppToAnOlderFeedOfItsItem() throws {
        let rig = try Rig()
        let (wanting, declining) = (rig.connect(), rig.connect())
        try rig.ask(wanting, "subscribe", item)
        let older = try rig.upstream.confirm()
        try rig.ask(declining, "subscribe", item + ["snapshot": false])
        let own = try rig.upstream.confirm()
        rig.upstream.update(older, "ahead")
        _ = try rig.read(declining)
        try rig.handOver()
        rig.upstream.context.update(own, item: 0, row: FieldRow(["ahead"]))
        XCTAssertEqual(try rig.read(declining).gist.last, "ahead")
    }
}
