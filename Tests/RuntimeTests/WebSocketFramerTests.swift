import XCTest

@testable import Runtime

final class WebSocketFramerTests: XCTestCase {
    private func frame(_ first: UInt8, _ text: String) -> [UInt8] {
        let count = text.utf8.count
        let length: [UInt8] = count < 126 ? [UInt8(count)] : [126, UInt8(count >> 8), UInt8(count & 255)]
        return [first] + length + text.utf8
    }

    private func decode(_ bytes: [UInt8], inPiecesOf size: Int = .max, limit: Int = 1 << 20) throws -> [String] {
        let framer = WebSocketFramer(maxMessageSize: limit)
        var seen: [String] = []
        for start in stride(from: 0, to: bytes.count, by: size) {
            try bytes[start...].prefix(size).withUnsafeBytes { piece in
                try framer.decode(piece) { opcode, payload in
                    seen.append("\(opcode) \(String(decoding: payload, as: UTF8.self))")
                    return opcode != .close
                }
            }
        }
        return seen
    }

    func testMessagesAreWholeHoweverTheBytesAreCut() throws {
        let long = String(repeating: "x", count: 9000)
        let frames = [
            frame(0x81, "one"), frame(0x82, ""), frame(0x01, "t"), frame(0x89, "hey"), frame(0x00, ""), frame(0x89, ""),
            frame(0x00, "w"), frame(0x80, "o"), frame(0x81, long), frame(0x02, ""), frame(0x80, ""),
        ]
        for size in [1, 2, 3, 5, 7, 4095, 4096, 4097, .max] {
            XCTAssertEqual(
                try decode(frames.flatMap { $0 }, inPiecesOf: size),
                ["text one", "binary ", "ping hey", "ping ", "text two", "text " + long, "binary "])
        }
    }

    func testNothingIsDeliveredAfterTheOwnerStops() throws {
        XCTAssertEqual(try decode(frame(0x88, "") + frame(0x81, "late")), ["close "])
    }

    func testViolationsAreRefused() {
        let streams: [[UInt8]] = [
            frame(0x80, "a"), frame(0x01, "a") + frame(0x81, "b"), frame(0xC1, "a"), frame(0x83, "a"), frame(0x09, "a"),
            [0x81, 0x81, 0, 0, 0, 0, 0x61], [0x81, 127, 0x80, 0, 0, 0, 0, 0, 0, 0],
        ]
        for bytes in streams { XCTAssertThrowsError(try decode(bytes), "\(bytes)") }
    }

    func testTheLimitCountsAllFragmentsAndNeedsNoMoreThanTheStartOfAFrame() throws {
        XCTAssertEqual(try decode(frame(0x01, "ab") + frame(0x80, "cd"), limit: 4), ["text abcd"])
        let huge: [UInt8] = [0x81, 127, 0x7F, 255, 255, 255, 255, 255, 255, 255, 0]
        for bytes in [frame(0x81, "abcde"), frame(0x01, "ab") + frame(0x80, "cde"), huge] {
            XCTAssertThrowsError(try decode(bytes, limit: 4)) {
                XCTAssertEqual($0 as? WebSocketFramer.Failure, .tooLarge)
            }
        }
    }

    func testOutgoingFramesAreMasked() {
        let framer = WebSocketFramer(maxMessageSize: 0)
        framer.encode(.text, Array("hello".utf8))
        let bytes = framer.output
        XCTAssertEqual(bytes[..<2], [0x81, 0x85])
        XCTAssertEqual(bytes[6...].enumerated().map { $1 ^ bytes[2 + $0 % 4] }, Array("hello".utf8))
    }

    func testOutgoingFramesHaveTheShortestLength() {
        let lengths: [Int: [UInt8]] = [
            0: [0x80], 125: [0xFD], 126: [0xFE, 0, 126], 65535: [0xFE, 255, 255],
            65538: [0xFF, 0, 0, 0, 0, 0, 1, 0, 2],
        ]
        for (count, length) in lengths {
            let framer = WebSocketFramer(maxMessageSize: 0)
            let payload = (0..<count).map { UInt8(truncatingIfNeeded: $0) }
            framer.encode(.binary, payload)
            let (bytes, mask) = (framer.output, 1 + length.count)
            XCTAssertEqual(Array(bytes[..<mask]), [0x82] + length)
            let key = Array(bytes[mask..<mask + 4])
            let unmasked: [UInt8] = bytes.dropFirst(mask + 4).enumerated().map { $1 ^ key[$0 % 4] }
            XCTAssertEqual(unmasked, payload)
        }
    }
}
