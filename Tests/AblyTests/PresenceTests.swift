import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

final class PresenceTests: XCTestCase {
    private func member(_ action: Int, _ name: String, _ id: String, of connection: String = "x", time: Int = 1) -> JSON
    {
        [
            "action": JSON(action), "clientId": JSON(name), "connectionId": JSON(connection), "id": JSON(id),
            "timestamp": JSON(time),
        ]
    }

    /// Lets the pacer work, and acknowledges what it wrote.
    private func accepted(_ rig: Rig) -> [String] {
        rig.advance(1)
        return rig.takeFrames().compactMap { frame in
            guard let item = frame["presence"]?.array?.first else { return frame["action"] == 12 ? "detach" : nil }
            rig.acknowledge(frame["msgSerial"]?.int ?? -1)
            return ["action", "clientId", "data", "id"].compactMap { item[$0].map { $0.string ?? $0.text } }.joined(
                separator: " ")
        }
    }

    func testOnlyNewerEventsCount() throws {
        let rig = try Rig.attached()
        let events = [
            member(2, "a", "x:9:0"), member(3, "a", "x:8:5"), member(4, "a", "x:10:0"),
            member(2, "a", "y:1:0", of: "y"),
            member(3, "a", "made-up", time: 0), member(3, "a", "made-up", time: 1), member(3, "nobody", "x:1:0"),
        ]
        rig.receive(.presence, ["channel": "room", "presence": .array(events)])
        XCTAssertEqual(rig.takeFeed(), ["enter a", "update a", "enter a", "leave a"])
    }

    func testASyncMixedWithLiveEvents() throws {
        let rig = try Rig.attached()
        rig.receive(
            .presence, ["channel": "room", "presence": [member(2, "gone", "x:0:0"), member(2, "kept", "x:1:0")]])
        rig.receive(.sync, ["channel": "room", "channelSerial": "1:more", "presence": [member(1, "kept", "x:1:0")]])
        let get = rig.presence("get", nil)
        rig.receive(.presence, ["channel": "room", "presence": [member(3, "brief", "x:5:0")]])
        XCTAssertEqual(rig.outcome(get), "open")
        rig.receive(
            .sync,
            [
                "channel": "room", "channelSerial": "1:",
                "presence": [member(1, "brief", "x:4:0"), member(1, "new", "x:6:0")],
            ])
        XCTAssertEqual(rig.takeFeed(), ["enter gone", "enter kept", "present new", "leave gone"])
        XCTAssertEqual(rig.replies(to: get).first?.members["members"]?.array?.map { $0["member"] }, ["kept", "new"])
        rig.reconnect(as: "c1")
        XCTAssertNil(rig.takeFrames().first?["channelSerial"]?.string?.firstIndex(of: ":"))
        rig.attached(serial: "s0", .resumed)
        XCTAssertEqual(rig.takeFeed(), ["stale", "live", "leave kept", "leave new"])
    }

    func testAMemberStaysUntilItsLastAppGoesAndThenTheChannelDoes() throws {
        let rig = try Rig.connected()
        let enter = rig.presence("enter", "bot")
        rig.presence("enter", "bot", client: 2)
        XCTAssertEqual([rig.takeActions() == [10], rig.upstream.feedLimit == 199], [true, true])
        rig.attached(serial: "s0")
        XCTAssertEqual(accepted(rig), ["2 bot", "2 bot"])
        let outcomes = [
            enter, rig.presence("leave", "bot", client: 3), rig.presence("leave", "bot"), rig.presence("leave", "who"),
        ]
        XCTAssertEqual(outcomes.map(rig.outcome), ["ok", "forbidden", "ok", "ok"])
        XCTAssertEqual(accepted(rig), [])
        rig.upstream.clientLeft(ClientID(2))
        XCTAssertEqual(accepted(rig) + accepted(rig), ["3 bot", "detach"])
    }

    func testMembersAreEnteredAgainWithTheirLastData() throws {
        let rig = try Rig.attached()
        rig.presence("enter", "bot", data: "old")
        rig.presence("update", "bot", data: "new")
        _ = accepted(rig)
        rig.receive(.presence, ["channel": "room", "presence": [member(4, "bot", "c1:1:0", of: "c1")]])
        rig.attached(serial: "s1", .resumed)
        XCTAssertEqual(accepted(rig), [])
        for (connection, expected) in [("c1", "2 bot new c1:1:0"), ("c2", "2 bot new")] {
            rig.reconnect(as: connection)
            XCTAssertEqual(accepted(rig), [])
            rig.attached(serial: "s1", [.resumed, .hasPresence])
            XCTAssertEqual(accepted(rig), [expected])
        }
    }

