import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Ably

final class RestartTests: XCTestCase {
    private func successor(of old: Rig) throws -> Rig {
        let new = try Rig()
        new.context.now = old.context.now
        try new.upstream.takeOver(old.upstream.handOver())
        new.upstream.connect()
        return new
    }

    func testANewProcessRecoversTheConnection() throws {
        let old = try Rig.attached()
        old.presence("enter", "bot")
        old.acknowledge(0)
        old.deliver(1)
        old.advance(1)
        let open = [
            old.send("written"), old.send("waiting"), old.perform("ping"), old.perform("history", ["channel": "a"]),
        ]
        let new = try successor(of: old)
        XCTAssertEqual(open.map(old.outcome), ["outcome_unknown", "not_connected", "not_connected", "not_connected"])
        XCTAssertFalse(old.takeActions().contains(7))
        assertContains(new.url, "recover=secret-of-c1")
        new.accept("c1")
        new.attached(serial: "s1", .resumed)
        new.deliver(1, 2)
        new.advance(1)
        XCTAssertEqual(new.takeFeed(), ["live", "2"])
        XCTAssertEqual(new.takeFrames().map { $0["msgSerial"] ?? $0["channelSerial"] }, ["s1", 1, 2])
        new.cut()
        assertContains(new.url, "resume=")
    }

    func testAFailedRecoveryIsAGapWithReasonRestart() throws {
        let old = try Rig.attached()
        old.deliver(1)
        let new = try successor(of: old)
        new.refuse(40101)
        XCTAssertFalse(new.url.contains("recover"))
        new.accept("c2")
        new.attached(serial: "s5")
        new.answer(history: [])
        XCTAssertEqual(new.takeFeed(), ["live", "gap restart"])
    }

    func testAppsHearThatTheirMembersDidNotOutlastARestartWithOtherSettings() throws {
        let (old, new) = (try Rig.attached(), try Rig(["address": "https://other.test"]))
        old.presence("enter", "bot")
        old.acknowledge(0)
        try new.upstream.takeOverHoldings(old.upstream.handOver())
        guard case .clientEvent(ClientID(1), "membership", let members)? = new.context.events.last else {
            return XCTFail("the app was not told")
        }
        XCTAssertEqual([members["member"], members["state"]], ["bot", "failed"])
    }

    func testThePauseAfterRefusedLoginsOutlastsARestart() throws {
        let (old, new) = (try Rig(["key": .null], command: true), try Rig(["key": .null], command: true))
        old.upstream.connect()
        for attempt in 1...3 {
            old.commandPrints(["token": "t\(attempt)"])
            old.refuse(40101)
            if attempt < 3 { old.advance(until: .connecting) }
        }
        new.context.now = old.context.now
        try new.upstream.takeOver(old.upstream.handOver())
        new.upstream.connect()
        new.advance(899)
        XCTAssertEqual(new.commands.count, 0)
        new.advance(1)
        XCTAssertEqual(new.commands.count, 1)
    }

    func testStateThatCannotBeUsedIsRefused() throws {
        let saved = try Rig.attached().upstream.handOver()
        XCTAssertThrowsError(try Rig().upstream.takeOver(Array(saved.dropLast())))
        XCTAssertThrowsError(try Rig(["address": "https://other.test"]).upstream.takeOver(saved))
    }

    func testTheConnectionOfACrashedProcessIsClosedFirst() throws {
        let notes = try Rig.connected().context.events.compactMap {
            if case .crashNote(let note) = $0 { note } else { nil }
        }
        let rig = try Rig()
        rig.upstream.endAbandonedSession(note: try XCTUnwrap(notes.last), hasSameSettings: true)
        rig.upstream.connect()
        assertContains(rig.url, "recover=secret-of-c1")
        rig.accept("c1")
        XCTAssertEqual(rig.takeActions(), [7])
        rig.receive(.closed)
        XCTAssertFalse(rig.url.contains("recover"))
        rig.accept("c2")
        XCTAssertEqual(rig.states, [.connecting, .connected])
    }

