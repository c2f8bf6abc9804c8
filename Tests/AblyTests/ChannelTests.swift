import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

final class ChannelTests: XCTestCase {
    func testAFeedIsReleasedOnlyOnceTheServerHasLetGo() throws {
        let rig = try Rig.attached()
        rig.upstream.unsubscribe(FeedID(1))
        XCTAssertEqual([rig.takeActions() == [12], rig.takeFeed().isEmpty], [true, true])
        rig.receive(.detached, ["channel": "room"])
        XCTAssertEqual(rig.takeFeed(), ["released"])
        XCTAssertEqual(rig.upstream.statusDetails["channels"], 0)
        rig.attached(serial: "s9")
        XCTAssertEqual(rig.takeActions(), [12])
    }

    func testAFramesTimestampIsInheritedAsAWholeNumber() throws {
        let rig = try Rig.attached()
        let time: JSONObject = ["channel": "room", "timestamp": .number("1000.0")]
        rig.receive(.message, time + ["channelSerial": "s1", "messages": [["id": "m", "data": "1"]]])
        rig.receive(
            .presence, time + ["presence": [["action": 2, "clientId": "c", "connectionId": "x", "id": "x:1:0"]]])
        let written = rig.context.take(\.feedOutput).compactMap { output -> String? in
            switch output {
            case .event(_, .message(let message)): message.body.object["timestamp"]?.text
            case .event(_, .presence(let change)): change.body["timestamp"]?.text
            default: nil
            }
        }
        XCTAssertEqual(written, ["1000", "1000"])
    }

    func testSubscribingWhileDetachingWaitsAndStartsFromNow() throws {
        let rig = try Rig.attached()
        rig.upstream.unsubscribe(FeedID(1))
        rig.subscribe(feed: 2)
        rig.deliver(1)
        XCTAssertEqual(rig.takeActions(), [12])
        rig.receive(.detached, ["channel": "room"])
        XCTAssertEqual(rig.takeFrames(), [["action": 10, "channel": "room"]])
        rig.attached(serial: "s1")
        XCTAssertEqual(rig.takeFeed(), ["released", "live"])
    }

    func testAnUnansweredAttachIsRetriedAndARefusedOneIsNot() throws {
        let rig = try Rig.connected()
        rig.subscribe()
        rig.advance(21)
        XCTAssertEqual(rig.takeActions(), [10])
        rig.advance(4)
        XCTAssertEqual(rig.takeActions(), [10])
        rig.refuse(40160, ["channel": "room"])
        rig.advance(600)
        XCTAssertEqual(rig.takeFeed(), ["delayed 90007", "refused 40160"])
        XCTAssertEqual([rig.takeActions().isEmpty, rig.state == .connected], [true, true])
    }

    func testAnAttachmentThatMayNotSubscribeIsRefused() throws {
        let rig = try Rig.connected(["channels": ["ro*": ["modes": ["PUBLISH"], "params": ["delta": "vcdiff"]]]])
        rig.subscribe()
        XCTAssertEqual(
            rig.takeFrames(), [["action": 10, "channel": "room", "params": ["delta": "vcdiff"], "flags": 131072]])
        rig.attached(serial: "s0", .publish)
        XCTAssertEqual([rig.takeFeed() == ["refused 40160"], rig.takeActions() == [12]], [true, true])
    }

    func testAResumeLosesAndRepeatsNothingEvenIfCutDuringTheReplay() throws {
        let rig = try Rig.attached()
        rig.deliver(1)
        for _ in 1...2 {
            rig.reconnect(as: "c1")
            XCTAssertEqual(rig.takeFrames(), [["action": 10, "channel": "room", "channelSerial": "s1"]])
            rig.attached(serial: "s3", [.resumed, .hasBacklog])
        }
        rig.deliver(1, 2, 3)
        XCTAssertEqual(rig.takeFeed(), ["1", "stale", "live", "stale", "live", "2", "3"])
        XCTAssertTrue(rig.requests.isEmpty)
    }

