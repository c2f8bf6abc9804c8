import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// Requests for one item in two modes.
final class RivalryTests: XCTestCase {
    private let wrongMode = FeedEvent.refused(ProxyError(.refused, "not in that mode"))

    private func item(_ mode: JSON) -> JSONObject { ["items": ["a"], "fields": ["v"], "mode": mode] }
    private func modes(in rig: Rig) -> [SubscriptionMode?] { rig.upstream.feeds.sortedValues.map(\.table?.mode) }

    private func refuseNewest(in rig: Rig) throws {
        let feed = try XCTUnwrap(rig.upstream.feeds.keys.max())
        rig.upstream.context.report(wrongMode, of: feed)
        rig.upstream.unsubscribe(feed)
        rig.advance(by: .zero)
    }

    func testARequestThatTheServerHasNotConfirmedHoldsNoMode() throws {
        let rig = try Rig()
        let (wrong, right) = (rig.connect(), rig.connect())
        try rig.ask(wrong, "subscribe", item("MERGE"))
        XCTAssertEqual(try rig.ask(right, "subscribe", item("DISTINCT")).gist, ["ok"])
        XCTAssertEqual(modes(in: rig), [.merge])
        try refuseNewest(in: rig)
        try rig.upstream.confirm()
        XCTAssertEqual(try rig.read(wrong).gist + rig.read(right).gist, ["refused", "live"])
    }

    func testTheFirstThatIsConfirmedHoldsTheMode() throws {
        let rig = try Rig()
        let (first, second) = (rig.connect(), rig.connect())
        try rig.ask(first, "subscribe", item("MERGE"))
        try rig.ask(second, "subscribe", item("DISTINCT"))
        try rig.upstream.confirm()
        XCTAssertEqual(try rig.read(first).gist + rig.read(second).gist, ["live", "bad_request"])
        XCTAssertEqual(modes(in: rig), [.merge])
    }

    func testALingeringStreamGivesWayOnlyToARequestThatIsAccepted() throws {
        let rig = try Rig()
        let (reader, other) = (rig.connect(), rig.connect())
        try rig.ask(reader, "subscribe", item("DISTINCT"))
        let stream = try rig.upstream.confirm()
        rig.upstream.context.report(.snapshotEnded(item: 0), of: stream)
        let cursor = try XCTUnwrap(try rig.read(reader).first?["cursor"])
        rig.daemon.clientHungUp(reader)
        rig.upstream.update(stream, "missed")
        try rig.ask(other, "get", item("MERGE"))
        try refuseNewest(in: rig)
        XCTAssertEqual(try rig.read(other).gist, ["refused"])
        let back = rig.connect()
        XCTAssertEqual(
            try rig.ask(back, "subscribe", item("DISTINCT") + ["since": cursor]).gist, ["ok", "live", "missed"])
        rig.daemon.clientHungUp(back)

        try rig.ask(other, "subscribe", item("MERGE"))
        let silent = try rig.upstream.confirm()
        XCTAssertEqual(try rig.read(other).gist, [])
        XCTAssertEqual(modes(in: rig), [.merge])
        let anew = try rig.upstream.confirm()
        XCTAssertNotEqual(anew, silent)
        rig.upstream.update(anew, "1")
        XCTAssertEqual(try rig.read(other).gist, ["live", "snapshot 1"])
    }
}
