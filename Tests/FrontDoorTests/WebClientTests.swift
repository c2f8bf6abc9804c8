import CoreSupport
import Delivery
import FrontDoor
import ProxyCore
import ProxyProtocol
import Sessions
import TestSupport
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// The daemon with an open door and one scripted server, on a clock that the test moves.
private final class DoorRig: FakeMachine, Platform {
    static let client = ClientID(1)

    var token = "secret"
    var isUnreachable = false
    private(set) var written: [UInt8] = []
    private(set) var daemon: Daemon!

    init(_ path: String, query: [(String, String)] = [], hasToken: Bool = true, room: Int = .max) throws {
        super.init()
        self.room = room
        daemon = Daemon(settings: try reloadSettings(), platform: self, ownUser: 1)
        daemon.start()
        var request = WebRequest(method: "GET", path: path)
        request.query = query
        request.headers = [
            ("Host", "localhost"), ("Upgrade", "websocket"), ("Connection", "upgrade"), ("Sec-WebSocket-Version", "13"),
            ("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ=="), (hasToken ? "Authorization" : "X", "Bearer secret"),
        ].map(HTTPHeader.init)
        if case .takeOver(let begin) = daemon.answer(request) { begin(Self.client) }
        advance(by: .zero)
    }

    func advance(by duration: Duration) {
        let end = now + duration
        while let deadline = daemon.endTurn(), deadline <= end { now = max(now, deadline) }
        now = end
    }

    func take() -> [UInt8] { exchange(&written, with: []) }
    func takeText() -> String { String(decoding: take(), as: UTF8.self) }
    func send(_ bytes: [UInt8]) { daemon.client(Self.client, sent: bytes.span) }

    override func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        let bytes = pieces.flatMap { UnsafeBufferPointer(start: $0.start, count: $0.count) }.prefix(room)
        written += bytes
        room -= bytes.count
        return bytes.count
    }

    override func hasVanished(_ client: ClientID) -> Bool { isUnreachable }

    func reloadSettings() throws(ProxyError) -> ProxySettings {
        try ProxySettings([
            "http": ["listen": ":1"], "tokens": ["t": ["token": .string(token)]],
            "servers": ["s": ["protocol": "scripted", "allow": [["token": "t", "grant": "subscribe"]]]],
        ])
    }

    func keepCrashNotes(_ notes: [UInt8]) {}
}

final class WebClientTests: XCTestCase {
    func testTheHandshakeIsThatOfTheRFC() throws {
        XCTAssertTrue(try DoorRig("/v1/socket").takeText().contains("Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"))
    }

    func testAQuietConnectionGetsAHeartbeatWithinAProxysMinute() throws {
        let socket = try DoorRig("/v1/socket")
        let events = try DoorRig("/v1/events", query: [("server", "s"), ("channel", "c")])
        for _ in 0..<5 {
            for (rig, beat) in [(socket, [0x89, 0]), (events, Array("3\r\n:\n\n\r\n".utf8))] {
                _ = rig.take()
                rig.advance(by: .seconds(50))
                XCTAssertEqual(Array(rig.take().suffix(beat.count)), beat)
            }
        }
    }

    func testAClientThatDoesNotReadStaysAndOneThatHasVanishedGoes() throws {
        let rig = try DoorRig("/v1/socket")
        rig.room = 0
        rig.advance(by: .seconds(3600))
        XCTAssertEqual(rig.closed, [])
        rig.isUnreachable = true
        rig.advance(by: .seconds(25))
        XCTAssertEqual(rig.closed, [DoorRig.client])
        XCTAssertEqual(rig.daemon.heldResources, [:])
    }

    func testTheEndOfAResponseWaitsForAReaderThatHasPaused() throws {
        let rig = try DoorRig("/v1/events", query: [("server", "absent")], room: 10)
        rig.advance(by: .seconds(3600))
        XCTAssertEqual(rig.closed, [])
        rig.room = .max
        rig.daemon.clientBecameWritable(DoorRig.client)
        let text = rig.takeText()
        XCTAssertTrue(text.hasPrefix("HTTP/1.1 404") && text.hasSuffix("}}\n"), text)
        XCTAssertEqual(rig.closed, [DoorRig.client])
    }

    func testAClientThatIsBehindStillHearsThatItsTokenIsRevoked() throws {
        let rig = try DoorRig("/v1/socket", room: 10)
        let ping = Array(#"{"op":"ping"}"#.utf8)
        rig.send([0x81, 0x80 | UInt8(ping.count), 0, 0, 0, 0] + ping)
        rig.advance(by: .zero)
        rig.token = "another"
        try rig.daemon.reload()
        rig.room = .max
        rig.daemon.clientBecameWritable(DoorRig.client)
        let written = rig.take()
        XCTAssertTrue(String(decoding: written, as: UTF8.self).contains(#""code":"unauthorized""#))
        XCTAssertEqual(written.suffix(4), [0x88, 2, 0x03, 0xF0])
    }

    func testAHelloHasTenSecondsAndACloseTwo() throws {
        let rig = try DoorRig("/v1/socket", hasToken: false)
        _ = rig.take()
        rig.advance(by: .seconds(9.9))
        rig.send([0x89, 0x80, 0, 0, 0, 0])
        XCTAssertEqual(rig.take(), [0x8A, 0])
        rig.advance(by: .seconds(0.1))
        XCTAssertEqual(rig.take().suffix(4), [0x88, 2, 0x03, 0xF0])
        XCTAssertEqual(rig.closed, [])
        rig.advance(by: .seconds(2))
        XCTAssertEqual(rig.closed, [DoorRig.client])
        XCTAssertEqual(rig.daemon.heldResources, [:])
    }

    /// However the socket cuts the writes, a pong never lands inside a frame, and each reply comes once.
    func testFramesStayWholeWhenTheSocketTakesLittleAtATime() throws {
        for seed in 1...20 as ClosedRange<UInt64> {
            var random = SeededRandom(seed: seed)
            let rig = try DoorRig("/v1/socket")
            _ = rig.take()
            for number in 0..<100 {
                let request = Array(#"{"id":\#(number),"op":"ping"}"#.utf8)
                let frames = [0x81, 0x80 | UInt8(request.count), 0, 0, 0, 0] + request + [0x89, 0x80, 0, 0, 0, 0]
                let cut = Int.random(in: 1..<frames.count, using: &random)
                for part in [frames[..<cut], frames[cut...]] {
                    rig.room = number == 99 ? .max : Int.random(in: 0..<20, using: &random)
                    rig.daemon.clientBecameWritable(DoorRig.client)
                    rig.send(Array(part))
                    rig.advance(by: .zero)
                }
            }
            var (rest, text, pongs) = (rig.take()[...], "", 0)
            while let kind = rest.popFirst(), var size = rest.popFirst().map(Int.init) {
                if size == 126 { size = Int(rest.removeFirst()) << 8 | Int(rest.removeFirst()) }
                XCTAssertTrue(kind == 0x81 || kind == 0x8A, "seed \(seed)")
                if kind == 0x81 { text += String(decoding: rest.prefix(size), as: UTF8.self) } else { pongs += 1 }
                rest = rest.dropFirst(size)
            }
            XCTAssertEqual(text, (0..<100).map { #"{"id":\#($0),"ok":true}\#n"# }.joined(), "seed \(seed)")
            XCTAssertEqual(pongs, 100)
        }
    }
}
