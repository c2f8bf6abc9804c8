import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// MERGE feeds under a vendor's limit of four subscriptions.
final class PackingTests: XCTestCase {
    private let server = FakeSupplier()
    private let denied = ProxyError(.refused, "denied", upstream: ["code": -3], keyPath: ["items"])

    override func setUp() { server.feedLimit = 4 }
    override func tearDown() { XCTAssertLessThanOrEqual(server.mostHeld, 4) }

    private func listen(to names: [String], mode: SubscriptionMode = .merge) -> [Listener] {
        names.map { name in
            defer { server.advance(5) }
            return Listener([name], on: server.hub, mode: mode)
        }
    }

    private func names(_ range: ClosedRange<Int>) -> [String] { range.map { "i\($0)" } }
    private func notLive(_ listeners: [Listener]) -> [Int] { listeners.indices.filter { listeners[$0].state != .live } }

    /// One pack of six, and three streams in the other places.
    private func fillAllPlaces() -> [Listener] {
        let packed = listen(to: names(0...5))
        XCTAssertEqual(notLive(packed + listen(to: ["x", "y", "z"], mode: .distinct)), [])
        server.requests = []
        return packed
    }

    func testAChangeOverLosesAndRepeatsNothing() {
        let first = listen(to: names(0...2))[0]
        server.update("i0", "1")
        Listener(["i3"], on: server.hub)
        for value in 2...40 {
            server.advance(0.1)
            server.update("i0", String(value))
        }
        XCTAssertEqual(first.heard, (1...40).map(String.init))
        XCTAssertEqual(server.held.count, 2)
    }

    func testAFeedWhoseUpdatesTheServerBuffersStaysOnItsSubscription() {
        let wide = Listener(names(0...9), on: server.hub, frequency: .atMost(1), bufferSize: 10)
        Listener(["i0"], on: server.hub, frequency: .atMost(1), bufferSize: 10)
        server.advance()
        wide.demand.end()
        XCTAssertEqual(notLive(listen(to: names(10...19))), [])
        server.advance(60)
        XCTAssertEqual(server.requests.filter { $0.contains("i0") }, [names(0...9)])
    }

    func testAPackWithNoPlaceButItsOwnOutlastsARefusalOfEverything() {
        let packed = fillAllPlaces()
        for event in [FeedEvent.faulted(denied), .refusedForNow(denied), .refused(denied)] {
            server.refusal = { $0[0].hasPrefix("i") ? event : nil }
            server.startNewSession()
            server.advance(100)
            XCTAssertEqual(Set(packed.map(\.error)), ["denied"])
            server.refusal = { _ in nil }
            server.advance(31)
            XCTAssertEqual(notLive(packed), [])
        }
        XCTAssertLessThan(server.requests.count, 300)
    }

    func testOneExpiredItemDoesNotStrandItsPack() {
        let packed = fillAllPlaces()
        server.refusal = { [denied] in $0.contains("i3") ? .refused(denied) : nil }
        server.startNewSession()
        server.advance(10)
        XCTAssertEqual(notLive(packed), [3])
        XCTAssertTrue(packed[3].error.contains("denied"), packed[3].error)
        server.advance(900)
        XCTAssertEqual(packed.map(\.state), [.live, .live, .live, .failed, .live, .live])
        XCTAssertEqual(packed[0].heard, ["gap"])
    }

    func testAPackThatStaysRefusedFailsAfter15MinutesAndFreesItsPlace() {
        let packed = fillAllPlaces()
        server.refusal = { [denied] in $0[0].hasPrefix("i") ? .refused(denied) : nil }
        server.startNewSession()
        server.advance(890)
        XCTAssertEqual(Set(packed.map(\.state)), [.stale])
        XCTAssertEqual(notLive(listen(to: ["early"])), [0])
        server.advance(10)
        XCTAssertEqual(Set(packed.map(\.state)), [.failed])
        XCTAssertEqual(notLive(listen(to: ["late"])), [])
    }

    func testFeedsThatWerePackedFindRoomWithANewUpstreamInAnyOrder() {
        let streams = listen(to: ["x", "y"], mode: .distinct)
        let packed = listen(to: names(0...5))
        let last = listen(to: ["z"], mode: .distinct)
        server.startNewSession()
        server.advance()
        server.replaceUpstream()
        server.advance(30)
        XCTAssertEqual(notLive(streams + packed + last), [])
    }

    func testPackingResumesAfterAMomentInWhichEverythingWasRefused() {
        var listeners = listen(to: names(0...11))
        server.refusal = { [denied] _ in .refused(denied) }
        _ = listen(to: ["unlucky"])
        server.advance(30)
        server.refusal = { _ in nil }
        listeners += listen(to: names(12...29))
        XCTAssertEqual(notLive(listeners), [])
    }
}