    func testAnAppsFurtherGetsWaitUntilItHasRoom() throws {
        let rig = try Rig.connected()
        let gets = [1, 1, 1, 2, 2].map { rig.presence("get", nil, client: $0) }
        rig.context.clientsWithoutRoom = [ClientID(1)]
        rig.attached(serial: "s0")
        XCTAssertEqual(gets.map { rig.replies(to: $0).count }, [1, 0, 0, 1, 1])
        rig.context.clientsWithoutRoom = []
        rig.upstream.clientCaughtUp(ClientID(1))
        XCTAssertEqual(gets.map(rig.outcome), Array(repeating: "ok", count: 5))
    }

    func testARefusedMemberIsForgotten() throws {
        let rig = try Rig.attached()
        let enter = rig.presence("enter", "bot")
        rig.refuse(91003, status: 400, by: .nack, ["msgSerial": 0, "count": 1])
        rig.reconnect(as: "c2")
        _ = rig.takeFrames()
        rig.attached(serial: "s0", .resumed)
        XCTAssertEqual([rig.outcome(enter)] + accepted(rig), ["refused"])
    }

    private func hurried(_ action: String, data: JSON = .null, in rig: Rig) -> OperationID {
        rig.perform(
            "presence", ["channel": "room", "action": JSON(action), "member": "bot", "data": data, "timeout": 1])
    }

    func testAnEnterCountsAlthoughALaterOneTimedOutFirst() throws {
        let rig = try Rig.connected()
        let enters = [rig.presence("enter", "bot"), hurried("enter", in: rig)]
        rig.advance(2)
        rig.attached(serial: "s0")
        XCTAssertEqual(accepted(rig) + accepted(rig), ["2 bot"])
        XCTAssertEqual(enters.map(rig.outcome), ["ok", "timeout"])
        XCTAssertEqual(rig.upstream.heldResources["presence members"], 1)
    }

    func testAMemberGoesAlthoughItsLeaveTimedOut() throws {
        let rig = try Rig.connected()
        rig.subscribe()
        rig.presence("enter", "bot")
        let leave = hurried("leave", in: rig)
        rig.advance(2)
        rig.attached(serial: "s0")
        XCTAssertEqual([rig.outcome(leave)] + accepted(rig), ["timeout", "2 bot", "3 bot"])
    }

    func testAMemberGoesAlthoughItsLeaveGotNoAnswer() throws {
        let rig = try Rig.attached()
        rig.presence("enter", "bot")
        _ = accepted(rig)
        let leave = hurried("leave", in: rig)
        _ = rig.takeFrames()
        rig.advance(1)
        XCTAssertEqual([rig.outcome(leave)] + accepted(rig), ["outcome_unknown", "3 bot"])
    }

    func testALeaveIsNotRepeatedOnAChannelThatHasFailed() throws {
        let rig = try Rig.attached()
        rig.presence("enter", "bot")
        _ = accepted(rig)
        _ = hurried("leave", in: rig)
        rig.refuse(40160, ["channel": "room"])
        rig.advance(2)
        XCTAssertEqual(rig.held, [:])
    }

    func testAMemberGoesAlthoughItsAppLeftBeforeItWasEntered() throws {
        let rig = try Rig.connected()
        rig.subscribe()
        rig.presence("enter", "bot", client: 2)
        _ = hurried("update", in: rig)
        rig.upstream.clientLeft(ClientID(2))
        rig.advance(2)
        rig.attached(serial: "s0")
        XCTAssertEqual(accepted(rig), ["2 bot", "3 bot"])
    }

    func testAMemberGivenUpDuringAnOutageGoesOnceTheConnectionIsResumed() throws {
        for leavesWhileSuspended in [false, true] {
            let rig = try Rig.connected()
            rig.presence("enter", "bot")
            rig.attached(serial: "s0")
            _ = accepted(rig)
            rig.cut()
            if !leavesWhileSuspended { rig.upstream.clientLeft(ClientID(1)) }
            rig.advance(until: .suspended)
            if leavesWhileSuspended { rig.presence("leave", "bot") }
            rig.advance(until: .connecting)
            rig.accept("c1")
            rig.attached(serial: "s0")
            XCTAssertEqual(accepted(rig) + accepted(rig), ["3 bot", "detach"])
        }
    }