    private func afterLostContinuity() throws -> Rig {
        let rig = try Rig.attached()
        rig.deliver(1)
        rig.reconnect(as: "c2")
        rig.attached(serial: "s4")
        rig.deliver(5)
        XCTAssertEqual(rig.takeFeed(), ["1", "stale"])
        return rig
    }

    func testASuspectedGapIsFilledInOrderBeforeLiveMessages() throws {
        let rig = try afterLostContinuity()
        assertContains(rig.answer(history: [4, 3], next: "./messages?page=2").url, "fromSerial=s4")
        XCTAssertEqual(rig.answer(history: [2, 1, 0]).url, "https://ably.test/channels/room/messages?page=2")
        XCTAssertEqual(rig.takeFeed(), ["live", "2", "3", "4", "5"])
    }

    func testAMessageThatSortsBeforeTheLastDeliveredOneIsCounted() throws {
        let rig = try Rig.attached()
        rig.deliver(2)
        rig.reconnect(as: "c2")
        rig.attached(serial: "s3")
        rig.answer(history: [3, 2, 1, 0])
        XCTAssertEqual(rig.takeFeed(), ["2", "stale", "live", "gap reconnect 1", "3"])
    }

    func testHistoryProvesNothingWhereMessagesCanBeEdited() throws {
        let rig = try afterLostContinuity()
        rig.answer(.array([4, 3, 2, 1].map { .object((rig.item($0).object ?? [:]) + ["serial": "e\($0)"]) }))
        XCTAssertEqual(rig.takeFeed(), ["live", "gap reconnect", "2", "3", "4", "5"])
    }

    func testWhatHistoryCannotProveIsAGap() throws {
        let expired = try afterLostContinuity()
        expired.answer(history: [4, 3])
        XCTAssertEqual(expired.takeFeed(), ["live", "gap reconnect", "3", "4", "5"])

        let forbidden = try afterLostContinuity()
        forbidden.answer(error: 40160)
        XCTAssertEqual(forbidden.takeFeed(), ["live", "gap reconnect", "5"])

        let silent = try afterLostContinuity()
        silent.advance(60)
        XCTAssertEqual(silent.takeFeed(), ["live", "gap reconnect", "5"])
    }

    func testWithoutTheAttachPointDuplicatesAreDroppedByID() throws {
        let rig = try afterLostContinuity()
        rig.answer(error: 90008, status: 400)
        XCTAssertFalse(rig.answer(history: [6, 5, 4, 3, 2, 1]).url.contains("fromSerial"))
        rig.deliver(6)
        XCTAssertEqual(rig.takeFeed(), ["live", "2", "3", "4", "5", "6"])
    }

    func testASecondSuspectedGapDuringAFillKeepsItsPlace() throws {
        let rig = try afterLostContinuity()
        rig.reconnect(as: "c3")
        rig.attached(serial: "s6")
        rig.deliver(7)
        rig.answer(history: [4, 3, 2, 1])
        rig.answer(history: [6, 5])
        XCTAssertEqual(rig.takeFeed(), ["live", "2", "3", "4", "5", "stale", "live", "6", "7"])
    }

    func testLiveMessagesAreNotHeldWithoutBound() throws {
        let rig = try afterLostContinuity()
        rig.receive(.message, ["channel": "room", "messages": .array((6...10_010).map(rig.item))])
        let events = rig.takeFeed()
        XCTAssertEqual([events.prefix(3) == ["live", "gap reconnect", "5"], events.count == 10_008], [true, true])
    }

    func testAFeedWithNoMessageYetGetsNothingFromBeforeItBegan() throws {
        let rig = try Rig.attached()
        rig.reconnect(as: "c2")
        rig.attached(serial: "s3")
        assertContains(rig.answer(history: [1]).url, "fromSerial=s0&limit=1")
        rig.answer(history: [3, 2, 1, 0])
        XCTAssertEqual(rig.takeFeed(), ["stale", "live", "2", "3"])
    }

