import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import DataBridges

final class SocketIOTests: XCTestCase {
    private let start = Instant(microseconds: 0)
    private let handshake = #"0{"pingInterval":6000,"pingTimeout":10000,"maxPayload":500}"#
    private var socket = SocketIO(revision: .four, maxEventSize: 100)

    private func at(_ seconds: Int) -> Instant { start + .seconds(seconds) }

    @discardableResult private func text(_ text: String, at seconds: Int = 0) -> SocketIO.Action? {
        let bytes = Array(text.utf8)
        return socket.received(bytes.span, as: .text, now: at(seconds))
    }

    private func binary(_ bytes: [UInt8]) -> SocketIO.Action? { socket.received(bytes.span, as: .binary, now: start) }

    func testRevision4AnswersPingsAndMissesThem() {
        XCTAssertEqual(text(handshake), .send("40"))
        XCTAssertEqual(socket.maxPayload, 500)
        XCTAssertEqual(text("2probe", at: 6), .send("3probe"))
        XCTAssertNil(socket.wake(now: at(21)))
        XCTAssertEqual(socket.wake(now: at(22)), .end(.silent))
    }

    func testRevision3PingsAndMissesPongs() {
        socket = SocketIO(revision: .three, maxEventSize: 100)
        XCTAssertEqual(text(handshake), .send("2"))
        text("3", at: 1)
        text("6", at: 5)
        XCTAssertEqual(socket.deadline, at(7))
        XCTAssertEqual(socket.wake(now: at(7)), .send("2"))
        XCTAssertNil(socket.wake(now: at(16)))
        XCTAssertEqual(socket.wake(now: at(17)), .end(.silent))
    }

    func testArgumentsAreReadLeniently() {
        var expected = Message(kind: .publish, subject: "e", sid: "12", time: 5)
        XCTAssertEqual(text(#"427["db",16,"e","",12,null,"",null,null,null,"5"]"#), .deliver(Arrival(expected)))
        XCTAssertNil(text(#"452-["db",16,"e",null,"12",{"_placeholder":true,"num":1},null,null,null,null,5]"#))
        XCTAssertNil(binary([1]))
        expected.payload = [2]
        XCTAssertEqual(binary([2]), .deliver(Arrival(expected)))
    }

    func testWhatIsNotOursIsSkippedWithItsAttachments() {
        for packet in ["", "9", "4", #"42["other",16]"#, #"42["db",777]"#, #"42/admin,["db",16]"#, "41/admin,"] {
            XCTAssertNil(text(packet), packet)
        }
        XCTAssertNil(text(#"451-["other",{"_placeholder":true,"num":0}]"#))
        XCTAssertNil(binary([1]))
        XCTAssertNil(binary([1]))
        XCTAssertEqual(text("42[nonsense"), .unreadable)
    }

    func testEndings() {
        XCTAssertEqual(text("1"), .end(.closed))
        XCTAssertEqual(text("41"), .end(.dismissed))
        XCTAssertEqual(text(#"44{"message":"no"}"#), .end(.refused("no")))
        XCTAssertEqual(text(#"44"no""#), .end(.refused("no")))
        for packet in ["0[]", "4599999999999999999999-[]", "4517-[]", "45-[]", "451[]"] {
            guard case .end(.violation) = text(packet) else { return XCTFail(packet) }
        }
        text("452-[]")
        XCTAssertNil(binary([UInt8](repeating: 0, count: 60)))
        XCTAssertEqual(binary([UInt8](repeating: 0, count: 60)), .end(.violation("an event is too large")))
    }

    func testNoMixOfOddArgumentsTrapsOrLeavesARequestUnanswered() throws {
        var random = SeededRandom(seed: 6)
        let values = [
            "null", "true", "\"\"", "\"1\"", "2", "3", "\"success\"", "\"rttping\"", "\"rttpong\"", "\"EXP\"", "\"f\"",
            "1e999",
            "-9223372036854775808", "9223372036854775807", "\"#####\"", "[]", #"{"_placeholder":true,"num":-1}"#,
        ]
        for _ in 0..<30 {
            let rig = try Rig.connected()
            rig.subscribe("prs:room")
            let requests = [
                rig.ask("register", ["function": "f"]), rig.ask("call", ["target": "math", "function": "f"]),
                rig.ask("ping"),
                rig.ask("send", ["channel": "news"]), rig.ask("presence", ["channel": "prs:room"]),
            ]
            for _ in 0..<150 {
                let kind = [0, 11, 12, 13, 16, 17, 18, 44, 48, 50, 53, 56].randomElement(using: &random) ?? 0
                let arguments = (0..<Int.random(in: 0...16, using: &random)).compactMap { _ in
                    values.randomElement(using: &random)
                }
                rig.text("42[" + (["\"db\"", String(kind)] + arguments).joined(separator: ",") + "]")
                rig.pass(0.1)
            }
            rig.upstream.disconnect()
            for request in requests { XCTAssertNotNil(rig.reply(to: request)) }
        }
    }
}
