import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

final class RetryTests: XCTestCase {
    private let server = FakeSupplier()
    private let denied = FeedEvent.refused(ProxyError(.refused, "denied", upstream: ["code": -3], keyPath: ["items"]))

    private func refuse(_ items: Set<String>) {
        server.refusal = { [denied] in items.isDisjoint(with: $0) ? nil : denied }
    }

    func testUnderALimitNobodyWaitsLongForAnotherAppsItem() {
        server.feedLimit = 6
        let greedy = Listener(["a", "b", "c", "d"], on: server.hub)
        let modest = (1...6).map { _ in Listener(["b"], on: server.hub) }
        server.advance()
        refuse(["a", "b", "c", "d"])
        server.startNewSession()
        server.advance(2)
        refuse(["a", "d"])
        server.advance(30)
        XCTAssertEqual(Set(modest.map(\.state)), [.live])
        XCTAssertEqual(greedy.error, #"denied; the item "a" is refused"#)
    }

    func testAQuotaThatEndsDuringTheSearchIsBlamedOnNoItem() {
        for refusals in 1...4 {
            server.requests = []
            server.refusal = { [server, denied] _ in server.requests.count <= refusals ? denied : nil }
            let listener = Listener(["a", "b", "c", "d"].map { "\($0)\(refusals)" }, on: server.hub)
            server.advance()
            XCTAssertEqual(listener.error, "denied")
        }
    }

    func testASearchHoldsOneSubscriptionAtATime() {
        refuse(["h"])
        let listener = Listener("abcdefgh".map(String.init), on: server.hub)
        server.advance()
        XCTAssertEqual(listener.error, #"denied; the item "h" is refused"#)
        XCTAssertEqual(server.mostHeld, 1)
    }

    func testAnOutageDoesNotCountTowardThe15Minutes() {
        let listener = Listener(["a"], on: server.hub)
        server.advance()
        refuse(["a"])
        server.startNewSession()
        server.advance(5)
        server.isAway = true
        server.advance(1000)
        server.isAway = false
        server.startNewSession()
        server.advance(890)
        XCTAssertEqual(listener.state, .stale)
        server.advance(20)
        XCTAssertEqual(listener.state, .failed)
    }
}
