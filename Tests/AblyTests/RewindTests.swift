import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

final class RewindTests: XCTestCase {
    private func rewinding(_ rewind: Rewind, asks parameter: String) throws -> Rig {
        let rig = try Rig.connected()
        rig.subscribe(rewind: rewind)
        XCTAssertEqual(rig.takeFrames(), [["action": 10, "channel": "room", "params": ["rewind": JSON(parameter)]]])
        rig.attached(serial: "s0", .hasBacklog)
        return rig
    }

    private func answerPing(_ rig: Rig) {
        rig.receive(.heartbeat, ["id": rig.takeFrames().first { $0["action"] == 0 }?["id"] ?? .null])
    }

    func testTheCountEndsTheRewoundMessagesAndTheyAreNotLive() throws {
        let rig = try rewinding(.count(2), asks: "2")
        rig.deliver(-2, -1, 1)
        rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 1)
        XCTAssertEqual(rig.takeFeed(), ["live", "1", "-2-11 true"])
        _ = rig.takeFrames()
        rig.reconnect(as: "c2")
        XCTAssertEqual(rig.takeFrames(), [["action": 10, "channel": "room", "channelSerial": "s1"]])
        XCTAssertTrue(rig.requests.isEmpty)
    }

    func testAPingEndsAnAgeAndASendWaitsForThat() throws {
        let rig = try rewinding(.age(.milliseconds(1500)), asks: "2s")
        rig.send("mine")
        rig.deliver(-1900, -2, -1)
        XCTAssertEqual([rig.takeFeed().isEmpty, rig.context.sent.count == 1], [true, true])
        answerPing(rig)
        XCTAssertEqual(rig.takeActions(), [15])
        rig.upstream.fetchBacklog(of: FeedID(1), .age(.milliseconds(1500)), ticket: 1)
        rig.upstream.fetchBacklog(of: FeedID(1), .age(.seconds(60)), ticket: 2)
        rig.answer(error: 40160)
        XCTAssertEqual(rig.takeFeed(), ["live", "-2-1 true", "-1900-2-1 false"])
    }

    func testACutWhileRewindingStartsOver() throws {
        let rig = try rewinding(.count(2), asks: "2")
        rig.deliver(-2)
        _ = rig.takeFrames()
        rig.reconnect(as: "c1")
        XCTAssertEqual(rig.takeFrames(), [["action": 10, "channel": "room", "params": ["rewind": "2"]]])
        rig.attached(serial: "s0", .hasBacklog)
        rig.deliver(-2, -1)
        rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 1)
        XCTAssertEqual(rig.takeFeed(), ["live", "-2-1 true"])
    }

    func testARepeatedAttachWithoutBacklogDoesNotMeanAnEmptyChannel() throws {
        let repeats: [(Rig) -> Void] = [
            { $0.subscribe(rewind: .count(2)) },
            {
                $0.presence("get", nil)
                $0.subscribe(rewind: .count(2))
            },
        ]
        for start in repeats {
            for interrupt in [{ (rig: Rig) in rig.reconnect(as: "c1") }, { $0.advance(26) }] {
                let rig = try Rig.connected()
                start(rig)
                interrupt(rig)
                rig.attached(serial: "s0")
                rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 1)
                rig.answer(history: [-1, -2])
                XCTAssertEqual(rig.takeFeed().suffix(2), ["live", "-2-1 true"])
            }
        }
    }

    func testTheFirstAttachOnANewConnectionShowsThatTheChannelIsEmpty() throws {
        let rig = try Rig.connected()
        rig.subscribe(rewind: .count(2))
        rig.reconnect(as: "c2")
        rig.attached(serial: "s0")
        rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 1)
        XCTAssertEqual(rig.takeFeed(), ["live", " true"])
    }

    func testRewoundMessagesThatAreDroppedOrNeverComeAreSoughtInHistory() throws {
        for isDropped in [true, false] {
            let rig = try rewinding(.count(2), asks: "2")
            if isDropped {
                rig.deliver(-2)
                rig.attached(serial: "s0", [], ["error": ["code": 80020]])
            }
            rig.advance(2)
            rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 1)
            rig.answer(history: [-1, -2])
            XCTAssertEqual(rig.takeFeed(), ["live", "-2-1 true"])
        }
    }

    func testAFeedThatTakesOverARewindingAttachmentGetsNoOldMessages() throws {
        let rig = try Rig.connected()
        rig.subscribe(rewind: .count(1))
        rig.upstream.unsubscribe(FeedID(1))
        rig.subscribe(feed: 2)
        rig.attached(serial: "s0", .hasBacklog)
        rig.deliver(-1, 1)
        XCTAssertEqual(rig.takeFeed(), ["released", "live", "1"])
    }

    func testASuspectedGapIsFilledFromTheLastRewoundMessage() throws {
        let rig = try rewinding(.count(1), asks: "1")
        rig.deliver(-1)
        rig.reconnect(as: "c2")
        rig.attached(serial: "s2")
        rig.answer(history: [2, 1, -1, -2])
        XCTAssertEqual(rig.takeFeed(), ["live", "stale", "live", "1", "2"])
    }
}