    func testAReloadReconnectsOnlyIfItMust() throws {
        let rig = try Rig.attached()
        let same: JSONObject = ["key": .string(Rig.key), "address": "https://ably.test"]
        XCTAssertTrue(rig.upstream.reconfigure(try Rig.settings(same + ["realtimeRequestTimeout": 3])))
        XCTAssertEqual(rig.takeActions(), [])
        XCTAssertTrue(
            rig.upstream.reconfigure(try Rig.settings(same + ["channels": ["*": ["params": ["delta": "vcdiff"]]]])))
        XCTAssertEqual(rig.takeActions(), [10])
        XCTAssertTrue(rig.upstream.reconfigure(try Rig.settings(same + ["clientId": "other"])))
        XCTAssertEqual(rig.takeActions(), [7])
        assertContains(rig.url, "clientId=other&key=")
        rig.accept("c2")
        XCTAssertEqual(rig.takeFrames().map { $0["channelSerial"] }, ["s0"])
        XCTAssertFalse(
            rig.upstream.reconfigure(try Rig.settings(["key": "otherapp.key:secret", "address": "https://ably.test"])))
    }

    /// Whatever happens in whatever order, nothing traps, and each operation gets exactly one reply.
    func testRandomEvents() throws {
        let odd: [JSON] = [.null, JSON(Int.max), JSON(Int.min), 0, 1, -1, "", "a:b", [], [[:]], ["code": 40142]]
        for seed in 1...150 as ClosedRange<UInt64> {
            var random = SeededRandom(seed: seed)
            let rig = try Rig.connected(seed.isMultiple(of: 2) ? [:] : ["address": "http://ably.test"])
            var (operations, isSubscribed) = ([OperationID](), false)
            for step in 1...120 {
                let pick = { odd[Int(random.next() % UInt64(odd.count))] }
                switch random.next() % 14 {
                case 0: operations.append(rig.send("x", ["timeout": 3]))
                case 1: operations.append(rig.presence(["enter", "leave", "get"][step % 3], "bot", client: step % 2))
                case 2:
                    operations.append(
                        rig.perform(step % 2 == 0 ? "ping" : "history", step % 2 == 0 ? [:] : ["channel": "a"]))
                case 3:
                    if isSubscribed { rig.upstream.unsubscribe(FeedID(1)) } else { rig.subscribe() }
                    isSubscribed.toggle()
                case 4: rig.advance(Double(random.next() % 40))
                case 5: rig.cut()
                case 6:
                    rig.accept(
                        "c\(step % 2)",
                        ["maxInboundRate": pick(), "connectionStateTtl": pick(), "maxIdleInterval": pick()])
                case 7: rig.attached(serial: "s", Frame.Flags(rawValue: step % 8))
                case 8: step % 4 == 0 ? rig.upstream.disconnect() : rig.upstream.connect()
                case 9: rig.upstream.clientLeft(ClientID(step % 2))
                case 10:
                    guard let link = rig.requests.last?.link else { break }
                    rig.upstream.link(link, reported: .opened(HTTPResponseHead(status: 200)))
                    rig.upstream.link(link, receivedText: step % 2 == 0 ? #"{"token":"t"}"# : "[\(rig.item(step))]")
                    rig.upstream.link(link, reported: .ended(closeCode: nil))
                default:
                    let item: JSON = [
                        "id": pick(), "timestamp": pick(), "data": pick(), "action": pick(), "clientId": pick(),
                    ]
                    let frame: JSON = [
                        "action": JSON(random.next() % 18), "channel": "room", "msgSerial": pick(), "count": pick(),
                        "error": pick(), "res": pick(), "channelSerial": pick(), "messages": [item], "presence": [item],
                    ]
                    rig.receive(text: frame.text)
                }
            }
            if seed.isMultiple(of: 3) {
                _ = rig.upstream.handOver()
            } else {
                rig.upstream.disconnect()
                rig.advance(2)
                XCTAssertEqual([rig.state == .closed, rig.upstream.deadline == nil], [true, true], "seed \(seed)")
            }
            XCTAssertEqual(operations.map { rig.replies(to: $0).count }, operations.map { _ in 1 }, "seed \(seed)")
        }
    }
}
