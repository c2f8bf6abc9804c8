import Codecs
import CoreSupport
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport
@testable import Sharing

final class SharingTests: XCTestCase {
    private let server = FakeSupplier()

    func testOnlyWhatNoFeedCoversIsAskedOfTheServer() {
        Listener(["a", "b"], on: server.hub, fields: ["v", "w"])
        let narrow = Listener(["b", "c"], on: server.hub, fields: ["w"])
        server.advance()
        XCTAssertEqual(server.requests, [["a", "b"], ["c"]])
        server.update("b", "1", "2")
        XCTAssertEqual(narrow.heard, ["2"])
    }

    func testATableEndsWithItsLastDemandAndAStreamLingers() {
        let listeners = [Listener(["a"], on: server.hub), Listener(["b"], on: server.hub, mode: .raw)]
        server.advance()
        for listener in listeners { listener.demand.end() }
        server.advance(29)
        XCTAssertEqual(server.held.values.map(\.table?.mode), [.raw])
        server.advance(2)
        XCTAssertTrue(server.held.isEmpty && !server.hub.isInUse)
    }

    func testANewSessionGivesOneGapHoweverManyFeedsADemandHas() {
        Listener(["a"], on: server.hub)
        let listener = Listener(["a", "b"], on: server.hub)
        server.advance()
        server.startNewSession()
        server.advance()
        XCTAssertEqual([listener.heard, [listener.state.rawValue]], [["gap"], ["live"]])
    }

    func testAnObserverThatJoinsAGroupOnAnEventDoesNotGetItTwice() throws {
        Listener(["a"], on: server.hub, mode: .raw)
        server.advance()
        let item = CachedItem(
            cache: try XCTUnwrap(server.hub.directory.feeds.values.first?.caches.first), map: [0], rank: 0)
        var heard: [String] = []
        let joiner = ItemWatch(item) { _ in heard.append("single") }
        let group = ItemWatch(item) { _ in heard.append("group") }
        item.cache.add(group, asGroup: true)
        server.update("a", "1")
        joiner.detach()
        server.update("a", "2")
        XCTAssertEqual(heard, ["group", "single", "group"])
    }

    func testCachesOfEveryModeOutlastARestart() throws {
        for (name, mode) in [("m", SubscriptionMode.merge), ("d", .distinct), ("c", .command)] {
            Listener([name], on: server.hub, mode: mode, fields: ["key", "command", "v"])
            server.advance()
            for value in ["1", "2"] { server.update(name, "k" + value, "ADD", value) }
            server.report(.snapshotEnded(item: 0), about: name)
        }
        let next = FakeSupplier()
        var bytes: [UInt8] = []
        let writer = StateWriter { bytes += $0 }
        let json = Saving.bytes(of: server.hub.save(to: writer))
        writer.flush()
        let reader = StateReader(bytes)
        reader.rows.all = writer.rows.all
        try next.hub.restore(Saving.load(FeedHub.State.self, from: json), from: reader)
        let values = next.hub.directory.feeds.sortedValues.map {
            $0.caches[0].currentUpdates(last: nil).map { $0.row.text(2) }
        }
        XCTAssertEqual(values, [["2"], ["1", "2"], ["1", "2"]])
        XCTAssertEqual(next.environment.ledger.kept, server.environment.ledger.kept)
        XCTAssertEqual(next.requests, [])
    }
}
