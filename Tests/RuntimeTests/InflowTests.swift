import UpstreamAPI
import XCTest

@testable import Runtime

final class InflowTests: XCTestCase {
    /// Spends at least a millisecond on each piece.
    private final class WideFanOut: LinkListener {
        var appsAwaitingOutput = 0
        var pieces = 0
        var backlogTimes: [Instant] = []

        func link(_ link: LinkID, reported event: LinkEvent) {}
        func link(_ link: LinkID, isBehindSince arrival: Instant) { backlogTimes.append(arrival) }

        func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
            let end = EventLoop.preciseNow + .milliseconds(1)
            while EventLoop.preciseNow < end {}
            pieces += 1
        }
    }

    private func piecesInOneTurn(apps: Int) throws -> Int {
        let (links, listener) = (try Links(loop: try EventLoop()), WideFanOut())
        (links.listener, listener.appsAwaitingOutput) = (listener, apps)
        let inflow = Inflow(LinkID(1), cutMark: nil, links: links)
        for _ in 0..<20 { Array("event".utf8).withUnsafeBufferPointer { inflow.received($0, as: .text) } }
        return listener.pieces
    }

    func testATurnTakesMoreEventsTheMoreAppsItMustWriteTo() throws {
        XCTAssertLessThanOrEqual(try piecesInOneTurn(apps: 1), 5)
        XCTAssertEqual(try piecesInOneTurn(apps: 10_000_000), 20)
    }

    func testWhatWaitsForALaterTurnKeepsTheTimeWhenItWasRead() throws {
        let (loop, listener) = (try EventLoop(), WideFanOut())
        let links = try Links(loop: loop)
        links.listener = listener
        let (inflow, readAt) = (Inflow(LinkID(1), cutMark: nil, links: links), loop.now)
        for _ in 0..<20 { Array("event".utf8).withUnsafeBufferPointer { inflow.received($0, as: .text) } }
        while inflow.isBehind { try loop.runTurn(mayWait: false) }
        XCTAssertEqual(Set(listener.backlogTimes), [readAt])
    }
}
