import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import DataBridges

final class CallTests: XCTestCase {
    private func startCall(_ rig: Rig) throws -> (operation: OperationID, sid: String?) {
        let operation = rig.ask("call", ["target": "math", "function": "add", "timeout": 5])
        try rig.accept(.rpcConnect)
        return (operation, try rig.hear(.rpcCall).sid)
    }

    func testPartsDoNotExtendTheTimeoutWhichIsReportedUpstream() throws {
        let rig = try Rig.connected()
        let call = try startCall(rig)
        rig.pass(4)
        rig.say(Message(kind: .rpcReply, sid: call.sid, payload: [49]))
        XCTAssertEqual(rig.context.events.last, .part(call.operation, members: ["data": "1"]))
        rig.pass(1)
        XCTAssertEqual(try rig.hear(.rpcTimeout), Message(kind: .rpcTimeout, subject: call.sid))
        rig.say(Message(kind: .rpcReply, sid: call.sid, isLast: true))
        XCTAssertEqual(rig.error(of: call.operation)?.vendorCode, "RESPONSE_TIMEOUT")
    }

    func testErrorsKeepTheirSourceAndCode() throws {
        let cases: [(tag: String, payload: String, upstream: JSONObject)] = [
            (
                "exp", #"{"c":"Div0","m":"no"}"#,
                ["source": "DBRPCCALLEE_RPC_CALL", "code": "ERR_Div0", "message": "no"]
            ),
            ("EXP", "not JSON", ["source": "DBRPCCALLEE_RPC_CALL", "code": "ERR_UNKNOWN", "message": "not JSON"]),
            ("cle_nr_10865", "", ["source": "DBNET_RPC_CALL", "code": "ERR_CLE_NR_10865", "message": ""]),
        ]
        for (tag, payload, upstream) in cases {
            let rig = try Rig.connected()
            let call = try startCall(rig)
            rig.say(Message(kind: .rpcReply, rsub: tag, sid: call.sid, payload: Array(payload.utf8), isLast: true))
            XCTAssertEqual(rig.error(of: call.operation)?.upstream, upstream)
        }
    }

    func testACallThatIsCutOffFailsAtOnceAndOnlyItsServerIsRejoined() throws {
        let rig = try Rig.connected()
        let call = try startCall(rig)
        rig.cut()
        XCTAssertEqual(rig.error(of: call.operation)?.code, .outcomeUnknown)
        rig.pass(1)
        rig.openSession("session2")
        try rig.accept(.rpcConnect)
        rig.pass(100)
        XCTAssertEqual(rig.heard(), [])
    }

    func testPartsForAnAppThatDoesNotReadAreBounded() throws {
        let rig = try Rig.connected()
        let call = try startCall(rig)
        rig.context.clientsWithoutRoom = [ClientID(1)]
        let part = Message(kind: .rpcReply, sid: call.sid, payload: [UInt8](repeating: 65, count: Calls.mostUnread / 2))
        rig.say(part)
        XCTAssertNil(rig.reply(to: call.operation))
        rig.say(part)
        XCTAssertEqual(rig.error(of: call.operation)?.code, .limit)
    }

    func testACallerThatLeavesAbandonsItsCalls() throws {
        let rig = try Rig.connected()
        let call = try startCall(rig)
        let unsent = rig.ask("call", ["target": "math", "function": "add"])
        rig.upstream.clientLeft(ClientID(1))
        rig.pass(1)
        try rig.hear(.rpcTimeout)
        XCTAssertEqual([call.operation, unsent].map { rig.error(of: $0)?.code }, [.outcomeUnknown, .notConnected])
    }

    func testAFunctionAndItsCallsHaveOneOwner() throws {
        let rig = try Rig.connected()
        XCTAssertEqual(rig.reply(to: rig.ask("register", ["function": "f"]))?.members, ["sessionId": "session1"])
        XCTAssertEqual(rig.error(of: rig.ask("register", ["function": "f"], client: 2))?.code, .refused)
        XCTAssertEqual(rig.error(of: rig.ask("unregister", ["function": "f"], client: 2))?.code, .forbidden)
        XCTAssertEqual(rig.error(of: rig.ask("register", ["function": "cf.response.tracker"]))?.code, .badRequest)
        let call = rig.callFunction("f")
        XCTAssert(rig.upstream.owns(rig.context.operation("respond", ["call": call])))
        XCTAssertEqual(rig.error(of: rig.ask("respond", ["call": call], client: 2))?.code, .forbidden)
        rig.ask("unregister", ["function": "f"])
        XCTAssertNil(rig.error(of: rig.ask("respond", ["call": call])))
        XCTAssertEqual(rig.error(of: rig.ask("respond", ["call": call]))?.vendorCode, "RESPONSE_OBJECT_CLOSED")
    }

    func testADeadOwnersExceptionFollowsItsParts() throws {
        let rig = try Rig.connected()
        rig.ask("register", ["function": "f"])
        let call = rig.callFunction("f")
        for _ in 0..<3 { rig.ask("respond", ["call": call, "more": true]) }
        rig.upstream.clientLeft(ClientID(1))
        rig.pass(1)
        XCTAssertEqual(rig.heard().map(\.rsub), [nil, nil, nil, "EXP"])
        _ = rig.callFunction("f", replyID: "r2")
        XCTAssert(try rig.hear(.functionReply).text.contains("UNKNOWN_FUNCTION"))
    }

    func testNoReplyCrossesIntoTheNextSession() throws {
        let rig = try Rig.connected()
        rig.ask("register", ["function": "f"])
        let call = rig.callFunction("f")
        rig.ask("respond", ["call": call, "more": true])
        let waiting = rig.ask("respond", ["call": call, "more": true])
        try rig.hear(.functionReply)
        rig.reconnect()
        XCTAssertEqual(
            [waiting, rig.ask("respond", ["call": call])].map { rig.error(of: $0)?.code },
            [.notConnected, .notConnected])
        XCTAssertEqual(rig.heard(), [])
        XCTAssertEqual(rig.clientEvents("property").map { $0["value"] }, [nil, "session2"])
    }

    func testAnOwnerThatDoesNotReadGetsNoMoreCalls() throws {
        let rig = try Rig.connected()
        rig.ask("register", ["function": "f"])
        rig.context.clientsWithoutRoom = [ClientID(1)]
        XCTAssertEqual(rig.callFunction("f"), .null)
        XCTAssert(try rig.hear(.functionReply).text.contains("CALLEE_BUSY"))
    }
}
