import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import DataBridges

final class RequestQueueTests: XCTestCase {
    private let large = JSON(String(repeating: "x", count: 990_000))

    func testAppsTakeTurnsAndNoSecondHoldsMoreThanTheRate() throws {
        let rig = try Rig.connected()
        for number in 0..<40 { rig.ask("send", ["channel": "news", "data": "a\(number)"]) }
        for number in 0..<2 { rig.ask("send", ["channel": "news", "data": "b\(number)"], client: 2) }
        try rig.accept(.connect)
        var (order, times) = ([String](), [0])
        for tick in 0..<500 {
            for message in rig.heard() {
                order.append(message.text)
                times.append(tick)
            }
            rig.pass(0.01)
        }
        XCTAssertEqual(order, ["a0", "b0", "a1", "b1"] + (2..<40).map { "a\($0)" })
        XCTAssert(zip(times, times.dropFirst(10)).allSatisfy { $1 - $0 > 100 })
    }

    func testJoinsUseUpTheAllowance() throws {
        let rig = try Rig.connected()
        for number in 1...20 { rig.subscribe("c\(number)", feed: number) }
        for join in rig.heard() { rig.settle(join) }
        rig.ask("send", ["channel": "c1"])
        rig.pass(1)
        XCTAssertEqual(rig.heard(), [])
        rig.pass(0.1)
        try rig.hear(.publish)
    }

    func testOnlyAQueuedSendOutlivesItsSessionAndNoneItsTimeout() throws {
        let rig = try Rig.connected()
        let plain = rig.ask("send", ["channel": "news", "data": "plain"])
        let brief = rig.ask("send", ["channel": "news", "data": "brief", "queue": true, "timeout": "500ms"])
        let patient = rig.ask("send", ["channel": "news", "data": "patient", "queue": true])
        try rig.hear(.connect)
        rig.reconnect()
        try rig.accept(.connect)
        XCTAssertEqual(try rig.hear(.publish).text, "patient")
        XCTAssertEqual([plain, brief].map { rig.error(of: $0)?.code }, [.notConnected, .timeout])
        XCTAssertEqual(rig.reply(to: patient)?.members, ["acknowledged": false])
    }

    func testSizeIsCheckedAgainstTheSessionThatWouldCarryIt() throws {
        let rig = try Rig()
        let large = rig.ask(
            "send", ["channel": "news", "data": JSON(String(repeating: "x", count: 600)), "queue": true])
        rig.upstream.connect()
        rig.openSocket(handshake: #"0{"maxPayload":500}"#)
        rig.say(Message(kind: .system, subject: "connection:success", payload: [65]))
        rig.pass(1)
        rig.context.sent.removeFirst(rig.context.sent.count - 2)  // The handshake and the first probe.
        try rig.accept(.connect)
        XCTAssertEqual(rig.error(of: large)?.code, .tooLarge)
        XCTAssertEqual(
            rig.error(of: rig.ask("send", ["channel": "news", "name": JSON(String(repeating: "x", count: 600))]))?.code,
            .tooLarge)
        XCTAssertEqual(rig.heard(), [])
    }

    func testChannelsThatNobodyListensToAreBounded() throws {
        let rig = try Rig.connected(["maxSendRate": 1_000_000])
        for number in 0..<MembershipTable.mostUnlistened { rig.ask("send", ["channel": "c\(number)"]) }
        XCTAssertEqual(rig.error(of: rig.ask("send", ["channel": "more"]))?.code, .limit)
        rig.settle(rig.heard()[0])
        try rig.hear(.publish)
        rig.ask("send", ["channel": "more"])
        XCTAssertEqual(rig.heard().map(\.fence), ["c0", "more"])
    }

    func testTheBytesOfWaitingCallsAreBounded() throws {
        let rig = try Rig.connected()
        let call: JSONObject = ["target": "math", "function": "f", "data": large]
        for _ in 0..<16 { XCTAssertNil(rig.reply(to: rig.ask("call", call))) }
        XCTAssertEqual(rig.error(of: rig.ask("call", call))?.code, .limit)
        try rig.accept(.rpcConnect)
        XCTAssertNil(rig.reply(to: rig.ask("call", call)))
    }

    func testRepliesGiveTheirBytesBack() throws {
        let rig = try Rig.connected()
        rig.ask("register", ["function": "f"])
        for _ in 0..<20 {
            let reply = rig.ask("respond", ["call": rig.callFunction("f"), "data": large])
            rig.pass(1)
            XCTAssertEqual(rig.reply(to: reply)?.members, ["acknowledged": false])
        }
        rig.upstream.clientLeft(ClientID(1))
        XCTAssertEqual(rig.held, [:])
    }

    func testACallHoldsNothingHoweverItEnds() throws {
        let endings: [String: (Rig) throws -> Void] = [
            "timeout": { $0.pass(31) },
            "cut": { $0.cut() },
            "disconnect": { $0.upstream.disconnect() },
            "hand-over": { _ = $0.upstream.handOver() },
            "app leaves": { $0.upstream.clientLeft(ClientID(1)) },
        ]
        for (name, end) in endings {
            for isWritten in [false, true] {
                let rig = try Rig.connected()
                let call = rig.ask("call", ["target": "math", "function": "f", "data": "x"])
                if isWritten { try rig.accept(.rpcConnect) }
                XCTAssertNotEqual(rig.held, [:])
                try end(rig)
                XCTAssertEqual(try XCTUnwrap(rig.error(of: call)).code == .outcomeUnknown, isWritten, name)
                XCTAssertEqual(rig.held, [:], name)
            }
        }
    }

    func testACallToARefusedServerHoldsNothing() throws {
        let rig = try Rig.connected()
        let call = rig.ask("call", ["target": "math", "function": "f", "data": "x"])
        rig.settle(try rig.hear(.rpcConnect), "access_denied")
        XCTAssertEqual(rig.error(of: call)?.code, .refused)
        XCTAssertEqual(rig.held, [:])
    }
}