    func testDropsBetweenDeliveredMessagesAreCountedOnceAndTheBusiestChannelIsNamed() throws {
        let rig = try Rig.attached()
        rig.subscribe("quiet", feed: 2)
        rig.attached(serial: "q", channel: "quiet")
        rig.deliver(1, channel: "quiet")
        rig.deliver(1, 3)
        _ = rig.takeFeed()
        for expected in [["stale", "live", "gap upstream 1", "4"], ["stale", "live"]] {
            rig.attached(serial: "s4", [], ["error": ["code": 80020, "message": "dropped"]])
            rig.answer(history: [4, 3, 2, 1])
            XCTAssertEqual(rig.takeFeed(), expected)
        }
        let busiest = rig.upstream.statusDetails["rateLimited"]?["busiestChannels"]?.array
        XCTAssertEqual(busiest?.map { $0["channel"] }, ["room", "quiet"])
    }

    func testAFrameThatCannotBeReadIsASuspectedGap() throws {
        let rig = try Rig.attached()
        rig.deliver(1)
        rig.receive(text: "{\"action\":15,")
        rig.answer(history: [2, 1])
        XCTAssertEqual(rig.takeFeed(), ["1", "stale", "live", "2"])
        rig.cut(LinkFailure(.tooLarge, "too large"))
        rig.accept()
        XCTAssertEqual(rig.takeFrames(), [["action": 10, "channel": "room"]])
    }

    func testBacklogsByCountAndAge() throws {
        let rig = try Rig.attached()
        rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 1)
        assertContains(rig.answer(history: [-1, -2], next: "?more").url, "fromSerial=s0&limit=2")
        rig.upstream.fetchBacklog(of: FeedID(1), .age(.seconds(1)), ticket: 2)
        rig.answer(history: [-1, -1001], next: "?more")
        rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 3)
        rig.answer(error: 40160)
        XCTAssertEqual(rig.takeFeed(), ["-2-1 true", "-1 true", " false"])
        rig.deliver(1)
        rig.upstream.fetchBacklog(of: FeedID(1), .count(2), ticket: 4)
        rig.answer(history: [3, 2], next: "?more")
        rig.answer(history: [1, -1])
        XCTAssertEqual(rig.takeFeed(), ["1", "-11 true"])
    }

    func testHistoryGoesAtTheReadersPaceAndOnlyToTheServer() throws {
        let rig = try Rig.connected()
        let history = rig.perform("history", ["channel": "[?delta=vcdiff]a/b", "limit": 3])
        rig.context.clientsWithoutRoom = [ClientID(1)]
        rig.answer(history: [5, 4], next: "https://elsewhere.test/steal?page=2")
        XCTAssertEqual(rig.requests.count, 1)
        rig.context.clientsWithoutRoom = []
        rig.upstream.clientCaughtUp(ClientID(1))
        XCTAssertEqual(
            rig.answer(history: [3, 2], next: "?page=3").url, "https://ably.test/channels/a%2Fb/messages?page=2")
        let parts = rig.context.events.compactMap {
            if case .part(_, let part) = $0 { part["data"]?["data"] } else { nil }
        }
        XCTAssertEqual(parts, ["5", "4", "3"])
        XCTAssertEqual(rig.replies(to: history).map(\.members), [["count": 3]])
        let links = #"<./messages?a=1>; rel="first", <./messages?b=1,2>; rel="next""#
        XCTAssertEqual(HistoryPager.nextQuery(in: [links]), "b=1,2")
    }

    func testQualifiersDoNotDodgeAccessPatterns() throws {
        XCTAssertEqual(try ChannelName("[?rewind=1]orders").accessNames, .these(["orders"]))
        XCTAssertEqual(try ChannelName("[filter=YQ==]orders").accessNames, .these(["orders"]))
        XCTAssertEqual(try ChannelName("[meta?rewind=1]log").accessNames, .these(["[meta]log"]))
        XCTAssertEqual(try ChannelName("[novel]orders").accessNames, .unbounded)
        for name in ["", ":a", "[a", "[?a]", "[?a][?b]c", "a\r\nb"] {
            XCTAssertThrowsError(try ChannelName(name), name)
        }
    }
}