    func testAMemberGoesAlthoughItsEnterIsSentAgainAfterItsLeaveHasFailed() throws {
        let rig = try Rig.attached()
        rig.presence("enter", "bot")
        rig.advance(1)
        rig.reconnect(as: "c1")
        let leave = rig.presence("leave", "bot")
        rig.advance(11)
        XCTAssertEqual(rig.outcome(leave), "not_connected")
        _ = rig.takeFrames()
        rig.reconnect(as: "c1")
        rig.attached(serial: "s0", .resumed)
        XCTAssertEqual(accepted(rig), ["2 bot", "3 bot"])
    }

    func testAMemberWhoseEnterARestartInterruptedGoesAfterIt() throws {
        let (old, new) = (try Rig.connected(), try Rig())
        let enter = old.presence("enter", "bot")
        old.attached(serial: "s0")
        new.context.now = old.context.now
        try new.upstream.takeOver(old.upstream.handOver())
        new.upstream.connect()
        new.accept("c1")
        new.attached(serial: "s0")
        XCTAssertEqual(
            [old.outcome(enter)] + accepted(new) + accepted(new), ["outcome_unknown", "2 bot", "3 bot", "detach"])
    }

    func testADetachingChannelDoesNotTakeBackAPlaceThatAFeedHasNow() throws {
        let rig = try Rig.connected(["maxChannels": 1])
        rig.presence("enter", "bot")
        rig.attached(serial: "s0")
        rig.upstream.clientLeft(ClientID(1))
        XCTAssertEqual(accepted(rig) + accepted(rig), ["2 bot", "3 bot", "detach"])
        rig.subscribe("other")
        let enter = rig.presence("enter", "bot", client: 2)
        rig.receive(.detached, ["channel": "room"])
        XCTAssertEqual([enter, rig.presence("enter", "bot", client: 3)].map(rig.outcome), ["limit", "limit"])
    }

    func testAChannelThatWaitsForAPlaceHoldsItsOldOneUntilItHasDetached() throws {
        let rig = try Rig.attached(["maxChannels": 1])
        rig.upstream.unsubscribe(FeedID(1))
        rig.perform("presence", ["channel": "other", "action": "get"])
        rig.presence("get", nil)
        XCTAssertEqual(rig.takeActions(), [12])
        rig.receive(.detached, ["channel": "room"])
        XCTAssertEqual(rig.takeFrames().map { $0["channel"] }, ["other"])
    }

    func testAMemberWhoseUpdateGotNoAnswerIsEnteredAgainUnderANewID() throws {
        let rig = try Rig.attached()
        rig.presence("enter", "bot", data: "old")
        XCTAssertEqual(accepted(rig), ["2 bot old"])
        let update = hurried("update", data: "new", in: rig)
        rig.advance(2)
        rig.receive(.presence, ["channel": "room", "presence": [member(4, "bot", "c1:1:0", of: "c1")]])
        _ = accepted(rig)
        rig.attached(serial: "s1")
        XCTAssertEqual([rig.outcome(update)] + accepted(rig), ["outcome_unknown", "2 bot old"])
    }

    func testAnEnterFailsIfItsChannelFailedBeforeTheAcknowledgement() throws {
        let rig = try Rig.attached()
        let enter = rig.presence("enter", "bot")
        rig.refuse(40160, ["channel": "room"])
        rig.acknowledge(0)
        XCTAssertEqual(rig.outcome(enter), "refused")
    }

    func testAMemberThatNoAppWantsIsRemovedAfterASync() throws {
        let rig = try Rig.attached()
        rig.receive(.sync, ["channel": "room", "presence": [member(1, "ghost", "c1:0:0", of: "c1")]])
        XCTAssertEqual(accepted(rig), ["3 ghost"])
    }

    func testAnIdentifiedConnectionSpeaksAsItself() throws {
        let rig = try Rig.attached()
        XCTAssertEqual(rig.outcome(rig.presence("enter", nil)), "bad_request")
        rig.accept("c1", ["clientId": "me"])
        rig.presence("enter", nil)
        XCTAssertEqual(accepted(rig), ["2"])
    }

    func testRequestsFailWithTheirChannel() throws {
        let rig = try Rig.connected()
        let refused = [rig.presence("enter", "bot"), rig.presence("get", nil)]
        rig.refuse(40160, ["channel": "room"])
        let unanswered = [rig.presence("enter", "bot"), rig.presence("get", nil)]
        rig.advance(10)
        XCTAssertEqual(
            (refused + unanswered).map(rig.outcome), ["refused", "refused", "not_connected", "not_connected"])
        rig.receive(.detached, ["channel": "room"])
        XCTAssertEqual(rig.upstream.statusDetails["channels"], 0)
    }
}
